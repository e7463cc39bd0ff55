"""Euclidean searches for sparse rows, at a cost that follows their stored values."""

import threading
from typing import Any

import numpy as np

from streamcluster.indexes.sums import Sums
from streamcluster.kernels import sparse
from streamcluster.kernels.shortlists import Shortlist
from streamcluster.kernels.sparse_products import aligned_zeros
from streamcluster.kernels.sparse_transfers import by_column, row_squares, squares_between
from streamcluster.sources.sparse.rows import SparseRows


def arrays_of(X: SparseRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return X.indptr, X.indices, X.data


def largest_of(values: np.ndarray) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def squares_of(X: SparseRows) -> np.ndarray:
    """Each row's squared length."""
    squares = np.empty(len(X))
    row_squares(X.indptr, X.data, squares)
    return squares


def sums_by_label(X: SparseRows, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    sums = np.zeros((k, X.shape[1]))
    sparse.add_values(*arrays_of(X), weights, labels, sums)
    return sums


def sum_beyond_planes(
    X: SparseRows, weights: np.ndarray, labels: np.ndarray, normals: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `kernels.halves.sum_beyond`."""
    owners, k = X.owners(), len(normals)
    heights = np.bincount(owners, X.data * normals[labels[owners], X.indices], len(X))
    weights = weights * (heights > np.einsum("ij,ij->i", normals, points)[labels])
    return sums_by_label(X, weights, labels, k), np.bincount(labels, weights, k)


class SparseIndex:
    """What `Euclidean` turns to for sparse rows. It lays the centres out when first asked."""

    def __init__(self, centers: np.ndarray) -> None:
        self._centers, self._lock = centers, threading.Lock()
        self._layout: tuple[Any, ...] = ()

    def _laid_out(self) -> tuple[Any, ...]:
        """The centres, their squared lengths, their table by term, and its scale."""
        with self._lock:  # so that the threads of a pass share one table
            if not self._layout:
                centers = np.ascontiguousarray(self._centers, np.float64)
                (k, d), scale = centers.shape, sparse.scale_for(largest_of(centers))
                table, norms = aligned_zeros(d, k, np.float32), np.zeros((k, 2))
                sparse.lay_out(centers, scale, table, norms)
                self._layout = centers, norms, table, scale
        return self._layout

    def nearest_few(self, X: SparseRows, few: int, distances: bool) -> Shortlist:
        """Without `distances`, the squares may be wrong. Missing centres are at infinity."""
        labels, squares = np.empty((len(X), few), np.int32), np.zeros((len(X), few))
        measured = bool(distances or few > 1)
        ties = sparse.nearest_centers(*arrays_of(X), *self._laid_out(), measured, labels, squares)
        return Shortlist(labels, squares, 0, ties)

    def distances(self, X: SparseRows) -> np.ndarray:
        out = np.empty((len(X), len(self._centers)), X.dtype)
        sparse.all_distances(*arrays_of(X), *self._laid_out()[:2], out)
        return out

    def add(self, X: SparseRows, weights: np.ndarray, labels: np.ndarray, sums: Sums) -> None:
        """Rows whose labels are known. This touches every column of their clusters."""
        squares = np.empty(len(X))
        sparse.own_squares(*arrays_of(X), *self._laid_out()[:2], labels, squares)
        self.add_uncentered(X, weights, labels, squares, sums)
        self.center(sums, np.bincount(labels, weights, len(self._centers)))

    @staticmethod
    def add_uncentered(
        X: SparseRows, weights: np.ndarray, labels: np.ndarray, squares: np.ndarray, sums: Sums
    ) -> None:
        """The pulls get the rows themselves, until `center` is called once for them all."""
        sparse.add_values(*arrays_of(X), weights, labels, sums.table)
        sparse.add_tallies(weights, labels, squares, sums.table)

    def center(self, sums: Sums, masses: np.ndarray) -> None:
        centers = np.ascontiguousarray(self._centers, np.float64)
        sparse.subtract_centers(centers, masses.astype(np.float64), sums.table)


class Postings:
    """A few rows, listed by column too, for the distances among them."""

    def __init__(self, X: SparseRows) -> None:
        starts = np.cumsum(np.bincount(X.indices, minlength=X.shape[1] + 1))
        columns = starts, np.empty_like(X.indices), np.empty_like(X.data)
        by_column(*arrays_of(X), *columns)
        self.squares = squares_of(X)
        self._arrays = *arrays_of(X), *columns, self.squares

    def squares_from(self, chosen: np.ndarray) -> np.ndarray:
        """(chosen, all) squared distances; exactly 0 between copies."""
        out = np.zeros((len(chosen), len(self.squares)))
        squares_between(*self._arrays, chosen, out)
        return out
