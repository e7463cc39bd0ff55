"""A spreadsheet's totals would pass for one huge customer, and its notes for empty ones."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.errors import InputError
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_SUM = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt)\b"
_TOTAL = re.compile(_SUM + r"\s*(:|\(\W*n?\W*\d[^)]*\))?\s*")
_MIDDLE = r"(?i)\s*(average|avg|mean|median|st(d|andard)?\.? ?dev(iation)?|std)\s*:?\s*"
_STATISTIC = re.compile(r"(?i)\s*(min|max|count)\s*:?\s*")  # these can be names as well
_NOTE = re.compile(r"(?i)\s*((sources?|notes?)\s*:|(exported|generated) |[*\N{COPYRIGHT SIGN}])")
_FOOTER_ROWS = 8  # enough for a total, its statistics and a few notes
_NEARBY_ROWS = 2000  # that show what an ordinary row is

Pieces = Iterator[pa.Table]


def filled_rows(piece: pa.Table, gaps: Collection[str] = ("",)) -> np.ndarray:
    """Which rows have a value."""
    filled, marks = np.zeros(len(piece), bool), pa.array([*gaps, None], pa.string())
    for column in piece.columns:
        if filled.all():
            break
        filled |= ~pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(column)), marks).to_numpy()
    return filled


def without_empty_end(pieces: Pieces, passed: Counter[str]) -> Pieces:
    """Lines of only separators are held back, as a count, until a value follows them."""
    held = 0
    for piece in filter(len, pieces):
        end = len(piece)
        if not filled_rows(piece[-1:])[0]:
            end = len(np.trim_zeros(filled_rows(piece), "b"))
        if end:
            if held:
                yield piece.take(pa.nulls(held, pa.int32()))
            yield piece[:end]
            held = 0
        held += len(piece) - end
    passed["empty"] += held


def without_footer(
    pieces: Pieces, again: Callable[[], Pieces], file: Location, passed: Counter[str]
) -> Pieces:
    """`again` reads the file anew, which only a row that looks like a sum calls for."""
    last, earlier = None, False
    for piece in filter(len, pieces):
        if last is not None and filled_rows(piece[:200]).sum() > 4 * _FOOTER_ROWS:
            earlier = True
            yield last
        elif last is not None:
            piece = pa.concat_tables([last, piece])
        last = piece
    if last is None:
        return
    filled = np.flatnonzero(filled_rows(last))
    rows = last.take(filled)

    @cache
    def sums() -> np.ndarray:
        parts = again() if earlier else [rows]
        return np.sum([[_numbers(c).sum(axis=1) for c in part.columns] for part in parts], axis=0)

    end = _end_of_data(rows, sums, file)
    if end < len(rows):
        if pc.any(pc.match_substring_regex(rows[0][:end], r"(?i)^\s*sub-?total\b")).as_py():
            raise InputError(
                f"{file} has subtotals between its rows. Remove them, or set closing_rows "
                "(--closing-rows) to keep."
            )
        label = next(cell for cell in rows[end:].to_pylist()[0].values() if cell)
        message = "%s: leaving out the closing rows, from %r on. closing_rows=keep keeps them."
        log.warning(message, file, label)
        passed["closing"] += len(rows) - end
        passed["empty"] += len(last) - int(filled[end - 1]) - 1 - (len(rows) - end)
        last = last[: filled[end - 1] + 1]
    yield last


def _end_of_data(piece: pa.Table, sums: Callable[[], np.ndarray], file: Location) -> int:
    end = len(piece)
    for row in range(len(piece) - 1, max(0, len(piece) - 1 - _FOOTER_ROWS), -1):
        cells = [(column, (column[row].as_py() or "").strip()) for column in piece.columns]
        (column, label), *others = [(column, cell) for column, cell in cells if cell] or cells
        last, middle = end == row + 1, re.fullmatch(_MIDDLE, label)
        total = _is_total(piece, row, column, label, sums)
        if total is None and last and end == len(piece):
            raise InputError(
                f"{file} ends in a row {label!r} that is far above the others, but is not their "
                "sum. Remove it, or set closing_rows (--closing-rows) to keep."
            )
        if (
            total is not False
            or (last and len(cells) > 1 and _is_note(piece[0], row, label, len(others)))
            or (last and middle and end < len(piece) and _is_alone(column, label))
        ):
            end = row
        elif others and not (middle or _STATISTIC.fullmatch(label)):
            break  # other single cells and statistics go only with a total above them
    return end


def _is_alone(column: Any, label: str) -> bool:
    return pc.sum(pc.equal(pc.utf8_trim_whitespace(column), label)).as_py() == 1


def _numbers(cells: Any) -> np.ndarray:
    """Read with a decimal point, and with a decimal comma. What is no amount counts as 0."""
    try:
        cells[:20].cast(pa.float64())  # fails sooner than a cast of all
        readings = [cells.cast(pa.float64())]
    except pa.ArrowInvalid:
        bare = pc.replace_substring_regex(cells, r"[\p{Sc}\pZ'%]", "")
        readings = []
        for group in ",.":
            text = pc.replace_substring(pc.replace_substring(bare, group, ""), ",", ".")
            fits = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")
            readings.append(pc.if_else(fits, text, None).cast(pa.float64()))
    numbers = np.array([reading.fill_null(0).to_numpy() for reading in readings])
    return np.where(np.abs(numbers) < 1e290, numbers, 0)[[0, -1]]


def _is_total(
    piece: pa.Table, row: int, column: Any, label: str, sums: Callable[[], np.ndarray]
) -> bool | None:
    """Its numbers or its blanks must bear a label out. None if they leave doubt."""
    named = bool(re.match(_SUM, label))
    plainly = bool(_TOTAL.fullmatch(label)) and _is_alone(column, label)
    start = max(0, row - _NEARBY_ROWS)
    summary = rf"^(?:{_MIDDLE}$|{_STATISTIC.pattern}$|{_SUM})"
    is_summary = pc.match_substring_regex(column[start:], summary).fill_null(False).to_numpy()
    ordinary = ~is_summary & (np.arange(start, len(piece)) < row)
    if not ordinary.any():
        return False
    blank = [
        cells[row].as_py() is None and not cells[start:].filter(ordinary).null_count
        for cells in piece.columns
    ]
    if plainly and any(blank):
        return True
    if ordinary.sum() < (2 if plainly or blank[0] else 9):  # few rows add up by chance
        return False
    marked, amounts, matches, far = named or any(blank), 0, 0, False
    for i, cells in enumerate(piece.columns):
        if not re.search(r"\d", cells[row].as_py() or ""):
            continue
        numbers = _numbers(cells[start:])
        own, above = numbers[:, row - start], numbers[:, ordinary]
        amounts += bool(own.any())
        outside = (own > above.max(axis=1)) | (own < above.min(axis=1))
        if not outside.any() or np.count_nonzero(above[0]) < (2 if marked else 9):
            continue
        far |= bool((np.abs(own) > 2 * np.abs(above).max(axis=1)).any())
        if not (far or marked):
            continue
        rest = sums()[i] - numbers[:, ~ordinary].sum(axis=1)
        # A sheet adds up its values before it rounds them.
        found = np.isclose(own, rest, rtol=1e-3 if marked else 1e-5, atol=0)
        found |= named & (own > rest) & (above.min(axis=1) >= 0)  # rows were filtered out
        matches += bool((found & outside).any())
    if matches >= (1 if marked else min(2, max(1, amounts))):
        return True
    return None if plainly and far else False


def _is_note(first: Any, row: int, label: str, other_cells: int) -> bool:
    """By its opening, or as a sentence in a `first` column of shorter names."""
    if _NOTE.match(label) and other_cells <= 1:
        return not other_cells or label.rstrip().endswith((":", " on", " at", " by"))
    if other_cells or not first[row].is_valid:
        return False
    spaces = pc.count_substring(first[: max(1, len(first) - _FOOTER_ROWS)], " ")
    return label.strip().count(" ") >= 2 + (pc.max(spaces).as_py() or 0) and len(spaces) > 8
