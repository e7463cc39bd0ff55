"""Parquet files as a table."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.sources.base import Given, Place, changed, runs_within
from streamcluster.sources.files import TableFiles
from streamcluster.sources.tables.base import (
    TABLE_BYTES,
    check_names,
    grouped,
    value_type,
    workable,
)
from streamcluster.sources.tables.files import (
    FileTable,
    check_same_columns,
    partition_values,
    with_partitions,
)
from streamcluster.storage.location import Location
from streamcluster.table_options import name_key


@contextmanager
def _opened(file: Location, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with (
            pa.OSFile(file.path)
            if file.is_local
            else file.fs.open(file.path, "rb", cache_type="none") as stream
        ):
            # In nanoseconds, the default, INT96 dates after 2262 wrap round.
            yield pq.ParquetFile(
                stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us", **options
            )
    except InputError:
        raise
    except Exception as error:  # storage clients have errors of their own
        if not file.is_local:
            raise_if_outage(error, file)
        if isinstance(error, MemoryError) or not isinstance(
            error, pa.ArrowException | OSError | ValueError
        ):
            raise
        unread = getattr(error, "errno", None) or "range requests" in str(error)
        cause = "cannot be read" if unread else "is truncated, damaged or not Parquet"
        raise InputError(redact(f"{file} {cause} ({error}).")) from None


class _Footer(NamedTuple):
    schema: pa.Schema
    groups: list[tuple[int, int]]  # each row group's rows and decoded bytes
    repeating: set[str]  # text that is best read as a dictionary
    ranges: dict[str, range]  # the id, if pandas stored only its first and last value


def _footer(file: Location, id_column: str | None) -> _Footer:
    with _opened(file) as parquet:
        schema, groups, repeating, deltas = parquet.schema_arrow, [], set(), set()
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            columns = [group.column(i) for i in range(group.num_columns)]
            groups.append(
                (
                    group.num_rows,
                    sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns),
                )
            )
            repeating |= {
                c.path_in_schema
                for c in columns
                if c.physical_type == "BYTE_ARRAY" and c.total_uncompressed_size < 2 * c.num_values
            }
            # Arrow cannot make a dictionary of these.
            deltas |= {c.path_in_schema for c in columns if "DELTA" in "".join(c.encodings)}
        indexes = (schema.pandas_metadata or {}).get("index_columns", []) if id_column else []
        ranges = {
            str(index["name"]): values
            for index in indexes
            if isinstance(index, dict)
            and index["name"] not in [None, *schema.names]
            and name_key(str(index["name"])) == name_key(id_column or "")
            and len(values := range(index["start"], index["stop"], index["step"]))
            == parquet.metadata.num_rows
        }
    plain = [
        (field.name, workable(value_type(field.type)))
        for field in schema
        if not field.name.startswith("__index_level_") and field.name != "__null_dask_index__"
    ]
    plain += [(name, pa.int64()) for name in ranges]
    return _Footer(pa.schema(plain), groups, repeating - deltas, ranges)


def _common_schema(found: TableFiles, schemas: list[pa.Schema]) -> pa.Schema:
    common = None
    for file, schema in zip(found.files, schemas, strict=True):
        check_names(schema.names, str(file))
        for name in partition_values(found, file):
            schema = schema if name in schema.names else schema.append(pa.field(name, pa.string()))
        check_same_columns(schema.names, file, (common or schema).names, found.files[0])
        try:
            common = pa.unify_schemas([common or schema, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{file} does not match the files before it: {error}") from None
    return common


class ParquetTable(FileTable):
    """A chunk is one or more whole row groups, which workers stream themselves."""

    def __init__(
        self,
        found: TableFiles,
        schema: pa.Schema,
        groups: list[Any],
        repeating: set[str],
        ranges: list[dict[str, range]],
    ) -> None:
        self.found, self._repeating = found, repeating
        self.place = Place.SHARED if found.files[0].is_local else Place.REMOTE
        self._ranges = ranges
        places = [(file, number) for file, own in enumerate(groups) for number in range(len(own))]
        counts, nbytes = np.array([group for own in groups for group in own], int).reshape(-1, 2).T
        runs = runs_within(np.where(counts, nbytes, 0), 2 * TABLE_BYTES)
        self._chunks: list[dict[int, list[int]]] = [{} for _ in runs]  # row groups by file
        for chunk, run in zip(self._chunks, runs, strict=True):
            for file, number in map(places.__getitem__, run):
                chunk.setdefault(file, []).append(number)
        sizes, decoded = (
            np.array([own[run].sum() for run in runs], int) for own in (counts, nbytes)
        )
        self.describe(found.name, schema, sizes)
        self._starts = [np.cumsum([0, *(rows for rows, _ in own)]) for own in groups]
        self.file_sizes = [sum(rows for rows, _ in own) for own in groups]
        self.part_rows = max(1, int((sizes * TABLE_BYTES // decoded).min()))
        self.scratch_bytes = 3 * min(TABLE_BYTES, int(decoded.max()))

    def _pieces(self, index: int) -> Iterator[pa.Table]:
        for number, groups in self._chunks[index].items():
            file = self.found.files[number]
            values = partition_values(self.found, file)
            ranges, row = self._ranges[number], int(self._starts[number][groups[0]])
            coded = (
                [name for name in self.wanted if name in self._repeating]
                if len(self._chunks[index]) == 1
                else None
            )
            with _opened(
                file, read_dictionary=coded, pre_buffer=False, buffer_size=1 << 20
            ) as parquet:
                present = set(parquet.schema_arrow.names)
                stored = [name for name in self.wanted if name in present]
                if not set(self.wanted) <= present.union(values, ranges):
                    raise changed(self.name)
                for batch in parquet.iter_batches(
                    self.part_rows, groups, stored, use_threads=self.n_chunks == 1
                ):
                    records = with_partitions(pa.table(batch), values, len(batch))
                    for name, ids in ranges.items():
                        own = ids.start + ids.step * np.arange(row, row + len(batch))
                        records = pa.table(
                            {name: own, **{n: records[n] for n in records.column_names}}
                        )
                    row += len(batch)
                    yield self._conformed(records, bool(coded))

    def records(self, index: int, given: Given) -> Iterable[pa.Table]:
        return grouped(self._pieces(index), TABLE_BYTES // 4)

    def _conformed(self, records: pa.Table, keep_codes: bool) -> pa.Table:
        columns = {name: records[name] for name in self.wanted}
        for name, column in columns.items():
            if column.type != self.types[name] and not (
                keep_codes and pa.types.is_dictionary(column.type)
            ):
                try:
                    columns[name] = column.cast(self.types[name])
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise InputError(
                        f"The files of {self.name} differ in the type of {name!r}: {error}"
                    ) from None
        return pa.table(columns)


def open_parquet(found: TableFiles, id_column: str | None = None) -> ParquetTable:
    with ThreadPoolExecutor(16) as pool:  # footers are many small requests
        footers = pool.map(lambda file: _footer(file, id_column), found.files)
        schemas, groups, repeating, ranges = zip(*footers, strict=True)
    return ParquetTable(
        found,
        _common_schema(found, list(schemas)),
        list(groups),
        set.intersection(*repeating),
        list(ranges),
    )
