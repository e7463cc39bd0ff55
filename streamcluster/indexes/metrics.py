"""Distances other than k-means' squared one, as indexes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.indexes.base import Assignment, Index, Through, total
from streamcluster.indexes.euclidean import Cosine, Unsquared
from streamcluster.kernels.manhattan import nearest_manhattan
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
    except ValueError, TypeError, IndexError:
        probe = ()
    values = np.array(
        function(A, B) if probe == (2, 3) else _cdist(A, B, function), np.float64, order="C"
    )
    if not ((values >= -1e-9) & (values < np.inf)).all():
        raise InputError(f"The {name} function must return finite numbers that are not negative.")
    return np.maximum(values, 0, out=values)


class Manhattan(Index):
    def __init__(self, centers: np.ndarray, dtype: Any) -> None:
        self.centers, self.panel, self.n_clusters = centers, pack(centers, dtype), len(centers)

    def assign(self, chunk: Chunk) -> Assignment:
        labels, distances = nearest_manhattan(chunk.X, self.panel)
        return Assignment(labels, distances, total(chunk, distances))

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return _cdist(chunk.X, self.centers, "cityblock")


class ByFunction(Index):
    def __init__(self, function: Callable[..., Any], centers: np.ndarray) -> None:
        self.function, self.centers, self.n_clusters = function, centers, len(centers)

    def assign(self, chunk: Chunk) -> Assignment:
        tiles = map(self.distances, chunk.tiles(max(1, (1 << 20) // self.n_clusters)))
        found = [(D.argmin(axis=1).astype(np.int32), D.min(axis=1)) for D in tiles]
        labels, distances = map(np.concatenate, zip(*found, strict=True))
        return Assignment(labels, distances, total(chunk, distances))

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return between(self.function, chunk.X.astype(np.float64), self.centers, "metric")


def index_by(metric: Metric, centers: np.ndarray, dtype: Any) -> Index:
    """By "euclidean", "manhattan", "cosine" or a function. The cost is the sum of distances."""
    centers = np.asarray(centers, np.float64)
    if callable(metric):
        return ByFunction(metric, centers)
    if metric == "cosine":
        return Through(unit_rows, Cosine(unit_rows(Chunk(centers, None, 0)), dtype))
    return (Manhattan if metric == "manhattan" else Unsquared)(centers, dtype)
