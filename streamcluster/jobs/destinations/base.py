"""What every destination does, and the rows that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.errors import InputError
from streamcluster.jobs.assignments import opened
from streamcluster.storage.history import date_of
from streamcluster.storage.location import Location
from streamcluster.storage.runs import IN_ASSIGNMENTS

MARK = "Written by streamcluster"  # how the comment or description of a table of ours begins
DESCRIPTION = f"{MARK}, which replaces all its rows."
RUN_COLUMNS: tuple[str, ...] = ("run", "run_date")
_BATCH_ROWS = 65_536  # a few megabytes


class Destination(ABC):
    """A table. `str` names it without a password."""

    @abstractmethod
    def check(self) -> None:
        """Refuse a table that is not ours or cannot be reached. Changes no table."""

    @abstractmethod
    def is_read_by(self, source: Any, query: str | None) -> bool:
        """Whether writing would change this input."""

    @abstractmethod
    def run(self) -> str | None:
        """The run that its rows come from. None if it has none."""

    @abstractmethod
    def holds(self, run: str, n_rows: int) -> bool:
        """Whether it has the rows of this run, and no others."""

    @abstractmethod
    def replace(self, run: str, rows: pa.RecordBatchReader, n_rows: int) -> None:
        """Readers see all the old rows or all the new."""

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """Those that name it, without a password."""

    def not_ours(self) -> InputError:
        return InputError(
            f"{self} exists, and is not a table that streamcluster made, so it is not replaced. "
            "Choose another name."
        )


def rows_of(run: Location, summary: dict[str, Any]) -> pa.RecordBatchReader:
    """The run's assignments with its name and date, read a batch at a time."""
    folder = run / "assignments"
    names = list(filter(IN_ASSIGNMENTS.fullmatch, folder.files()))
    constants = dict(zip(RUN_COLUMNS, (run.name, date_of(summary)), strict=True))

    def completed(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
        if name.startswith("segment="):  # `partition` moves this column into the folder's name
            segment = pa.scalar(int(name.split("/")[0].removeprefix("segment=")), pa.int32())
            batch = batch.add_column(1, "segment", pa.repeat(segment, len(batch)))
        columns = {key: batch[key].cast(_plain(batch[key].type)) for key in batch.schema.names}
        for key in {"distance", "probability"} & set(columns):
            if pa.types.is_floating(columns[key].type):  # one NaN would spoil every SQL average
                columns[key] = pc.if_else(pc.is_nan(columns[key]), None, columns[key])
        columns |= {key: pa.repeat(value, len(batch)) for key, value in constants.items()}
        return pa.record_batch(columns)

    def batches() -> Iterator[pa.RecordBatch]:
        for name in names:
            with opened(folder / name) as parquet:
                for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
                    yield completed(batch, name)

    with opened(folder / names[0]) as first:
        schema = completed(pa.RecordBatch.from_pylist([], first.schema_arrow), names[0]).schema
    return pa.RecordBatchReader.from_batches(schema, batches())


def _plain(kind: pa.DataType) -> pa.DataType:
    """A type with the same values that databases and Delta all have."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_fixed_size_list(kind) or pa.types.is_large_list(kind) or pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20, 0) if kind == pa.uint64() else pa.int64()
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    others = {pa.null(): pa.string(), pa.large_string(): pa.string(), pa.float16(): pa.float32()}
    return (others | {pa.string_view(): pa.string()}).get(kind, kind)
