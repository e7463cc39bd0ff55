"""The k-means fit: samples choose where Lloyd's iteration on all rows starts."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.hartigan import transferred
from streamcluster.algorithms.lloyd import Clustering, by_falling_size, lloyd, on_sphere
from streamcluster.algorithms.minibatch import anneal, default_batch_size
from streamcluster.algorithms.sampling import (
    importance_sample,
    thinned,
    uniform_sample,
    with_weight,
)
from streamcluster.algorithms.search import local_search, pass_work
from streamcluster.algorithms.seeding import padded, seed_centers
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.engine.skipping import probe
from streamcluster.kernels.nearest import COST, nearest
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.parameters import KMeansParameters, MeansParameters, MiniBatchKMeansParameters
from streamcluster.sources.base import Chunk

_SAMPLE_VALUES = 12_000_000
_ROUGH_CENTERS = 32
_FEW_ROWS = 50  # a cluster, up to which Hartigan's transfers repay their time
_LEAST_SEARCH = 6e9  # in `pass_work`: about a tenth of a second, or else one pass over all rows


def base_size(d: int, k: int) -> int:
    """Sample sizes follow from the shape alone, so memory cannot change the answer."""
    return max(4 * k, min(max(64 * k, 4096, 1_600_000 // (d + 10)), _SAMPLE_VALUES // d))


def search_size(d: int, k: int) -> int:
    """Rows for the local search: few clusters need fewer."""
    return min(base_size(d, k), max(12_000, 1200 * k))


def sample_size(n: int, d: int, k: int) -> int:
    """More rows to polish its result on, so that few centres have far to go on all rows."""
    return max(base_size(d, k), min(n // 10, 6_000_000 // (d + 8)))


class Summary(NamedTuple):
    """Samples that stand for all rows."""

    sample: Chunk  # weighted, so that its cost for any centres estimates that of all rows
    typical: np.ndarray  # drawn uniformly
    complete: bool  # the sample is all rows


def summarize(rows: Rows, k: int, size: int, loop: Loop) -> Summary:
    """Two passes, or one if there are hardly more rows than `size`."""

    def survey(count: int) -> Chunk:
        return Chunk(*loop.once("survey", lambda: uniform_sample(rows, count, loop.rng("survey"))))

    if rows.n_rows <= size + size // 4:
        everything = rows.whole() if rows.in_memory else survey(rows.n_rows)
        return Summary(
            with_weight(everything), everything.X[:: rows.n_rows // 2048 + 1].copy(), True
        )

    def draw() -> Chunk:
        unweighted, few = seen._replace(weights=None), min(k, _ROUGH_CENTERS)
        rough = seed_centers(
            unweighted, few, "k-means||", loop.inner("rough"), hurry=rows.n_features > 100
        )
        return importance_sample(rows, seen, rough, size, loop.stream("importance"))

    seen = survey(min(size // 4, 4096, max(1024, 400_000 // rows.n_features)))
    return Summary(Chunk(*loop.once("importance sample", draw)), seen.X, False)


def _evenness(sample: Chunk, centers: np.ndarray) -> float:
    """The share of rows that, in effect, carry the cost."""
    sample = sample.select(slice(None, None, len(sample.X) // 8192 + 1))
    squares = nearest(sample.X, pack(centers, sample.X.dtype), distances=1).first
    squares = squares / (squares.max() or 1)
    weights = sample.masses() / sample.masses().sum()
    return float((weights @ squares) ** 2 / (weights @ squares**2 or 1))


def _one_start(
    rows: Rows, summary: Summary, settings: MeansParameters, loop: Loop, size: int, draws: float
) -> np.ndarray:
    sample, k, d = summary.sample, settings.n_clusters, rows.n_features
    spherical = settings.metric == "cosine"
    work = max(_LEAST_SEARCH, pass_work(rows.n_rows, d, k))
    few = thinned(sample, max(8 * k, 2048), loop.rng("thinning"))
    seed = partial(seed_centers, few, k, settings.init, loop)
    batching = draws >= 8 * size
    # With many centres the sample allows too few iterations, and mini-batches search better.
    hurry = batching and work < 25 * pass_work(min(len(sample.X), search_size(d, k)), d, k)
    centers = loop.once("seeding", partial(seed, hurry))
    if batching and _evenness(sample, centers) < 0.02:
        # Heavy tails: uniform batches would miss the rows that matter, which the sample has.
        if hurry:
            centers = loop.once("careful seeding", seed)
        batching = hurry = False
    if settings.local_search and not hurry:
        searched = thinned(sample, search_size(d, k), loop.rng("search sample"))
        centers = local_search(Rows.of(searched, k), centers, loop, work)
        if searched is not sample:
            centers = lloyd(Rows.of(sample, k), centers, loop.inner("polish"), 8, 1e-5).centers
        batching = batching and not summary.complete
    centers = unit(padded(centers, k)) if spherical else padded(centers, k)
    if batching:
        centers = anneal(
            rows, centers, few if hurry else sample, loop, size, int(draws / size), spherical
        )
    return centers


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
    costs = partial(_costs, [pack(centers, rows.dtype) for centers in starts])
    totals = loop.once("choosing a start", lambda: rows.reduce(costs, operator.add))
    return starts[totals.argmin()], summary


def unit(centers: np.ndarray) -> np.ndarray:
    return on_sphere(centers, np.eye(1, centers.shape[1]).repeat(len(centers), axis=0))


def fit_kmeans(rows: Rows, settings: KMeansParameters, loop: Loop) -> Clustering:
    """Survey, importance sample, search, mini-batches if the sample is thin, then Lloyd."""
    k, spherical = settings.n_clusters, settings.metric == "cosine"
    finish = partial(
        lloyd, max_iter=settings.max_iter, spherical=spherical, keep_labels=rows.can_hold_labels
    )
    tol = 1e-4 if settings.tol is None else settings.tol
    if not isinstance(settings.init, str):
        return finish(rows, unit(settings.init) if spherical else settings.init, loop, tol=tol)
    thin = settings.local_search and sample_size(rows.n_rows, rows.n_features, k) < 500 * k
    draws = min(3500 * k, 4 * rows.n_rows) if thin else 0
    centers, summary = best_start(rows, settings, loop, default_batch_size(k, draws), draws)
    if settings.local_search and summary.complete and k >= 64 and rows.n_rows <= _FEW_ROWS * k:
        centers = loop.once("transfers", partial(transferred, summary.sample, centers))
        centers = unit(centers) if spherical else centers
    # A centre fitted to m rows is off by about its cluster's radius over the root of m.
    margins, radius = probe(summary.typical, centers)
    move = 4 * radius * (k / max(len(summary.sample.X), draws / 2)) ** 0.5
    if draws and settings.tol is None:
        # After annealing, further steps buy little: take them only while they are quick.
        tol = 2e-4 if pass_work(rows.n_rows, rows.n_features, k) < 3 * _LEAST_SEARCH else 1e-3
    del summary
    return by_falling_size(rows, finish(rows, centers, loop, tol=tol, hint=(margins, move)))


def fit_minibatch(rows: Rows, settings: MiniBatchKMeansParameters, loop: Loop) -> Clustering:
    """Mini-batches, then one pass that only measures."""
    k, spherical = settings.n_clusters, settings.metric == "cosine"
    draws = max(3500 * k, 500_000, 64 * (settings.batch_size or 0))
    draws = min(draws, settings.max_iter * rows.n_rows)
    size = min(settings.batch_size or default_batch_size(k, draws), rows.n_rows)
    if isinstance(settings.init, str):
        centers = best_start(rows, settings, loop, size, draws)[0]
    else:
        start = unit(settings.init) if spherical else settings.init
        centers = anneal(rows, start, None, loop, size, max(1, draws // size), spherical)
    result = lloyd(rows, centers, loop, 0, 0, spherical=spherical, keep_labels=rows.can_hold_labels)
    result = result._replace(n_iter=-(-draws // rows.n_rows))
    return by_falling_size(rows, result) if isinstance(settings.init, str) else result


def _costs(panels: list[Panel], chunk: Chunk) -> np.ndarray:
    return np.array(
        [nearest(chunk.X, p, chunk.weights, sums=True).sums[:, COST].sum() for p in panels]
    )
