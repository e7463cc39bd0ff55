"""Where Lloyd's iteration on all rows starts: a search on a sample, mini-batches, or both."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.groups import first_least, largest_first
from streamcluster.algorithms.kmeans.annealing import anneal
from streamcluster.algorithms.kmeans.lloyd import farthest_rows, lloyd, on_sphere, sums_of_each
from streamcluster.algorithms.kmeans.plan import Plan
from streamcluster.algorithms.kmeans.repair import are_blobs, repaired
from streamcluster.algorithms.kmeans.search import local_search, pass_work
from streamcluster.algorithms.kmeans.seeding import padded, seed_centers
from streamcluster.algorithms.kmeans.two_level import seed_two_levels
from streamcluster.algorithms.sampling import count_nearest, subsample
from streamcluster.algorithms.summaries import Summary
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.rowwise import scattered
from streamcluster.parameters import CenterParameters
from streamcluster.sources.base import Chunk

_WORTH_PROBING = 0.2  # of the cells; with more, fewer epochs on all centres are as good, and sooner
_REPAIR_ROWS = 1000  # a cluster, so that one of a hundredth the usual size has ten
_LEAST_EVENNESS = 0.02  # with heavier tails, uniform batches would miss the rows that matter


class Start(NamedTuple):
    centers: np.ndarray  # by falling mass, as far as that is known
    masses: np.ndarray | None = None  # among mini-batches or an ample sample, if either placed them
    cells: Cells | None = None

    @property
    def settled(self) -> bool:
        """Whether they need no step on all rows."""
        return self.masses is not None


def best_start(rows: Rows, summary: Summary, settings: Any, plan: Plan, loop: Loop) -> Start:
    """The best of `n_init` searches, which share their sample."""
    parts = [loop, *(loop.within(f"restart {i}") for i in range(1, plan.restarts))]
    starts = [_one_start(rows, summary, settings, plan, part) for part in parts]
    if len(starts) == 1:
        return starts[0]

    def costs() -> np.ndarray:
        """Once each centre has moved to the mean of its rows."""
        sets = [own.centers for own in starts]
        pairs = zip(sets, sums_of_each(rows, sets), strict=True)
        return np.array([s.cost - s.fall_in_cost(s.means(own) - own).sum() for own, s in pairs])

    return starts[first_least(loop.once("choosing a start", costs))]


def _one_start(rows: Rows, summary: Summary, settings: Any, plan: Plan, loop: Loop) -> Start:
    sample, k, cells = summary.sample, settings.n_clusters, None
    few = subsample(sample, plan.seeding_size, loop.rng("thinning"))
    seeding = partial(seed_centers, few, k, settings.init, loop)

    def completed(centers: np.ndarray) -> np.ndarray:
        return for_metric(padded(centers, k), settings)

    def annealed(centers: np.ndarray, vouching: Chunk) -> Start:
        spherical = settings.metric == "cosine"
        centers, masses = anneal(rows, completed(centers), vouching, plan, loop, spherical, cells)
        centers = _without_empty(centers, masses, vouching, cells)
        masses = -np.sort(-masses)
        if plan.search_size and not plan.n_cells and are_blobs(held(few, k), centers):
            before, centers = centers, repaired(held(sample, k), centers)
            if centers is not before:  # a job samples each cluster at a rate that follows its mass
                masses = count_nearest(held(sample, k), centers)
            centers = for_metric(centers, settings)
        return Start(centers, masses, cells)

    if plan.n_cells and plan.anneal_at_once:
        work = partial(seed_two_levels, few, k, settings.init, plan, loop.inner("two levels"))
        centers, points, n_probes = loop.once("seeding cells", lambda: rows.compute(work, np.inf))
        cells = Cells(points, n_probes)
        if plan.flat is not None and n_probes > _WORTH_PROBING * len(points):
            cells, plan = None, plan.flat
    else:
        centers = loop.once("seeding", partial(seeding, quick=plan.anneal_at_once))
    batching = plan.n_steps > 0 and _evenness(summary, centers, cells) >= _LEAST_EVENNESS
    if plan.anneal_at_once and batching:
        return annealed(centers, few)
    if plan.anneal_at_once and not plan.n_cells:
        centers = loop.once("careful seeding", seeding)
    if plan.search_size:
        search = partial(_searched, sample, centers, plan, loop.inner("search"))
        expected = min(plan.search_work, 100 * pass_work(plan.search_size, rows.n_features, k))
        centers = loop.once("local search", lambda: rows.compute(search, expected))
    if batching and not (plan.search_size and summary.complete):
        return annealed(centers, sample)
    return Start(completed(centers), cells=cells)


def _searched(sample: Chunk, centers: np.ndarray, plan: Plan, loop: Loop) -> np.ndarray:
    k, searched = len(centers), subsample(sample, plan.search_size, loop.rng("sample"))
    centers = local_search(held(searched, k), centers, loop, plan.search_work)
    centers = repaired(held(subsample(sample, _REPAIR_ROWS * k, loop.rng("repair")), k), centers)
    if searched is sample:
        return centers
    polished = lloyd(held(sample, k), centers, loop.inner("polish"), 8, 1e-5)
    return polished.centers[largest_first(polished.masses)]


def _without_empty(
    centers: np.ndarray, masses: np.ndarray, sample: Chunk, cells: Cells | None
) -> np.ndarray:
    """By falling mass. A centre that won nothing moves to a far row now, which costs no pass."""
    centers, n_empty = centers[largest_first(masses)], int((masses == 0).sum())
    if n_empty:
        some = sample.select(scattered(len(sample.X), 4096 + 8 * n_empty))
        far = farthest_rows(held(some, len(centers)), centers, n_empty, 0.0, cells).X
        centers[len(centers) - len(far) :] = far
    return centers


def _evenness(summary: Summary, centers: np.ndarray, cells: Cells | None) -> float:
    """The share of rows that, in effect, carry the cost."""
    sample = summary.sample.select(scattered(len(summary.sample.X), 8192))
    squares = Euclidean(centers, sample.X.dtype, cells).search(sample.X, distances=1).first
    squares = squares / (squares.max() or 1)
    weights = sample.masses() / sample.masses().sum()
    return float((weights @ squares) ** 2 / (weights @ squares**2 or 1))


def for_metric(centers: np.ndarray, settings: Any) -> np.ndarray:
    """Centres as the metric needs them."""
    if settings.metric != "cosine":
        return centers
    return on_sphere(centers, np.broadcast_to(np.eye(1, centers.shape[1]), centers.shape))


def given_start(rows: Rows, settings: CenterParameters) -> np.ndarray:
    """The array that `init` holds."""
    shape = (settings.n_clusters, rows.n_features)
    if settings.init.shape != shape:
        raise InputError(
            f"init has shape {settings.init.shape}, but n_clusters and X need {shape}."
        )
    return for_metric(settings.init, settings)
