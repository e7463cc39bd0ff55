"""A Dask array as a cube's values."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from dask.local import get_sync
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from streamcluster.sources.cubes.cube import Values
from streamcluster.sources.dask_array import Blocks, with_known_chunks
from streamcluster.storage.location import Location
from streamcluster.storage.slabs import Box, moved, overlap, shape_of


class DaskValues(Values):
    """Its blocks are the inputs of a task, unless there are too many to hold: see `visit`."""

    def __init__(self, array: Any, name: str) -> None:
        array, self.name = with_known_chunks(array), name
        self.shape, self.dtype = tuple(map(int, array.shape)), array.dtype
        self.chunks = tuple(max(1, *sizes) for sizes in array.chunks)
        self._edges = [np.cumsum([0, *sizes]) for sizes in array.chunks]
        self.blocks, self._own_graph = Blocks(array), dict[Any, Any]()

    def boxes(self, box: Box) -> Iterator[tuple[Any, Box]]:
        """The key and the box of each block that reaches into a box."""
        along = [
            [
                (i, slice(int(edges[i]), int(edges[i + 1])))
                for i in range(
                    edges.searchsorted(own.start, "right") - 1, edges.searchsorted(own.stop)
                )
                if edges[i] < edges[i + 1]
            ]
            for edges, own in zip(self._edges, box, strict=True)
        ]
        for block in product(*along):
            yield (self.blocks.key, *(i for i, _ in block)), tuple(span for _, span in block)

    def carry_graph(self) -> bool:
        """Let `visit` work on a worker. False if the blocks are held by a cluster already."""
        graph = self.blocks.graph
        if any(type(task).__name__ == "Future" for task in graph.values()):
            return False
        self._own_graph = graph
        return True

    def visit(self, box: Box, keep: Callable[[Box, np.ndarray], None]) -> None:
        """Compute the blocks in this thread, and let go of each once `keep` has seen it."""
        graph, keys = dict(self._own_graph or self.blocks.graph), []
        for key, own in self.boxes(box):
            keys.append(kept := (f"keep-{key[0]}", *key[1:]))
            graph[kept] = Task(kept, lambda block, own=own: keep(own, block), TaskRef(key))
        get_sync(cull(graph, keys)[0], keys)

    def read(self, box: Box) -> np.ndarray:
        blocks: list[tuple[Box, np.ndarray]] = []
        self.visit(box, lambda own, block: blocks.append((own, block)))
        return assembled(box, blocks)

    def locations(self) -> list[Location]:
        return self.blocks.locations()

    def verify(self) -> None:
        self.blocks.verify(self.name)


def assembled(box: Box, blocks: list[tuple[Box, np.ndarray]]) -> np.ndarray:
    """The values in a box, from blocks that cover it; without a copy if one does."""
    if len(blocks) == 1:
        return np.asanyarray(blocks[0][1])[moved(box, blocks[0][0], -1)]
    masked = any(np.ma.is_masked(values) for _, values in blocks)
    out = (np.ma.empty if masked else np.empty)(shape_of(box), blocks[0][1].dtype)
    for own, values in blocks:
        if (both := overlap(box, own)) is not None:
            out[moved(both, box, -1)] = values[moved(both, own, -1)]
    return out
