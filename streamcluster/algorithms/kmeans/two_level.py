"""Many centres: coarse cells first, each seeded alone, and then searched only where they are near.

This is the inverted file of Jegou, Douze and Schmid (2011), turned on the centres.
"""

import numpy as np

from streamcluster.algorithms.groups import members_of
from streamcluster.algorithms.kmeans.lloyd import lloyd
from streamcluster.algorithms.kmeans.plan import Plan
from streamcluster.algorithms.kmeans.seeding import seed_centers
from streamcluster.algorithms.sampling import subsample
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import Euclidean, nearest_few, search
from streamcluster.kernels.rowwise import scattered
from streamcluster.sources.base import Chunk

_ROWS_A_CELL = 60  # that place it
_HELD_OUT = 2000  # rows, on which the loss of searching few cells is known to a tenth of itself
_PROBES = (3, 4, 6, 8, 11, 16, 23, 32, 45, 64)
_MOST_PROBED = 0.35  # of the cells: near cells are the full ones, so more would save nothing


def find_cells(sample: Chunk, count: int, loop: Loop) -> np.ndarray:
    few = subsample(sample, _ROWS_A_CELL * count, loop.rng("cell sample"))
    seeds = seed_centers(few, count, "k-means||", loop, quick=True)
    return lloyd(held(few, count), seeds, loop.inner("cells"), 6, 1e-3).centers


def seed_in_cells(
    sample: Chunk, used: np.ndarray, points: np.ndarray, k: int, method: str, loop: Loop
) -> np.ndarray:
    """Each cell gets centres by its share of the cost. Fewer than k if distinct rows run out."""
    labels, squares = (own[:, 0] for own in nearest_few(sample.X, points, 1))
    members = [own[used[own]] for own in members_of(labels, len(points))]
    costs = np.bincount(labels, squares * sample.masses(), len(points))
    counts = _apportioned(k, costs, np.array(list(map(len, members))))

    def seed(cell: int) -> np.ndarray:
        own, inner = sample.select(members[cell]), loop.inner(f"cell {cell}")
        seeds = seed_centers(own, int(counts[cell]), method, inner, quick=True)
        for _ in range(2):
            seeds = search(own.X, seeds, weights=own.weights, sums=True).sums.means(seeds)
        return seeds

    return np.concatenate(in_parallel(seed, np.flatnonzero(counts)))


def _apportioned(k: int, shares: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to k: at least 1 and at most `most`, and else by their `shares`."""
    counts = np.minimum(1, most)
    while (left := min(k, most.sum()) - counts.sum()) > 0:
        open_shares = np.where(counts < most, shares / (shares.max() or 1) + 1e-9, 0)
        more = np.diff(np.round(np.cumsum(open_shares) * (left / open_shares.sum())), prepend=0)
        counts = np.minimum(counts + more.astype(int), most)
    return counts


def calibrated(points: np.ndarray, centers: np.ndarray, X: np.ndarray, plan: Plan) -> Cells:
    """With the fewest probes that raise the cost of the rows X by no more than the plan allows."""
    exact = nearest_few(X, centers, 1)[1].sum()
    most = max(_PROBES[0], _MOST_PROBED * len(points))
    for n_probes in (own for own in _PROBES if own <= most):
        cells = Cells(points, n_probes)
        index = Euclidean(centers, X.dtype, cells)
        if index.search(X, distances=1).first.sum() <= exact * (1 + plan.probing_loss):
            break
    return cells


def seed_two_levels(
    sample: Chunk, k: int, method: str, plan: Plan, loop: Loop
) -> tuple[np.ndarray, np.ndarray, int]:
    """Centres, the points of their cells, and how many of those a row should probe."""
    # A row that has helped to place a centre would find it in its first cell, so some are spared:
    # only those that stand for many, since a row that stands alone may be a cluster.
    spared, weights = np.zeros(len(sample.X), bool), sample.masses()
    spared[scattered(len(spared), min(2 * _HELD_OUT, len(spared) // 8))] = True
    spared &= weights >= weights[spared].mean() * 0.5
    points = find_cells(sample, plan.n_cells, loop)
    centers = seed_in_cells(sample, ~spared, points, k, method, loop)
    return centers, points, calibrated(points, centers, sample.X[spared], plan).n_probes


def true_nearest_share(X: np.ndarray, centers: np.ndarray, cells: Cells) -> float:
    """Of some rows, those for which searching few cells finds a centre that is nearest of all."""
    found = Euclidean(centers, X.dtype, cells).search(X, distances=1).first
    return float(np.mean(found <= nearest_few(X, centers, 1)[1][:, 0]))
