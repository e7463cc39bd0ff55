"""Agglomerative merges by the nearest-neighbour chain (Murtagh 1983; Muellner 2011)."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.vectors import at, prefetch

LINKAGES = ("single", "complete", "average", "ward")
_AHEAD = 24  # a column of the matrix touches a cache line an entry


@inline
def _joined(
    method: int, to_a: float, to_b: float, apart: float, a: float, b: float, own: float
) -> float:
    """Lance and Williams' update, for clusters of masses a and b, seen from one of mass `own`."""
    if method == 0:
        return min(to_a, to_b)
    if method == 1:
        return max(to_a, to_b)
    if method == 2:
        return (a * to_a + b * to_b) / (a + b)
    t = 1.0 / (a + b + own)
    return np.sqrt(
        max(
            0.0, (own + a) * t * to_a * to_a + (own + b) * t * to_b * to_b - own * t * apart * apart
        )
    )


@kernel("D", "masses", "merges")
def merge_all(D: np.ndarray, masses: np.ndarray, method: int, merges: np.ndarray) -> None:
    """Fill `merges`, (n - 1, 3), with a leaf of each side and the height, in no particular order.

    D is the condensed matrix. Ties fall as in SciPy, so that the heights are the same.
    """
    n = len(masses)
    active = np.empty(n + _AHEAD, np.intp)
    chain = np.empty(n, np.intp)
    starts = np.empty(n, np.intp)
    for i in range(n + _AHEAD):
        active[i] = min(i, n - 1)
    for i in range(n):
        starts[i] = i * (2 * n - i - 3) // 2 - 1  # the pair i < j is at starts[i] + j
    length = 0
    for left in range(n, 1, -1):
        if length == 0:
            chain[0], length = active[0], 1
        while True:
            x = chain[length - 1]
            y = before = chain[length - 2] if length > 1 else -1
            least = D[starts[min(x, y)] + max(x, y)] if y >= 0 else np.inf
            place = 0
            while at(active, place) < x:
                prefetch(D, at(starts, at(active, place + _AHEAD)) + x)
                distance = at(D, at(starts, at(active, place)) + x)
                if distance < least:
                    y, least = at(active, place), distance
                place += 1
            for later in range(place + 1, left):
                distance = at(D, at(starts, x) + at(active, later))
                if distance < least:
                    y, least = at(active, later), distance
            if y == before:
                break
            chain[length], length = y, length + 1
        x, y, length = min(x, y), max(x, y), length - 2
        merges[n - left, 0], merges[n - left, 1], merges[n - left, 2] = x, y, least
        kept = 0
        for place in range(left):
            i, coming = at(active, place), at(active, place + _AHEAD)
            if coming < y:
                prefetch(D, at(starts, coming) + y)
                prefetch(D, at(starts, min(coming, x)) + max(coming, x))
            if i != x:
                active[kept], kept = i, kept + 1
                if i != y:
                    pair = np.uintp(at(starts, min(i, y)) + max(i, y))
                    to_x = at(D, at(starts, min(i, x)) + max(i, x))
                    D[pair] = _joined(
                        method, to_x, D[pair], least, masses[x], masses[y], at(masses, i)
                    )
        masses[y] += masses[x]
