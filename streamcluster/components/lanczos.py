"""Leading eigenvectors of the covariance of sparse rows that are few enough to hold.

Lanczos's method (1950), with every vector made orthogonal to all before it. It needs fewer products
with the rows than subspace iteration and is more accurate, but each product would be a pass.
ARPACK is slower in float64, and not repeatable where eigenvalues tie.
"""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np

from streamcluster.components.moments import Moments
from streamcluster.engine.pieces import in_slices, sum_in_pieces
from streamcluster.engine.rows import Rows
from streamcluster.kernels.sparse_rows import add_gram_product, multiply
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import sparse_of

_MOST_VALUES = 4_000_000  # with a scaled and a transposed copy, they take 130 MB
_MOST_ROWS = 500_000  # of more, counting the values would mostly be a pass in vain
_RESIDUAL = 1e-4  # relative; an eigenvalue's error is about its square
_VANISHED = 1e-8  # of the whole variance, which is 1: a vector this short is rounding
_MEMORY_COST = 30  # a value that is read for one product takes as long as so many multiply-adds
_CHECK_EVERY = 8  # steps
Eigenpairs = tuple[np.ndarray, np.ndarray]


def _count_values(chunk: Chunk) -> int:
    return int(np.count_nonzero(sparse_of(chunk.X).data))


def _gram_product(A: Any, left: np.ndarray, right: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`C.T @ C @ vector`, where C is the CSR matrix A less `outer(left, right)`."""
    scores = left * -(right @ vector)

    def of(part: slice) -> tuple[np.ndarray]:
        total, indptr = np.zeros(len(vector)), A.indptr[part.start : part.stop + 1]
        add_gram_product(indptr, A.indices, A.data, vector, scores[part], total)
        return (total,)

    (total,) = sum_in_pieces(of, len(left), 1 + A.nnz // len(left), _MEMORY_COST)
    return total - right * (left @ scores)


def _lanczos(
    product: Callable[[np.ndarray], np.ndarray], side: int, count: int
) -> Eigenpairs | None:
    """None if the vectors run out, since then an eigenvalue is repeated or is zero."""
    from scipy.linalg import eigh_tridiagonal

    most = min(side, 4 * count + 60)  # texts and gene counts need about three steps a component
    basis, diagonal, beside = np.empty((most, side)), np.empty(most), np.empty(most)
    vector = np.random.default_rng(0).standard_normal(side)
    length = np.linalg.norm(vector)
    for step in range(most):
        if length < _VANISHED:
            return None
        basis[step], n = vector / length, step + 1
        vector = product(basis[step])
        diagonal[step] = basis[step] @ vector
        for known in basis[max(0, n - 2) : n], basis[:n]:  # the large parts, then what they left
            vector -= (known @ vector) @ known
        length = beside[step] = np.linalg.norm(vector)
        if n == most or (n > 2 * count and n % _CHECK_EVERY == 0):
            values, mixes = eigh_tridiagonal(diagonal[:n], beside[:step])
            values, mixes = values[::-1][:count], mixes.T[::-1][:count]
            if (length * np.abs(mixes[:, -1]) <= _RESIDUAL * values).all():
                break
    return (values, mixes @ basis[:n]) if values[-1] > _VANISHED else None


def held_eigenpairs(
    rows: Rows, moments: Moments, scaling: np.ndarray, count: int
) -> Eigenpairs | None:
    """Falling eigenvalues, and eigenvectors as rows, of the covariance of `X * scaling`.

    None if the rows are too many, or the method does not suit them.
    """
    if rows.n_rows > _MOST_ROWS or rows.reduce(_count_values, add) > _MOST_VALUES:
        return None
    whole = rows.whole()
    X, roots = sparse_of(whole.X), np.sqrt(whole.masses() / moments.mass)
    A = X.with_data(X.data * scaling[X.indices] * np.repeat(roots, X.counts())).to_scipy()
    mean, (n, d) = moments.mean * scaling, A.shape
    if n >= d:
        return _lanczos(partial(_gram_product, A, roots, mean), d, count)
    A = A.T.tocsr()  # the shorter side has the same eigenvalues
    if (found := _lanczos(partial(_gram_product, A, mean, roots), n, count)) is None:
        return None
    values, mixes = found[0], np.ascontiguousarray(found[1].T / np.sqrt(found[0]))
    vectors, along = np.empty((d, count)), roots @ mixes

    def fill(part: slice) -> None:
        indptr = A.indptr[part.start : part.stop + 1]
        multiply(indptr, A.indices, A.data, mixes, np.zeros(count), vectors[part])
        vectors[part] -= np.outer(mean[part], along)

    in_slices(fill, d, count * _MEMORY_COST)
    return values, vectors.T
