"""Sparse rows scaled, added up and multiplied by dense matrices. Sums are in float64."""

import numpy as np

from streamcluster.kernels.jit import kernel


@kernel("out")
def scale_to_unit(indptr: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    """A row of zeros stays as it is."""
    for i in range(len(indptr) - 1):
        largest, squares = 0.0, 0.0
        for p in range(indptr[i], indptr[i + 1]):
            largest = max(largest, abs(np.float64(data[p])))
        if largest == 0:
            largest = squares = 1.0
        for p in range(indptr[i], indptr[i + 1]):
            squares += (data[p] / largest) ** 2  # tiny values would underflow
        length = largest * np.sqrt(squares)
        for p in range(indptr[i], indptr[i + 1]):
            out[p] = data[p] / length


@kernel("sums")
def add_sparse_by_label(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(len(indptr) - 1):
        own = sums[labels[i]]
        for p in range(indptr[i], indptr[i + 1]):
            own[indices[p]] += data[p]


@kernel("out")
def multiply(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    factors: np.ndarray,
    rest: np.ndarray,
    out: np.ndarray,
) -> None:
    """Overwrite `out` with `X @ factors + rest`."""
    k, sums = len(rest), np.empty(len(rest))
    for i in range(len(indptr) - 1):
        for j in range(k):
            sums[j] = rest[j]
        for p in range(indptr[i], indptr[i + 1]):
            value, own = np.float64(data[p]), factors[indices[p]]
            for j in range(k):
                sums[j] += value * own[j]
        for j in range(k):
            out[i, j] = sums[j]


@kernel("total")
def add_transposed_product(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, scores: np.ndarray, total: np.ndarray
) -> None:
    """Add `X.T @ scores`."""
    for i in range(len(indptr) - 1):
        row = scores[i]
        for p in range(indptr[i], indptr[i + 1]):
            value, own = np.float64(data[p]), total[indices[p]]
            for j in range(len(row)):
                own[j] += value * row[j]


@kernel("scores", "total")
def add_gram_product(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    vector: np.ndarray,
    scores: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add `X @ vector` to `scores`, and then `X.T @ scores` to `total`, reading each row once."""
    for i in range(len(scores)):
        # Unsigned places spare the test for negative ones, which takes half the time.
        first, end, score = np.uint64(indptr[i]), np.uint64(indptr[i + 1]), scores[i]
        for p in range(first, end):
            score += data[p] * vector[np.uint32(indices[p])]
        for p in range(first, end):
            total[np.uint32(indices[p])] += data[p] * score
        scores[i] = score
