"""What every index offers. An index is light enough to send to workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcluster.kernels.least import least_by_label
from streamcluster.sources.base import Chunk

NOISE = -1  # the label of a row that is in no cluster. Unlike a row left out, it has a distance.
_TILE_VALUES = 1 << 20  # 8 MB of distances


class Assignment(NamedTuple):
    labels: np.ndarray
    distances: np.ndarray  # to each row's own cluster
    cost: float  # the chunk's share of `inertia_`
    ties: float = 1  # above 0 if some row may be equally near two centres
    probabilities: np.ndarray | None = None  # that each row belongs to its cluster, if known


class Tally(NamedTuple):
    """What is summed over all rows to describe finished clusters."""

    sizes: np.ndarray
    masses: np.ndarray
    cost: float
    ties: float  # above 0 if some row may be equally near two centres


def total(chunk: Chunk, values: np.ndarray) -> float:
    return float((values if chunk.weights is None else values * chunk.weights).sum())


def _least(table: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.nonzero(table <= np.partition(table, n - 1, axis=1)[:, n - 1 : n])
    values = table[rows, columns]
    which = least_by_label(rows, values, len(table), n).reshape(-1, n)
    return columns[which].astype(np.int32), values[which]


class Index(ABC):
    """Assigns rows of one dtype to clusters."""

    n_clusters: int

    @abstractmethod
    def assign(self, chunk: Chunk) -> Assignment: ...

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.assign(chunk).labels

    def label_unchecked(self, X: np.ndarray, labels: np.ndarray) -> bool:
        """Overwrite `labels`, and say that all values were fit to cluster, if that can be told."""
        return False

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        """To every centre. `portable` ones have the same bits on every processor."""
        raise TypeError(f"{type(self).__name__} has no centres to measure from")

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Labels and distances of the n nearest centres: nearest first, the lowest among equals."""
        tiles = chunk.tiles(max(1, _TILE_VALUES // self.n_clusters))
        labels, distances = zip(*(_least(self.distances(tile), n) for tile in tiles), strict=True)
        return np.concatenate(labels), np.concatenate(distances)

    def cost(self, chunk: Chunk) -> float:
        return self.assign(chunk).cost

    def tally(self, chunk: Chunk) -> tuple[Tally, np.ndarray]:
        """With the chunk's labels. Noise is in no cluster's size."""
        labels, _, cost, ties, _ = self.assign(chunk)
        places, bins = labels - NOISE, self.n_clusters + 1
        sizes, masses = (np.bincount(places, own, bins)[1:] for own in (None, chunk.masses()))
        return Tally(sizes, masses, cost, ties), labels


class Through(Index):
    """Another index, on the rows that a function makes of the given ones."""

    def __init__(self, function: Callable[[Chunk], np.ndarray], inner: Index) -> None:
        self.function, self.inner, self.n_clusters = function, inner, inner.n_clusters

    def _mapped(self, chunk: Chunk) -> Chunk:
        return chunk._replace(X=self.function(chunk))

    def assign(self, chunk: Chunk) -> Assignment:
        return self.inner.assign(self._mapped(chunk))

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.inner.labels(self._mapped(chunk))

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return self.inner.distances(self._mapped(chunk), portable)

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self.inner.nearest(self._mapped(chunk), n)


class Renumbered(Index):
    """Another index, whose cluster i is called `numbers[i]`, and whose noise is called `noise`."""

    def __init__(self, inner: Index, numbers: np.ndarray, noise: int = NOISE) -> None:
        self.numbers = np.append(numbers, noise).astype(numbers.dtype)  # where -1 finds it
        self.inner, self.n_clusters = inner, int(self.numbers.max()) + 1

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.numbers[self.inner.labels(chunk)]

    def assign(self, chunk: Chunk) -> Assignment:
        found = self.inner.assign(chunk)
        return found._replace(labels=self.numbers[found.labels])

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return self.inner.distances(chunk, portable)

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        labels, distances = self.inner.nearest(chunk, n)
        return self.numbers[labels], distances
