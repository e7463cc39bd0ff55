"""Leading eigenvectors of a covariance that is too large to hold.

Randomised subspace iteration, finished by Nyström's method: algorithms 4.4 and 5.5 of Halko,
Martinsson and Tropp (2011), "Finding structure with randomness".
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.components.lanczos import held_eigenpairs
from streamcluster.components.moments import Moments
from streamcluster.components.sparse import SparseAxes
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk

_PASSES = 4  # each multiplies by the rows twice, as a power iteration does
_SPARE = 10  # directions beyond those wanted, as Halko et al. advise
_HUGE = 32 << 20  # bytes of a float64 block, above which it is kept lean and in float32
_TILE_ROWS, _TILE_VALUES = 256, 1 << 16  # a tile stays in the cache, and keeps BLAS busy


class _Covariance(NamedTuple):
    """That of `(X - shift) * scaling`, as something to multiply by."""

    shift: np.ndarray
    scaling: np.ndarray
    mass: float

    def add_product(self, block: np.ndarray, chunk: Chunk, total: np.ndarray | None) -> np.ndarray:
        """Add a chunk's part of `block @ covariance`. Nothing else here touches the rows."""
        total = np.zeros_like(block) if total is None else total
        for part in chunk.tiles(_TILE_ROWS):
            scores = np.zeros((len(block), len(part.X)))
            for columns, tile in self._tiles(part.X):
                scores += block[:, columns] @ tile.T
            scores = (scores * (part.masses() / self.mass)).astype(block.dtype)
            for columns, tile in self._tiles(part.X):
                total[:, columns] += scores @ tile
        return total

    def _tiles(self, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for columns in _slabs(*X.shape):
            tile = X[:, columns] - self.shift[columns]
            tile *= self.scaling[columns]
            yield columns, tile.astype(self.scaling.dtype, copy=False)


def _slabs(n: int, d: int) -> Iterator[slice]:
    step = max(256, _TILE_VALUES // n)
    return (slice(start, start + step) for start in range(0, d, step))


def _orthonormal(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and R with `block = R.T @ Q`. Q takes the block's memory."""
    from scipy.linalg import qr

    basis, triangle = qr(block.T, overwrite_a=True, mode="economic", check_finite=False)
    return basis.T, triangle


def _sum_into(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # A cluster may run a merge again, so only rows in this process get this one.
    a += b
    return a


def _product(rows: Rows, covariance: _Covariance, block: np.ndarray) -> np.ndarray:
    """One pass."""
    if not rows.origin.is_sparse:
        return _summed(rows, partial(covariance.add_product, block), block.nbytes)
    shift, scaling, mass = covariance
    axes = SparseAxes.of(shift, scaling, block, block.dtype)
    total = _summed(rows, axes.add_product, 8 * block.size)
    product = axes.factors.reshape(block.shape)  # which are needed no more
    for row, own in zip(product, total.T, strict=True):
        row[:] = (own[:-1] - own[-1] * shift) * scaling / mass
    return product


def _summed(rows: Rows, add: Any, nbytes: int) -> np.ndarray:
    """One pass, for sums of this size."""
    with rows.in_few_tasks(nbytes):
        return rows.accumulate(add, _sum_into if rows.client is None else np.add)


def leading_eigenpairs(
    rows: Rows, moments: Moments, scaling: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Falling eigenvalues, and eigenvectors as rows, of the covariance of `X * scaling`."""
    d, most = rows.n_features, min(rows.n_features, moments.count)
    size = min(most, 2 * count + _SPARE)
    dtype: Any = np.dtype(np.float32 if 8 * size * d > _HUGE else np.float64)
    if dtype == np.float32:
        size = min(most, count + _SPARE)
    purpose = f"Finding {count:,} principal components of {d:,} columns"
    each = 3 * dtype.itemsize + 16 * rows.origin.is_sparse  # two tasks' sums in float64
    rows.require(size * d * each, purpose, "ask for fewer")
    is_partial = rows.origin.is_sparse and size < most
    if is_partial and (found := held_eigenpairs(rows, moments, scaling, count)):
        return found
    shift = moments.mean.astype(np.promote_types(dtype, rows.dtype))
    covariance = _Covariance(shift, scaling.astype(dtype), moments.mass)
    error = ((moments.mean - shift) * scaling).astype(dtype)  # of a shift in float32

    block = np.random.default_rng(0).standard_normal((size, d), dtype)
    for _ in range(2 if size == most else _PASSES):  # a block that spans all rows is exact
        basis = _orthonormal(block)[0]
        block = _product(rows, covariance, basis)
        for row, along in zip(block, basis @ error, strict=True):
            row -= along * error
    inner = sum(basis[:, own].astype(np.float64) @ block[:, own].T for own in _slabs(size, d))
    basis, triangle = _orthonormal(block)
    values, vectors = np.linalg.eigh(inner)
    real = values > 8 * np.finfo(dtype).eps * max(0, values[-1])
    roots = np.sqrt(np.where(real, values, np.inf))
    directions, lengths, _ = np.linalg.svd(triangle @ (vectors / roots))
    return lengths[:count] ** 2, directions.T[:count].astype(dtype) @ basis
