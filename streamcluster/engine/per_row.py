"""Results with an entry for each row: NumPy arrays for input in memory, else Dask arrays."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task

from streamcluster.engine.passes import Pass
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk, Place, Source, spread

RowFunction = Callable[[Chunk], np.ndarray]


def map_rows(rows: Rows, function: RowFunction, dtype: Any, width: int = 0) -> Any:
    """A value, or `width` values, for each row. Stored input is read when they are computed."""
    source, none = rows.origin, np.empty((0, width) if width else 0, dtype)
    if source.place <= (Place.MEMORY if rows.budget.client is None else Place.PROCESS):
        return _as_given(source, _gathered(rows, function, none))  # no worker could read it
    name = f"streamcluster-{uuid.uuid4().hex}"
    job = Pass(source, partial(Chunk.map, function=function, none=none), _stacked)
    graph, _, shared = job.tasks(name, 1, (0,) if width else ())
    graph[shared] = Task(shared, _verified, job)
    return _dask_array(source, graph, name, none)


def known_rows(rows: Rows, values: np.ndarray) -> Any:
    """Results that this process has for the clustered rows, in the form that `map_rows` gives."""
    if rows.left_out is not None:
        values = spread(values, rows.left_out.kept(0, rows.origin.n_rows))
    return _as_given(rows.origin, values)


def _as_given(source: Source, values: np.ndarray) -> Any:
    if source.place <= Place.MEMORY:
        return values
    name, graph = f"streamcluster-{uuid.uuid4().hex}", {}
    for number, part in enumerate(np.split(values, source.bounds[1:-1])):
        key = (name, number, 0)[: values.ndim + 1]
        graph[key] = DataNode(key, part)
    return _dask_array(source, graph, name, values[:0])


def _gathered(rows: Rows, function: RowFunction, none: np.ndarray) -> np.ndarray:
    if rows.source.n_chunks == rows.origin.n_chunks == 1:
        mapped = partial(Chunk.map, function=function, none=none)
        return rows.reduce_input(mapped, _stacked).astype(none.dtype, copy=False)
    out = np.empty((rows.origin.n_rows, *none.shape[1:]), none.dtype)
    step = max(1024, (1 << 18) // out[0].size)  # results stay in the cache until copied

    def fill(chunk: Chunk) -> None:
        for part in chunk.tiles(step) if chunk.left_out is None else [chunk]:
            out[part.start : part.start + len(part.X)] = part.map(function, none)

    rows.reduce_input(fill, lambda *_: None)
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
