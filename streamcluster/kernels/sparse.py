"""The nearest centres of sparse rows: scored in float32, and settled in float64."""

import math
from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.nearest import COST, COUNT, MASS
from streamcluster.kernels.sparse_products import (
    LANES,
    least,
    load_lanes,
    lowest_bit,
    not_above,
    products,
)
from streamcluster.kernels.vectors import at, fma, full_like, if_less, store

_TERMS = 256  # that are transposed together, so that their lines stay in the cache
_FLUSHED = 1e-25  # of the largest value; smaller ones would make subnormal products, which are slow
_CANCELLED = 1e-3  # of a centre's squared length, below which plain sums have lost three digits


def scale_for(largest: float) -> float:
    """The power of two that brings values near 1, where float32 has room for their squares."""
    return math.ldexp(1.0, min(500, -math.frexp(largest)[1]))


@inline
def _added(high: float, low: float, value: float) -> tuple[float, float]:
    """A sum in two parts, the second of which collects the roundings (Knuth's TwoSum)."""
    total = high + value
    part = total - high
    return total, low + ((high - (total - part)) + (value - part))


@kernel("table", "norms")
def lay_out(centers: np.ndarray, scale: float, table: np.ndarray, norms: np.ndarray) -> None:
    """Fill zeros with the scaled centres by term, and their (k, 2) squared lengths in two parts."""
    k, d = centers.shape
    for first in range(0, d, _TERMS):
        for j in range(k):
            high, low = norms[j, 0], norms[j, 1]
            for f in range(first, min(d, first + _TERMS)):
                value = np.float64(at(centers, j * d + f))
                high, low = _added(high, low, value * value)
                table[np.uintp(f), j] = value * scale if abs(value * scale) > _FLUSHED else 0.0
            norms[j, 0], norms[j, 1] = high, low


@inline
def _square(indices: Any, data: Any, span: Any, centers: Any, norms: Any, j: int) -> float:
    """Direct differences where the row has values, and the rest of the centre's length."""
    first, inside, met = j * centers.shape[1], 0.0, 0.0
    for p in range(span[0], span[1]):
        value = np.float64(at(centers, first + at(indices, p)))
        inside += (at(data, p) - value) ** 2
        met += value * value
    rest = norms[j, 0] - met + norms[j, 1]
    if inside + rest < _CANCELLED * met:
        high, low = 0.0, 0.0
        for p in range(span[0], span[1]):
            value = np.float64(at(centers, first + at(indices, p)))
            high, low = _added(high, low, value * value)
        rest = (norms[j, 0] - high) + (norms[j, 1] - low)
    return inside + max(rest, 0.0)


@kernel("labels", "squares")
def nearest_centers(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    centers: np.ndarray,
    norms: np.ndarray,
    table: np.ndarray,
    scale: float,
    measured: bool,
    labels: np.ndarray,
    squares: np.ndarray,
) -> int:
    """Fill (n, few) labels, nearest first and the lowest among equals. Returns the ties.

    Each score has an error bound, and every centre that these leave in doubt is measured. Unless
    `measured`, a single nearest centre that is beyond doubt gets no square.
    """
    k, width, few, ties = len(centers), table.shape[1], labels.shape[1], 0
    own, lengths = np.full(width, np.inf, np.float32), np.zeros(width, np.float32)
    for j in range(k):
        own[j] = norms[j, 0] * scale * scale
        lengths[j] = np.sqrt(norms[j, 0]) * scale + 1e-15  # which covers what was flushed
    lower, upper = np.zeros(width, np.float32), np.zeros(width, np.float32)
    doubts = np.empty(width + 1, np.int64)
    for i in range(len(labels)):
        span, length = (indptr[i], indptr[i + 1]), 0.0
        products(indices, data, span, scale, table, lower)
        for p in range(span[0], span[1]):
            length += (at(data, p) * scale) ** 2
        error = (span[1] - span[0] + 8) * 2.0**-22 * (np.sqrt(length) + 1e-15)
        lowest = full_like(load_lanes(own, 0), np.inf)
        for j in range(0, width, LANES):
            twice, norm = load_lanes(lower, j) * full_like(lowest, 2), load_lanes(own, j)
            slack = load_lanes(lengths, j) * full_like(norm, error)
            store(lower, j, norm * full_like(norm, 1 - 2.0**-21) - twice - slack)
            most = fma(norm, full_like(norm, 1 + 2.0**-21), slack - twice)
            store(upper, j, most)
            lowest = if_less(most, lowest, most, lowest)
        bar = least(lowest)
        if few > 1:  # the few lowest upper bounds, in order
            squares[i] = np.inf
            for j in range(k):
                _insert(labels, squares, i, j, upper[j])
            bar = np.float32(squares[i, few - 1])
        if not length < 1e50:  # the scores may have overflowed
            bar = np.float32(np.inf)
        count = 0
        for j in range(0, width, LANES):
            bits = not_above(load_lanes(lower, j), bar)
            while bits:
                doubts[count] = j + lowest_bit(bits)
                count += doubts[count] < k
                bits &= bits - 1
        if count == 1 and not measured:
            labels[i, 0] = doubts[0]
            continue
        for place in range(few):
            labels[i, place], squares[i, place] = 0, np.inf
        for c in range(count):
            square = _square(indices, data, span, centers, norms, doubts[c])
            ties += square == squares[i, 0]
            _insert(labels, squares, i, doubts[c], square)
    return ties


@inline
def _insert(labels: Any, squares: Any, i: int, label: int, square: float) -> None:
    place = labels.shape[1] - 1
    if square < squares[i, place]:
        while place and square < squares[i, place - 1]:
            labels[i, place], squares[i, place] = labels[i, place - 1], squares[i, place - 1]
            place -= 1
        labels[i, place], squares[i, place] = label, square


@kernel("out")
def all_distances(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    centers: np.ndarray,
    norms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill (n, k), in float64 and in one order on every processor."""
    for j in range(len(centers)):  # one centre stays in the cache
        for i in range(len(out)):
            span = indptr[i], indptr[i + 1]
            out[i, j] = np.sqrt(_square(indices, data, span, centers, norms, j))


@kernel("squares")
def own_squares(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    centers: np.ndarray,
    norms: np.ndarray,
    labels: np.ndarray,
    squares: np.ndarray,
) -> None:
    for i in range(len(labels)):
        squares[i] = _square(indices, data, (indptr[i], indptr[i + 1]), centers, norms, labels[i])


@kernel("sums")
def add_values(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each weighted row to the line of its label."""
    for i in range(len(labels)):
        line, weight = sums[labels[i]], weights[i]
        for p in range(indptr[i], indptr[i + 1]):
            line[np.uintp(at(indices, p))] += weight * at(data, p)


@kernel("sums")
def add_tallies(
    weights: np.ndarray, labels: np.ndarray, squares: np.ndarray, sums: np.ndarray
) -> None:
    for i, j in enumerate(labels):
        sums[j, COUNT] += 1
        sums[j, MASS] += weights[i]
        sums[j, COST] += weights[i] * squares[i]


@kernel("sums")
def subtract_centers(centers: np.ndarray, masses: np.ndarray, sums: np.ndarray) -> None:
    """Turn sums of rows into sums of their differences from the centres."""
    for j in range(len(centers)):
        center, line, mass = centers[j], sums[j], masses[j]
        if mass:
            for f in range(len(center)):
                line[f] -= mass * center[f]
