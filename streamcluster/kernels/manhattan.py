"""The nearest centre by Manhattan distance, and the summaries from which medians follow."""

from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import BLOCK, Panel, aligned, build_tile, locate_rows
from streamcluster.kernels.vectors import (
    absolute,
    at,
    broadcast,
    full_like,
    if_less,
    lanes,
    load,
    prefetch,
    store,
)

OCTAVES = 16  # that a histogram spans, on each side of its centre


def nearest_manhattan(X: np.ndarray, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The true nearest centre (the lowest among equals) and the float64 distance to it."""
    labels, distances = np.empty(len(X), np.int32), np.empty(len(X))
    _search(X, np.empty(0, np.int64), panel.centers, panel.shift, panel.factors, labels, distances)
    return labels, distances


@inline
def _distance(X: np.ndarray, row: int, centers: np.ndarray, j: int) -> float:
    result = 0.0
    for f in range(X.shape[1]):
        result += abs(at(X, row + f) - at(centers, j * centers.shape[1] + f))
    return result


@inline
def _add_gap(twice: Any, factors: np.ndarray, position: int, sums: Any) -> Any:
    return sums + absolute(twice + broadcast(factors, position))  # a factor is -2 times a centre


@kernel("labels", "distances")
def _search(
    X: np.ndarray,
    rows: np.ndarray,
    centers: np.ndarray,
    shift: np.ndarray,
    factors: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
) -> None:
    (n, d), k, width = X.shape, len(centers), lanes(X)
    tile, winners, offsets = aligned(width * d, X), aligned(width, X), np.empty(width, np.intp)
    unit = 2.0**-22 if X.itemsize == 4 else 2.0**-51
    for start in range(0, n, width):
        count = min(width, n - start)
        locate_rows(rows, start, count, d, offsets)
        zero = label = length = full_like(build_tile(X, offsets, 0, shift, tile, True), 0)
        best = second = full_like(zero, np.inf)
        for j in range(0, k, BLOCK):
            a = b = c = e = g = h = length = zero
            for f in range(d):
                x, place = load(tile, f * width) * full_like(zero, 2), j * d + f * BLOCK
                prefetch(X, (start + width) * d + f * width)
                a, b = _add_gap(x, factors, place, a), _add_gap(x, factors, place + 1, b)
                c, e = _add_gap(x, factors, place + 2, c), _add_gap(x, factors, place + 3, e)
                g, h = _add_gap(x, factors, place + 4, g), _add_gap(x, factors, place + 5, h)
                length = length + absolute(x)
            for slot, score in enumerate((a, b, c, e, g, h)):
                if j + slot < k:
                    loser = if_less(best, score, score, best)
                    second = if_less(loser, second, loser, second)
                    label = if_less(score, best, full_like(zero, j + slot), label)
                    best = if_less(score, best, score, best)
        error = (length + length + best * full_like(zero, d + 2)) * full_like(zero, unit)
        error = error + full_like(zero, d * (1e-37 if X.itemsize == 4 else 1e-307))  # underflow
        store(winners, 0, if_less(best + error, second, label, full_like(zero, -1)))
        for r in range(count):
            own = int(winners[r])
            first, last, least = max(own, 0), k if own < 0 else own + 1, np.inf
            for j in range(first, last):  # all of them, if it was too close to call
                distance = _distance(X, offsets[r], centers, j)
                if distance < least:
                    own, least = j, distance
            labels[start + r], distances[start + r] = own, least


@kernel("bins")
def bin_offsets(
    X: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    finest: np.ndarray,
    fine_bits: int,
    bins: np.ndarray,
) -> None:
    """Add each value to its cluster's and column's histogram, in `bins`: (k, d, 2 side + 1, 3).

    A bin holds weight, least and greatest value. The middle one is for the centre itself, and the
    others widen with the distance from it, 2^fine_bits to an octave, from `1 / finest` on.
    """
    side = bins.shape[2] // 2
    offsets = np.empty(X.shape[1])
    patterns, one = offsets.view(np.int64), 1023 << fine_bits
    for i in range(len(X)):
        j = np.uintp(labels[i])
        for f in range(X.shape[1]):
            offsets[f] = (X[i, f] - centers[j, f]) * finest[j, f]
        for f in range(X.shape[1]):
            # A float's leading bits are its logarithm.
            step = ((patterns[f] & 0x7FFFFFFFFFFFFFFF) >> (52 - fine_bits)) - one + 2
            sign = np.int64(offsets[f] > 0) - np.int64(offsets[f] < 0)
            b, value = np.uintp(side + sign * min(max(step, 1), side)), np.float64(X[i, f])
            bins[j, f, b, 0] += weights[i]
            bins[j, f, b, 1] = value if value < bins[j, f, b, 1] else bins[j, f, b, 1]
            bins[j, f, b, 2] = value if value > bins[j, f, b, 2] else bins[j, f, b, 2]
