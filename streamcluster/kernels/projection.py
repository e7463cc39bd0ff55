"""Rows less their mean: scaled or projected. No row's result depends on the others."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.tiles import BLOCK, aligned, build_tile, locate_rows, score_six
from streamcluster.kernels.vectors import at, lanes, store

_SLAB = 512  # columns summed in the rows' own precision; a tile of them stays in the cache


class Axes(NamedTuple):
    """Directions laid out for rows of one dtype, in slabs of columns."""

    shift: np.ndarray  # (d,) the mean, as nearly as that dtype holds it
    factors: np.ndarray  # (slabs, blocks, columns, BLOCK); zero where the last slab overlaps
    rest: np.ndarray  # (k,) float64: makes up for the rounding of the shift


def lay_out(mean: np.ndarray, scaling: np.ndarray, directions: np.ndarray, dtype: Any) -> Axes:
    """For `((X - mean) * scaling) @ directions.T`."""
    k, d = directions.shape
    slabs, blocks = -(-d // _SLAB), -(-k // BLOCK)
    width, shift, rest = -(-d // slabs), mean.astype(dtype), np.zeros(k)
    factors = np.empty((slabs, blocks, width, BLOCK), dtype)
    for slab in range(slabs):
        own = slice(slab * width, (slab + 1) * width)
        part, padded = directions[:, own] * scaling[own], np.zeros((blocks * BLOCK, width))
        padded[:k, width - part.shape[1] :] = part
        factors[slab] = padded.reshape(blocks, BLOCK, width).transpose(0, 2, 1)
        rest += part @ (shift[own] - mean[own])
    return Axes(shift, factors, rest)


def project(X: np.ndarray, axes: Axes) -> np.ndarray:
    """(n, k) in X's dtype."""
    out = np.empty((len(X), len(axes.rest)), X.dtype)
    _project(X, np.empty(0, np.int64), *axes, out)
    return out


@kernel("out")
def _project(
    X: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
    factors: np.ndarray,
    rest: np.ndarray,
    out: np.ndarray,
) -> None:
    (n, k), d, width = out.shape, X.shape[1], lanes(X)
    slabs, blocks, columns, _ = factors.shape
    tile, block = aligned(width * columns, X), aligned(width * blocks * BLOCK, X)
    zeros, sums = np.zeros(blocks * BLOCK, X.dtype), np.zeros(k * width)
    offsets = np.empty(width, np.intp)
    for start in range(0, n, width):
        count = min(width, n - start)
        locate_rows(rows, start, count, d, offsets)
        for slab in range(slabs):
            first = min(slab * columns, d - columns)
            # The offsets lead from the first row's columns to those of the others.
            window = X[0, first : first + columns].reshape(1, columns)
            build_tile(window, offsets, 0, shift[first:], tile, True)
            own, ahead = factors[slab], (start + width) * d + first * width
            for j in range(0, k, BLOCK):
                scores = score_six(tile, 0, own, zeros, j, X, ahead, width * (j == 0), True)
                for slot, score in enumerate(scores):
                    store(block, (j + slot) * width, score)
            for i in range(k * width):
                sums[i] = (sums[i] if slab else 0.0) + block[i]
        for r in range(count):
            for j in range(k):
                out[np.uintp(start + r), np.uintp(j)] = at(sums, j * width + r) + at(rest, j)


@kernel("out")
def rescale(X: np.ndarray, mean: np.ndarray, scaling: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with `(X - mean) * scaling`, worked out in float64."""
    for i in range(X.shape[0]):
        for f in range(X.shape[1]):
            out[i, f] = (X[i, f] - mean[f]) * scaling[f]
