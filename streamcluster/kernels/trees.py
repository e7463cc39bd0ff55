"""Single and Ward linkage without a matrix of distances (Muellner 2011), and SciPy's numbering.

Points are the columns of a (d, n) float64 array. Those still in play are kept at its front.
"""

import numpy as np

from streamcluster.kernels.jit import inline, kernel

_STRETCH = 1024  # sums that stay in the cache while all coordinates are added


@inline
def _square_gaps(points: np.ndarray, count: int, place: int, squares: np.ndarray) -> None:
    """Overwrite `squares` with the squared distances of the first `count` points from one."""
    for start in range(0, count, _STRETCH):
        sums = squares[start : min(start + _STRETCH, count)]
        for i in range(len(sums)):
            sums[i] = 0
        for f in range(len(points)):
            values, own = points[f, start:], points[f, place]
            for i in range(len(sums)):
                sums[i] += (values[i] - own) * (values[i] - own)


@inline
def _least(patterns: np.ndarray, count: int) -> int:
    """Of floats that are not negative, seen as int64: they sort alike, in vector code."""
    least = patterns[0]
    for i in range(count):
        least = min(least, patterns[i])
    return least


@inline
def _up_to(patterns: np.ndarray, count: int, limit: int) -> tuple[int, int]:
    """How many are within a limit, and the last of those."""
    found, last = 0, 0
    for i in range(count):
        found += patterns[i] <= limit
        last = max(last, i * (patterns[i] <= limit))
    return found, last


@kernel("points", "merges")
def spanning_tree(points: np.ndarray, merges: np.ndarray) -> None:
    """Prim's algorithm. Fills `merges`, (n - 1, 3), with a leaf of each side and the height."""
    n = points.shape[1]
    leaves, gaps, squares = np.arange(n), np.full(n, np.inf), np.empty(n)
    patterns, newest = gaps.view(np.int64), 0
    for left in range(n - 1, 0, -1):
        _square_gaps(points, left + 1, newest, squares)
        for i in range(left + 1):
            gaps[i] = squares[i] if squares[i] < gaps[i] else gaps[i]
        step = n - 1 - left
        merges[step, 0] = leaves[newest]
        leaves[newest], gaps[newest] = leaves[left], gaps[left]
        for f in range(len(points)):
            points[f, newest] = points[f, left]
        newest = _up_to(patterns, left, _least(patterns, left))[1]
        merges[step, 1], merges[step, 2] = leaves[newest], np.sqrt(gaps[newest])


@kernel("points", "masses", "merges")
def ward_merges(points: np.ndarray, masses: np.ndarray, merges: np.ndarray) -> bool:
    """As `spanning_tree`, by a nearest-neighbour chain of means.

    Gives up, returning False, at a tie: there the tree depends on how distances are rounded.
    """
    n = len(masses)
    leaves, chain, rises = np.arange(n), np.empty(n, np.intp), np.empty(n)
    patterns, length = rises.view(np.int64), 0
    for left in range(n, 1, -1):
        if length == 0:
            chain[0], length = 0, 1
        while True:
            x = chain[length - 1]
            _square_gaps(points, left, x, rises)
            own = masses[x]
            for i in range(left):
                rises[i] *= masses[i] / (masses[i] + own)
            rises[x] = np.inf
            least = _least(patterns, left)
            found, y = _up_to(patterns, left, least + (1 << 24))  # within 4e-9
            if found > 1:
                return False
            if length > 1 and y == chain[length - 2]:
                break
            chain[length], length = y, length + 1
        merges[n - left, 0], merges[n - left, 1] = leaves[x], leaves[y]
        merges[n - left, 2] = np.sqrt(2 * masses[x] * rises[y])
        x, y, last, length = min(x, y), max(x, y), left - 1, length - 2
        masses[x] += masses[y]
        for f in range(len(points)):
            points[f, x] += (points[f, y] - points[f, x]) * (masses[y] / masses[x])
            points[f, y] = points[f, last]
        leaves[y], masses[y] = leaves[last], masses[last]
        for i in range(length):
            chain[i] = y if chain[i] == last else chain[i]
    return True


@inline
def root_of(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel("linkage")
def number_merges(merges: np.ndarray, linkage: np.ndarray) -> None:
    """Fill SciPy's (n - 1, 4) linkage matrix from merges of rising height."""
    n = len(merges) + 1
    parents, counts = np.arange(2 * n - 1), np.ones(2 * n - 1)
    for step in range(n - 1):
        a, b = root_of(parents, int(merges[step, 0])), root_of(parents, int(merges[step, 1]))
        parents[a] = parents[b] = n + step
        counts[n + step] = counts[a] + counts[b]
        linkage[step, 0], linkage[step, 1] = min(a, b), max(a, b)
        linkage[step, 2], linkage[step, 3] = merges[step, 2], counts[n + step]
