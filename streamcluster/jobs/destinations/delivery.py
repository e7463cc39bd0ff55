"""Choose a destination, and keep it in line with the current run."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from streamcluster.engine.progress import listener
from streamcluster.errors import InputError, StorageError
from streamcluster.jobs import earlier
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.destinations.base import RUN_COLUMNS, Destination, rows_of
from streamcluster.jobs.destinations.database import DatabaseTable
from streamcluster.jobs.destinations.delta import DeltaTable
from streamcluster.layouts.base import Layout
from streamcluster.storage.databases import database_at
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder

log = logging.getLogger(__name__)
# DuckDB and Delta ignore case, so that a query for `segment` would find an id named Segment.
_OURS = (*RUN_COLUMNS, "segment", "distance", "outlier", "segment_name")
_FILE_ENDINGS = (".csv", ".tsv", ".parquet", ".json", ".xlsx", ".db", ".sqlite")
_REMEMBERED = ".streamcluster-destination.json"


def destination_at(write_to: Any, write_table: str | None = None) -> Destination:
    if not isinstance(write_to, str | os.PathLike) or not os.fspath(write_to):
        raise InputError("write_to must name a database, or the folder of a Delta table.")
    if database := database_at(write_to):
        if write_table is None:
            raise InputError(f"Writing to {database} needs write_table, the name of a table.")
        return DatabaseTable(database, write_table)
    if write_table is not None:
        raise InputError(
            "write_table is for a database, so write_to must be a postgresql:// URL or a .duckdb "
            "file. A Delta table needs only its folder."
        )
    where = Location.of(write_to)
    if where.name.lower().endswith(_FILE_ENDINGS):
        raise InputError(
            f"write_to names a file, {where}, but takes a postgresql:// URL, a .duckdb file or the "
            "folder of a Delta table. The output's latest/assignments/ has the rows as Parquet."
        )
    return DeltaTable(where)


def checked(
    settings: JobConfig, folder: RunFolder, inputs: Iterable[Any], connect: bool
) -> Destination | None:
    """The job's destination, refused before any work. None unless it is to `connect`."""
    if settings.write_to is None and settings.write_table is None:
        return None
    destination = destination_at(settings.write_to, settings.write_table)
    if any(destination.is_read_by(source, settings.query) for source in inputs):
        raise InputError(f"The input includes {destination}, so the job cannot write there.")
    check_apart(destination, folder)
    if not connect:
        return None
    check_writable(destination, folder)
    return destination


def check_writable(destination: Destination, folder: RunFolder) -> None:
    destination.check()
    _check_owner(destination, folder)


def _check_owner(destination: Destination, folder: RunFolder) -> None:
    """By run names, which are unique, so that an output folder may move."""
    name = destination.run()
    if name and not any(name in (own.folder.name, *own.earlier_runs) for own in folder.stored()):
        raise InputError(
            f"{destination} holds the segments of another job: its run {name} is not one of "
            f"{folder.root}. Choose another table, or delete its rows to hand it to this job."
        )


def check_apart(destination: Destination, folder: RunFolder) -> None:
    if destination.is_read_by(folder.root, None):
        raise InputError(f"write_to must lie apart from the output folder {folder.root}.")


def check_columns(layout: Layout) -> None:
    if layout.features is None:
        raise InputError(f"{layout.rows.origin.name} is an array: write_to is for tables.")
    _check_copied([layout.id_column or "", *(layout.copied.carried if layout.copied else ())])


def check_run(destination: Destination, run: Location, summary: dict[str, Any]) -> None:
    """As `check_columns`, for a stored run, which may have been made without a destination."""
    if "columns" not in summary:
        raise InputError(f"{run} has no table of assignments for {destination}.")
    _check_copied([summary.get("id") or "", *summary.get("carried", [])])


def _check_copied(copied: list[str]) -> None:
    if taken := [name for name in copied if name.lower() in _OURS]:
        raise InputError(f"write_to adds a column {taken[0]!r} itself. Rename that of the input.")


def remembered(folder: RunFolder) -> Destination | None:
    """That which was last written from this folder."""
    file = folder.root / _REMEMBERED
    try:
        return destination_at(**json.loads(file.read()))
    except FileNotFoundError:
        return None
    except TypeError, ValueError:
        raise InputError(f"{file} is damaged. Remove it, and give write_to.") from None


def deliver(destination: Destination, folder: RunFolder) -> None:
    """Make the table hold the current run, unless it does. So a repeat finishes a killed write."""
    written = None
    # Object stores have no lock, so another run may become current while this one is written.
    while (run := folder.current()) and run != written:
        summary, written = earlier.summary_of(run), run
        check_run(destination, run, summary)
        (folder.root / _REMEMBERED).write(json.dumps(destination.settings()).encode())
        n_rows = summary["n_rows"] + sum(summary.get("left_out", {}).values())
        try:
            if not destination.holds(run.name, n_rows):
                _check_owner(destination, folder)  # another job may have come first
                listener.get().stage("writing the table")
                _replace(destination, run.name, rows_of(run, summary), n_rows)
                log.info("Wrote %s rows to %s.", f"{n_rows:,}", destination)
        except (InputError, StorageError) as error:
            raise type(error)(
                f"{str(error).rstrip('.')}. Run {run.name} is current, and the same command "
                "finishes writing it."
            ) from None


def _replace(destination: Destination, run: str, rows: pa.RecordBatchReader, n_rows: int) -> None:
    """A driver would report a failure to read the rows as its own, and with a traceback."""
    failures = []

    def batches() -> Iterator[pa.RecordBatch]:
        count = 0
        try:
            for batch in rows:
                count += len(batch)
                yield batch
            if count != n_rows:
                raise InputError(f"The assignments have {count:,} of their {n_rows:,} rows.")
        except BaseException as error:
            failures.append(error)
            raise

    try:
        destination.replace(run, pa.RecordBatchReader.from_batches(rows.schema, batches()), n_rows)
    except InputError, StorageError:
        if failures:
            raise failures[0] from None
        raise
