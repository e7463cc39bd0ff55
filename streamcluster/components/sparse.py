"""Sparse rows, centred without being made dense: `(X - mean) @ A` is `X @ A - mean @ A`."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.kernels.sparse_rows import add_transposed_product, multiply
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows, sparse_of

_TILE_ROWS = 1024  # their scores stay in the cache


class SparseAxes(NamedTuple):
    factors: np.ndarray  # (d, k)
    rest: np.ndarray  # (k,) float64

    @classmethod
    def of(cls, mean: np.ndarray, scaling: np.ndarray, directions: np.ndarray, dtype: Any) -> Self:
        """For `((X - mean) * scaling) @ directions.T`."""
        factors = np.empty(directions.shape[::-1], dtype)
        np.multiply(directions.T, scaling[:, None], out=factors, casting="same_kind")
        return cls(factors, -np.einsum("i,ij->j", mean, factors, dtype=np.float64))

    def project(self, X: Any, dtype: Any = None) -> np.ndarray:
        out = np.empty((len(X), len(self.rest)), dtype or X.dtype)
        multiply(X.indptr, X.indices, X.data, *self, out)
        return out

    def add_product(self, chunk: Chunk, total: np.ndarray | None) -> np.ndarray:
        """Add `X.T @ scores`, weighted, and in a last row the sum of the scores."""
        total = np.zeros((len(self.factors) + 1, len(self.rest))) if total is None else total
        for part in chunk.tiles(_TILE_ROWS):
            X = sparse_of(part.X)
            scores = self.project(X, np.float64) * part.masses()[:, None]
            add_transposed_product(X.indptr, X.indices, X.data, scores, total)
            total[-1] += scores.sum(axis=0)
        return total


def shifted_sums(
    X: SparseRows, masses: np.ndarray, full: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A shift, and the weighted sums and products, or only squares, of the rows less that.

    Only a column that every row has can lie far from 0 for its spread, so only those are shifted.
    """
    d = X.n_columns
    shift = np.where(np.bincount(X.indices, minlength=d) == len(X), X[:1].toarray()[0], 0.0)
    values = X.data - shift.astype(np.float64)[X.indices]
    weighted = values * np.repeat(masses, X.counts())
    if full:
        products = (X.with_data(weighted).to_scipy().T @ X.with_data(values).to_scipy()).toarray()
    else:
        products = np.bincount(X.indices, weighted * values, d)
    sums = np.bincount(X.indices, weighted, d)
    return tuple(np.ascontiguousarray(own, np.float64) for own in (shift, sums, products))  # type: ignore[return-value]
