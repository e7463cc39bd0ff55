"""Distances other than k-means' squared one, as labellers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.labelling import Labelled, total
from streamcluster.algorithms.lloyd import Clustering
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.kernels.manhattan import nearest_manhattan
from streamcluster.kernels.nearest import nearest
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
        self.panel = pack(self._rows(Chunk(self.centers, None, 0)), dtype)

    def _rows(self, chunk: Chunk) -> np.ndarray:
        return unit_rows(chunk) if self.metric == "cosine" else chunk.X

    def distances(self, chunk: Chunk) -> np.ndarray:
        """To every centre."""
        if callable(self.metric):
            return between(self.metric, chunk.X.astype(np.float64), self.centers, "metric")
        if self.metric == "manhattan":
            return _cdist(chunk.X, self.centers, "cityblock")
        distances = pairwise(self._rows(chunk), self.panel)
        return np.square(distances) / 2 if self.metric == "cosine" else distances

    def measure(self, chunk: Chunk) -> Labelled:
        if callable(self.metric):
            tiles = map(self.distances, chunk.tiles(max(1, (1 << 20) // len(self.centers))))
            found = [(D.argmin(axis=1).astype(np.int32), D.min(axis=1)) for D in tiles]
            labels, distances = map(np.concatenate, zip(*found, strict=True))
        elif self.metric == "manhattan":
            labels, distances = nearest_manhattan(chunk.X, self.panel)
        else:
            labels, squares = nearest(self._rows(chunk), self.panel, distances=1)[:2]
            distances = squares / 2 if self.metric == "cosine" else np.sqrt(squares)
        return Labelled(labels, distances, total(chunk, distances))

    def labels(self, chunk: Chunk) -> np.ndarray:
        if self.metric in ("euclidean", "cosine"):
            return nearest(self._rows(chunk), self.panel).labels
        return self.measure(chunk).labels


def members_of(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """The positions of each label, in order."""
    order = np.argsort(labels.astype(np.uint16) if k < 1 << 16 else labels, kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> Any:
    """Of each column."""
    return np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf")


def _tally(labeller: NearestBy, keep_labels: bool, chunk: Chunk) -> tuple[Any, ...]:
    labels, _, cost = labeller.measure(chunk)
    sizes = np.bincount(labels, minlength=len(labeller.centers))
    return (
        sizes,
        np.bincount(labels, chunk.masses(), len(sizes)),
        cost,
        [labels] if keep_labels else [],
    )


def measured(rows: Rows, metric: Metric, centers: np.ndarray, history: list[float]) -> Clustering:
    """One pass: the sizes, cost and labels of finished centres."""
    function = partial(_tally, NearestBy(metric, centers, rows.dtype), rows.can_hold_labels)
    sizes, masses, cost, labels = rows.reduce(function, add_each)
    labels = np.concatenate(labels) if labels else None
    return Clustering(centers, sizes, masses, cost, len(history), history, labels)


def largest_first(rows: Rows, metric: Metric, result: Clustering) -> tuple[Clustering, np.ndarray]:
    """Also the new order. It is measured again, since ties go to the lower number."""
    order = np.argsort(-result.sizes, kind="stable")
    if (np.diff(order) > 0).all():
        return result, order
    return measured(rows, metric, result.centers[order], result.history), order
