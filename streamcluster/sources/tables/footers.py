"""A spreadsheet's totals would pass for one huge customer, and its notes for empty ones."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_SUM = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt)\b"
_TOTAL = re.compile(_SUM + r"\s*(:|\(\W*n?\W*\d[^)]*\))?\s*")
_MIDDLE = r"(?i)\s*(average|avg|mean|median|st(d|andard)?\.? ?dev(iation)?|std)\s*:?\s*"
_STATISTIC = re.compile(r"(?i)\s*(min|max|count)\s*:?\s*")  # these can be names as well
_NOTE = re.compile(r"(?i)\s*((sources?|notes?)\s*:|(exported|generated) |[*\N{COPYRIGHT SIGN}])")
_FOOTER_ROWS = 8


def without_footer(pieces: Iterator[pa.Table], file: Location) -> Iterator[pa.Table]:
    last = None
    for piece in filter(len, pieces):
        if last is not None and len(piece) > _FOOTER_ROWS:
            yield last
        elif last is not None:
            piece = pa.concat_tables([last, piece])
        last = piece
    if last is not None:
        end = _end_of_data(last)
        if end < len(last):
            label = next(cell for cell in last[end:].to_pylist()[0].values() if cell)
            log.warning("%s: leaving out the closing rows, from %r on.", file, label)
        yield last[:end]


def _end_of_data(piece: pa.Table) -> int:
    end = len(piece)
    for row in range(len(piece) - 1, max(0, len(piece) - 1 - _FOOTER_ROWS), -1):
        cells = [(column, column[row].as_py()) for column in piece.columns]
        (column, label), *others = [(column, cell) for column, cell in cells if cell]
        last, middle = end == row + 1, re.fullmatch(_MIDDLE, label)
        if (
            _is_total(piece[: row + 1], column, label)
            or (last and len(cells) > 1 and _is_note(piece[0], row, label, len(others)))
            or (last and middle and end < len(piece) and _is_alone(column, label))
        ):
            end = row
        elif others and not (middle or _STATISTIC.fullmatch(label)):
            break  # other single cells and statistics go only with a total above them
    return end


def _is_alone(column: Any, label: str) -> bool:
    return pc.sum(pc.equal(column, label)).as_py() == 1


def _is_total(rows: pa.Table, column: Any, label: str) -> bool:
    """Of the last row. Unless its label leaves no doubt, some number must bear it out."""
    if _TOTAL.fullmatch(label):
        return _is_alone(column, label)
    named = re.match(_SUM, label)
    if len(rows) < 10 or not (named or rows[0].null_count == 1 == rows[0][-1:].null_count):
        return False
    for cells in rows.columns:
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.float64()).fill_null(0).to_numpy()
            above = numbers[:-1]
            if np.count_nonzero(above) > 8 and np.isfinite(numbers).all() and above.min() >= 0:
                share = numbers[-1] / above.sum()  # above 1 if these are not all of the file's rows
                if 1 - 1e-6 < share < (np.inf if named else 1 + 1e-6):
                    return True
    return False


def _is_note(first: Any, row: int, label: str, other_cells: int) -> bool:
    """By its opening, or as a sentence in a `first` column of shorter names."""
    if _NOTE.match(label) and other_cells <= 1:
        return not other_cells or label.rstrip().endswith((":", " on", " at", " by"))
    if other_cells or not first[row].is_valid:
        return False
    spaces = pc.count_substring(first[: max(1, len(first) - _FOOTER_ROWS)], " ")
    return label.strip().count(" ") >= 2 + (pc.max(spaces).as_py() or 0) and len(spaces) > 8
