"""Sparse ties between rows and landmarks, as (n, few) arrays of landmark numbers and values."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.tiles import squared_distance


@kernel("numbers", "squares")
def nearest_few(
    X: np.ndarray,
    labels: np.ndarray,
    landmarks: np.ndarray,
    around: np.ndarray,
    gaps: np.ndarray,
    numbers: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Fill in each row's nearest landmarks and their squared distances, nearest first.

    The candidates are those `around` the row's nearest landmark, in the order of their `gaps` from
    it. The triangle inequality ends the scan early; in few dimensions that makes it exact.
    """
    d, few = X.shape[1], numbers.shape[1]
    for i in range(len(X)):
        own, found, best = np.uintp(labels[i]), numbers[i], squares[i]
        reach = np.inf
        for slot in range(around.shape[1]):
            if gaps[own, slot] > reach:
                break
            square = squared_distance(X, i * d, landmarks, around[own, slot])
            if slot >= few and square >= best[few - 1]:
                continue
            place = np.uintp(min(slot, few - 1))
            while place > 0 and best[place - np.uintp(1)] > square:
                best[place], found[place] = best[place - np.uintp(1)], found[place - np.uintp(1)]
                place -= np.uintp(1)
            best[place], found[place] = square, around[own, slot]
            if slot >= few - 1:
                reach = np.sqrt(best[0]) + np.sqrt(best[few - 1])


@kernel("products")
def add_products(
    numbers: np.ndarray, values: np.ndarray, weights: np.ndarray, products: np.ndarray
) -> None:
    """Add half of Z' W Z to `products`, which plus its transpose is the whole. Values must fall.

    `products` is int64, which adds up alike in any order. Terms are rounded up, so no link is lost.
    """
    for i in range(len(numbers)):
        for a in range(numbers.shape[1]):
            if values[i, a] == 0:
                break
            row, value = products[np.uintp(numbers[i, a])], weights[i] * values[i, a]
            for b in range(a):
                row[np.uintp(numbers[i, b])] += np.int64(np.ceil(value * values[i, b]))
            row[np.uintp(numbers[i, a])] += np.int64(np.ceil(value * values[i, a] / 2))


@kernel("out")
def blend(numbers: np.ndarray, values: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Add Z times `table` to `out`. Values must fall."""
    for i in range(len(numbers)):
        for a in range(numbers.shape[1]):
            if values[i, a] == 0:
                break
            for f in range(table.shape[1]):
                out[i, f] += values[i, a] * table[np.uintp(numbers[i, a]), f]
