"""Arrow's rarer types, as the plain ones that features and Parquet take."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.sources.tables.base import value_type, workable

_DAY = 86_400_000_000  # microseconds
_MONTH = 30 * _DAY  # as PostgreSQL and DuckDB count it when they compare intervals
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.UuidType):
        return pa.string()
    if isinstance(kind, pa.Bool8Type):
        return pa.bool_()
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    return pa.duration("us") if pa.types.is_interval(kind) else workable(value_type(kind))


def plain_column(column: Any) -> Any:
    """An array, chunked or not, as its `plain_type`."""
    kind = plain_type(column.type)
    if column.type == kind:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(list(map(plain_column, column.chunks)), kind)
    if isinstance(column.type, pa.UuidType):
        return _uuid_text(column.storage)
    if isinstance(column.type, pa.BaseExtensionType):
        return plain_column(column.storage).cast(kind)
    if pa.types.is_run_end_encoded(column.type):
        return plain_column(pc.run_end_decode(column))
    if pa.types.is_interval(column.type):
        spans = _values(column, _INTERVAL)
        months, days = spans["months"].astype(np.int64), spans["days"].astype(np.int64)
        total = months * _MONTH + days * _DAY + spans["nanoseconds"] // 1000
        return pa.array(total, kind, mask=np.asarray(column.is_null()))
    return column.cast(workable(column.type)).cast(kind)


def _values(column: pa.Array, dtype: Any) -> np.ndarray:
    return np.frombuffer(column.buffers()[1], dtype, column.offset + len(column))[column.offset :]


def _uuid_text(column: pa.Array) -> pa.Array:
    digits = np.frombuffer(_values(column, "V16").tobytes().hex().encode(), "S1").reshape(-1, 32)
    text = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], b"-", axis=1)).view("S36")
    return pa.array(text.ravel(), pa.string(), mask=np.asarray(column.is_null()))
