"""A column's values as NumPy numbers, whatever type holds them."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.features import dates, text, vectors
from streamcluster.sources.floats import as_floats
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import value_type


def kind_of(kind: pa.DataType) -> str:
    """One of number, date, text, category, vector and other."""
    if text.is_text(kind):
        return "text"
    if pa.types.is_boolean(kind) or pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if (item := vectors.item_type(kind)) is not None:
        return "vector" if is_numeric(item) or pa.types.is_decimal(item) else "other"
    tests = ("integer", "floating", "decimal", "time", "duration", "null")
    return "number" if any(getattr(pa.types, f"is_{test}")(kind) for test in tests) else "other"


def held_as(given: pa.DataType) -> str:
    """What a query must know of a type: "truth", "time", "date", "list", or else nothing."""
    if pa.types.is_boolean(given):
        return "truth"
    if pa.types.is_temporal(given):
        return "date" if kind_of(given) == "date" else "time"
    is_list = isinstance(given, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return "list" if is_list else ""


def is_time(given: pa.DataType, spelling: str | None) -> bool:
    """Whether `numbers_in` gives days."""
    return pa.types.is_temporal(value_type(given)) or spelling in text.DATE_SPELLINGS


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def holds_numbers(kind: pa.DataType) -> bool:
    """As scikit-learn sees it, for which true and false are 1 and 0."""
    return is_numeric(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind)


def fits_float32(kind: pa.DataType) -> bool:
    """Whether float32 holds every value of a column as it is read."""
    if pa.types.is_integer(kind):
        return kind.bit_width <= 16
    if kind_of(kind) == "vector":
        return fits_float32(vectors.item_type(kind))
    return kind in (pa.float16(), pa.float32())


def numbers_in(
    column: Any,
    spelling: str | None,
    missing: list[str],
    widen: bool = True,
    last_year: int = dates.LAST_YEAR,
) -> np.ndarray:
    """float64, with NaN for missing values. Text is read by its `spelling`.

    Without `widen`, integers and floats may keep their type, which spares a copy.
    """
    if not (widen or missing) and is_numeric(column.type):
        return text.to_numpy(column)
    if pa.types.is_dictionary(column.type) and not text.is_text(column.type):
        column = column.cast(column.type.value_type)
    if text.is_text(column.type):
        numbers = text.plain_numbers(column, spelling, missing) if spelling in (".", ",") else None
        if spelling in text.DATE_SPELLINGS and not (missing or pa.types.is_dictionary(column.type)):
            numbers = dates.iso_dates(column)
        if numbers is None:
            values, places = text.coded(column)
            read = text.read_as(values, spelling or ".", last_year)
            numbers = np.where(text.is_missing(values, missing), np.nan, read)[places]
    elif pa.types.is_temporal(column.type):
        days = dates.days_of(column)
        if not missing or kind_of(column.type) != "date":
            return days
        return without_marks(days, missing, "dmy")
    elif pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
        numbers = text.to_numpy(column.cast(pa.string()).cast(pa.float64()))
    elif pa.types.is_floating(column.type):  # marks are compared at the column's own precision
        return without_marks(text.to_numpy(column), missing).astype(np.float64, copy=False)
    else:
        numbers = text.to_numpy(column.cast(pa.float64(), safe=False))
    return without_marks(numbers, missing, spelling)


def without_marks(
    numbers: np.ndarray, missing: list[str], spelling: str | None = None
) -> np.ndarray:
    if not missing:
        return numbers
    written = pa.array([mark.strip() for mark in missing])
    marks = text.read_as(written, spelling or ".")
    if spelling == ",":
        marks = np.where(np.isnan(marks), text.read_as(written, "."), marks)
    return np.where(Gaps(marks=tuple(marks)).marked(numbers), np.nan, numbers)


def gaps_in(column: Any, missing: list[str]) -> np.ndarray:
    """Which rows hold nothing, in a column whose spelling is not known yet."""
    kind = kind_of(column.type)
    if kind in ("text", "category"):
        values, places = text.coded(column)
        gaps = text.is_missing(values, missing, category=True)
        if missing:  # -999 stands for -999.0 too
            gaps |= np.isin(text.read_as(values, "."), text.read_as(pa.array(missing), "."))
        return gaps[places]
    if kind in ("number", "date"):
        return np.isnan(numbers_in(column, None, missing, widen=False))
    return text.to_numpy(column.is_null())


def vectors_in(lists: Any, width: int, missing: list[str]) -> np.ndarray:
    """(n, width) floats with NaN for gaps, from `vectors.as_lists`. Lengths must be checked."""
    dtype = "f4" if fits_float32(lists.type) else "f8"
    if missing and vectors.item_type(lists.type) == pa.float16():  # marks were rounded to it
        return as_floats(without_marks(vectors.stacked(lists, width, "f2"), missing), dtype)
    return without_marks(vectors.stacked(lists, width, dtype), missing)
