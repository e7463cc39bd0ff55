"""Questions about the ids in written assignments, answered out of core by DuckDB."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
from pyarrow.dataset import field

from streamcluster.errors import raise_if_outage
from streamcluster.storage.location import Location
from streamcluster.storage.locks import temporary_folder
from streamcluster.storage.runs import ASSIGNMENTS_PART

_MOST_SORTED = 24_000_000  # whole-number ids that are sorted in memory, which is ten times faster
_READAHEAD = {"fragment_readahead": 2, "batch_readahead": 2}  # PyArrow's own hold too much


def _files(run: Location) -> Any:
    folder = run / "assignments"
    parts = [(folder / name).path for name in folder.names() if ASSIGNMENTS_PART.fullmatch(name)]
    return pyarrow.dataset.dataset(parts, filesystem=None if run.is_local else run.fs)


def count_clustered(run: Location) -> int | None:
    """The rows that have a segment; None if they or their ids cannot be read."""
    try:
        files = _files(run)
        columns = [files.schema.names[0], "segment"]
        batches = files.to_batches(columns=columns, filter=field("segment") >= 0, **_READAHEAD)
        return sum(batch.num_rows for batch in batches)
    except (pa.ArrowException, OSError, IndexError) as error:
        if not run.is_local:
            raise_if_outage(error, run)
        return None


def _ids(schema: pa.Schema) -> Any:
    """In a type that DuckDB reads."""
    ids, kind = field(schema.names[0]), schema.types[0]
    if pa.types.is_float16(kind):
        return ids.cast(pa.float64())
    return ids.cast(pa.string()) if pa.types.is_decimal(kind) else ids


@contextmanager
def _database(**runs: Location) -> Iterator[Any]:
    """Each run is a view of `id` and `segment`, so that no user's text enters a query."""
    import duckdb

    with temporary_folder(Path(tempfile.gettempdir()), "streamcluster-") as folder:
        settings: Any = {
            "memory_limit": "300MB",
            "threads": 2,
            "temp_directory": str(folder / "spill"),
            "preserve_insertion_order": False,
        }
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=settings | offline) as database:
            database.execute("SET enable_progress_bar = false")
            for name, run in runs.items():
                files = _files(run)
                columns = {"id": _ids(files.schema), "segment": field("segment")}
                database.register(name, files.scanner(columns=columns, **_READAHEAD).to_reader())
            yield database


def id_problems(run: Location) -> dict[str, int]:
    """Rows without an id, and rows that repeat an earlier row's."""
    files = _files(run)
    column, n_rows = files.schema[0], files.count_rows()
    if pa.types.is_integer(column.type) and n_rows <= _MOST_SORTED:
        ids, given = np.empty(n_rows, column.type.to_pandas_dtype()), 0
        for batch in files.to_batches(columns={"id": field(column.name)}):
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
    """Ids by their earlier and present segment; None stands for absent, or left out."""
    with _database(before=earlier, today=run) as database:
        kinds = {
            str(database.execute(f"DESCRIBE {name}").fetchone()[1]) for name in ("before", "today")
        }
        # One missing id makes pandas write the others as floats.
        key = "id" if len(kinds) == 1 else r"regexp_replace(id::VARCHAR, '\.0+$', '')"
        side = (
            "(SELECT {} AS key, min(segment) AS segment FROM {} "
            "WHERE id IS NOT NULL AND segment >= 0 GROUP BY 1)"
        )
        found = database.execute(
            f"SELECT a.segment, b.segment, count(*) FROM {side.format(key, 'before')} a "
            f"FULL JOIN {side.format(key, 'today')} b USING (key) GROUP BY ALL ORDER BY ALL"
        ).fetchall()
    return [dict(zip(("from", "to", "rows"), row, strict=True)) for row in found]
