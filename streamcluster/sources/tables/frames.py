"""pandas, Arrow and Dask frames as tables."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.sources.base import Given, regular_bounds
from streamcluster.sources.tables.base import TABLE_BYTES, Table, workable


def _from_pandas(frame: Any, index: str | None) -> pa.Table:
    """The index becomes a column only if it is named as the id."""
    pairs = [(str(name), column) for name, column in frame.items()]
    if index is not None and index in frame.index.names and index not in frame.columns:
        pairs.append((index, frame.index.get_level_values(index)))
    return pa.table([_column(values) for _, values in pairs], names=[name for name, _ in pairs])


def _from_arrow(frame: Any) -> pa.Table:
    table = pa.table(frame)
    return table.cast(pa.schema([(field.name, workable(field.type)) for field in table.schema]))


def _column(values: Any) -> Any:
    if str(getattr(getattr(values.dtype, "categories", None), "dtype", "")).startswith("interval"):
        values = values.astype("string")  # from `cut` and `qcut`
    try:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
            floats = np.ascontiguousarray(values)
            return pa.array(floats, from_pandas=np.isnan(floats).any())  # which takes a copy
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types
        return pa.array(values.astype("string"), from_pandas=True)


class MemoryTable(Table):
    local = given_in_memory = True

    def __init__(self, frame: Any, index: str | None = None) -> None:
        self._table = _from_pandas(frame, index) if hasattr(frame, "iloc") else _from_arrow(frame)
        n = len(self._table)
        nbytes = self._table.nbytes
        pieces = max(1, nbytes // TABLE_BYTES, min(n // 50_000, max(4, 4 * nbytes // TABLE_BYTES)))
        self.describe("The table", self._table.schema, np.diff(regular_bounds(n, n // pieces + 1)))

    def records(self, index: int, given: Given) -> list[pa.Table]:
        return [self._table.select(self.wanted)[self.bounds[index] : self.bounds[index + 1]]]


class DaskTable(Table):
    """A chunk is a partition. Counting their rows costs a pass."""

    group = 1

    def __init__(self, frame: Any, index: str | None) -> None:
        import dask

        parts = frame.to_delayed()
        sizes = dask.compute(*map(dask.delayed(len), parts))
        self._keys = [part.key for part, size in zip(parts, sizes, strict=True) if size]
        self._graph, self._index = dict(parts[0].__dask_graph__()), index
        schema = _from_pandas(frame._meta, index).schema
        unknown = [(f.name, pa.string() if pa.types.is_null(f.type) else f.type) for f in schema]
        self.describe("The Dask frame", pa.schema(unknown), filter(None, sizes))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_graph": {}}

    def graph(self) -> dict[Any, Any]:
        return self._graph

    def needs(self, index: int) -> list[Any]:
        return [self._keys[index]]

    def records(self, index: int, given: Given) -> list[pa.Table]:
        return [_from_pandas(given[self._keys[index]], self._index).select(self.wanted)]
