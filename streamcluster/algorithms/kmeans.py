"""The k-means fit: samples choose where Lloyd's iteration on all rows starts."""

from functools import partial

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size
from streamcluster.algorithms.groups import first_least
from streamcluster.algorithms.hartigan import transferred
from streamcluster.algorithms.lloyd import lloyd, measure, on_sphere, sums_of_each
from streamcluster.algorithms.minibatch import anneal, default_batch_size
from streamcluster.algorithms.pieces import held
from streamcluster.algorithms.sampling import (
    thinned,
)
from streamcluster.algorithms.search import local_search, pass_work
from streamcluster.algorithms.seeding import padded, seed_centers
from streamcluster.algorithms.skipping import probe
from streamcluster.algorithms.summaries import Summary, sample_size, search_size, summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.kernels.nearest import COST, nearest
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.tiles import pack
from streamcluster.parameters import KMeansParameters, MeansParameters, MiniBatchKMeansParameters
from streamcluster.sources.base import Chunk

_FEW_ROWS = 50  # a cluster, up to which Hartigan's transfers repay their time
_LEAST_BATCHES, _LEAST_SEARCH_PASSES = 8, 25
_LEAST_EVENNESS = 0.02  # with heavier tails, uniform batches would miss the rows that matter
_LEAST_SEARCH = 6e9  # in `pass_work`: about a tenth of a second, or else one pass over all rows


def _evenness(sample: Chunk, centers: np.ndarray) -> float:
    """The share of rows that, in effect, carry the cost."""
    sample = sample.select(scattered(len(sample.X), 8192))
    squares = nearest(sample.X, pack(centers, sample.X.dtype), distances=1).first
    squares = squares / (squares.max() or 1)
    weights = sample.masses() / sample.masses().sum()
    return float((weights @ squares) ** 2 / (weights @ squares**2 or 1))


def _one_start(
    rows: Rows, summary: Summary, settings: MeansParameters, loop: Loop, size: int, draws: float
) -> np.ndarray:
    """By local search on the sample, by mini-batches, or by one and then the other."""
    sample, k, d = summary.sample, settings.n_clusters, rows.n_features
    work = max(_LEAST_SEARCH, pass_work(rows.n_rows, d, k))
    few = thinned(sample, max(8 * k, 2048), loop.rng("thinning"))

    def completed(centers: np.ndarray) -> np.ndarray:
        return starting(padded(centers, k), settings)

    def annealed(centers: np.ndarray, rare: Chunk) -> np.ndarray:
        count, spherical = int(draws / size), settings.metric == "cosine"
        return anneal(rows, completed(centers), rare, loop, size, count, spherical)

    enough_batches = draws >= _LEAST_BATCHES * size
    # With many centres the sample allows too few iterations, and mini-batches search better.
    search_passes = work / pass_work(min(len(sample.X), search_size(d, k)), d, k)
    hurry = enough_batches and search_passes < _LEAST_SEARCH_PASSES
    centers = loop.once("seeding", partial(seed_centers, few, k, settings.init, loop, hurry))
    batching = enough_batches and _evenness(sample, centers) >= _LEAST_EVENNESS
    if hurry and batching:
        return annealed(centers, few)
    if hurry:
        centers = loop.once("careful seeding", partial(seed_centers, few, k, settings.init, loop))
    if settings.local_search:
        searched = thinned(sample, search_size(d, k), loop.rng("search sample"))
        centers = local_search(held(searched, k), centers, loop, work)
        if searched is not sample:
            centers = lloyd(held(sample, k), centers, loop.inner("polish"), 8, 1e-5).centers
        if summary.complete:
            return completed(centers)
    return annealed(centers, sample) if batching else completed(centers)


def best_start(
    rows: Rows, settings: MeansParameters, loop: Loop, size: int, draws: float
) -> tuple[np.ndarray, Summary]:
    """The best of `n_init` searches, each with up to `draws` rows in batches of `size`."""
    k = settings.n_clusters
    summary = summarize(rows, k, sample_size(rows.n_rows, rows.n_features, k), loop)
    restarts = 1 if settings.n_init == "auto" else settings.n_init
    parts = [loop, *(loop.within(f"restart {i}") for i in range(1, restarts))]
    starts = [_one_start(rows, summary, settings, part, size, draws) for part in parts]
    if len(starts) == 1:
        return starts[0], summary
    costs = loop.once(
        "choosing a start",
        lambda: np.array([sums[:, COST].sum() for sums in sums_of_each(rows, starts)]),
    )
    return starts[first_least(costs)], summary


def starting(centers: np.ndarray, settings: MeansParameters) -> np.ndarray:
    """Centres as the metric needs them."""
    if settings.metric != "cosine":
        return centers
    return on_sphere(centers, np.eye(1, centers.shape[1]).repeat(len(centers), axis=0))


def fit_kmeans(rows: Rows, settings: KMeansParameters, loop: Loop) -> Clustering:
    """Survey, importance sample, search, mini-batches if the sample is thin, then Lloyd."""
    k, spherical = settings.n_clusters, settings.metric == "cosine"
    finish = partial(
        lloyd, max_iter=settings.max_iter, spherical=spherical, keep_labels=rows.can_hold_labels
    )
    tol = 1e-4 if settings.tol is None else settings.tol
    if not isinstance(settings.init, str):
        return finish(rows, starting(settings.init, settings), loop, tol=tol)
    thin = settings.local_search and sample_size(rows.n_rows, rows.n_features, k) < 500 * k
    draws = min(3500 * k, 4 * rows.n_rows) if thin else 0
    centers, summary = best_start(rows, settings, loop, default_batch_size(k, draws), draws)
    if settings.local_search and summary.complete and k >= 64 and rows.n_rows <= _FEW_ROWS * k:
        moved = loop.once("transfers", partial(transferred, summary.sample, centers))
        centers = starting(moved, settings)
    # A centre fitted to m rows is off by about its cluster's radius over the root of m.
    margins, radius = probe(summary.typical, centers)
    move = 4 * radius * (k / max(len(summary.sample.X), draws / 2)) ** 0.5
    if draws and settings.tol is None:
        # After annealing, further steps buy little: take them only while they are quick.
        tol = 2e-4 if pass_work(rows.n_rows, rows.n_features, k) < 3 * _LEAST_SEARCH else 1e-3
    del summary
    result = finish(rows, centers, loop, tol=tol, hint=(margins, move))
    return by_falling_size(result, partial(measure, rows))[0]


def fit_minibatch(rows: Rows, settings: MiniBatchKMeansParameters, loop: Loop) -> Clustering:
    """Mini-batches, then one pass that only measures."""
    k, spherical = settings.n_clusters, settings.metric == "cosine"
    draws = max(3500 * k, 500_000, 64 * (settings.batch_size or 0))
    draws = min(draws, settings.max_iter * rows.n_rows)
    size = min(settings.batch_size or default_batch_size(k, draws), rows.n_rows)
    if isinstance(settings.init, str):
        centers = best_start(rows, settings, loop, size, draws)[0]
    else:
        start = starting(settings.init, settings)
        centers = anneal(rows, start, None, loop, size, max(1, draws // size), spherical)
    result = lloyd(
        rows,
        centers,
        loop,
        max_iter=0,
        tol=0,
        spherical=spherical,
        keep_labels=rows.can_hold_labels,
    )
    result = result._replace(n_iter=-(-draws // rows.n_rows))
    if not isinstance(settings.init, str):
        return result
    return by_falling_size(result, partial(measure, rows))[0]
