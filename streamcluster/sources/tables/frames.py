"""pandas, Arrow and Dask frames as tables."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from streamcluster.errors import InputError
from streamcluster.sources.base import Given, Place, regular_bounds
from streamcluster.sources.dask_array import OwnThreads, compute
from streamcluster.sources.tables.base import (
    TABLE_BYTES,
    SpilledTable,
    Table,
    load,
    store,
    workable,
)
from streamcluster.storage.scratch import Scratch
from streamcluster.table_options import name_key

log = logging.getLogger(__name__)
_WEIGHT = "__sample_weight__"


def _from_pandas(frame: Any, index: str | None) -> pa.Table:
    """The index becomes a column only if it is named as the id."""
    pairs = [(str(name), column) for name, column in frame.items()]
    if index is not None and name_key(index) not in (name_key(name) for name, _ in pairs):
        for level, name in enumerate(frame.index.names):
            if name is not None and name_key(str(name)) == name_key(index):
                pairs.append((str(name), frame.index.get_level_values(level).to_series()))
    columns = [_column(values) for _, values in pairs]
    return _from_arrow(pa.table(columns, names=[name for name, _ in pairs]))


def _from_arrow(frame: Any) -> pa.Table:
    table = pa.table(frame)
    columns = [column.cast(workable(column.type)) for column in table.columns]
    return pa.table(columns, names=table.column_names)


def _column(values: Any) -> Any:
    if str(getattr(getattr(values.dtype, "categories", None), "dtype", "")).startswith("interval"):
        values = values.astype("string")  # from `cut` and `qcut`
    try:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
            floats = np.ascontiguousarray(values)
            return pa.array(floats, from_pandas=np.isnan(floats).any())  # which takes a copy
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, UnicodeError:  # objects of mixed types
        texts = [str(value).encode(errors="backslashreplace") for value in values]
        return pa.array(texts, pa.string(), mask=np.asarray(values.isna()))


class MemoryTable(Table):
    place = Place.MEMORY

    def __init__(self, frame: Any, index: str | None = None) -> None:
        self._table = _from_pandas(frame, index) if hasattr(frame, "iloc") else _from_arrow(frame)
        if hasattr(frame, "iloc"):
            self.from_index = self._table.column_names[frame.shape[1] :]
        n, nbytes = len(self._table), self._table.nbytes
        # A small table is shared among a few cores too, if each gets rows enough to repay a task.
        pieces = max(1, nbytes // TABLE_BYTES, min(n // 50_000, max(4, 4 * nbytes // TABLE_BYTES)))
        self.describe("The table", self._table.schema, np.diff(regular_bounds(n, n // pieces + 1)))

    def provenance(self) -> dict[str, Any]:
        return {"format": "frame"}

    def records(self, index: int, given: Given) -> list[pa.Table]:
        return [self._table.select(self.wanted)[self.bounds[index] : self.bounds[index + 1]]]


class DaskTable(SpilledTable):
    """A chunk is a partition. Counting their rows costs a pass.

    A shuffle gives rows in another order each time, so its result is computed once and kept: on
    the workers of a cluster, or else on the local disk.
    """

    group = 1

    def __init__(
        self, frame: Any, index: str | None, limit: Callable[[], int] | None = None
    ) -> None:
        self._frame, self._index, self.reordered = frame, index, _is_shuffled(frame)
        if self.reordered:
            log.warning(
                "The Dask frame is shuffled, so each compute gives its rows in a new order. To "
                "put labels beside its rows, fit frame.persist()."
            )
        self._open(frame, limit)

    def _open(self, frame: Any, limit: Callable[[], int] | None) -> None:
        import dask
        from dask.base import get_scheduler
        from dask.dataframe.utils import make_meta

        on_cluster = hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")
        self._spilled = self.reordered and not on_cluster
        self.place = Place.PROCESS if self._spilled else Place.SHARED
        parts = (frame.persist() if self.reordered and on_cluster else frame).to_delayed()
        self._graph, self._keys = {}, []
        if self._spilled:
            self._scratch = Scratch(limit)
            kept = dask.compute(*map(dask.delayed(self._keep), parts), scheduler=OwnThreads())
            self._places, sizes = [place for size, place in kept if size], [n for n, _ in kept]
            self.held_bytes = self._scratch.held_bytes
        else:
            seen = compute(*map(dask.delayed(_fingerprint), parts))
            self._keys = [part.key for part, (size, _) in zip(parts, seen, strict=True) if size]
            self._seen, sizes = [found for found in seen if found[0]], [n for n, _ in seen]
            self._graph = dict(parts[0].__dask_graph__())
        self._parts = [part for part, size in zip(parts, sizes, strict=True) if size]
        schema = _from_pandas(make_meta(self._frame), self._index).schema
        unknown = [(f.name, pa.string() if pa.types.is_null(f.type) else f.type) for f in schema]
        self.describe("The Dask frame", pa.schema(unknown), filter(None, sizes))

    def _keep(self, part: Any) -> tuple[int, tuple[int, int]]:
        return len(part), store(self._scratch, _from_pandas(part, self._index))

    def in_order(self, weights: Any) -> Any:
        """A shuffled frame is computed again, now with its weights, so that they share an order."""
        if not self.reordered or np.isscalar(weights):
            return weights
        series = hasattr(weights, "to_dask_array") and weights.ndim == 1
        if not (
            series and _is_shuffled(weights) and weights.npartitions == self._frame.npartitions
        ):
            raise InputError(
                "The Dask frame is shuffled, so its rows have no order for sample_weight to "
                "follow. Give the weights as a column of that frame, or persist it first."
            )
        self._open(self._frame.assign(**{_WEIGHT: weights}), None)  # the limit allowed it once
        if not self._spilled:
            return np.concatenate(compute(*(part[_WEIGHT] for part in self._parts)))
        return np.concatenate(
            [np.array(load(self._scratch, place)[_WEIGHT]) for place in self._places]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_graph": {}, "_frame": None, "_parts": []}

    def provenance(self) -> dict[str, Any]:
        return {"format": "dask frame", "partitions": self.n_chunks}

    def graph(self) -> dict[Any, Any]:
        return self._graph

    def needs(self, index: int) -> list[Any]:
        return self._keys[index : index + 1]

    def records(self, index: int, given: Given) -> list[pa.Table]:
        if self._spilled:
            return [load(self._scratch, self._places[index]).select(self.wanted)]
        part = given[self._keys[index]]
        if _fingerprint(part) != self._seen[index]:
            raise InputError(
                "The Dask frame gives other rows, or another order, each time that it is "
                "computed. Fit frame.persist(), or write it to Parquet first."
            )
        return [_from_pandas(part, self._index).select(self.wanted)]


def _is_shuffled(frame: Any) -> bool:
    """Of Dask's shuffles, only the one made of tasks keeps an order."""
    steps = (type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())
    return any("P2P" in name or name == "DiskShuffle" for name in steps)


def _fingerprint(part: Any) -> tuple[int, str]:
    """The length, and a digest of a few cells. Python objects may print their address."""
    plain = [i for i, kind in enumerate(part.dtypes) if kind != np.dtype(object)][:8]
    cells = part.iloc[:: len(part) // 32 + 1].iloc[:, plain].to_numpy(object)
    return len(part), xxhash.xxh3_64_hexdigest(ascii(cells.tolist()).encode())
