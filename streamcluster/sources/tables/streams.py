"""Arrow batches that come once, kept as local Parquet so that passes and workers can read them."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamcluster.errors import InputError, StorageError, reading
from streamcluster.sources.base import is_instance
from streamcluster.sources.files import TableFiles
from streamcluster.sources.tables.base import TABLE_BYTES, Table, check_names, grouped, in_parts
from streamcluster.sources.tables.parquet import ParquetTable
from streamcluster.sources.tables.plain import plain_column, plain_type
from streamcluster.storage.location import Location
from streamcluster.storage.locks import temporary_folder
from streamcluster.storage.scratch import scratch_folder

Limit = Callable[[], int] | None


class Spool:
    """A private folder that lasts as long as this object. The next one removes what a kill left."""

    def __init__(self) -> None:
        parent, self.is_memory = scratch_folder()
        stack = ExitStack()
        self.path = stack.enter_context(temporary_folder(Path(parent), "streamcluster-spool-"))
        self.close = weakref.finalize(self, _close, stack, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers read the folder, but do not own it."""
        return type(None), ()


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        stack.close()


class SpooledTable(ParquetTable):
    def __init__(
        self,
        name: str,
        read: dict[str, Any],
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        limit: Limit,
    ) -> None:
        """`read` is its provenance. `limit` is as for `Scratch`."""
        check_names(schema.names, name)
        self.name, self._provenance, self._spool = name, read, Spool()
        file = Location.of(self._spool.path / "rows.parquet")
        try:
            self._write(file.path, schema, batches, limit if self._spool.is_memory else None)
            super().__init__(TableFiles([file], file.path, [file], "parquet", None, []))
        except BaseException:
            self._spool.close()
            raise

    def _write(
        self, path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], limit: Limit
    ) -> None:
        plain = pa.schema((field.name, plain_type(field.type)) for field in schema)
        pieces = (
            pa.table(list(map(plain_column, part.columns)), schema=plain)
            for batch in batches
            for part in in_parts(pa.table(batch))
        )
        # Dictionaries and statistics of numbers would take longer than all the rest.
        texts = [own.name for own in plain if own.type in (pa.string(), pa.large_string())]
        options = {"compression": "lz4", "use_dictionary": texts, "write_statistics": False}
        try:
            with pq.ParquetWriter(path, plain, **options) as writer:
                for group in grouped(pieces, TABLE_BYTES // 2):
                    writer.write_table(group)
                    self.held_bytes = os.path.getsize(path) if limit else 0
                    if limit and self.held_bytes > limit():
                        raise InputError(
                            f"{self.name} needs a temporary file beyond memory_limit, but "
                            f"{self._spool.path.parent} is memory. Point TMPDIR at a disk."
                        )
        except InputError, StorageError, MemoryError:
            raise
        except OSError as error:
            raise StorageError(
                f"Cannot write a temporary file in {self._spool.path.parent}: {error}. Point "
                "TMPDIR at a disk with more room."
            ) from None
        except pa.ArrowException as error:
            raise InputError(f"{self.name} has a column that cannot be kept: {error}") from None

    def describe(self, name: str, schema: pa.Schema, sizes: Iterable[int]) -> None:
        super().describe(self.name, schema, sizes)

    def provenance(self) -> dict[str, Any]:
        return self._provenance

    def verify(self) -> None:
        pass

    def locate(self, row: int) -> str:
        return Table.locate(self, row)


def stream_table(X: Any, limit: Limit) -> SpooledTable:
    """Of a pyarrow dataset or scanner, or of anything with `__arrow_c_stream__`."""
    name = "The Arrow stream"

    def failures() -> Any:
        return reading(name, False, lambda error: f"{name} failed: {error}")

    def batches() -> Iterator[pa.RecordBatch]:
        with failures():
            yield from reader

    with failures():
        reader = _reader(X)
    return SpooledTable(name, {"format": "arrow"}, reader.schema, batches(), limit)


def _reader(X: Any) -> pa.RecordBatchReader:
    if is_instance(X, "pyarrow.dataset", "Dataset"):
        from pyarrow import dataset

        options = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
        if isinstance(getattr(X, "format", None), dataset.ParquetFileFormat):
            own = dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
            options["fragment_scan_options"] = own  # or whole files are held
        X = X.scanner(**options)
    if is_instance(X, "pyarrow.dataset", "Scanner"):
        return X.to_reader()
    return pa.RecordBatchReader.from_stream(X)
