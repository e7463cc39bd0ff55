"""Parquet files as a table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcluster.errors import InputError, reading
from streamcluster.sources.base import Given, Place, changed, runs_within
from streamcluster.sources.files import TableFiles, one_width
from streamcluster.sources.tables.base import (
    PART_ROWS,
    TABLE_BYTES,
    check_names,
    grouped,
    in_parts,
    load,
    store,
    value_type,
    workable,
)
from streamcluster.sources.tables.files import (
    FileTable,
    check_same_columns,
    partition_values,
    with_partitions,
)
from streamcluster.sources.tables.pages import page_bytes
from streamcluster.storage.location import Location
from streamcluster.storage.scratch import Scratch, scratch_can_hold
from streamcluster.table_options import name_key

_PAGES_BYTES = 128 << 20  # of the columns that are read side by side
_MANY_COLUMNS = 100  # from which the fixed cost of each outweighs the gain of small parts
BUFFERS_BYTES = 16 << 20  # that those columns share for reading ahead
_DICTIONARY_BYTES = 4 << 20  # beyond this, writers have stopped adding to a dictionary
# Text can be any size once decoded. Its batches grow from few rows, and never have so many that
# a sudden run of long values would matter.
_FIRST_ROWS, _MOST_ROWS, _GROWTH = 64, 16_384, 16


@contextmanager
def opened_parquet(file: Location, **options: Any) -> Iterator[tuple[pq.ParquetFile, Any]]:
    def failure(error: Exception) -> str:
        unread = getattr(error, "errno", None) or "range requests" in str(error)
        cause = "cannot be read" if unread else "is truncated, damaged or not Parquet"
        return f"{file} {cause} ({error})."

    # In nanoseconds, the default, INT96 dates after 2262 wrap round.
    options |= {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}
    open_file = pa.OSFile if file.is_local else partial(file.fs.open, cache_type="none")
    faults = (pa.ArrowException, OSError, ValueError)
    with reading(file, not file.is_local, failure, faults), open_file(file.path, "rb") as stream:
        yield pq.ParquetFile(stream, **options), stream


class Footer(NamedTuple):
    schema: pa.Schema
    groups: list[tuple[int, int]]  # each row group's rows and decoded bytes
    repeating: set[str]  # text that is best read as a dictionary
    ranges: dict[str, range]  # the id, if pandas stored only its first and last value
    pages: Counter[str]  # the most that reading each column holds
    widths: dict[str, float]  # the mean length of each column of lists of floats or bytes
    stored: pa.Schema  # as the file has it, with its field ids


def footer_of(file: Location, id_column: str | None) -> Footer:
    with opened_parquet(file) as (parquet, stream):
        schema, groups, repeating, varied = parquet.schema_arrow, [], set(), set()
        names, pages = set(schema.names), Counter[str]()
        vectors = {field.name for field in schema if _may_hold_embeddings(field.type)}
        items, lists = Counter[str](), Counter[str]()
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            columns = [group.column(i) for i in range(group.num_columns)]
            nbytes = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns)
            groups.append((group.num_rows, nbytes))
            held = Counter[str]()
            for column in columns:
                name, size = column.path_in_schema, column.total_uncompressed_size
                coded = 2 * column.num_values  # bytes, if all values are codes of a dictionary
                if column.physical_type == "BYTE_ARRAY" and size < coded:
                    repeating.add(name)
                # Arrow cannot make a dictionary of deltas, and would gather all other text in one.
                if "DELTA" in "".join(column.encodings) or size > coded + _DICTIONARY_BYTES:
                    varied.add(name)
                while name not in names and "." in name:  # a leaf of a nested column
                    name = name.rpartition(".")[0]
                held[name] += page_bytes(column, stream, file.is_local)
                if name in vectors:
                    nulls = (column.statistics and column.statistics.null_count) or 0
                    items[name] += column.num_values - nulls
                    lists[name] += group.num_rows - nulls
            pages |= held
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
    widths = {
        name: getattr(schema.field(name).type, "list_size", items[name] / count)
        for name, count in lists.items()
        if count > 0
    }
    return Footer(pa.schema(plain), groups, repeating - varied, ranges, pages, widths, schema)


def _may_hold_embeddings(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return pa.types.is_floating(kind.value_type) or kind.value_type in (pa.int8(), pa.uint8())


def _loosened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """With plain lists where the two have fixed ones of unlike sizes, which Arrow cannot unify."""
    for i, field in enumerate(schema):
        if isinstance(field.type, pa.FixedSizeListType):
            size = getattr(other.field(field.name).type, "list_size", None)
            if size not in (None, field.type.list_size):
                schema = schema.set(i, field.with_type(pa.list_(field.type.value_type)))
    return schema


def _common_schema(found: TableFiles, schemas: list[pa.Schema]) -> pa.Schema:
    common = None
    for file, schema in zip(found.files, schemas, strict=True):
        check_names(schema.names, str(file))
        for name in partition_values(found, file):
            schema = schema if name in schema.names else schema.append(pa.field(name, pa.string()))
        check_same_columns(schema.names, file, (common or schema).names, found.files[0])
        if common and common != schema:
            common, schema = _loosened(common, schema), _loosened(schema, common)
        try:
            common = pa.unify_schemas([common or schema, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{file} does not match the files before it: {error}") from None
    return common


def _batches(
    parquet: pq.ParquetFile,
    groups: list[int],
    names: list[str],
    most: int,
    threads: bool,
    enough_bytes: int,
) -> Iterator[pa.Table]:
    """Of up to `most` rows, and fewer where the footer does not tell their size."""
    kinds = map(dict(zip((own := parquet.schema_arrow).names, own.types, strict=True)).get, names)
    if all(pa.types.is_primitive(kind) or pa.types.is_dictionary(kind) for kind in kinds):
        yield from map(pa.table, parquet.iter_batches(most, groups, names, use_threads=threads))
        return

    def growing(rows: int) -> Iterator[pa.Table]:
        for batch in parquet.iter_batches(rows, groups, names, use_threads=threads):
            # Decoding a batch takes a few times its size.
            fitting = len(batch) * enough_bytes // (4 * batch.nbytes + 1)
            rows = max(1, min(fitting, _GROWTH * rows, _MOST_ROWS, most))
            parquet.reader.set_batch_size(rows)
            yield pa.Table.from_batches([batch])

    yield from grouped(growing(min(most, _FIRST_ROWS)), enough_bytes)


def _side_by_side(bands: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Join streams of the same rows, whose pieces may differ in length."""
    heads: list[Any] = [next(band, None) for band in bands]
    while all(head is not None for head in heads):
        rows = min(map(len, heads))
        columns = (pair for h in heads for pair in zip(h.column_names, h.columns, strict=True))
        yield pa.table({name: column[:rows] for name, column in columns})
        heads = [
            head[rows:] if len(head) > rows else next(band, None)
            for head, band in zip(heads, bands, strict=True)
        ]


class ParquetTable(FileTable):
    """A chunk is one or more whole row groups, which workers stream themselves."""

    def __init__(self, found: TableFiles, id_column: str | None = None) -> None:
        self.found = found
        self.place = Place.SHARED if found.files[0].is_local else Place.REMOTE
        schema, groups = self._read_footers(id_column)
        places = [(file, number) for file, own in enumerate(groups) for number in range(len(own))]
        counts, nbytes = np.array([group for own in groups for group in own], int).reshape(-1, 2).T
        runs = runs_within(np.where(counts, nbytes, 0), 2 * TABLE_BYTES)
        self._chunks: list[dict[int, list[int]]] = [{} for _ in runs]  # row groups by file
        for chunk, run in zip(self._chunks, runs, strict=True):
            for file, number in map(places.__getitem__, run):
                chunk.setdefault(file, []).append(number)
        sizes = np.array([counts[run].sum() for run in runs], int)
        decoded = np.array([nbytes[run].sum() for run in runs], int)
        self.describe(found.name, schema, sizes)
        self._starts = [np.cumsum([0, *(rows for rows, _ in own)]) for own in groups]
        self.file_sizes = [sum(rows for rows, _ in own) for own in groups]
        # Allocators keep several parts' worth. But each column of a part has a fixed cost too.
        # Numbers and codes take no more room when decoded than the footer says.
        flat = all(pa.types.is_primitive(f.type) or f.name in self._repeating for f in schema)
        thirds = 3 if len(schema) > _MANY_COLUMNS else 2 if flat else 1
        self._part_bytes = thirds * TABLE_BYTES // 3
        self.part_rows = int(np.clip((sizes * self._part_bytes // decoded).min(), 1, PART_ROWS))
        self._largest = int(decoded.max())

    def _read_footers(self, id_column: str | None) -> tuple[pa.Schema, list[Any]]:
        """The schema that all files fit, and each file's row groups."""
        schemas: list[pa.Schema] = []
        self._widths: list[dict[str, float]] = []
        groups, self._ranges, repeating, self._pages = [], [], None, Counter[str]()
        with ThreadPoolExecutor(16) as pool:  # footers are many small requests
            for footer in pool.map(lambda file: footer_of(file, id_column), self.found.files):
                # Thousands of files may share a schema of thousands of columns.
                schemas.append(schemas[-1] if [footer.schema] == schemas[-1:] else footer.schema)
                groups.append(footer.groups)
                self._widths.append(footer.widths)
                self._ranges.append(footer.ranges)
                repeating = footer.repeating if repeating is None else repeating & footer.repeating
                self._pages |= footer.pages
        self._repeating = repeating or set()
        return _common_schema(self.found, schemas), groups

    def check_widths(self) -> None:
        files = list(zip(self.found.files, self._widths, strict=True))
        for name in filter(set[str]().union(*self._widths).__contains__, self.wanted):
            widths = {file: own[name] for file, own in files if name in own}
            if not any(width % 1 for width in widths.values()):  # or else the lists are ragged
                whole = {file: int(width) for file, width in widths.items()}
                one_width(whole, f"values a row in column {name!r}")

    def _bands(self, names: list[str]) -> list[list[str]]:
        """Columns whose pages are too much to hold at once take turns, through the disk."""
        sizes = [self._pages[name] + 1 for name in names]
        if sum(sizes) <= _PAGES_BYTES or not scratch_can_hold(self._largest):
            return [names]
        return [[names[i] for i in run] for run in runs_within(sizes, _PAGES_BYTES // 4)]

    @property
    def scratch_bytes(self) -> int:  # type: ignore[override]
        pages = max(sum(self._pages[name] for name in band) for band in self._bands(self.wanted))
        return 3 * TABLE_BYTES + pages

    def _read(
        self, parquet: pq.ParquetFile, groups: list[int], names: list[str]
    ) -> Iterator[pa.Table]:
        read = partial(_batches, parquet, groups, most=self.part_rows, threads=self.n_chunks == 1)
        if len(bands := self._bands(names)) == 1:
            return read(names, enough_bytes=3 * self._part_bytes // 4)
        scratch = Scratch()
        # A part has a piece of each band, so these must be small.
        read = partial(read, enough_bytes=self._part_bytes // len(bands))
        places = [[store(scratch, piece) for piece in read(band)] for band in bands]
        return _side_by_side([map(partial(load, scratch), own) for own in places])

    def _pieces(self, index: int) -> Iterator[pa.Table]:
        for number, groups in self._chunks[index].items():
            file = self.found.files[number]
            values = partition_values(self.found, file)
            ranges, row = self._ranges[number], int(self._starts[number][groups[0]])
            one_file = len(self._chunks[index]) == 1
            coded = [name for name in self.wanted if name in self._repeating] if one_file else None
            buffer = min(1 << 20, BUFFERS_BYTES // len(self.wanted))
            buffer = buffer if file.is_local else max(buffer, 1 << 18)  # each is a request
            options = {"read_dictionary": coded, "pre_buffer": False, "buffer_size": buffer}
            with opened_parquet(file, **options) as (parquet, _):
                present = set(parquet.schema_arrow.names)
                stored = [name for name in self.wanted if name in present]
                if not set(self.wanted) <= present.union(values, ranges):
                    raise changed(self.name)
                for batch in self._read(parquet, groups, stored):
                    records = with_partitions(batch, values)
                    for name, ids in ranges.items():
                        own = ids.start + ids.step * np.arange(row, row + len(batch))
                        others = {n: records[n] for n in records.column_names}
                        records = pa.table({name: own, **others})
                    row += len(batch)
                    expands = not coded and any(map(pa.types.is_dictionary, batch.schema.types))
                    for part in in_parts(records) if expands else [records]:
                        yield self._conformed(part, bool(coded))

    def records(self, index: int, given: Given) -> Iterable[pa.Table]:
        return grouped(self._pieces(index), self._part_bytes // 2)

    def _conformed(self, records: pa.Table, keep_codes: bool) -> pa.Table:
        columns = {name: records[name] for name in self.wanted}
        for name, column in columns.items():
            stays_coded = keep_codes and pa.types.is_dictionary(column.type)
            if column.type != self.types[name] and not stays_coded:
                try:
                    columns[name] = column.cast(self.types[name])
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise InputError(
                        f"The files of {self.name} differ in the type of {name!r}: {error}"
                    ) from None
        return pa.table(columns)
