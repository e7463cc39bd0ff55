"""A Dask array as a source."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.system import CPU_COUNT

from streamcluster.private import as_tasks, zarr_arrays_behind
from streamcluster.sources.base import (
    CHUNK_BYTES,
    Chunk,
    Given,
    Source,
    changed,
    check_shape,
    rows_within,
    runs_within,
)
from streamcluster.sources.packing import Packing
from streamcluster.sources.sliced import check_dense


class OwnThreads:
    """Dask's threaded scheduler on a pool for one call: its shared pool hangs in a forked child."""

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        threads = options.get("num_workers") or dask.config.get("num_workers", None) or CPU_COUNT
        with ThreadPoolExecutor(threads) as own:
            pool = dask.config.get("pool", None) or own
            return dask.threaded.get(graph, keys, **{"pool": pool, **options})

    def __eq__(self, other: object) -> bool:
        # Dask computes collections together only if their default schedulers are equal.
        return isinstance(other, OwnThreads) or other is dask.threaded.get


def compute(*collections: Any) -> tuple[Any, ...]:
    """`dask.compute`, safe before and after a fork."""
    threaded = get_scheduler() in (None, dask.threaded.get)
    return dask.compute(*collections, scheduler=OwnThreads() if threaded else None)


def with_known_chunks(array: Any) -> Any:
    """Unknown lengths cost a pass; the user's array is left as it is."""
    if not np.isnan(array.shape).any():
        return array
    blocks, corner = array.to_delayed(), (0,) * (array.ndim - 1)
    edges = [np.moveaxis(blocks, axis, -1)[corner] for axis in range(array.ndim)]
    chunks = compute(*(tuple(b.shape[axis] for b in edge) for axis, edge in enumerate(edges)))
    return type(array)(array.dask, array.name, chunks, meta=array)


def _listing() -> Any:
    from streamcluster.sources import zarr_listing  # only where Zarr is in use already

    return zarr_listing


def _renamed(graph: dict[Any, Any], suffix: str) -> dict[Any, Any]:
    """The same tasks under new keys. Dask's `clone` loses the inputs of slices and rechunks."""
    tasks = as_tasks(graph)
    keys = {
        key: (f"{key[0]}{suffix}", *key[1:]) if isinstance(key, tuple) else f"{key}{suffix}"
        for key in tasks
    }
    return {keys[key]: task.substitute(keys, key=keys[key]) for key, task in tasks.items()}


class Blocks:
    """The tasks of a Dask array, and the Zarr arrays that they read."""

    def __init__(self, array: Any) -> None:
        self._stores = [(held, _listing().stamp_of(held)) for held in zarr_arrays_behind(array)]
        self.key = array.name
        self.graph = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
        if self._stores:
            # Their keys stay the same when they are rewritten, so a cluster could serve old chunks.
            suffix = f"-{uuid.uuid4().hex}"
            self.graph, self.key = _renamed(self.graph, suffix), self.key + suffix

    def __getstate__(self) -> dict[str, Any]:
        # Tasks need the key, not the graph.
        return {**self.__dict__, "graph": {}, "_stores": []}

    def locations(self) -> list[Any]:
        return [where for array, _ in self._stores for where in _listing().locations_of(array)]

    def check_written(self, marks: tuple[float, ...]) -> None:
        """Refuse missing chunks, unless they read as gaps. `marks` are `missing_values`."""
        for array, _ in self._stores:
            from streamcluster.sources.zarr_array import check_behind

            check_behind(array, marks)

    def verify(self, name: str) -> None:
        if any(stamp != _listing().stamp_of(array) for array, stamp in self._stores):
            raise changed(name)


class DaskSource(Source):
    """Small and empty row blocks are grouped, and column blocks joined."""

    name = "The Dask array"
    group = 1  # all the blocks that a task needs are in memory at once

    def __init__(self, array: Any, packing: Packing) -> None:
        from dask.array.utils import meta_from_array

        check_dense(meta_from_array(array), self.name)
        self._packing, self.dtype = packing, packing.dtype(array.dtype, self.name)
        if array.ndim == 2:
            array = with_known_chunks(array)
        check_shape(array.shape, self.name)
        self.n_features = array.shape[1]
        enough = rows_within(CHUNK_BYTES // 2, self.n_features * self.dtype.itemsize)
        lengths = np.array(array.chunks[0], int)
        self._groups = runs_within(lengths, enough)
        self.bounds = np.cumsum([0, *(lengths[group].sum() for group in self._groups)])
        self._columns = [block for block, size in enumerate(array.chunks[1]) if size]
        self._blocks = Blocks(array)

    def graph(self) -> dict[Any, Any]:
        return self._blocks.graph

    def locations(self) -> list[Any]:
        return self._blocks.locations()

    def check_written(self, marks: tuple[float, ...]) -> None:
        self._blocks.check_written(marks)

    def provenance(self) -> dict[str, Any]:
        return {"format": "dask"}

    def verify(self) -> None:
        self._blocks.verify(self.name)

    def needs(self, index: int) -> list[Any]:
        return [(self._blocks.key, i, j) for i in self._groups[index] for j in self._columns]

    def parts(self, index: int, given: Given) -> list[Chunk]:
        for key in self.needs(index):  # an array may not know what its blocks are
            check_dense(given[key], self.name)
        key = self._blocks.key
        bands = [_join([given[key, i, j] for j in self._columns], 1) for i in self._groups[index]]
        values = _join(bands, 0)
        expected = (self.bounds[index + 1] - self.bounds[index], self.n_features)
        if values.shape != expected:
            raise changed(self.name)
        return [self._packing.chunk(values, self, self.bounds[index])]


def _join(blocks: list[Any], axis: int) -> np.ndarray:
    if len(blocks) == 1:
        return blocks[0]
    return (np.ma if any(map(np.ma.is_masked, blocks)) else np).concatenate(blocks, axis)
