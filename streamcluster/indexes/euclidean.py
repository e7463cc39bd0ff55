"""Compare each row with every centre, by Euclidean distance."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.indexes.base import Assignment, Index, Tally, total
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.nearest import label_unchecked, nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import pack
from streamcluster.sources.base import LARGEST_VALUE, Chunk


class Found(NamedTuple):
    """Parts that were not asked for are empty."""

    labels: np.ndarray  # the true nearest centre, the lowest among equals
    first: np.ndarray  # the squared distance to it
    second: np.ndarray  # and to the next
    sums: Sums


class Euclidean(Index):
    """The cost is the sum of squared distances."""

    def __init__(self, centers: np.ndarray, dtype: Any) -> None:
        self.panel, self.n_clusters = pack(centers, dtype), len(centers)

    def search(self, X: np.ndarray, weights: np.ndarray | None = None, **wanted: Any) -> Found:
        """`wanted` is as for `kernels.nearest`: `rows`, `distances`, `sums` and `bound`."""
        labels, first, second, table = nearest(X, self.panel, weights, **wanted)
        return Found(labels, first, second, Sums(table, X.shape[1]))

    def labels(self, chunk: Chunk) -> np.ndarray:
        return nearest(chunk.X, self.panel).labels

    def label_unchecked(self, X: np.ndarray, labels: np.ndarray) -> bool:
        return label_unchecked(X, self.panel, labels) < LARGEST_VALUE

    def assign(self, chunk: Chunk) -> Assignment:
        found = nearest(chunk.X, self.panel, distances=1)
        return Assignment(found.labels, np.sqrt(found.first), total(chunk, found.first))

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return pairwise(chunk.X, self.panel, portable)

    def tally(self, chunk: Chunk) -> tuple[Tally, np.ndarray]:
        found = self.search(chunk.X, chunk.weights, sums=True)
        return found.sums.tally(), found.labels


class Unsquared(Euclidean):
    """The cost is the sum of distances."""

    tally = Index.tally

    def assign(self, chunk: Chunk) -> Assignment:
        labels, distances, _ = super().assign(chunk)
        return Assignment(labels, distances, total(chunk, distances))


class Cosine(Euclidean):
    """For rows and centres of unit length, where 1 - cos is half the squared distance."""

    tally = Index.tally

    def assign(self, chunk: Chunk) -> Assignment:
        found = nearest(chunk.X, self.panel, distances=1)
        return Assignment(found.labels, found.first / 2, total(chunk, found.first) / 2)

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return np.square(super().distances(chunk, portable)) / 2


def search(X: np.ndarray, centers: np.ndarray, **wanted: Any) -> Found:
    """For centres that are searched once."""
    return Euclidean(centers, X.dtype).search(X, **wanted)


def distances_between(X: np.ndarray, centers: np.ndarray, portable: bool = False) -> np.ndarray:
    return pairwise(X, pack(centers, X.dtype), portable)
