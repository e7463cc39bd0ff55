"""The k-means fit: samples choose where Lloyd's iteration on all rows starts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size
from streamcluster.algorithms.groups import first_least
from streamcluster.algorithms.kmeans.annealing import anneal
from streamcluster.algorithms.kmeans.hartigan import transferred
from streamcluster.algorithms.kmeans.lloyd import lloyd, on_sphere, sums_of_each
from streamcluster.algorithms.kmeans.plan import Plan, plan_kmeans
from streamcluster.algorithms.kmeans.search import local_search
from streamcluster.algorithms.kmeans.seeding import padded, seed_centers
from streamcluster.algorithms.kmeans.skipping import expected_move
from streamcluster.algorithms.model import CenterModel, Result
from streamcluster.algorithms.sampling import subsample
from streamcluster.algorithms.summaries import Summary, summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index
from streamcluster.indexes.euclidean import Cosine, Euclidean, search
from streamcluster.kernels.rowwise import scattered
from streamcluster.parameters import CenterParameters, KMeansParameters, MeansParameters
from streamcluster.sources.base import Chunk

_LEAST_EVENNESS = 0.02  # with heavier tails, uniform batches would miss the rows that matter


@dataclass(frozen=True, kw_only=True)
class KMeansModel(CenterModel):
    def index(self, dtype: Any) -> Index:
        return (Cosine if self.metric == "cosine" else Euclidean)(self.cluster_centers, dtype)

    @classmethod
    def result(cls, found: Clustering, metric: Any, **more: Any) -> Result:
        if metric == "cosine":  # Lloyd's iteration counts squared distances, which are twice that
            found = found._replace(cost=found.cost / 2, history=np.array(found.history) / 2)
        return super().result(found, metric, **more)

    @classmethod
    def fit(cls, rows: Rows, settings: KMeansParameters, loop: Loop) -> Result:
        return cls.result(fit_kmeans(rows, settings, loop), settings.metric)


def fit_kmeans(rows: Rows, settings: KMeansParameters, loop: Loop) -> Clustering:
    """Sample, search, anneal and transfer as the plan says; then Lloyd."""
    plan = plan_kmeans(rows.n_rows, rows.n_features, settings)
    spherical = settings.metric == "cosine"
    finish = partial(lloyd, max_iter=settings.max_iter, tol=plan.tol, spherical=spherical)
    if not isinstance(settings.init, str):
        return finish(rows, given_start(rows, settings), loop)
    centers, summary = best_start(rows, settings, plan, loop)
    if plan.transfers:
        moved = loop.once("transfers", partial(transferred, summary.sample, centers))
        centers = for_metric(moved, settings)
    fitted_to = max(len(summary.sample.X), plan.n_batches * plan.batch_size / 2)
    hint = expected_move(summary.typical, centers, fitted_to)
    del summary
    return by_falling_size(rows, finish(rows, centers, loop, hint=hint))[0]


def best_start(
    rows: Rows, settings: MeansParameters, plan: Plan, loop: Loop
) -> tuple[np.ndarray, Summary]:
    """The best of `n_init` searches, which share their sample."""
    summary = summarize(rows, settings.n_clusters, plan.sample_size, loop)
    parts = [loop, *(loop.within(f"restart {i}") for i in range(1, plan.restarts))]
    starts = [_one_start(rows, summary, settings, plan, part) for part in parts]
    if len(starts) == 1:
        return starts[0], summary
    costs = loop.once(
        "choosing a start", lambda: np.array([sums.cost for sums in sums_of_each(rows, starts)])
    )
    return starts[first_least(costs)], summary


def _one_start(
    rows: Rows, summary: Summary, settings: MeansParameters, plan: Plan, loop: Loop
) -> np.ndarray:
    """By local search on the sample, by mini-batches, or by one and then the other."""
    sample, k = summary.sample, settings.n_clusters
    few = subsample(sample, plan.seeding_size, loop.rng("thinning"))
    seeding = partial(seed_centers, few, k, settings.init, loop)

    def completed(centers: np.ndarray) -> np.ndarray:
        return for_metric(padded(centers, k), settings)

    def annealed(centers: np.ndarray, sample: Chunk) -> np.ndarray:
        size, count, spherical = plan.batch_size, plan.n_batches, settings.metric == "cosine"
        return anneal(rows, completed(centers), sample, loop, size, count, spherical)

    centers = loop.once("seeding", partial(seeding, quick=plan.anneal_at_once))
    batching = plan.n_batches > 0 and _evenness(sample, centers) >= _LEAST_EVENNESS
    if plan.anneal_at_once:
        if batching:
            return annealed(centers, few)
        centers = loop.once("careful seeding", seeding)
    if plan.search_size:
        searched = subsample(sample, plan.search_size, loop.rng("search sample"))
        centers = local_search(held(searched, k), centers, loop, plan.search_work)
        if searched is not sample:
            centers = lloyd(held(sample, k), centers, loop.inner("polish"), 8, 1e-5).centers
        if summary.complete:
            return completed(centers)
    return annealed(centers, sample) if batching else completed(centers)


def _evenness(sample: Chunk, centers: np.ndarray) -> float:
    """The share of rows that, in effect, carry the cost."""
    sample = sample.select(scattered(len(sample.X), 8192))
    squares = search(sample.X, centers, distances=1).first
    squares = squares / (squares.max() or 1)
    weights = sample.masses() / sample.masses().sum()
    return float((weights @ squares) ** 2 / (weights @ squares**2 or 1))


def for_metric(centers: np.ndarray, settings: Any) -> np.ndarray:
    """Centres as the metric needs them."""
    if settings.metric != "cosine":
        return centers
    return on_sphere(centers, np.eye(1, centers.shape[1]).repeat(len(centers), axis=0))


def given_start(rows: Rows, settings: CenterParameters) -> np.ndarray:
    """The array that `init` holds."""
    shape = (settings.n_clusters, rows.n_features)
    if settings.init.shape != shape:
        raise InputError(
            f"init has shape {settings.init.shape}, but n_clusters and X need {shape}."
        )
    return for_metric(settings.init, settings)
