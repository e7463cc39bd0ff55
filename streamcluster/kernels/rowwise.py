"""Small sweeps over the rows of a chunk."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.vectors import broadcast, fma, full_like, lanes, load, total


def uniform(seed: int, start: int, count: int) -> np.ndarray:
    """Numbers in (0, 1) that depend only on the seed and on row numbers from `start` on."""
    out = np.empty(count)
    _uniform(int(seed), int(start), out)
    return out


def scattered(n: int, most: int) -> np.ndarray:
    """Up to `most` rising positions below n that stand for all, sorted or cycling as they may be.

    Each of `most` equal stretches gives one, from a random place: a fixed step would keep meeting
    the same phase of rows that cycle.
    """
    if n <= most:
        return np.arange(n)
    edges = np.arange(most + 1) * n // most
    return edges[:-1] + (uniform(0, 0, most) * np.diff(edges)).astype(np.int64)


@inline
def mixed(z: np.uint64) -> np.uint64:
    """The last step of SplitMix64, which is one to one."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel("out")
def _uniform(seed: int, start: int, out: np.ndarray) -> None:
    for i in range(len(out)):  # SplitMix64 (Steele, Lea and Flood 2014)
        z = np.uint64(seed) + np.uint64(start + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        out[i] = (np.int64(mixed(z) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel()
def sum_of_squares(X: np.ndarray) -> float:
    """Of a 2-D array, in its own precision: finite only if every value is."""
    width, place = lanes(X), 0
    result = 0.0
    if X.size >= 2 * width:
        even = odd = full_like(broadcast(X, 0), 0)
        while place + 2 * width <= X.size:
            a, b = load(X, place), load(X, place + width)
            even, odd, place = fma(a, a, even), fma(b, b, odd), place + 2 * width
        result = total(even + odd)
    for i in range(place, X.size):
        value = X[i // X.shape[1], i % X.shape[1]]
        result += value * value
    return result


@kernel("sums")
def add_by_label(X: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Add each row to `sums[label]`, which is float64."""
    for i in range(len(X)):
        row, target = X[i], sums[np.uintp(labels[i])]
        for f in range(len(row)):
            target[f] += row[f]


def blended(old: np.ndarray, new: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Each row of `old`, moved a share of the way to that of `new`."""
    out = np.empty_like(old)
    _blend(old, new, rates, out)
    return out


@kernel("out")
def _blend(old: np.ndarray, new: np.ndarray, rates: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(old)):
        before, target, after = old[j], new[j], out[j]
        for f in range(len(before)):
            after[f] = before[f] + rates[j] * (target[f] - before[f])
