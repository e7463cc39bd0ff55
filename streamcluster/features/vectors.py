"""Columns of vectors: lists, Arrow's tensors, Spark's vectors, and lists written as text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.features import text
from streamcluster.sources.floats import as_floats

_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)"
_ITEMS = rf"\s*{_NUMBER}((\s*,\s*|\s+){_NUMBER})*\s*"
# As JSON, Python, NumPy and PostgreSQL write them. One number in round brackets is a negative.
_WRITTEN = rf"(?i)^\s*(\[{_ITEMS}\]|\{{{_ITEMS}\}}|\(\s*{_NUMBER},\s{_ITEMS}\))\s*$"
NO_VECTOR = -2  # the length of a value that is neither a vector nor a gap


def item_type(kind: pa.DataType) -> pa.DataType | None:
    """What the vectors of this type hold; None if it is no type of vector."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.value_type
    if pa.types.is_struct(kind):
        is_spark = [field.name for field in kind] == ["type", "size", "indices", "values"]
        return item_type(kind.field("values").type) if is_spark else None
    return kind.value_type if any(getattr(pa.types, f"is_{x}")(kind) for x in _LISTS) else None


def written_lists(column: Any) -> np.ndarray:
    """Which values of a text column are lists of numbers."""
    if pa.types.is_dictionary(column.type):
        values, places = text.coded(column)
        return written_lists(values)[places]
    if not pc.any(pc.match_substring_regex(column, r"^\s*[\[{(]")).as_py():
        return np.zeros(len(column), bool)  # the whole pattern takes a millisecond to compile
    return text.to_numpy(pc.match_substring_regex(column, _WRITTEN).fill_null(False))


def as_lists(column: Any, missing: list[str]) -> tuple[pa.Array, np.ndarray]:
    """The column as plain lists, and their lengths: -1 for a gap, or `NO_VECTOR`."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    odd = np.zeros(len(column), bool)
    if pa.types.is_null(column.type):
        column = column.cast(pa.list_(pa.float64()))
    elif isinstance(column.type, pa.FixedShapeTensorType):
        column = column.storage
    elif text.is_text(column.type):
        column = pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null(""))
        fits = written_lists(column)
        odd[~fits] = ~text.is_missing(column.filter(~fits), missing)
        bare = pc.replace_substring(pc.if_else(fits, column, None), ",", " ")
        column = pc.ascii_split_whitespace(pc.ascii_trim(bare, "[]{}() \t\r\n\f"))
    if pa.types.is_struct(column.type):
        odd = _unsound(column)
        sizes = pc.coalesce(
            pc.struct_field(column, "size").cast(pa.int64()),
            pc.list_value_length(pc.struct_field(column, "values")).cast(pa.int64()),
        )
    else:
        sizes = pc.list_value_length(column)
    return column, np.where(odd, NO_VECTOR, text.to_numpy(sizes.fill_null(-1)))


def stacked(lists: pa.Array, width: int, dtype: str) -> np.ndarray:
    """(n, width), with NaN for a missing vector. Lengths must have been checked."""
    kind = pa.from_numpy_dtype(np.dtype(dtype))
    if pa.types.is_struct(lists.type):
        return _from_spark(lists, width, kind)
    items = pc.list_flatten(lists)
    items = items if pa.types.is_float16(items.type) else items.cast(kind, safe=False)
    flat = as_floats(text.to_numpy(items), dtype).reshape(-1, width)
    if not lists.null_count:
        return flat
    vectors = np.full((len(lists), width), np.nan, flat.dtype)
    vectors[text.to_numpy(lists.is_valid())] = flat
    return vectors


def _unsound(column: pa.Array) -> np.ndarray:
    """Spark's sparse vectors whose places do not fit their size or their values."""
    size, places, values = (pc.struct_field(column, name) for name in ("size", "indices", "values"))
    counts = [text.to_numpy(pc.list_value_length(own).fill_null(0)) for own in (places, values)]
    odd = counts[0] != counts[1]
    rows = np.repeat(np.arange(len(column)), counts[0])
    flat = text.to_numpy(pc.list_flatten(places))
    odd[rows[~((flat >= 0) & (flat < text.to_numpy(size)[rows]))]] = True
    return odd & text.to_numpy(size.is_valid())


def _from_spark(column: pa.Array, width: int, kind: pa.DataType) -> np.ndarray:
    """A sparse vector has a size, and the places of its values. A dense one has only values."""
    sparse = text.to_numpy(pc.struct_field(column, "size").is_valid())
    vectors = np.zeros((len(column), width), kind.to_pandas_dtype())
    values = pc.struct_field(column, "values")
    vectors[~sparse] = stacked(values.filter(~sparse), width, vectors.dtype.str)
    if sparse.any():
        values, places = values.filter(sparse), pc.struct_field(column, "indices").filter(sparse)
        rows = np.flatnonzero(sparse)[text.to_numpy(pc.list_parent_indices(places))]
        numbers = text.to_numpy(pc.list_flatten(values).cast(kind, safe=False))
        vectors[rows, text.to_numpy(pc.list_flatten(places))] = numbers
    return vectors
