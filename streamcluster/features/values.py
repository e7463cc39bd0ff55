"""A column's values as NumPy numbers, whatever type holds them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.features import text
from streamcluster.sources.gaps import Gaps


def kind_of(kind: pa.DataType) -> str:
    """One of number, date, text, category, vector and other."""
    if text.is_text(kind):
        return "text"
    if pa.types.is_boolean(kind) or pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return "vector" if kind_of(kind.value_type) == "number" else "other"
    tests = ("integer", "floating", "decimal", "temporal", "null")
    return "number" if any(getattr(pa.types, f"is_{test}")(kind) for test in tests) else "other"


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def fits_float32(kind: pa.DataType) -> bool:
    """Whether float32 holds every value of a column as it is read."""
    if pa.types.is_integer(kind):
        return kind.bit_width <= 16
    return (
        fits_float32(kind.value_type)
        if kind_of(kind) == "vector"
        else kind in (pa.float16(), pa.float32())
    )


def numbers_in(
    column: Any, spelling: str | None, missing: list[str], widen: bool = True
) -> np.ndarray:
    """float64, with NaN for missing values. Text is read by its `spelling`.

    Without `widen`, integers and floats may keep their type, which spares a copy.
    """
    if not (widen or missing) and is_numeric(column.type):
        return text.to_numpy(column)
    if text.is_text(column.type):
        numbers = text.plain_numbers(column, spelling, missing) if spelling in (".", ",") else None
        if numbers is None:
            values, places = text.coded(column)
            numbers = np.where(
                text.is_missing(values, missing), np.nan, text.read_as(values, spelling or ".")
            )[places]
    elif pa.types.is_temporal(column.type):
        days = text.days_of(column)
        if not missing or kind_of(column.type) != "date":
            return days
        return np.where(np.isin(days, text.read_as(pa.array(missing), "dmy")), np.nan, days)
    elif pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
        numbers = text.to_numpy(column.cast(pa.string()).cast(pa.float64()))
    elif pa.types.is_floating(column.type):  # marks are compared at the column's own precision
        return _without_marks(text.to_numpy(column), missing).astype(np.float64, copy=False)
    else:
        numbers = text.to_numpy(column.cast(pa.float64(), safe=False))
    return _without_marks(numbers, missing, spelling)


def _without_marks(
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


def vector_lengths(column: Any) -> np.ndarray:
    """-1 for a missing vector."""
    return text.to_numpy(pc.list_value_length(column).fill_null(-1))


def vectors_in(column: Any, width: int, missing: list[str]) -> np.ndarray:
    """(n, width) floats, with NaN for a missing vector. Lengths must have been checked."""
    kind = pa.float32() if fits_float32(column.type) else pa.float64()
    flat = text.to_numpy(pc.list_flatten(column).cast(kind, safe=False)).reshape(-1, width)
    flat = _without_marks(flat, missing)
    if not column.null_count:
        return flat
    vectors = np.full((len(column), width), np.nan, flat.dtype)
    vectors[text.to_numpy(column.is_valid())] = flat
    return vectors
