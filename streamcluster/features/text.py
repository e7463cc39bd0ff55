"""Read numbers and dates that are kept as text.

A column is read by one *spelling*, which must fit all its values: "." and "," for the decimal mark
of numbers, "dmy" and "mdy" for dates. Where two fit and disagree, the user is asked.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.features.dates import LAST_YEAR, read_dates
from streamcluster.sources.tables.base import GAP_MARKS, value_type

NUMBER_SPELLINGS, DATE_SPELLINGS = (".", ","), ("dmy", "mdy")
CATEGORY_GAPS = frozenset(GAP_MARKS) - {"none", "nil", "-", "--"}  # which can be answers
TRUTH = "truth"  # the spelling of 1 and 0 as words
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), 0)
_SPACE, _UNIT = r"[\s\x{a0}\x{202f}]*", r"(?:\p{Sc}|%|USD|EUR|GBP|CHF)"


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) in (pa.string(), pa.large_string())


def is_binary(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(test(value_type(kind)) for test in (*tests, pa.types.is_binary_view))


def coded(column: Any) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as trimmed text, the last for null, and the place of each row."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if is_binary(column.type) and not pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_binary())
    column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    values = column.dictionary
    if is_binary(values.type):
        decoded = [(raw or b"").decode(errors="backslashreplace") for raw in values.to_pylist()]
        values = pa.array(decoded, pa.string())
    values = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    return pa.concat_arrays([values, pa.array([""])]), _places(column)


def _places(column: pa.DictionaryArray) -> np.ndarray:
    """Of each row in the dictionary. Null comes after its end."""
    places = column.indices.cast(pa.int32())
    return (places.fill_null(len(column.dictionary)) if places.null_count else places).to_numpy()


def to_numpy(values: Any) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def is_missing(values: pa.Array, more: list[str], category: bool = False) -> np.ndarray:
    known = CATEGORY_GAPS if category else GAP_MARKS
    marks = pa.array([*known, *(mark.strip().lower() for mark in more)])
    return to_numpy(pc.is_in(pc.utf8_lower(values), marks))


def plain_numbers(column: Any, mark: str, missing: list[str]) -> np.ndarray | None:
    """The quick way, if every value is missing or a bare number with this decimal mark."""

    def converted(part: Any, gaps: bool) -> np.ndarray | None:
        with suppress(pa.ArrowException):
            if gaps:
                marks = [*GAP_MARKS, *map(str.upper, GAP_MARKS), "None", *missing]
                part = pc.if_else(pc.is_in(part, pa.array(marks, part.type)), None, part)
            if mark != ".":
                if pc.any(pc.match_substring(part, ".")).as_py():
                    return None
                part = pc.replace_substring(part, mark, ".")
            return to_numpy(part.cast(pa.float64()))
        return None

    if pa.types.is_dictionary(column.type):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        distinct = plain_numbers(column.dictionary, mark, missing)
        return None if distinct is None else np.append(distinct, np.nan).take(_places(column))
    for gaps in (True,) if missing else (False, True):
        # The head comes first, since a cast that fails for many values is slow.
        head_fits = converted(column[:100], gaps) is not None
        if head_fits and (found := converted(column, gaps)) is not None:
            return found
    return None


def read_as(values: pa.Array, spelling: str, last_year: int = LAST_YEAR) -> np.ndarray:
    """Numbers, or days since 1970; NaN where a value does not fit."""
    if spelling == TRUTH:
        return np.array([TRUTHS.get(value.lower(), np.nan) for value in values.to_pylist()], float)
    if spelling in NUMBER_SPELLINGS:
        return _numbers(values, spelling)
    return read_dates(values, spelling, last_year)


def _numbers(values: pa.Array, mark: str) -> np.ndarray:
    # The patterns below take milliseconds to compile.
    if pc.all(pc.match_substring_regex(values, r"^-?\d+$")).as_py():
        return to_numpy(values.cast(pa.float64()))
    point = re.escape(mark)
    group = r"[%s'\x{2019} \x{a0}\x{202f}]" % ("," if mark == "." else ".")
    for pattern, replacement in (
        (r"\x{2212}", "-"),
        (rf"^([-+(]?){_SPACE}{_UNIT}{_SPACE}", r"\1"),
        (rf"{_SPACE}{_UNIT}{_SPACE}([-)]?)$", r"\1"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # as accountants write negatives
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+)"
    number = rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)$"
    fits = pc.match_substring_regex(values, number, ignore_case=True)
    bare = pc.replace_substring(pc.replace_substring_regex(values, group, ""), mark, ".")
    return to_numpy(pc.if_else(fits, bare, None).cast(pa.float64()))
