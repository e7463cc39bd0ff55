"""Work on rows a few at a time, so that what it needs for each row does not add up."""

from collections.abc import Callable

import numpy as np

from streamcluster.indexes.base import Assignment, Index
from streamcluster.sources.base import Chunk

_TILE_VALUES = 1 << 20  # 8 MB of float64


def spans(n: int, width: int) -> list[slice]:
    """Of n items, each of which needs `width` values."""
    step = max(1, _TILE_VALUES // max(1, width))
    return [slice(start, start + step) for start in range(0, n, step)]


def in_tiles(function: Callable[[Chunk], np.ndarray], width: int, chunk: Chunk) -> np.ndarray:
    """A function that has a result for each row, and needs `width` values a row to find it."""
    n = chunk.X.shape[0]  # a graph has no `len`
    first, *rest = spans(n, width) or [slice(0, 0)]
    out = function(chunk.part(0, first.stop))
    if rest:
        head, out = out, np.empty((n, *out.shape[1:]), out.dtype)
        out[first] = head
    for own in rest:
        out[own] = function(chunk.part(own.start, own.stop))
    return out


class Tiled(Index):
    """Another index, which needs `width` values a row."""

    def __init__(self, inner: Index, width: int) -> None:
        self.inner, self.width, self.n_clusters = inner, width, inner.n_clusters

    def labels(self, chunk: Chunk) -> np.ndarray:
        return in_tiles(self.inner.labels, self.width, chunk)

    def assign(self, chunk: Chunk) -> Assignment:
        parts = (chunk.part(own.start, own.stop) for own in spans(chunk.X.shape[0], self.width))
        labels, distances, costs, ties, shares = zip(*map(self.inner.assign, parts), strict=True)
        found = np.concatenate(labels), np.concatenate(distances), sum(costs), sum(ties)
        return Assignment(*found, None if shares[0] is None else np.concatenate(shares))
