"""Distances from every row to every centre."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.tiles import (
    BLOCK,
    Panel,
    aligned,
    build_tile,
    locate_rows,
    longest_within,
    rounding_bound,
    score_six,
    squared_distance,
)
from streamcluster.kernels.vectors import at, full_like, if_less, lanes, sqrt, store, total


def pairwise(X: np.ndarray, panel: Panel, portable: bool = False) -> np.ndarray:
    """Euclidean distances, (n, k) in X's dtype. Those that cancellation would spoil are redone.

    `portable` ones are fit to steer a search: the same bits on every processor, and held in
    float64, where they cannot overflow.
    """
    out = np.empty((len(X), len(panel.centers)), np.float64 if portable else X.dtype)
    _pairwise(X, np.empty(0, np.int64), *panel[:4], panel.longest, not portable, out)
    return out


@kernel("out")
def _pairwise(
    X: np.ndarray,
    rows: np.ndarray,
    centers: np.ndarray,
    shift: np.ndarray,
    factors: np.ndarray,
    norms: np.ndarray,
    longest: float,
    fused: bool,
    out: np.ndarray,
) -> None:
    (n, k), d, width = out.shape, X.shape[1], lanes(X)
    tile, block = aligned(width * d, X), aligned(width * len(norms), X)
    offsets = np.empty(width, np.intp)
    # A squared distance is trusted when it is this many error bounds long.
    trust = (1e5 / (d + 22) if X.itemsize == 4 else 1e10) if longest < 1e30 else np.inf
    for start in range(0, n, width):
        count = min(width, n - start)
        locate_rows(rows, start, count, d, offsets)
        length = build_tile(X, offsets, 0, shift, tile, fused)
        doubts = zero = full_like(length, 0)
        least = rounding_bound(length, longest_within(length, length, longest), X) * full_like(
            zero, trust
        )
        for j in range(0, k, BLOCK):
            scores = score_six(
                tile, 0, factors, norms, j, X, (start + width) * d, width * (j == 0), fused
            )
            for slot, score in enumerate(scores):
                distance = if_less(least, score + length, sqrt(score + length), full_like(zero, -1))
                doubts = doubts + if_less(distance, zero, distance, zero)
                store(block, (j + slot) * width, distance)
        for r in range(count):
            for j in range(k):
                out[np.uintp(start + r), np.uintp(j)] = at(block, j * width + r)
        if total(doubts) < 0:
            for r in range(count):
                for j in range(k):
                    if at(block, j * width + r) < 0:
                        out[start + r, j] = np.sqrt(squared_distance(X, offsets[r], centers, j))
