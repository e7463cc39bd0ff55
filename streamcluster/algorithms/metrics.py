"""Distances other than k-means' squared one, as labellers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import Clustering, joined
from streamcluster.algorithms.labelling import Labelled, NearestCenter, total
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.kernels.manhattan import nearest_manhattan
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import pack
from streamcluster.sources.base import Chunk
from streamcluster.sources.derived import unit_rows

Metric = str | Callable[..., Any]


def _cdist(A: np.ndarray, B: np.ndarray, metric: Metric) -> np.ndarray:
    from scipy.spatial.distance import cdist  # slow to import, and k-means jobs never need it

    return cdist(A, B, metric)


def between(function: Callable[..., Any], A: np.ndarray, B: np.ndarray, name: str) -> np.ndarray:
    """A user's function of two arrays of rows, or else of two single rows, for every pair."""
    try:
        probe = np.shape(function(A[:1].repeat(2, axis=0), B[:1].repeat(3, axis=0)))
    except (ValueError, TypeError, IndexError):
        probe = ()
    values = np.array(
        function(A, B) if probe == (2, 3) else _cdist(A, B, function), np.float64, order="C"
    )
    if not ((values >= -1e-9) & (values < np.inf)).all():
        raise InputError(f"The {name} function must return finite numbers that are not negative.")
    return np.maximum(values, 0, out=values)


class NearestBy:
    """By "euclidean", "manhattan", "cosine" or a function. The cost is the sum of distances."""

    def __init__(self, metric: Metric, centers: np.ndarray, dtype: Any) -> None:
        self.metric, self.centers = metric, np.asarray(centers, np.float64)
        panel = pack(self._prepared(Chunk(self.centers, None, 0)).X, dtype)
        self._euclidean = NearestCenter(panel, cosine=metric == "cosine")

    def _prepared(self, chunk: Chunk) -> Chunk:
        return chunk._replace(X=unit_rows(chunk)) if self.metric == "cosine" else chunk

    def distances(self, chunk: Chunk) -> np.ndarray:
        """To every centre."""
        if callable(self.metric):
            return between(self.metric, chunk.X.astype(np.float64), self.centers, "metric")
        if self.metric == "manhattan":
            return _cdist(chunk.X, self.centers, "cityblock")
        return self._euclidean.distances(self._prepared(chunk))

    def portable_distances(self, chunk: Chunk) -> np.ndarray:
        """As `distances`, for steering a search: see `pairwise`."""
        if self.metric not in ("euclidean", "cosine"):
            return self.distances(chunk)
        distances = pairwise(self._prepared(chunk).X, self._euclidean.panel, portable=True)
        return np.square(distances) / 2 if self.metric == "cosine" else distances

    def measure(self, chunk: Chunk) -> Labelled:
        if callable(self.metric):
            tiles = map(self.distances, chunk.tiles(max(1, (1 << 20) // len(self.centers))))
            found = [(D.argmin(axis=1).astype(np.int32), D.min(axis=1)) for D in tiles]
            labels, distances = map(np.concatenate, zip(*found, strict=True))
        elif self.metric == "manhattan":
            labels, distances = nearest_manhattan(chunk.X, self._euclidean.panel)
        else:
            labels, distances, _ = self._euclidean.measure(self._prepared(chunk))
        return Labelled(labels, distances, total(chunk, distances))

    def labels(self, chunk: Chunk) -> np.ndarray:
        if self.metric in ("euclidean", "cosine"):
            return self._euclidean.labels(self._prepared(chunk))
        return self.measure(chunk).labels


def _tally(labeller: NearestBy, keep_labels: bool, chunk: Chunk) -> tuple[Any, ...]:
    labels, _, cost = labeller.measure(chunk)
    sizes = np.bincount(labels, minlength=len(labeller.centers))
    return (
        sizes,
        np.bincount(labels, chunk.masses(), len(sizes)),
        cost,
        [labels] if keep_labels else [],
    )


def measured(rows: Rows, metric: Metric, history: list[float], centers: np.ndarray) -> Clustering:
    """One pass: the sizes, cost and labels of finished centres."""
    function = partial(_tally, NearestBy(metric, centers, rows.dtype), rows.can_hold_labels)
    sizes, masses, cost, labels = rows.reduce(function, add_each)
    return Clustering(centers, sizes, masses, cost, len(history), history, joined(labels))
