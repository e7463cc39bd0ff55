"""What all tables share."""

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.errors import InputError, suggestion
from streamcluster.private import arrow_with_pandas
from streamcluster.renaming import Renaming
from streamcluster.sources.base import Chunk, Given, Place, Source, changed
from streamcluster.storage.freed import release_freed
from streamcluster.storage.scratch import Scratch, scratch_can_hold
from streamcluster.table_options import TableOptions, name_key

TABLE_BYTES = 16 << 20  # the decoded size that small pieces of a table are grouped up to
PART_BYTES = 24 << 20  # that no part exceeds; the margin spares cutting ordinary pieces
CUT_BYTES = 12 << 20  # of the parts of a piece that has to be cut
PART_ROWS = 1 << 18  # bounds the results for each row of a narrow table
ARRAY_BYTES = 1 << 10  # what Arrow spends on a piece of a column, however short
MOST_COLUMNS = 20_000  # each is examined on its own, in Python
_TIGHT = 320 << 20  # beyond the limit: the interpreter and libraries, and nothing to spare
_UNCOMPRESSED_BYTES = 128 << 20  # of a spilled table
_ROOM = 4  # times its size so far, that the disk must have for it to stay so
_MOST_THREADS = 8  # that parse or store pieces, each of which holds some 25 MB
_SHORT_BYTES = 32  # values up to this size all count as the longest, which spares adding them up
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())

GAP_MARKS = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"]
GAP_MARKS += ["-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "."]


class Table(Source):
    """Chunks have no numeric columns yet, only `records`."""

    n_features, dtype = 0, np.dtype("f4")
    from_index: Collection[str] = ()  # an id that the user holds as an index, not as a column
    carried: Collection[str] = ()  # into a job's results; features only if they are named so
    part_rows, scratch_bytes = PART_ROWS, 2 * TABLE_BYTES
    renaming = Renaming({})  # lets settings name a column as it was, or will be, called
    memory_limit = 0  # if known; near it, freed memory is returned at once
    held_bytes = 0  # of a temporary file that is in memory
    semicolons = False  # between the cells of some file, which goes with decimal commas

    def describe(self, name: str, schema: pa.Schema, sizes: Iterable[int]) -> None:
        self.name, self.bounds = name, np.cumsum([0, *sizes])
        self.types = dict(zip(schema.names, schema.types, strict=True))
        self.wanted = schema.names  # the columns to read
        check_names(schema.names, name)
        if any("[ns" in str(kind) for kind in set(schema.types)):  # at any depth
            arrow_with_pandas()
        if not self.n_rows:
            raise InputError(f"{name} is empty: it has no rows.")

    @abstractmethod
    def records(self, index: int, given: Given) -> Iterable[pa.Table]:
        """The `wanted` columns of a chunk, in one or more parts."""

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        start = int(self.bounds[index])
        for records in chain.from_iterable(map(in_parts, self.records(index, given))):
            if start + len(records) > self.bounds[index + 1]:
                raise changed(self.name)
            yield Chunk(np.empty((len(records), 0), self.dtype), None, start, records)
            start += len(records)
            limit = self.memory_limit
            if limit and psutil.Process().memory_info().rss > limit + _TIGHT:
                release_freed()
        if start < self.bounds[index + 1]:
            raise changed(self.name)

    def carry(self, names: Iterable[str]) -> None:
        self.carried = list(dict.fromkeys(map(self.find, names)))

    def in_order(self, weights: Any) -> Any:
        """The weights in the order of the rows. To be asked before any row is read."""
        return weights

    def check_widths(self) -> None:
        """Refuse files that show, unread, that a `wanted` column of vectors differs among them."""

    def find(self, name: str) -> str:
        return find_column(self.renaming.among(name, self.types), self.types, self.name)

    def locate(self, row: int) -> str:
        """Where a user finds a row."""
        return f"{self.name}, row {row}"


def value_type(kind: pa.DataType) -> pa.DataType:
    """What a column holds, whether or not through a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def decoded_bytes(records: pa.Table) -> int:
    """With the values of dictionaries written out in each row."""
    coded = [i for i, kind in enumerate(records.schema.types) if pa.types.is_dictionary(kind)]
    if not coded:
        return records.nbytes
    nbytes = records.select(sorted(set(range(records.num_columns)).difference(coded))).nbytes
    for piece in chain.from_iterable(records[i].chunks for i in coded):
        nbytes += piece.indices.nbytes
        if piece.type.value_type in _STRINGS:
            lengths = pc.binary_length(piece.dictionary)
            if (longest := pc.max(lengths).as_py() or 0) <= _SHORT_BYTES:
                nbytes += longest * len(piece)
            else:
                nbytes += pc.sum(lengths.take(piece.indices)).as_py() or 0
    return nbytes


def in_parts(records: pa.Table, nbytes: int = PART_BYTES) -> Iterator[pa.Table]:
    """Halved until each is small enough when decoded, or is one row."""
    if len(records) < 2 or (len(records) <= PART_ROWS and decoded_bytes(records) <= nbytes):
        yield records
    else:
        yield from in_parts(records[: len(records) // 2], CUT_BYTES)
        yield from in_parts(records[len(records) // 2 :], CUT_BYTES)


def workable(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the views in which Polars keeps text and bytes."""
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.large_string())
    if pa.types.is_decimal256(kind):  # which few other programs read; text keeps every digit
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(workable(field.type)) for field in kind])
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if is_list and not pa.types.is_map(kind) and workable(kind.value_type) != kind.value_type:
        return pa.large_list(workable(kind.value_type))
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def gap_marks(options: TableOptions) -> set[str]:
    """The spellings of a missing value, in lower case."""
    return {*GAP_MARKS, *(mark.strip().lower() for mark in options.missing_values)}


def check_names(names: list[str], where: str) -> None:
    if len(names) > MOST_COLUMNS:
        raise InputError(
            f"{where} has {len(names)} columns; the limit is {MOST_COLUMNS}. Use an array."
        )
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{where} has {count} columns named {name!r}.")


def find_column(name: str, names: Collection[str], where: str) -> str:
    """By its exact name, or else whatever the letter case and surrounding spaces."""
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    if len(alike) != 1:
        raise InputError(f"{where} has no column {name!r}.{suggestion(name, names)}")
    return alike[0]


def find_id(options: TableOptions, names: Collection[str], where: str) -> str | None:
    name = options.id and options.renaming.among(options.id, names)
    if not name or not (options.id_needed or name_key(name) in map(name_key, names)):
        return None
    return find_column(name, names, where)


class SpilledTable(Table):
    """For input that can only be read from start to end: one reading, kept on the local disk."""

    place = Place.PROCESS

    def spill(self, pieces: Iterable[pa.Table], limit: Callable[[], int] | None) -> list[int]:
        """Store the pieces as chunks, and return their sizes."""
        self._scratch = Scratch(limit)

        def stored(chunk: pa.Table) -> tuple[tuple[int, int], int]:
            return store(self._scratch, self.packed(chunk)), len(chunk)

        found = list(on_all_cores(stored, grouped(pieces, TABLE_BYTES // 2)))
        self._places = [place for place, _ in found]
        self.held_bytes = self._scratch.held_bytes
        return [size for _, size in found]

    def packed(self, chunk: pa.Table) -> pa.Table:
        """As it is stored."""
        return chunk

    def unpacked(self, stored: pa.Table) -> pa.Table:
        return stored.cast(pa.schema([(name, self.types[name]) for name in self.wanted]))

    def records(self, index: int, given: Given) -> Iterable[pa.Table]:
        return [self.unpacked(load(self._scratch, self._places[index]).select(self.wanted))]


def on_all_cores[T](function: Callable[[Any], T], items: Iterable[Any]) -> Generator[T]:
    """As `map`, which takes only a few items ahead of the results that were asked for."""
    threads, waiting = min(pa.cpu_count(), _MOST_THREADS), deque[Future[T]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def store(scratch: Scratch, records: pa.Table) -> tuple[int, int]:
    """Returns the place that `load` takes."""
    # Packing digits takes longer than parsing them, so it waits until room is short.
    large = scratch.size > _UNCOMPRESSED_BYTES
    tight = scratch.held_bytes or (large and not scratch_can_hold(_ROOM * scratch.size))
    options = pa.ipc.IpcWriteOptions(compression="lz4" if tight else None, use_threads=False)

    def written(sink: Any) -> Any:
        with pa.ipc.new_stream(sink, records.schema, options=options) as writer:
            writer.write_table(records)
        return sink

    if tight:
        return scratch.append(written(pa.BufferOutputStream()).getvalue())
    # A buffer that grows is copied again and again, and measuring copies nothing.
    content = pa.allocate_buffer(written(pa.MockOutputStream()).size())
    written(pa.FixedSizeBufferWriter(content))
    return scratch.append(content)


def load(scratch: Scratch, place: tuple[int, int]) -> pa.Table:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(pa.py_buffer(scratch.read(place)), options=options).read_all()


def grouped(pieces: Iterable[pa.Table], enough_bytes: int) -> Iterable[pa.Table]:
    waiting, nbytes = [], 0
    for piece in filter(len, pieces):
        waiting.append(piece)
        nbytes += max(piece.nbytes, ARRAY_BYTES * piece.num_columns)
        if nbytes >= enough_bytes:
            yield pa.concat_tables(waiting)
            waiting, nbytes = [], 0
    if waiting:
        yield pa.concat_tables(waiting)
