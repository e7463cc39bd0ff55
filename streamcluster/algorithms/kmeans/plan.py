"""Which stages a k-means fit takes, and how large: a pure function of the shape and settings."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.search import pass_work
from streamcluster.algorithms.summaries import SAMPLE_VALUES, base_size, is_complete
from streamcluster.parameters import KMeansParameters, MeansParameters, MiniBatchKMeansParameters

_ENOUGH_ROWS = 500  # a cluster: a sample of so many puts its centre within 0.2% of the cost
_AMPLE_ROWS = 1400  # a cluster: after a sample of so many, a step on all rows gains about 0.1%
_DEAR_PASS = 250_000_000  # values, from which such a gain does not repay a pass
_VISITS = 3500  # a cluster, after which more mini-batch rows gain under 0.05%
_EPOCHS = 3  # after which, and a last one for the means, more gain under 0.1%
_DRAWS = 2000  # a cluster, that are kept for those visits; their means are within 0.05% of the cost
_FEW_ROWS = 50  # a cluster, up to which Hartigan's transfers repay their time
_LEAST_STEPS = 8  # that annealing needs to beat its start
_LEAST_SEARCH_PASSES = 25  # over the sample, without which a local search hardly begins
_LEAST_SEARCH = 6e9  # in `pass_work`: about a tenth of a second, or else one pass over all rows
_TWO_LEVELS = 1500  # clusters, from which probing a few cells takes under half the time of a search
# By `assign`: the share by which missed centres may raise the cost of one search (a fit loses
# about twice that), and the visits to each row, which probing makes cheap.
_PROBING_LOSS = {"exact": 0.001, "fast": 0.008}
_PROBING_EPOCHS = {"exact": 6, "fast": 3}


class Plan(NamedTuple):
    sample_size: int
    seeding_size: int
    search_size: int  # 0 for no local search
    search_work: float
    restarts: int
    batch_size: int
    n_steps: int  # of annealing, a batch each; 0 for none
    n_batches: int  # that are drawn for them
    n_final: int  # that the last means are taken of
    anneal_at_once: bool  # from quick seeds: with many centres, mini-batches search better
    n_cells: int  # 0 for no two-level index
    probing_loss: float = _PROBING_LOSS["exact"]
    flat: Plan | None = None  # to follow instead, if the cells turn out to spare little
    transfers: bool = False
    ample: bool = False  # whether the sample is so large that it spares a step on all rows
    tol: float | None = None  # None: no more steps on all rows than three passes allow


def default_batch_size(k: int, visits: float = 0) -> int:
    """Small batches find better centres. Annealing needs 40; more than 128 only add overhead."""
    return int(max(min(8 * k, visits / 40 or np.inf), 1024, visits / 128))


def _sample_size(n: int, d: int, k: int) -> int:
    """More rows to polish the search's result on, so that few centres have far to go."""
    return max(base_size(d, k), min(n // 10, 6_000_000 // (d + 8)))


def plan_start(n: int, d: int, settings: MeansParameters, visits: int = 0, size: int = 1) -> Plan:
    """For finding starting centres, with `visits` to rows in mini-batches of `size`."""
    k = settings.n_clusters
    search_size = min(base_size(d, k), max(12_000, 1200 * k))  # few clusters need fewer rows
    work = max(_LEAST_SEARCH, pass_work(n, d, k))
    n_steps = visits // size if visits >= _LEAST_STEPS * size else 0
    search_passes = work / pass_work(min(n, search_size), d, k)
    n_batches = -(-max(_DRAWS * k, 500_000) // size)
    return Plan(
        _sample_size(n, d, k),
        seeding_size=max(8 * k, 2048),
        search_size=search_size if settings.local_search else 0,
        search_work=work,
        restarts=1 if settings.n_init == "auto" else settings.n_init,
        batch_size=size,
        n_steps=n_steps,
        n_batches=min(n_batches, max(1, n_steps)),
        n_final=n_batches,
        anneal_at_once=n_steps > 0 and (k >= _TWO_LEVELS or search_passes < _LEAST_SEARCH_PASSES),
        # Larger cells miss fewer nearest centres, and fill the kernel's strips better.
        n_cells=round(1.5 * k**0.5) if k >= _TWO_LEVELS else 0,
    )


def plan_kmeans(n: int, d: int, settings: KMeansParameters, probing: bool = True) -> Plan:
    k, sample_size = settings.n_clusters, _sample_size(n, d, settings.n_clusters)
    ample = n * d >= _DEAR_PASS and _AMPLE_ROWS * k <= min(n // 10, SAMPLE_VALUES // d)
    if ample:
        sample_size = max(sample_size, _AMPLE_ROWS * k)
    searching = settings.local_search and isinstance(settings.init, str)
    probing &= k >= _TWO_LEVELS
    epochs = _PROBING_EPOCHS[settings.assign] if probing else _EPOCHS - 0.5 * (n > _ENOUGH_ROWS * k)
    visits = (
        min(_VISITS * k, int(epochs * n)) if searching and sample_size < _ENOUGH_ROWS * k else 0
    )
    complete, tol = is_complete(n, sample_size), settings.tol
    if tol is None and (not searching or (complete and k < _TWO_LEVELS)):
        tol = 2e-4 if visits else 1e-4  # after annealing, further steps buy little
    size = -(-n // max(1, round(n / default_batch_size(k, visits))))  # whole batches an epoch
    return plan_start(n, d, settings, visits, size)._replace(
        # With few rows a cluster, annealing gains more over Lloyd's iteration than probing loses.
        probing_loss=max(_PROBING_LOSS[settings.assign], 0.003 * (n <= _FEW_ROWS * k)),
        transfers=searching and complete and k >= 64 and n <= _FEW_ROWS * k,
        flat=plan_kmeans(n, d, settings, False) if probing and settings.assign == "exact" else None,
        sample_size=sample_size,
        ample=ample,
        tol=tol,
    )


def plan_minibatch(n: int, d: int, settings: MiniBatchKMeansParameters) -> tuple[Plan, int]:
    """With the number of epochs."""
    k = settings.n_clusters
    visits = min(max(_VISITS * k, 500_000, 64 * (settings.batch_size or 0)), settings.max_iter * n)
    size = min(settings.batch_size or default_batch_size(k, visits), n)
    plan = plan_start(n, d, settings, visits, size)
    if not isinstance(settings.init, str):
        n_steps = max(1, visits // size)
        plan = plan._replace(n_steps=n_steps, n_batches=min(n_steps, plan.n_final))
    return plan, -(-visits // n)
