"""Hartigan's transfers for sparse rows, and the products that seeding needs.

Clusters are kept as sums and their squared lengths, so a move costs only the row's stored values.
"""

from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.sparse_products import (
    LANES,
    least,
    load_lanes,
    lowest_bit,
    not_above,
    products,
)
from streamcluster.kernels.vectors import at, fma, full_like, if_less, sqrt, store

_COUNT, _MASS, _NORM = range(3)  # the lines of `totals`; the norm is the sum's squared length
_SURE = 1e-5  # the share by which a move must be better, so that roundings move nothing


@inline
def _show(totals: Any, j: int, spherical: bool, shown: Any) -> None:
    """What the vector lanes need of a cluster."""
    mass, norm = totals[_MASS, j], max(totals[_NORM, j], 0.0)
    rate = 1 / mass if totals[_COUNT, j] else 0.0
    shown[0, j] = norm if spherical else mass
    shown[1, j] = np.sqrt(norm) if spherical else -2 * rate
    shown[2, j] = 0.0 if spherical else norm * rate * rate


@inline
def _shift(indices: Any, data: Any, span: Any, factor: float, table: Any, j: int) -> float:
    """Add a multiple of a row to a cluster's sum. Returns the change in its squared length."""
    change = 0.0
    for p in range(span[0], span[1]):
        f = np.uintp(at(indices, p))
        before = np.float64(table[f, j])
        table[f, j] = before + factor * at(data, p)
        change += (table[f, j] - before) * (table[f, j] + before)
    return change


@inline
def _prices(dots: Any, shown: Any, square: float, weight: float, spherical: bool) -> None:
    """Overwrite a row's products by each cluster's rise in cost with it, for a unit of weight."""
    width = len(dots)
    for j in range(0, width, LANES):
        dot, first = load_lanes(dots, j), load_lanes(shown, j)
        second, third = load_lanes(shown, width + j), load_lanes(shown, 2 * width + j)
        w, two = full_like(dot, weight), full_like(dot, 2)
        if spherical:  # twice the row's length, less twice the growth of the sum's
            growth = fma(two, dot, full_like(dot, weight * square))
            after, tiny = fma(w, growth, first), full_like(dot, 1e-30)
            after = sqrt(if_less(tiny, after, after, tiny))
            price = full_like(dot, 2 * np.sqrt(square)) - two * growth / (after + second) + third
        else:
            price = fma(dot, second, third + full_like(dot, square)) * (first / (first + w))
        store(dots, j, price)


@inline
def _refund(
    dot: float, totals: Any, j: int, square: float, weight: float, spherical: bool
) -> float:
    """The fall in a cluster's cost without one of its rows, for a unit of weight."""
    mass, norm = totals[_MASS, j], max(totals[_NORM, j], 0.0)
    if totals[_COUNT, j] < 2 or mass - weight < 1e-9 * mass:
        return 0.0
    if spherical:
        loss = 2 * dot - weight * square
        lengths = np.sqrt(norm) + np.sqrt(max(norm - weight * loss, 1e-300))
        return 2 * np.sqrt(square) - 2 * loss / lengths
    return (square + (norm / mass - 2 * dot) / mass) * mass / (mass - weight)


@kernel("labels", "table", "totals", "margins")
def transfer_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    scale: float,
    spherical: bool,
    visits: np.ndarray,
    batch: int,
    given: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    totals: np.ndarray,
    margins: np.ndarray,
) -> float:
    """Move the visited rows to where they cost least, or to `given` clusters. Returns the gain.

    A row with the label -1 is in no cluster yet. The rows of a `batch` all choose before any moves.
    `margins` gets what each row would lose by its best other cluster, or 0 if it moved. `squares`,
    the `table` of sums, its `totals` and the results are for rows times `scale`.
    """
    k, width, gain = totals.shape[1], table.shape[1], 0.0
    shown, dots = np.ones((3, width), table.dtype), np.zeros(width, table.dtype)
    shown[2] = np.inf
    for j in range(k):
        _show(totals, j, spherical, shown)
    targets, noise = np.empty(batch, np.int64), 16 * np.finfo(table.dtype).eps
    for first in range(0, len(visits), batch):
        count = min(batch, len(visits) - first)
        for v in range(count):
            if len(given):
                targets[v] = given[first + v]
                continue
            i = visits[first + v]
            home, weight, square, refund = labels[i], weights[i], squares[i], np.inf
            products(indices, data, (indptr[i], indptr[i + 1]), scale, table, dots)
            if home >= 0:
                refund = _refund(dots[home], totals, home, square, weight, spherical)
            _prices(dots, shown, square, weight, spherical)
            if home >= 0:
                dots[home] = np.inf
            lowest = full_like(load_lanes(dots, 0), np.inf)
            for j in range(0, width, LANES):
                lowest = if_less(load_lanes(dots, j), lowest, load_lanes(dots, j), lowest)
            price = least(lowest)
            targets[v], margins[i] = max(home, 0), max(price - refund, 0.0)
            if max(price, 0.0) + noise * square < refund * (1 - _SURE):
                gain += weight * (refund - price) if home >= 0 else 0.0
                for j in range(0, width, LANES):
                    bits = not_above(load_lanes(dots, j), price)
                    if bits:
                        targets[v] = min(j + lowest_bit(bits), k - 1)
                        break
        for v in range(count):
            i, target = visits[first + v], targets[v]
            home, span = labels[i], (indptr[i], indptr[i + 1])
            if target == home or (home >= 0 and totals[_COUNT, home] < 2):
                continue
            labels[i] = target
            for sign in (-1.0, 1.0):
                j = home if sign < 0 else target
                if j >= 0:
                    mass = sign * weights[i]
                    totals[_NORM, j] += _shift(indices, data, span, mass * scale, table, j)
                    totals[_MASS, j] += mass
                    totals[_COUNT, j] += sign
                    _show(totals, j, spherical, shown)
    return gain


@kernel("squares")
def row_squares(indptr: np.ndarray, data: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(squares)):
        total = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            total += np.float64(at(data, p)) * at(data, p)
        squares[i] = total


@kernel("out")
def squares_between(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    holders: np.ndarray,
    values: np.ndarray,
    squares: np.ndarray,
    chosen: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill zeros with squared distances from chosen rows to all, which are also given by column."""
    for c, i in enumerate(chosen):
        line = out[c]
        for p in range(indptr[i], indptr[i + 1]):
            f, value = at(indices, p), np.float64(at(data, p))
            for q in range(starts[f], starts[f + 1]):
                line[np.uintp(at(holders, q))] += value * at(values, q)
        for other in range(len(line)):
            line[other] = max(squares[i] + squares[other] - 2 * line[other], 0.0)


@kernel("starts", "holders", "values")
def by_column(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    holders: np.ndarray,
    values: np.ndarray,
) -> None:
    """A counting sort. `starts` comes with the end of each column, and leaves with its start."""
    for i in range(len(indptr) - 1):
        for p in range(indptr[i], indptr[i + 1]):
            starts[indices[p]] -= 1
            holders[starts[indices[p]]], values[starts[indices[p]]] = i, data[p]
