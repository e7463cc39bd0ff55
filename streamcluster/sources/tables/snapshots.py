"""One version of a Delta or Iceberg table. Its library reads the log; workers read the Parquet."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.sources.files import TableFiles
from streamcluster.sources.tables.base import in_parts
from streamcluster.sources.tables.parquet import (
    BUFFERS_BYTES,
    ParquetTable,
    footer_of,
    opened_parquet,
)
from streamcluster.sources.tables.plain import plain_column, plain_type
from streamcluster.storage.location import Location, digest

# The name under which a file's fields hold one of the table's; None if they do not.
Match = Callable[[pa.Field, Iterable[pa.Field]], str | None]


class DataFile(NamedTuple):
    where: Location
    implied: dict[str, Any]  # values of columns that it does not store: partitions and defaults


class Snapshot(NamedTuple):
    name: str
    format: str
    version: int
    identity: Any  # tells this table, and its columns, from another that took its place
    schema: pa.Schema
    files: list[DataFile]  # in the order in which the library gives their rows
    match: Match
    deleted: Callable[[], Iterable[tuple[int, np.ndarray]]]  # a file's number, and rows of it

    def stamp(self) -> str:
        return digest([self.identity, self.version], [file.where.path for file in self.files])


def field_id(field: pa.Field) -> int | None:
    found = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if found is None else int(found)


def _renamed(stored: pa.DataType, kind: pa.DataType, match: Match) -> pa.DataType:
    """A file's type, with the names that the table now has for the fields inside it."""
    if pa.types.is_struct(stored) and pa.types.is_struct(kind):
        now = {match(field, stored): field for field in kind}
        return pa.struct(
            (now[old.name].name, _renamed(old.type, now[old.name].type, match))
            if old.name in now
            else (f"{old.name} (dropped)", old.type)
            for old in stored
        )
    if pa.types.is_map(stored) and pa.types.is_map(kind):
        keys = _renamed(stored.key_type, kind.key_type, match)
        return pa.map_(keys, _renamed(stored.item_type, kind.item_type, match))
    if isinstance(stored, pa.ListType | pa.LargeListType) and kind.num_fields == 1:
        items = _renamed(stored.value_type, kind.value_type, match)
        return pa.list_(items) if pa.types.is_list(stored) else pa.large_list(items)
    return stored


class SnapshotTable(ParquetTable):
    """Data files never change, so later commits cannot disturb it; only a vacuum can."""

    def __init__(self, snapshot: Snapshot) -> None:
        if not snapshot.files:
            raise InputError(f"{snapshot.name} is empty at version {snapshot.version}.")
        self._snapshot = snapshot
        files = [file.where for file in snapshot.files]
        super().__init__(TableFiles(files[:1], "", files, snapshot.format, snapshot.stamp(), []))
        self._snapshot = snapshot._replace(deleted=list)  # so the library's objects stay here

    def describe(self, name: str, schema: pa.Schema, sizes: Iterable[int]) -> None:
        super().describe(self._snapshot.name, schema, sizes)

    def provenance(self) -> dict[str, Any]:
        return self.found.provenance() | {"version": self._snapshot.version}

    def verify(self) -> None:
        pass

    def locate(self, row: int) -> str:
        return super().locate(row) + (" of those not deleted" if self._live else "")

    @contextmanager
    def _present(self, file: Location) -> Iterator[None]:
        try:
            yield
        except InputError, FileNotFoundError:
            if file.exists():
                raise
            raise InputError(
                f"{self._snapshot.name} no longer has {file.name}, a file of version "
                f"{self._snapshot.version}. It may have been vacuumed: run on a later version."
            ) from None

    def _survey(self, file: Location) -> tuple[Any, dict[str, str]]:
        """A file's footer, and its own name for each column that it stores."""
        with self._present(file):
            footer = footer_of(file, None)
        fields, match = list(footer.stored), self._snapshot.match
        same = {field.name: [field] for field in fields}  # spares a search among many columns
        names = {
            field.name: match(field, same.get(field.name, [])) or match(field, fields)
            for field in self._snapshot.schema
        }
        return footer, {name: own for name, own in names.items() if own is not None}

    def _read_footers(self, id_column: str | None) -> tuple[pa.Schema, list[Any]]:
        schema, groups = self._snapshot.schema, []
        self._names: list[dict[str, str]] = []
        self._widths, self._pages, self._repeating = [], Counter(), set(schema.names)
        with ThreadPoolExecutor(16) as pool:  # footers are many small requests
            for footer, names in pool.map(self._survey, self.found.files):
                self._names.append(self._names[-1] if [names] == self._names[-1:] else names)
                groups.append(footer.groups)
                stored = names.items()
                widths = footer.widths
                self._widths.append({name: widths[own] for name, own in stored if own in widths})
                self._repeating -= {name for name, own in stored if own not in footer.repeating}
                self._pages |= footer.pages
                self._pages |= Counter({name: footer.pages[own] for name, own in stored})
        self._stored_rows = [[rows for rows, _ in own] for own in groups]
        self._live: dict[tuple[int, int], bytes] = {}  # by file and row group, a bit for each row
        for number, deleted in self._snapshot.deleted():
            start = 0
            for group, (rows, nbytes) in enumerate(groups[number]):
                live = np.ones(rows, bool)
                live[deleted[(deleted >= start) & (deleted < start + rows)] - start] = False
                self._live[number, group] = zlib.compress(np.packbits(live).tobytes(), 1)
                groups[number][group], start = (int(live.sum()), nbytes), start + rows
        columns = (field for field in schema if not field.name.startswith("__index_level_"))
        return pa.schema((field.name, plain_type(field.type)) for field in columns), groups

    def _live_rows(self, number: int, groups: list[int]) -> np.ndarray | None:
        if (number, groups[0]) not in self._live:
            return None
        masks = []
        for group in groups:
            bits = np.frombuffer(zlib.decompress(self._live[number, group]), np.uint8)
            masks.append(np.unpackbits(bits, count=self._stored_rows[number][group]).view(bool))
        return np.concatenate(masks)

    def _pieces(self, index: int) -> Iterator[pa.Table]:
        one_file = len(self._chunks[index]) == 1
        coded = self._repeating.intersection(self.wanted if one_file else ())
        for number, groups in self._chunks[index].items():
            file, names = self.found.files[number], self._names[number]
            stored = {name: names[name] for name in self.wanted if name in names}
            live, row = self._live_rows(number, groups), 0
            buffer = min(1 << 20, BUFFERS_BYTES // len(self.wanted))
            options = {
                "read_dictionary": [own for name, own in stored.items() if name in coded],
                "pre_buffer": False,
                "buffer_size": buffer if file.is_local else max(buffer, 1 << 18),
            }
            with self._present(file), opened_parquet(file, **options) as (parquet, _):
                for batch in self._read(parquet, groups, list(stored.values())):
                    columns = {n: self._column(batch, number, n, n in coded) for n in self.wanted}
                    records = pa.table(columns)
                    if live is not None:
                        records = records.filter(live[row : (row := row + len(batch))])
                    expands = not coded and any(map(pa.types.is_dictionary, batch.schema.types))
                    for part in in_parts(records) if expands else [records]:
                        yield self._conformed(part, bool(coded))

    def _column(self, batch: pa.Table, number: int, name: str, coded: bool) -> Any:
        kind = self._snapshot.schema.field(name).type
        if (own := self._names[number].get(name)) is None:
            value = pa.array([self._snapshot.files[number].implied.get(name)], kind)
            if coded and value[0].is_valid and kind in (pa.string(), pa.large_string()):
                return pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), value)
            return pa.repeat(plain_column(value)[0], len(batch))
        column = batch[own]
        if pa.types.is_nested(kind):
            renamed = _renamed(column.type, kind, self._snapshot.match)
            if renamed != column.type:
                column = pa.chunked_array([piece.view(renamed) for piece in column.chunks], renamed)
        return plain_column(column.cast(kind)) if isinstance(kind, pa.UuidType) else column
