"""Delimited text as a table. Every cell stays text here; `features.text` gives it a type."""

import codecs
import csv
import io
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import islice, pairwise
from typing import Any, NamedTuple

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.sources.files import TableFiles
from streamcluster.sources.tables.base import SpilledTable, check_names, find_id
from streamcluster.sources.tables.files import (
    FileTable,
    check_same_columns,
    partition_values,
    with_partitions,
)
from streamcluster.sources.tables.footers import without_footer
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions, name_key

log = logging.getLogger(__name__)
_HEAD_BYTES = 1 << 20
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_YEAR = re.compile(r"(19|20)\d\d")
_NOT_UNICODE = "is not valid UTF-8. Set encoding (--encoding); Excel on Windows saves cp1252."


class _Layout(NamedTuple):
    encoding: str
    delimiter: str
    names: list[str]
    skipped: int  # lines before the data


def _open(file: Location) -> Any:
    return file.fs.open(file.path, "rb", compression=infer_compression(file.path.lower()))


def _layout(file: Location, options: TableOptions) -> _Layout:
    with _open(file) as stream:
        head = stream.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:  # whole lines only, and in UTF-16 whole characters
        end = head.rfind(b"\n")
        head = head[: end // 2 * 2 if b"\0" in head else end + 1] or head
    unicode = charset_normalizer.from_bytes(
        head, cp_isolation=["utf_8", "utf_16", "utf_16_le"], threshold=1.0
    ).best()
    if not (encoding := options.encoding or (unicode and unicode.encoding)):
        raise InputError(f"{file} {_NOT_UNICODE}")
    text = codecs.decode(head, encoding).removeprefix("\ufeff")

    def split(delimiter: str) -> list[tuple[list[str], int]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        return list(islice(((row, reader.line_num) for row in reader if "".join(row).strip()), 200))

    def usual_width(delimiter: str) -> tuple[int, int]:
        """How many lines agree on a number of cells above one, and that number."""
        widths = Counter(len(row) for row, _ in split(delimiter))
        return max(
            ((n, w) for w, n in widths.items() if w > 1 and 2 * n >= min(widths.total(), 20)),
            default=(0, 1),
        )

    delimiter = options.delimiter or max("\t;|,", key=lambda mark: usual_width(mark)[0])
    rows, width = split(delimiter), usual_width(delimiter)[1]
    if not rows:
        raise InputError(f"{file} is empty.")
    header, line = _header(rows, width, file, options.header_row)
    names = [name.strip() or f"column {i + 1}" for i, name in enumerate(header)]
    check_names(names, str(file))
    return _Layout(encoding, delimiter, names, line)


def _names_columns(lines: list[list[str]]) -> bool:
    """Whether the first line is a header, rather than data like the others."""
    header, *data = lines
    numeric, *below = ([bool(_NUMBER.fullmatch(cell)) for cell in line] for line in lines[:9])
    if not any(numeric) or numeric not in below:
        return True
    # Numbers can be names too: pandas counts unnamed columns from 0, and people write years.
    names = [cell for cell in header if cell]
    if names == [str(i) for i in range(len(names))]:
        return len(header) > 2 or "." in "".join(data[0])
    places = [i for i, cell in enumerate(header) if _YEAR.fullmatch(cell)]
    steps = {int(header[j]) - int(header[i]) for i, j in pairwise(places)}
    if len(places) < sum(numeric) or min(steps, default=1) * max(steps, default=1) <= 0:
        return False
    cells = [line[i] for line in data for i in places]
    if not steps:
        return not any(len(cell) == 4 and cell.isdecimal() for cell in cells)
    evenly_spaced = len(places) > 2 and len(steps) == 1
    years = sum(bool(_YEAR.fullmatch(cell)) for cell in cells)
    return years < (0.9 if evenly_spaced else 0.1) * len(cells)


def _header(
    rows: list[tuple[list[str], int]], width: int, file: Location, line: int | None
) -> tuple[list[str], int]:
    """The first line that fills the columns, below any title."""
    if line is not None:
        return next((row for row, number in rows if number == line), [""] * width), line
    whole = [(row, number) for row, number in rows if len(row) == width] or rows
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in whole]
    first = next(
        i
        for i, count in enumerate(filled)
        if count >= max(min(2, max(filled)), 0.75 * max(filled) - 0.25)
    )
    header, number = whole[first]
    if _names_columns([row for row, _ in whole[first:]]):
        return header, number
    if number > rows[0][1]:
        raise InputError(
            f"{file}: line {number} holds data, and no line above it names its {width} columns. "
            "Mend the header, or set header_row (--header-row)."
        )
    log.warning("%s has no header; its columns are named 'column 1' and so on.", file)
    return [""] * width, 0


class CsvTable(FileTable, SpilledTable):
    """Parsed once, when it is opened."""

    def __init__(self, found: TableFiles, options: TableOptions) -> None:
        self.found, self.file_sizes = found, []
        self._names: list[str] = []
        self._id: str | None = None
        self._whole_ids = True  # every id is a whole number that prints as it was written
        sizes = self.spill(piece for file in found.files for piece in self._pieces(file, options))
        kinds = [
            (name, pa.int64() if name == self._id and self._whole_ids else pa.string())
            for name in self._names
        ]
        self.describe(found.name, pa.schema(kinds), sizes)

    def _pieces(self, file: Location, options: TableOptions) -> Iterator[pa.Table]:
        self.file_sizes.append(0)
        try:
            layout = _layout(file, options)
            values = partition_values(self.found, file)
            self._names = self._names or list(dict.fromkeys([*layout.names, *values]))
            self.semicolons |= layout.delimiter == ";"
            if set(layout.names) - set(self._names):
                first = {name_key(name): name for name in self._names}
                layout = layout._replace(names=[first.get(name_key(n), n) for n in layout.names])
            check_same_columns([*layout.names, *values], file, self._names, self.found.files[0])
            self._id = find_id(options, self._names, str(file))
            for piece in without_footer(_parse(file, layout), file):
                piece = with_partitions(piece, values, len(piece)).select(self._names)
                self._whole_ids = (
                    self._whole_ids and bool(self._id) and _prints_alike(piece[self._id])
                )
                self.file_sizes[-1] += len(piece)
                yield piece
        except InputError:
            raise
        except (ValueError, LookupError, EOFError, OSError, csv.Error, zlib.error) as error:
            if not file.is_local:
                raise_if_outage(error, file)
            undecodable = isinstance(error, UnicodeError) or "UTF8" in str(error)
            cause = (
                _NOT_UNICODE if undecodable and not options.encoding else f"cannot be read: {error}"
            )
            raise InputError(redact(f"{file} {cause}")) from None


def _prints_alike(text: Any) -> bool:
    try:
        return text.cast(pa.int64()).cast(pa.string()).equals(text)
    except pa.ArrowInvalid:
        return False


def _without_empty_rows(piece: pa.Table) -> pa.Table:
    def filled(column: Any) -> Any:
        return pc.not_equal(pc.utf8_trim_whitespace(column), "")

    if pc.all(filled(piece[0]), skip_nulls=False).as_py():
        return piece
    return piece.filter(reduce(pc.or_kleene, map(filled, piece.columns)))


def _parse(file: Location, layout: _Layout) -> Iterator[pa.Table]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t{layout.delimiter}"):
            ragged.append(row)
        return "error" if ragged else "skip"

    reading = pa.csv.ReadOptions(
        use_threads=False,
        block_size=2 << 20,
        skip_rows=layout.skipped,
        column_names=layout.names,
        encoding=layout.encoding,
    )
    parsing = pa.csv.ParseOptions(
        delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    types = dict.fromkeys(layout.names, pa.string())
    converting = pa.csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True
    )
    try:
        with (
            _open(file) as stream,
            pa.csv.open_csv(stream, reading, parsing, converting) as batches,
        ):
            for batch in batches:
                yield _without_empty_rows(pa.table(batch))
    except pa.ArrowInvalid as error:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"{file}: row {row.number} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}: {row.text[:80]!r}. If the separator is not "
                f"{layout.delimiter!r}, set delimiter (--delimiter)."
            ) from None
        if "Empty CSV" not in str(error):  # a header alone
            raise
