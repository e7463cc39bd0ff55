"""Read numbers and dates that are kept as text.

A column is read by one *spelling*, which must fit all its values: "." and "," for the decimal mark
of numbers, "dmy" and "mdy" for dates. Where two fit and disagree, the user is asked.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.sources.tables.base import value_type

NUMBER_SPELLINGS, DATE_SPELLINGS = (".", ","), ("dmy", "mdy")
_MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"]
_MISSING += ["-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "."]
_ANSWERS = ("none", "nil", "-", "--")  # in a category these are values, not gaps
_TIMES = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%z")
_NAMED = (
    "%d %b {}",
    "%d %B {}",
    "%d-%b-{}",
    "%d/%b/{}",
    "%d%b{}",
    "%b %d, {}",
    "%B %d, {}",
    "%b %d {}",
    "%B %d {}",
    "%A, %B %d, {}",
    "%a, %d %b {}",
)
_LIKE_A_DATE = r"\d[-/.]\d+[-/.]\d|\d.?[A-Za-z]{3,9}.?\d\d|[A-Za-z]{3} \d+,? \d\d"


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) in (pa.string(), pa.large_string())


def coded(column: Any) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as trimmed text, the last for null, and the place of each row."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    values = pc.utf8_trim_whitespace(column.dictionary.cast(pa.string())).fill_null("")
    places = column.indices.cast(pa.int32()).fill_null(len(values)).to_numpy()
    return pa.concat_arrays([values, pa.array([""])]), places


def to_numpy(values: Any) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def is_missing(values: pa.Array, more: list[str], category: bool = False) -> np.ndarray:
    known = [mark for mark in _MISSING if not (category and mark in _ANSWERS)]
    marks = pa.array([*known, *(mark.strip().lower() for mark in more)])
    return to_numpy(pc.is_in(pc.utf8_lower(values), marks))


def plain_numbers(column: Any, mark: str, missing: list[str]) -> np.ndarray | None:
    """The quick way, if every value is missing or a bare number with this decimal mark."""

    def converted(part: Any, gaps: bool) -> np.ndarray | None:
        with suppress(pa.ArrowException):
            if gaps:
                marks = [*_MISSING, *map(str.upper, _MISSING), "None", *missing]
                part = pc.if_else(pc.is_in(part, pa.array(marks, part.type)), None, part)
            if mark != ".":
                if pc.any(pc.match_substring(part, ".")).as_py():
                    return None
                part = pc.replace_substring(part, mark, ".")
            return to_numpy(part.cast(pa.float64()))
        return None

    for gaps in (True,) if missing else (False, True):
        # The head comes first, since a cast that fails for many values is slow.
        if (
            converted(column[:100], gaps) is not None
            and (found := converted(column, gaps)) is not None
        ):
            return found
    return None


def read_as(values: pa.Array, spelling: str) -> np.ndarray:
    """Numbers, or days since 1970; NaN where a value does not fit."""
    return _numbers(values, spelling) if spelling in NUMBER_SPELLINGS else _dates(values, spelling)


def _numbers(values: pa.Array, mark: str) -> np.ndarray:
    point = re.escape(mark)
    group = r"[%s'\x{2019} \x{a0}\x{202f}]" % ("," if mark == "." else ".")
    for pattern, replacement in (
        (r"\s*(\p{Sc}|%|\b(USD|EUR|GBP|CHF)\b)[\s\x{a0}]*|[\x{a0}\x{202f}]+(\p{Sc}|%)|^\+", ""),
        (r"\x{2212}", "-"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # as accountants write negatives
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+)"
    fits = pc.match_substring_regex(
        values,
        rf"^-?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)$",
        ignore_case=True,
    )
    bare = pc.replace_substring(pc.replace_substring_regex(values, group, ""), mark, ".")
    return to_numpy(pc.if_else(fits, bare, None).cast(pa.float64()))


def _formats(order: str) -> list[str]:
    first = "%d{0}%m{0}" if order == "dmy" else "%m{0}%d{0}"
    days = [(first + year).format(mark) for year in ("%Y", "%y") for mark in "/-."]
    days += [
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y-%m-%d",
        *(n.format(y) for y in ("%Y", "%y") for n in _NAMED),
    ]
    return [day + time for time in _TIMES for day in days]


def _format_of(value: str, order: str) -> str | None:
    if re.match(r"\d{4}-\d\d-\d\d", value):
        return "ISO8601"
    for candidate in _formats(order):
        with suppress(ValueError):
            datetime.strptime(value, candidate)
            return candidate
    return None


def _dates(values: pa.Array, order: str) -> np.ndarray:
    days = np.full(len(values), np.nan)
    left = np.flatnonzero(to_numpy(pc.match_substring_regex(values, _LIKE_A_DATE)))
    for _ in range(12):  # a column may mix a few formats, as when midnight is left off
        if not len(left):
            break
        if layout := _format_of(values[left[0]].as_py(), order):
            import pandas as pd

            text = values.take(left).to_pandas()
            times = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
            days[left] = days_of(pa.array(times))
        left = left[1:][np.isnan(days[left[1:]])]
    return days


def days_of(column: Any) -> np.ndarray:
    """Dates, times and durations in days."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    a_day = 86_400 * {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
    whole = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return to_numpy(whole.cast(pa.float64(), safe=False)) / a_day
