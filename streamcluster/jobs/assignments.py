"""Questions about the ids in written assignments, answered out of core by DuckDB."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from streamcluster.storage.location import Location

_MOST_SORTED = 24_000_000  # whole-number ids that are sorted in memory, which is ten times faster


def _files(run: Location) -> Any:
    folder = run / "assignments"
    return pyarrow.dataset.dataset(folder.path, filesystem=None if run.is_local else run.fs)


@contextmanager
def _database(**runs: Location) -> Iterator[Any]:
    """Each run is a view of `id` and `segment`, so that no user's text enters a query."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="streamcluster-") as spill:
        settings: Any = {
            "memory_limit": "300MB",
            "threads": 2,
            "temp_directory": spill,
            "preserve_insertion_order": False,
        }
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=settings | offline) as database:
            database.execute("SET enable_progress_bar = false")
            for name, run in runs.items():
                files = _files(run)
                columns = {
                    "id": pyarrow.dataset.field(files.schema.names[0]),
                    "segment": pyarrow.dataset.field("segment"),
                }
                database.register(
                    name,
                    files.scanner(
                        columns=columns, fragment_readahead=2, batch_readahead=2
                    ).to_reader(),
                )
            yield database


def id_problems(run: Location, n_rows: int) -> dict[str, int]:
    """Rows without an id, and rows that repeat an earlier row's."""
    files = _files(run)
    column = files.schema[0]
    if pa.types.is_integer(column.type) and n_rows <= _MOST_SORTED:
        ids, given = np.empty(n_rows, column.type.to_pandas_dtype()), 0
        for batch in files.to_batches(columns={"id": pyarrow.dataset.field(column.name)}):
            present = batch[0].drop_null()
            ids[given : given + len(present)] = present
            given += len(present)
        ids = ids[:given]
        ids.sort()
        repeats = int(np.count_nonzero(ids[1:] == ids[:-1]))
    else:
        with _database(today=run) as database:
            query = "SELECT count(id), count(id) - count(DISTINCT id) FROM today"
            given, repeats = database.execute(query).fetchone()
    return {"missing_ids": n_rows - given, "duplicate_ids": repeats}


def migration(earlier: Location, run: Location) -> list[dict[str, Any]]:
    """Ids by their earlier and present segment; None stands for a newcomer or a leaver."""
    with _database(before=earlier, today=run) as database:
        kinds = {
            str(database.execute(f"DESCRIBE {name}").fetchone()[1]) for name in ("before", "today")
        }
        # One missing id makes pandas write the others as floats.
        key = "id" if len(kinds) == 1 else r"regexp_replace(id::VARCHAR, '\.0$', '')"
        side = "(SELECT {} AS key, min(segment) AS segment FROM {} WHERE id IS NOT NULL GROUP BY 1)"
        found = database.execute(
            f"SELECT a.segment, b.segment, count(*) FROM {side.format(key, 'before')} a "
            f"FULL JOIN {side.format(key, 'today')} b USING (key) GROUP BY ALL ORDER BY ALL"
        ).fetchall()
    return [dict(zip(("from", "to", "rows"), row, strict=True)) for row in found]
