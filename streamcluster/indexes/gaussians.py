"""Rows under a mixture of Gaussians: responsibilities, labels, densities, and the sums of EM."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcluster.indexes.base import Assignment, Index, total
from streamcluster.kernels import gaussians
from streamcluster.kernels.scatter import add_diagonal_moments, add_full_moments
from streamcluster.sources.base import Chunk

_TABLE_VALUES = 1 << 18  # responsibilities that stay in the cache between the two steps
_LINE = 16  # values that keep the table's lines from sharing their places in the cache
# Float32 serves while whitening magnifies its rounding by less than this, and factors and squared
# distances are far from its limits.
_MOST_MAGNIFIED, _WIDEST_FACTOR, _FARTHEST = 1e3, 1e15, 1e6
# The M step skips a row whose responsibility is below this share of the component's weight. All
# such rows together thus hold less than this share of it. By the bytes of a value.
_NEGLIGIBLE = {4: 1e-7, 8: 1e-12}


class Mixture(NamedTuple):
    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d) if full, (1, d, d) if tied, and else (k, d)

    def take(self, which: np.ndarray) -> Mixture:
        shared = len(self.covariances) == 1
        covariances = self.covariances if shared else self.covariances[which]
        return Mixture(self.weights[which], self.means[which], covariances)

    def variances(self) -> np.ndarray:
        own = self.covariances
        return own if own.ndim == 2 else np.diagonal(own, axis1=1, axis2=2)

    def factors(self) -> np.ndarray:
        """What whitens a row's difference from each mean: upper triangles, or their diagonals."""
        scales = 1 / np.sqrt(self.variances())
        if self.covariances.ndim == 2:
            return scales
        # Through correlations, as the pivots of an inverse would follow the columns' units.
        lower = np.linalg.cholesky(self.covariances * scales[:, :, None] * scales[:, None, :])
        return np.linalg.inv(lower.mT) * scales[:, :, None]


class Moments(NamedTuple):
    """Of each component's rows, about its origin."""

    masses: np.ndarray
    sums: np.ndarray
    products: np.ndarray  # (k, d, d), or their diagonals

    @classmethod
    def of(cls, packed: np.ndarray, d: int, diagonal: bool) -> Moments:
        """From what `moments_of` gave, or a sum of such."""
        if diagonal:
            return cls(packed[:, 0, 0], packed[:, 1, :d], packed[:, 2, :d])
        lower = packed[:, :d, :d]
        return cls(
            packed[:, d, d], packed[:, d, :d], np.where(np.tri(d, dtype=bool), lower, lower.mT)
        )


def moments_of(
    chunk: Chunk,
    table: np.ndarray,
    origins: np.ndarray,
    diagonal: bool,
    weights: np.ndarray | float = 1.0,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """Packed `Moments` for a table of responsibilities of components with these `weights`."""
    k, d = origins.shape
    if into is None:
        into = np.zeros((k, 3, d + -d % 4) if diagonal else (k, *[d + 3 - d % 3] * 2))
    least = np.full(k, _NEGLIGIBLE[table.itemsize] * weights, table.dtype)
    add = add_diagonal_moments if diagonal else add_full_moments
    add(
        chunk.X,
        np.empty(0) if chunk.weights is None else chunk.weights,
        table,
        least,
        origins,
        into,
    )
    return into


class Expectation(NamedTuple):
    """What the E step finds for some rows."""

    table: np.ndarray  # (k, at least rows) responsibilities
    labels: np.ndarray
    squares: np.ndarray  # the squared Mahalanobis distance from the row's own component
    sums: np.ndarray  # one over the responsibility of that component


class Gaussians(Index):
    """A row is in its likeliest component, at its Mahalanobis distance from that mean."""

    def __init__(self, mixture: Mixture, dtype: Any) -> None:
        self.n_clusters, d = mixture.means.shape
        # Kernels see the components in an order of their own, so that numbering cannot sway a tie.
        self._order = np.lexsort((mixture.means.sum(axis=1), -mixture.weights)).astype(np.int32)
        self._places = np.argsort(self._order)
        self._mixture = mixture = mixture.take(self._order)
        self._factors = factors = mixture.factors()
        self._diagonal = factors.ndim == 2
        diagonals = factors if self._diagonal else np.diagonal(factors, axis1=1, axis2=2)
        heights = np.log(np.maximum(mixture.weights, 1e-300)) + np.log(diagonals).sum(axis=1)
        self._heights, self._top = (
            heights - heights.max(),
            heights.max() - d * math.log(math.tau) / 2,
        )
        self._dtype = np.dtype(dtype if self._suits_float32(diagonals) else np.float64)
        self._arrays = self._laid_out(self._dtype)
        self._step = max(1, min(_TABLE_VALUES // self.n_clusters, 4 * _TABLE_VALUES // d, 1 << 14))

    @property
    def _is_tied(self) -> bool:
        return len(self._factors) < self.n_clusters

    def _suits_float32(self, diagonals: np.ndarray) -> bool:
        if not 1 / _WIDEST_FACTOR < diagonals.min() <= diagonals.max() < _WIDEST_FACTOR:
            return False
        if self._diagonal:
            return True
        means, spreads = self._mixture.means, np.sqrt(self._mixture.variances())
        if self._is_tied:
            spreads = spreads + np.abs(means - means[0]).max(axis=0)
        return (np.abs(self._factors) * spreads[:, :, None]).max() < _MOST_MAGNIFIED

    def _laid_out(self, dtype: Any) -> tuple[np.ndarray, ...]:
        """What rounding a mean to the dtype loses is whitened, and starts each sum."""
        exact, factors = self._mixture.means, self._factors
        means = exact[: len(factors)].astype(dtype)
        lost = means - exact[: len(factors)]
        if self._diagonal:
            arrays = [np.stack([means, factors, lost * factors], axis=2)]
        else:
            arrays = [means, gaussians.in_blocks(factors, (lost[:, None] @ factors)[:, 0])]
            arrays += [(exact - exact[0]) @ factors[0]] if self._is_tied else []
        return tuple(np.ascontiguousarray(array, dtype) for array in arrays)

    def _expect(self, X: np.ndarray, dtype: Any) -> Expectation:
        n = len(X)
        padded = n + -n % gaussians.STRIP
        table = np.empty((self.n_clusters, padded + _LINE), dtype)
        matrices = gaussians.tied_squares if self._is_tied else gaussians.full_squares
        squares = gaussians.diagonal_squares if self._diagonal else matrices
        arrays = self._arrays if dtype == self._dtype else self._laid_out(dtype)
        squares(X.astype(dtype, copy=False), *arrays, table)
        by_row = np.empty(padded, np.int32), np.empty(padded, dtype), np.empty(padded, dtype)
        gaussians.normalize(self._heights.astype(dtype), table, *by_row)
        return Expectation(table, *(values[:n] for values in by_row))

    def _expectations(self, chunk: Chunk) -> Iterator[tuple[Chunk, Expectation]]:
        for tile in chunk.tiles(self._step):
            found = self._expect(tile.X, self._dtype)
            found = found._replace(squares=found.squares.astype(np.float64, copy=False))
            if self._dtype == np.float32 and found.squares.max() > _FARTHEST:
                far = np.flatnonzero(found.squares > _FARTHEST)
                for values, exact in zip(found, self._expect(tile.X[far], np.float64), strict=True):
                    values[..., far] = exact[..., : len(far)]
            yield tile, found

    def _logs(self, found: Expectation) -> np.ndarray:
        logs = (self._heights + self._top).take(found.labels)
        logs -= found.squares / 2
        logs += np.log(found.sums)
        return logs

    def log_densities(self, chunk: Chunk) -> np.ndarray:
        return np.concatenate([self._logs(found) for _, found in self._expectations(chunk)])

    def probabilities(self, chunk: Chunk) -> np.ndarray:
        """(rows, k), in the rows' dtype."""
        return self.table(chunk).T

    def table(self, chunk: Chunk) -> np.ndarray:
        """(k, rows) responsibilities, in the rows' dtype."""
        table = np.empty((self.n_clusters, len(chunk.X)), chunk.X.dtype)
        for tile, found in self._expectations(chunk):
            first, n = tile.start - chunk.start, len(tile.X)
            table[self._order, first : first + n] = found.table[:, :n]
        return table

    def labels(self, chunk: Chunk) -> np.ndarray:
        labels = [found.labels for _, found in self._expectations(chunk)]
        return self._order.take(np.concatenate([np.empty(0, np.int32), *labels]))

    def assign(self, chunk: Chunk) -> Assignment:
        parts = [(np.empty(0, np.int32), np.empty(0), np.empty(0))]
        parts += [found[1:] for _, found in self._expectations(chunk)]
        labels, squares, sums = map(np.concatenate, zip(*parts, strict=True))
        cost = total(chunk, squares)
        return Assignment(self._order.take(labels), np.sqrt(squares), cost, 0, 1 / sums)

    def likelihood(self, chunk: Chunk) -> tuple[float, float]:
        """The rows' weighted log-likelihood, and their weight."""
        return total(chunk, self.log_densities(chunk)), float(chunk.masses().sum())

    def step(self, chunk: Chunk) -> tuple[float, np.ndarray]:
        """The rows' weighted log-likelihood, and their packed `Moments` about the means."""
        likelihood, moments, (weights, means, _) = 0.0, None, self._mixture
        for tile, found in self._expectations(chunk):
            likelihood += total(tile, self._logs(found))
            moments = moments_of(tile, found.table, means, self._diagonal, weights, moments)
        assert moments is not None
        return likelihood, moments[self._places]

    def measure(self, keep_labels: bool, chunk: Chunk) -> tuple[Any, ...]:
        """The rows' log-likelihood, weight, sizes and cost, and a list of any labels."""
        likelihood, cost, parts = 0.0, 0.0, []
        for tile, found in self._expectations(chunk):
            likelihood += total(tile, self._logs(found))
            cost += total(tile, found.squares)
            parts.append(self._order.take(found.labels))
        sizes = sum(np.bincount(labels, minlength=self.n_clusters) for labels in parts)
        return likelihood, chunk.masses().sum(), sizes, cost, parts if keep_labels else []
