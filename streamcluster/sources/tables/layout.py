"""Find how a text file is laid out: its encoding, separator and header."""

import csv
import io
import logging
import re
import threading
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice, pairwise
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from streamcluster.errors import InputError
from streamcluster.sources.listing import is_web, without_query
from streamcluster.sources.tables.base import check_names, gap_marks
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions

log = logging.getLogger(__name__)
BLOCK_BYTES = 2 << 20  # parsed at once, so also the longest row
NOT_UNICODE = "is not valid UTF-8. Set encoding (--encoding); Excel on Windows saves cp1252."
_HEAD_BYTES = 1 << 20  # holds the header and some rows of the widest table
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_YEAR = re.compile(r"(19|20)\d\d")
_QUANTITY = re.compile(r"\W*\d|[-+]?inf(inity)?$", re.IGNORECASE)  # dates and amounts too
_BRACKETED = re.compile(r"[(\[]([^\d]*|.*[^\W\d].*)[)\]]")
_limit_lock = threading.Lock()

Line = tuple[list[str], int]  # its cells, and the number of its last line


class Layout(NamedTuple):
    encoding: str
    delimiter: str
    names: list[str]
    skipped: int  # lines before the data
    passed_over: dict[str, int]  # those of them that are neither blank nor the header


@contextmanager
def opened(file: Location) -> Iterator[Any]:
    """The file's bytes, unpacked."""
    name = without_query(file).lower()
    streamed = {"block_size": 0} if is_web(file) and not name.endswith(".zip") else {}
    with ExitStack() as stack:
        stream = stack.enter_context(file.fs.open(file.path, "rb", **streamed))
        if name.endswith(".zip"):
            archive = zipfile.ZipFile(stream)
            members = [n for n in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", n)]
            if len(members) != 1:
                raise InputError(f"{file} holds {len(members)} files, not one. Unpack it first.")
            stream = archive.open(members[0])
        elif name.endswith(".zst"):
            stream = pa.CompressedInputStream(stream, "zstd")
        elif compression := infer_compression(name):
            stream = compr[compression](stream, mode="rb")
        yield stack.enter_context(stream)


@contextmanager
def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Any]:
    with _limit_lock:  # the longest cell is a setting of the whole process
        before = csv.field_size_limit(BLOCK_BYTES)
        try:
            yield csv.reader(lines, delimiter=delimiter, strict=strict)
        finally:
            csv.field_size_limit(before)


def check_quotes(file: Location, layout: Layout) -> None:
    """Refuse a stray quote, which makes one cell of the rows after it."""
    held: list[str] = []  # the lines of the present row
    with opened(file) as stream:
        text = io.TextIOWrapper(stream, layout.encoding, "replace", newline="")
        lines = (held.append(line) or line for line in islice(text, layout.skipped, None))  # type: ignore[func-returns-value]
        with _reader(lines, layout.delimiter, strict=True) as reader:
            separators = len(layout.names) - 1
            while True:
                try:
                    next(reader)
                    # A later quote may close it neatly, as in 12".
                    stray = len(held) > 2 and separators > 1
                    stray = stray and all(s.count(layout.delimiter) == separators for s in held)
                except StopIteration:
                    return
                except csv.Error as error:
                    stray = len(held) > 1 or "end of data" in str(error)
                if stray:
                    raise InputError(
                        f"{file}: line {layout.skipped + reader.line_num - len(held) + 1} opens a "
                        f"quote that is not closed: {held[0].strip()[:80]!r}."
                    )
                held.clear()


def _first_lines(file: Location, given: str | None) -> tuple[str, list[str]]:
    """With their encoding, which is found out unless it is `given`."""
    with opened(file) as stream:
        head = b""
        while len(head) < _HEAD_BYTES and (more := stream.read(_HEAD_BYTES - len(head))):
            head += more
    if len(head) == _HEAD_BYTES:  # whole lines only, and in UTF-16 whole characters
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end // 2 * 2 if b"\0" in head else end + 1] or head
    unicode = charset_normalizer.from_bytes(
        head, cp_isolation=["utf_8", "utf_16", "utf_16_le"], threshold=1.0
    ).best()
    if not (encoding := given or (unicode and unicode.encoding)):
        raise InputError(f"{file} {NOT_UNICODE}")
    text = head.decode(encoding).removeprefix("\ufeff")
    return encoding, io.StringIO(text, newline="").readlines()


def layout_of(file: Location, options: TableOptions) -> Layout | None:
    """None if the file holds no text."""
    encoding, lines = _first_lines(file, options.encoding)
    above = max(0, (options.header_row or 0) - 1)

    def split(delimiter: str) -> list[Line]:
        with _reader(lines[above:], delimiter) as reader:
            filled = ((row, above + reader.line_num) for row in reader if "".join(row).strip())
            return list(islice(filled, 200))

    def usual_width(delimiter: str) -> tuple[int, int]:
        """How many lines agree on a number of cells above one, and that number."""
        widths = Counter(len(row) for row, _ in split(delimiter))
        agreed = [(n, w) for w, n in widths.items() if w > 1 and 2 * n >= min(widths.total(), 20)]
        return max(agreed, default=(0, 1))

    delimiter = options.delimiter or max(",\t;|", key=lambda m: (usual_width(m)[0], m != ","))
    rows, width = split(delimiter), usual_width(delimiter)[1]
    if not any(map(str.strip, lines)) or not (rows or options.header_row):
        return None
    if not options.delimiter and _spaced([lines[number - 1] for _, number in rows], width):
        raise InputError(
            f"{file} seems to have spaces between its columns. Set delimiter (--delimiter): to ' ' "
            "if it is one space each, or to ',' if the spaces are part of the values."
        )
    gaps = gap_marks(options)
    if options.header_row is None:
        header, line = _header(rows, width, file, gaps)
    elif options.header_row == 0:
        header, line = [""] * width, 0
    elif "".join(lines[above : above + 1]).strip() and rows:
        header, line = rows[0]
    else:
        raise InputError(f"header_row is {options.header_row}, but {file} has no text there.")
    names = [name.strip() or f"column {i + 1}" for i, name in enumerate(header)]
    check_names(names, str(file))
    titles = sum(bool(text.strip()) for text in lines[:above]) + sum(n < line for _, n in rows)
    below = [(row, number) for row, number in rows if number > line and len(row) == len(names)]
    units = bool(line) and len(below) > 1 and _holds_units([row for row, _ in below], gaps)
    units = units and not any(line < number < below[0][1] for _, number in rows)
    skipped = below[0][1] if units else line
    return Layout(encoding, delimiter, names, skipped, {"title": titles, "units": int(units)})


def _spaced(lines: list[str], width: int) -> bool:
    """Whether most lines are several numbers, or words and numbers, with spaces between them."""
    words = [line.split() for line in lines if " " in line.strip()]
    if 2 * len(words) <= len(lines):
        return False
    if width > 1:  # which decimal commas explain
        numbers = all(_NUMBER.fullmatch(word) for line in words[1:] for word in line)
        return numbers and len(words) == len(lines) and len(set(map(len, words))) == 1
    numeric = sum(any(map(_NUMBER.fullmatch, line)) for line in words)
    like_columns = " " in lines[0].strip() or all(map(_NUMBER.fullmatch, words[-1][-2:]))
    return 2 * numeric > len(lines) and like_columns


def _header(rows: list[Line], width: int, file: Location, gaps: set[str]) -> Line:
    """The first line that fills the columns, below any title."""
    whole = [(row, number) for row, number in rows if len(row) == width] or rows
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in whole]
    enough = max(min(2, max(filled)), 0.75 * max(filled) - 0.25)  # some names may be blank
    first = next(i for i, count in enumerate(filled) if count >= enough)
    header, number = whole[first]
    data = [row for row, _ in whole[first + 1 :] if len(row) == len(header)]
    named = _names_columns(header, data, gaps)
    if named:
        return header, number
    if number > rows[0][1]:
        raise InputError(
            f"{file}: line {number} holds data, and no line above it names its {width} columns. "
            "Mend the header, or set header_row (--header-row)."
        )
    if named is None:
        raise InputError(
            f"{file}: line {number} may be a header or a row of data. Set header_row "
            f"(--header-row) to {number} if it names the columns, or to 0 if no line does."
        )
    log.warning("%s has no header; its columns are named 'column 1' and so on.", file)
    return [""] * width, 0


def _names_columns(header: list[str], data: list[list[str]], gaps: set[str]) -> bool | None:
    """Whether a line is a header, rather than data like the others. None if it could be either."""
    numeric = [i for i, cell in enumerate(header) if _NUMBER.fullmatch(cell)]
    if not numeric or not data:
        return not numeric
    known = [i for i, cell in enumerate(header) if cell.strip().lower() not in gaps]
    for i in known:
        cells = [row[i] for row in data[:30] if row[i].strip().lower() not in gaps]
        if cells and all(bool(_NUMBER.fullmatch(cell)) != (i in numeric) for cell in cells):
            return True
    # Numbers can be names too: pandas counts unnamed columns from 0, and people write years.
    names = [cell for cell in header if cell]
    if names == [str(i) for i in range(len(names))]:
        if len(header) > 2 or "." in "".join(data[0]):
            return True
        return False if [row[0] for row in data[:2]] == ["1", "2"] else None
    if all(_YEAR.fullmatch(header[i]) for i in numeric):
        steps = {int(header[j]) - int(header[i]) for i, j in pairwise(numeric)}
        cells = [row[i] for row in data for i in numeric]
        years = sum(bool(_YEAR.fullmatch(cell)) for cell in cells)
        if not steps and not any(len(cell) == 4 and cell.isdecimal() for cell in cells):
            return True
        share = 0.9 if len(numeric) > 2 and len(steps) == 1 else 0.1
        if steps and min(steps) * max(steps) > 0 and years < share * len(cells):
            return True
    unnamed_index = not header[0].strip() and all(row[0].strip() for row in data)
    values = np.array([[_number(row[i]) for i in numeric] for row in [header, *data]])
    return None if unnamed_index or _stands_out(values) else False


def _number(cell: str) -> float:
    try:
        return float(np.clip(float(cell.replace(",", ".")), -1e300, 1e300))
    except ValueError:
        return np.nan


def _stands_out(values: np.ndarray) -> bool:
    """Whether the first row is a scale, such as wavelengths, or far from all the others."""
    steps, width = np.diff(values), values.shape[1]
    ordered: Any = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    even = np.isclose(steps, steps[:, :1], rtol=0.02, atol=0).all(axis=1)
    # By chance, 4 values are seldom evenly spaced, and 7 are sorted once in 2,520 rows.
    for scale, least in ((ordered & even, 4), (ordered, 7)):
        if width >= least and scale[0] and scale[1:].mean() < 0.2:
            return True
    low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
    far = (values[0] < 2 * low - high) | (values[0] > 2 * high - low)
    return len(values) > 10 and far.mean() > 0.5


def _holds_units(rows: list[list[str]], gaps: set[str]) -> bool:
    """Whether the first row has words, found nowhere else, above every column of quantities."""
    words = []
    for first, *below in ([cell.strip() for cell in column] for column in zip(*rows, strict=True)):
        if first.lower() in gaps:
            continue
        cells = [cell for cell in below[:30] if cell.lower() not in gaps]
        measured = bool(cells) and all(map(_QUANTITY.match, cells))
        is_unit = _BRACKETED.fullmatch(first) or (measured and not _QUANTITY.match(first))
        if first in below or not is_unit:
            return False
        if measured:
            words.append(first)
    # One bare word could be a slip in a real row.
    return len(words) > 1 or any(map(_BRACKETED.fullmatch, words))
