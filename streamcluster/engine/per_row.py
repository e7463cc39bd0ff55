"""Results with an entry for each row: NumPy arrays for input in memory, else Dask arrays."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task

from streamcluster.engine.passes import Pass
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk, Source

RowFunction = Callable[[Chunk], np.ndarray]


def map_rows(rows: Rows, function: RowFunction, dtype: Any, width: int = 0) -> Any:
    """A value, or `width` values, for each row. Stored input is read when they are computed."""
    source = rows.origin
    if source.given_in_memory or (source.local and rows.budget.client is not None):
        return known_rows(rows, _gathered(rows, function, dtype, width))  # no worker could read it
    name = f"streamcluster-{uuid.uuid4().hex}"
    job = Pass(source, function, _stacked)
    graph, _, shared = job.tasks(name, 1, (0,) if width else ())
    graph[shared] = Task(shared, _verified, job)
    return _dask_array(source, graph, name, np.empty((0, width) if width else 0, dtype))


def known_rows(rows: Rows, values: np.ndarray) -> Any:
    """Results that are in this process already, in the form that `map_rows` gives."""
    if rows.origin.given_in_memory:
        return values
    name, graph = f"streamcluster-{uuid.uuid4().hex}", {}
    for number, part in enumerate(np.split(values, rows.origin.bounds[1:-1])):
        key = (name, number, 0)[: values.ndim + 1]
        graph[key] = DataNode(key, part)
    return _dask_array(rows.origin, graph, name, values[:0])


def _gathered(rows: Rows, function: RowFunction, dtype: Any, width: int) -> np.ndarray:
    if rows.source.n_chunks == 1:
        return rows.reduce(function, _stacked).astype(dtype, copy=False)
    out = np.empty((rows.n_rows, width) if width else rows.n_rows, dtype)
    step = max(1024, (1 << 18) // max(1, width))  # results stay in the cache until copied

    def fill(chunk: Chunk) -> None:
        for part in chunk.tiles(step):
            out[part.start : part.start + len(part.X)] = function(part)

    rows.collect(fill)
    return out


def _dask_array(source: Source, graph: dict[Any, Any], name: str, meta: np.ndarray) -> Any:
    import dask.array

    chunks = (tuple(np.diff(source.bounds).tolist()), *zip(meta.shape[1:]))
    return dask.array.Array(graph, name, chunks, meta=meta)


def _stacked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([a, b])


def _verified(job: Pass) -> Pass:
    job.source.verify()
    return job
