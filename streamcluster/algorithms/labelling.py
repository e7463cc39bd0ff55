"""Fitted models as plain functions of a chunk, light enough to send to workers."""

from typing import NamedTuple, Protocol

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.kernels.nearest import label_unchecked, nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import Panel
from streamcluster.sources.base import LARGEST_VALUE, Chunk, checked_chunk
from streamcluster.sources.memory import Decoded


class Labelled(NamedTuple):
    labels: np.ndarray
    distances: np.ndarray  # to each row's own cluster
    cost: float  # the chunk's share of `inertia_`


class Labeller(Protocol):
    def labels(self, chunk: Chunk) -> np.ndarray: ...

    def measure(self, chunk: Chunk) -> Labelled: ...


class NearestCenter(NamedTuple):
    """By Euclidean distance or, for unit rows and centres, by 1 - cos: half its square."""

    panel: Panel
    cosine: bool = False

    def labels(self, chunk: Chunk) -> np.ndarray:
        return nearest(chunk.X, self.panel).labels

    def label_array(self, rows: Rows) -> np.ndarray:
        """For an array that needs no conversion. A separate check would add half the time."""
        source, labels = rows.origin, np.empty(rows.n_rows, np.int32)
        assert source.ready is not None

        def fill(chunk: Chunk) -> None:
            own = labels[chunk.start : chunk.start + len(chunk.X)]
            if not label_unchecked(chunk.X, self.panel, own) < LARGEST_VALUE:
                checked = checked_chunk(chunk.X, source, chunk.start)
                own[:] = checked.map(self.labels, own[:0])

        unchecked = Decoded(Chunk(source.ready, None, 0), int(source.bounds[1]))
        Rows(unchecked, rows.budget, cache=False).collect(fill)
        return labels

    def measure(self, chunk: Chunk) -> Labelled:
        found = nearest(chunk.X, self.panel, distances=1)
        costs = found.first / 2 if self.cosine else found.first
        return Labelled(found.labels, costs if self.cosine else np.sqrt(costs), total(chunk, costs))

    def distances(self, chunk: Chunk) -> np.ndarray:
        """To every centre."""
        distances = pairwise(chunk.X, self.panel)
        return np.square(distances) / 2 if self.cosine else distances


class Renumbered(NamedTuple):
    inner: Labeller
    ids: np.ndarray

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.ids[self.inner.labels(chunk)]

    def measure(self, chunk: Chunk) -> Labelled:
        found = self.inner.measure(chunk)
        return found._replace(labels=self.ids[found.labels])


def total(chunk: Chunk, values: np.ndarray) -> float:
    return float((values if chunk.weights is None else values * chunk.weights).sum())


def cost_of(labeller: Labeller, chunk: Chunk) -> float:
    return labeller.measure(chunk).cost
