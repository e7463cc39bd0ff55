"""Which stages a k-means fit takes, and how large: a pure function of the shape and settings."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.search import pass_work
from streamcluster.algorithms.summaries import base_size, is_complete
from streamcluster.parameters import KMeansParameters, MeansParameters, MiniBatchKMeansParameters

_ENOUGH_ROWS = 500  # a cluster: a sample of so many puts its centre within 0.2% of the cost
_DRAWS = 3500  # a cluster, after which more mini-batch rows gain under 0.05%
_FEW_ROWS = 50  # a cluster, up to which Hartigan's transfers repay their time
_LEAST_BATCHES = 8  # that annealing needs to beat its start
_LEAST_SEARCH_PASSES = 25  # over the sample, without which a local search hardly begins
_LEAST_SEARCH = 6e9  # in `pass_work`: about a tenth of a second, or else one pass over all rows


class Plan(NamedTuple):
    sample_size: int
    seeding_size: int
    search_size: int  # 0 for no local search
    search_work: float
    batch_size: int
    n_batches: int  # 0 for no annealing
    anneal_at_once: bool  # from quick seeds: with many centres, mini-batches search better
    restarts: int
    transfers: bool = False
    tol: float = 0.0


def default_batch_size(k: int, draws: float = 0) -> int:
    """Small batches find better centres. Annealing needs 24; more than 128 only add overhead."""
    return int(max(min(8 * k, draws / 24 or np.inf), 1024, draws / 128))


def _sample_size(n: int, d: int, k: int) -> int:
    """More rows to polish the search's result on, so that few centres have far to go."""
    return max(base_size(d, k), min(n // 10, 6_000_000 // (d + 8)))


def plan_start(n: int, d: int, settings: MeansParameters, draws: int = 0, size: int = 1) -> Plan:
    """For finding starting centres, with `draws` rows in mini-batches of `size`."""
    k, sample_size = settings.n_clusters, _sample_size(n, d, settings.n_clusters)
    search_size = min(base_size(d, k), max(12_000, 1200 * k))  # few clusters need fewer rows
    work = max(_LEAST_SEARCH, pass_work(n, d, k))
    n_batches = draws // size if draws >= _LEAST_BATCHES * size else 0
    search_passes = work / pass_work(min(n, search_size), d, k)
    return Plan(
        sample_size,
        seeding_size=max(8 * k, 2048),
        search_size=search_size if settings.local_search else 0,
        search_work=work,
        batch_size=size,
        n_batches=n_batches,
        anneal_at_once=n_batches > 0 and search_passes < _LEAST_SEARCH_PASSES,
        restarts=1 if settings.n_init == "auto" else settings.n_init,
    )


def plan_kmeans(n: int, d: int, settings: KMeansParameters) -> Plan:
    k, sample_size = settings.n_clusters, _sample_size(n, d, settings.n_clusters)
    searching = settings.local_search and isinstance(settings.init, str)
    draws = min(_DRAWS * k, 4 * n) if searching and sample_size < _ENOUGH_ROWS * k else 0
    tol = 1e-4
    if draws:  # after annealing, further steps buy little: take them only while they are quick
        tol = 2e-4 if pass_work(n, d, k) < 3 * _LEAST_SEARCH else 1e-3
    return plan_start(n, d, settings, draws, default_batch_size(k, draws))._replace(
        transfers=searching and is_complete(n, sample_size) and k >= 64 and n <= _FEW_ROWS * k,
        tol=tol if settings.tol is None else settings.tol,
    )


def minibatch_draws(n: int, settings: MiniBatchKMeansParameters) -> tuple[int, int]:
    """The rows that `MiniBatchKMeans.fit` draws in all, and in a batch."""
    k = settings.n_clusters
    draws = min(max(_DRAWS * k, 500_000, 64 * (settings.batch_size or 0)), settings.max_iter * n)
    return draws, min(settings.batch_size or default_batch_size(k, draws), n)
