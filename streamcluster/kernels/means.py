"""Move centres by their sums, so that the order in which those were added leaves no trace."""

import math

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.nearest import COST, MASS

# The share of a cluster's radius to which its mean is rounded: some thousand times the error of
# its sums, and a hundredth of what anybody compares centres to.
GRAIN = 2.0**-40


def moved_centers(centers: np.ndarray, sums: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Each centre plus its summed differences over its mass; without mass it stays.

    Sums differ in their last bits with the chunking and the processor. On discrete data those bits
    would decide the rows that lie midway between two centres, so the result is rounded to a grid.
    """
    if centers.dtype == np.float32:  # whose own grid is far coarser
        moved = np.empty_like(centers)
        _move_narrow(centers, sums, np.ascontiguousarray(masses), moved)
        return moved
    moved = np.array(centers, order="C")
    _move(np.ascontiguousarray(sums), np.ascontiguousarray(masses), moved)
    return moved


@inline
def _spacing(scale: float) -> float:
    """A power of two. The odd factor keeps round scales away from where it jumps."""
    return math.ldexp(GRAIN, math.frexp(0.77 * scale + 1e-290)[1])


@inline
def _rounded(value: float, grid: float) -> float:
    """To the grid or, near zero, where that would leave fewer, to 36 bits (Veltkamp's split)."""
    size, spread = abs(value), value * (2.0**17 + 1)
    on_grid = np.rint(value / grid) * grid if size < grid * 2.0**52 else value
    return spread - (spread - value) if grid / 2 < size < grid * 2.0**36 else on_grid


@kernel("centers")
def _move(sums: np.ndarray, masses: np.ndarray, centers: np.ndarray) -> None:
    k, d = centers.shape
    coarsest = np.zeros(d)  # a column in small units keeps its own digits
    for j in range(k):
        rate = 1 / masses[j] if masses[j] > 0 else 0.0
        for f in range(d):
            coarsest[f] = max(coarsest[f], abs(centers[j, f]) + abs(sums[j, f] * rate))
    for f in range(d):
        coarsest[f] = _spacing(coarsest[f])
    for j in range(k):
        if masses[j] > 0 and sums[j, MASS] > 0:
            own, mass = _spacing(np.sqrt(abs(sums[j, COST]) / sums[j, MASS])), masses[j]
            center, pulls = centers[j], sums[j]
            for f in range(d):
                grid, move = min(own, coarsest[f]), pulls[f] / mass
                after = _rounded(center[f] + move, grid)
                # What has no reason to move, such as a constant column, keeps every bit.
                center[f] = after if abs(move) > 0.41 * grid else center[f]


@kernel("moved")
def _move_narrow(
    centers: np.ndarray, sums: np.ndarray, masses: np.ndarray, moved: np.ndarray
) -> None:
    for j in range(len(centers)):
        center, pulls, own = centers[j], sums[j], moved[j]
        rate = 1 / masses[j] if masses[j] > 0 else 0.0
        for f in range(len(center)):
            own[f] = center[f] + pulls[f] * rate
