"""Delimited text as a table. Every cell stays text here; `features.text` gives it a type."""

import csv
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError, reading
from streamcluster.sources.files import TableFiles
from streamcluster.sources.tables.base import SpilledTable, find_id, gap_marks
from streamcluster.sources.tables.files import (
    FileTable,
    check_same_columns,
    partition_values,
    with_partitions,
)
from streamcluster.sources.tables.footers import filled_rows, without_empty_end, without_footer
from streamcluster.sources.tables.layout import NOT_UNICODE, Layout, layout_of
from streamcluster.sources.tables.parsing import parse
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions, name_key

_UNREADABLE = (ValueError, LookupError, EOFError, OSError, RuntimeError, csv.Error)
_DAMAGED = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_HEAD_ROWS, _FEW_VALUES = 1000, 200  # the survey counts the values of a column that starts so
_SHORT_BYTES = 64  # of a cell on average; longer ones may be vectors, which are not counted


class CsvTable(FileTable, SpilledTable):
    """Parsed once, when it is opened."""

    def __init__(
        self, found: TableFiles, options: TableOptions, limit: Callable[[], int] | None = None
    ) -> None:
        if options.delimiter and (options.delimiter in '"\r\n\0' or ord(options.delimiter) > 127):
            raise InputError(f"delimiter cannot be {options.delimiter!r}.")
        self.found, self.file_sizes = found, []
        self._names: list[str] = []
        self._id: str | None = None
        self._whole_ids = True  # every id is a whole number that prints as it was written
        self._passed: Counter[str] = Counter()
        pieces = (piece for file in found.files for piece in self._pieces(file, options))
        sizes = self.spill(pieces, limit)
        kinds = [
            (name, pa.int64() if name == self._id and self._whole_ids else pa.string())
            for name in self._names
        ]
        self.describe(found.name, pa.schema(kinds), sizes)

    def packed(self, chunk: pa.Table) -> pa.Table:
        """Repeated text as a dictionary, and ids as numbers, which spares each pass that work."""
        columns = dict(zip(chunk.column_names, chunk.columns, strict=True))
        for name, column in columns.items() if len(chunk) >= _HEAD_ROWS else ():
            if name == self._id:
                # The text can be had again, should a later id be no whole number.
                columns[name] = column.cast(pa.int64()) if self._whole_ids else column
            elif _repeats(column):
                columns[name] = column.dictionary_encode()
        return pa.table(columns)

    def unpacked(self, stored: pa.Table) -> pa.Table:
        if self._id not in stored.column_names:
            return stored
        ids = stored[self._id].cast(self.types[self._id])
        return stored.set_column(stored.column_names.index(self._id), self._id, ids)

    def passed_over(self) -> dict[str, int]:
        return dict(+self._passed)

    def _pieces(self, file: Location, options: TableOptions) -> Iterator[pa.Table]:
        self.file_sizes.append(0)

        def failure(error: Exception) -> str:
            undecodable = isinstance(error, UnicodeError) or "UTF8" in str(error)
            if undecodable and not options.encoding:
                return f"{file} {NOT_UNICODE}"
            return f"{file} cannot be read: {error}"

        with reading(file, not file.is_local, failure, _UNREADABLE + _DAMAGED):
            if layout := layout_of(file, options):
                yield from self._rows(file, layout, options)

    def _rows(self, file: Location, layout: Layout, options: TableOptions) -> Iterator[pa.Table]:
        values = partition_values(self.found, file)
        if not self._names:
            self._names, self._first = list(dict.fromkeys([*layout.names, *values])), file
        self.semicolons |= layout.delimiter == ";"
        if set(layout.names) - set(self._names):
            first = {name_key(name): name for name in self._names}
            names = [first.get(name_key(name), name) for name in layout.names]
            layout = layout._replace(names=names) if len(set(names)) == len(names) else layout
        check_same_columns([*layout.names, *values], file, self._names, self._first)
        self._id = find_id(options, self._names, str(file))
        self._passed.update(layout.passed_over)
        pieces = parse(file, layout)
        if self._id:
            pieces = (self._without_empty_rows(piece, gap_marks(options)) for piece in pieces)
        if options.closing_rows == "detect":
            pieces = without_footer(pieces, lambda: parse(file, layout), file, self._passed)
        # Only after the last file's rows can lines go without changing a row's number.
        if not self._id and len(layout.names) > 1 and file == self.found.files[-1]:
            pieces = without_empty_end(pieces, self._passed)
        for piece in pieces:
            piece = with_partitions(piece, values).select(self._names)
            self._whole_ids = self._whole_ids and bool(self._id) and _prints_alike(piece[self._id])
            self.file_sizes[-1] += len(piece)
            yield piece

    def _without_empty_rows(self, piece: pa.Table, gaps: set[str]) -> pa.Table:
        """Those with no id and no value. An id such as NA is an id."""
        filled = np.zeros(len(piece), bool)
        if self._id in piece.column_names:
            filled = filled_rows(piece.select([self._id]), {"", "-"})
        if not filled.all():
            filled[~filled] = filled_rows(piece.filter(~filled), gaps)
            self._passed["empty"] += int((~filled).sum())
            return piece.filter(filled)
        return piece


def _repeats(text: Any) -> bool:
    is_short = text.nbytes <= _SHORT_BYTES * len(text)
    return is_short and len(text[:_HEAD_ROWS].unique()) <= _FEW_VALUES


def _prints_alike(text: Any) -> bool:
    try:
        return text.cast(pa.int64()).cast(pa.string()).equals(text)
    except pa.ArrowInvalid:
        return False
