"""The products of every two columns, summed over shifted rows that stay in the cache."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import BLOCK, aligned
from streamcluster.kernels.vectors import broadcast, fma, full_like, lanes, load, prefetch, store

_ROWS = 96  # a wide vector of each takes half of the first-level cache
_LINE = 16  # values that keep rows of a power of two from sharing their places in the cache


@kernel("products", "sums")
def add_products(
    X: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    like: np.ndarray,
    products: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the weighted products of the shifted rows to (d, d) `products`, and the rows to `sums`.

    The weights may be empty. Products are taken in the dtype of `like`; all else but X is float64.
    """
    (n, d), width = X.shape, lanes(like)
    step = -(-d // width) * width + _LINE
    tile, lower = aligned(_ROWS * step, like), aligned((d + BLOCK) * step, like)
    tile[:], lower[:] = 0, 0
    for start in range(0, n, _ROWS):
        count, ahead = min(_ROWS, n - start), (start + _ROWS) * d
        for r in range(count):
            weight = weights[start + r] if len(weights) else 1.0
            root, row, out = np.sqrt(weight), X[start + r], tile[r * step :]
            for f in range(d):
                value = row[f] - shift[f]
                out[f] = root * value
                sums[f] += weight * value
        for first in range(0, d, width):
            for j in range(first, d, BLOCK):
                _add_six(tile, count, step, first, j, lower, X, ahead + j * _ROWS)
    for j in range(d):
        for f in range(j):
            products[j, f] += lower[j * step + f]
            products[f, j] += lower[j * step + f]
        products[j, j] += lower[j * step + j]


@inline
def _add_six(
    tile: np.ndarray,
    count: int,
    step: int,
    first: int,
    j: int,
    lower: np.ndarray,
    X: np.ndarray,
    ahead: int,
) -> None:
    """Six columns from j on, times a wide vector of them from `first` on. X is only fetched."""
    a = b = c = e = g = h = full_like(load(tile, 0), 0)
    for r in range(count):
        x, place = load(tile, r * step + first), r * step + j
        prefetch(X, ahead + r * BLOCK)
        a = fma(x, broadcast(tile, place), a)
        b = fma(x, broadcast(tile, place + 1), b)
        c = fma(x, broadcast(tile, place + 2), c)
        e = fma(x, broadcast(tile, place + 3), e)
        g = fma(x, broadcast(tile, place + 4), g)
        h = fma(x, broadcast(tile, place + 5), h)
    for slot, total in enumerate((a, b, c, e, g, h)):
        place = (j + slot) * step + first
        store(lower, place, load(lower, place) + total)


@kernel("squares", "sums")
def add_squares(
    X: np.ndarray, weights: np.ndarray, shift: np.ndarray, squares: np.ndarray, sums: np.ndarray
) -> None:
    """As `add_products`, for the diagonal alone and in float64."""
    for i in range(X.shape[0]):
        weight = weights[i] if len(weights) else 1.0
        for f in range(X.shape[1]):
            value = X[i, f] - shift[f]
            squares[f] += weight * value * value
            sums[f] += weight * value
