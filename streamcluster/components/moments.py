"""Weighted means and covariances in one pass, by shifted sums (Chan, Golub and LeVeque 1983)."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamcluster.components.sparse import shifted_sums
from streamcluster.engine.pieces import sum_in_tiles
from streamcluster.engine.rows import Rows
from streamcluster.kernels.products import add_products, add_squares
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows

MOST_EXACT = 2048  # columns: their covariance takes 32 MB, and its eigenvectors a second or two
_MOST_IN_TREE = 1024  # columns, above which a covariance for each level of a merge is too much
_TILE_ROWS = 2048  # repay adding up a tile's products, and lose little in float32
_PIECE_VALUES = 1 << 18  # repay a merge of moments
_SAFE_SQUARES = 1e-20, 1e30  # sums in float32 that neither underflow nor overflow has touched


@dataclass(frozen=True)
class Moments:
    """Of some rows. The mean is kept in two parts, so that a large offset costs no digits."""

    count: int  # rows of positive weight
    mass: float
    shift: np.ndarray  # (d,) near the mean; a constant column's very value
    offset: np.ndarray  # (d,) from there to the mean
    scatter: np.ndarray  # weighted products about the mean: (d, d), or only the diagonal

    @property
    def mean(self) -> np.ndarray:
        return self.shift + self.offset

    @property
    def variances(self) -> np.ndarray:
        """Of the population."""
        squares = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        return np.maximum(squares, 0) / self.mass

    @property
    def freedom(self) -> float:
        """A sample variance's divisor. Weights count as repeats, unless they average below 1."""
        return self.mass - min(1, self.mass / self.count) if self.count > 1 else self.mass

    def __add__(self, other: Moments) -> Moments:
        if not self.count or not other.count:
            return self if self.count else other
        mass = self.mass + other.mass
        step, share = (other.shift - self.shift) + (other.offset - self.offset), other.mass / mass
        scatter = _products(step, self.mass * share, self.scatter.ndim == 2)
        scatter += self.scatter
        scatter += other.scatter
        offset = self.offset + share * step
        return Moments(self.count + other.count, mass, self.shift, offset, scatter)

    def take(self, columns: np.ndarray) -> Moments:
        """Of some columns, given by positions or a mask."""
        scatter = self.scatter[np.ix_(*[columns] * self.scatter.ndim)]
        return replace(
            self, shift=self.shift[columns], offset=self.offset[columns], scatter=scatter
        )


def _products(vector: np.ndarray, weight: float, full: bool) -> np.ndarray:
    return np.outer(weight * vector, vector) if full else weight * vector * vector


def moments_for(settings: Any, n_features: int) -> Callable[[Chunk], Moments] | None:
    """What finds the moments that `standardize` and `pca` need, if either is asked for."""
    reduces = vars(settings).get("pca") is not None
    if not reduces and not settings.standardize:
        return None
    return partial(moments_of, full=reduces and n_features <= MOST_EXACT)


def moments_of(chunk: Chunk, full: bool, dtype: Any = np.float64) -> Moments:
    """Of the rows that are not left out. Only the `full` products are taken in `dtype`."""
    chunk = chunk.kept()
    if chunk.weights is not None and not chunk.weights.all():
        chunk = chunk.select(chunk.weights > 0)
    X, weights = chunk.X, np.empty(0) if chunk.weights is None else chunk.weights
    n, d = X.shape
    sums, scatter = np.zeros(d), np.zeros((d, d) if full else d)
    if not n:
        return Moments(0, 0.0, sums, sums, scatter)
    weights = np.ascontiguousarray(weights)
    if isinstance(X, SparseRows):
        shift, sums, scatter = shifted_sums(X, chunk.masses(), full)
    elif full:
        shift = X[0].astype(np.float64)
        shift += (X[:: -(-n // 16)] - shift).mean(axis=0)
        add_products(X, weights, shift, np.empty(0, dtype), scatter, sums)
    else:
        add_squares(X, weights, shift := X[0].astype(np.float64), scatter, sums)
    mass = float(weights.sum() if len(weights) else n)
    offset = sums / mass
    scatter -= _products(offset, mass, full)
    return Moments(n, mass, shift, offset, scatter)


def _in_own_precision(chunk: Chunk) -> tuple[Moments]:
    if chunk.X.dtype == np.float32:
        with np.errstate(all="ignore"):
            moments = moments_of(chunk, True, np.float32)
            if _SAFE_SQUARES[0] < moments.scatter.trace() < _SAFE_SQUARES[1]:
                return (moments,)
    return (moments_of(chunk, True),)


def _added(full: bool, chunk: Chunk, total: Moments | None) -> Moments:
    moments = moments_of(chunk, full)
    return moments if total is None else total + moments


def gather_moments(rows: Rows) -> Moments:
    """One pass, for principal components alone: small columns may be no better than float32."""
    d = rows.n_features
    if d > _MOST_IN_TREE:
        return rows.accumulate(partial(_added, d <= MOST_EXACT), operator.add)
    return sum_in_tiles(rows, _in_own_precision, max(_TILE_ROWS, _PIECE_VALUES // d))[0]
