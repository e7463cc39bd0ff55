"""K-means for many k at once, and the choice among them."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.groups import ROUNDING
from streamcluster.algorithms.kmeans.lloyd import lloyd, means_of, sums_of_each
from streamcluster.algorithms.kmeans.search import (
    best_splits,
    by_cost,
    local_search,
    split,
    take_census,
)
from streamcluster.algorithms.kmeans.seeding import quick_fit, seed_centers
from streamcluster.algorithms.kmeans.sparse import fitted_centers, sparse_summary
from streamcluster.algorithms.sampling import subsample
from streamcluster.algorithms.selection.criteria import Evidence, criteria_of
from streamcluster.algorithms.summaries import base_size, summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.indexes.euclidean import distances_between
from streamcluster.indexes.sparse import Postings
from streamcluster.indexes.sums import Sums
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows

_TYPICAL_ROWS = 1500  # whose matrix of distances serves every k: 18 MB
_TYPICAL_SPARSE_ROWS = 1000  # whose structureless references are dense, and as wide as long
_TYPICAL_VALUES = 1_536_000  # above 1,024 columns there are fewer, down to 200
_CENTER_BYTES = 88  # a value of every k's centres: their indexes, and the sums of a few chunks
_SPARSE_CENTER_BYTES = 56  # where each task has one table of sums for all its chunks
_SEARCH_WORK = 1.2e9  # for each k: a fifth of a single fit's, as each starts from the one before


def _grown(rows: Rows, centers: np.ndarray, k: int, loop: Loop) -> np.ndarray:
    """Split the clusters that gain most, so that the cost can only fall."""
    while len(centers) < k:
        census = take_census(rows, centers)
        keys = by_cost(rows, census, loop.rng(f"split {len(centers)}"))
        near, far, gains = best_splits(rows, census, keys)
        chosen = np.argsort(-gains, kind="stable")[: min(k - len(centers), 1 + len(centers) // 4)]
        centers = split(census, near, far, chosen)
    return centers


class _Ladder(NamedTuple):
    centers: list[np.ndarray]
    done: bool = False


def _climb(sample: Chunk, ks: list[int], loop: Loop) -> list[np.ndarray]:
    """Each k starts from the one before. It stops where the distinct rows run out."""

    def step(state: _Ladder) -> _Ladder:
        k = ks[len(state.centers)]
        rows, quiet = held(sample, k), loop.inner(f"k={k}")
        start = _grown(rows, state.centers[-1], k, quiet) if state.centers else None
        if isinstance(sample.X, SparseRows):
            centers = fitted_centers(sample, k, quiet, "k-means++" if start is None else start)
        else:
            start = seed_centers(sample, k, "k-means++", quiet) if start is None else start
            centers = local_search(rows, start, quiet, _SEARCH_WORK)
        if len(centers) < k:
            return state._replace(done=True)
        return _Ladder([*state.centers, centers], k == ks[-1])

    return loop.run("searching each k", step, _Ladder([])).centers


class Sweep(NamedTuple):
    fits: list[Clustering]  # with exact sizes and costs
    means: list[np.ndarray]  # where a Lloyd step would take each
    criteria: list[dict[str, float]]
    typical: Chunk
    sample: Chunk  # weighted


def _ladder(rows: Rows, ks: list[int], loop: Loop) -> tuple[Chunk, list[np.ndarray]]:
    """A sample, and its centres for each k."""
    size = max(64 * ks[-1], base_size(rows.n_features, ks[-1]) // 2)
    a_column = 4 * min(size, rows.n_rows) + _CENTER_BYTES * sum(ks)
    a_column = _SPARSE_CENTER_BYTES * sum(ks) if rows.origin.is_sparse else a_column
    purpose = f"Trying {len(ks)} values of k on {rows.n_features:,} columns"
    rows.require(a_column * rows.n_features, purpose, "try fewer or smaller ones")
    if rows.origin.is_sparse:
        sample = sparse_summary(rows, ks[-1], loop).sample
        return sample, _climb(sample, ks, loop)
    summary = summarize(rows, ks[-1], size, loop)
    sample, steps = summary.sample, 30 if summary.complete else 3
    ladder = _climb(subsample(sample, max(40 * ks[-1], 6000), loop.rng("thinning")), ks, loop)
    return sample, [
        lloyd(held(sample, len(c)), c, loop.inner("polish"), steps, 1e-6).centers for c in ladder
    ]


def sweep_ks(rows: Rows, ks: list[int], loop: Loop) -> Sweep | None:
    """Three passes. None if there are too few distinct rows for any k."""
    sample, ladder = _ladder(rows, ks, loop)
    if not ladder:
        return None
    tables = loop.once("measuring", lambda: [own.table for own in sums_of_each(rows, ladder)])
    totals = [Sums(table, rows.n_features) for table in tables]
    for i in range(1, len(ladder)):
        if totals[i].cost > totals[i - 1].cost * (1 + ROUNDING):
            # The sample misled us.
            ladder[i] = np.r_[ladder[i - 1], ladder[i][len(ladder[i - 1]) :]]
            totals[i] = sums_of_each(rows, ladder[i : i + 1])[0]
    fits = [Clustering.of(own, sums.tally(1)) for own, sums in zip(ladder, totals, strict=True)]
    means = list(map(means_of, ladder, totals, strict=True))
    typical = _typical(sample, loop.rng("typical"))
    distances = _distances_among(typical.X)
    evidence = Evidence(rows.n_rows, _scatter(fits[0], means[0]), sample, typical, distances)
    return Sweep(fits, means, [criteria_of(fit, evidence, loop) for fit in fits], typical, sample)


def _distances_among(X: Any) -> np.ndarray:
    if isinstance(X, SparseRows):
        return np.sqrt(Postings(X).squares_from(np.arange(len(X))))
    return distances_between(X, X, portable=True)


def _axes(X: Any) -> np.ndarray:
    """The singular values of the centred rows; of sparse ones, from their distances."""
    if not isinstance(X, SparseRows):
        return np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), compute_uv=False)
    products = np.square(_distances_among(X)) / -2
    for axis in (0, 1):
        products -= products.mean(axis, keepdims=True)
    return np.sqrt(np.maximum(np.linalg.eigvalsh(products), 0))[::-1][: X.shape[1]]


def _typical(sample: Chunk, rng: np.random.Generator) -> Chunk:
    """A few rows of equal weight."""
    weighted = sample.weights is not None
    count = min(_TYPICAL_ROWS, max(200, _TYPICAL_VALUES // sample.X.shape[1]))
    count = _TYPICAL_SPARSE_ROWS if isinstance(sample.X, SparseRows) else count
    if len(sample.X) <= count and not weighted:
        return sample
    chance = sample.masses() / sample.masses().sum()
    return Chunk(sample.X[rng.choice(len(chance), count, p=chance, replace=weighted)], None, 0)


def _scatter(fit: Clustering, means: np.ndarray) -> float:
    """The cost of all rows about their one mean."""
    grand = fit.masses @ means / fit.masses.sum()
    gaps = np.square(means - grand).sum(axis=1) - np.square(means - fit.centers).sum(axis=1)
    return fit.cost + fit.masses @ gaps


def knee_of(ks: np.ndarray, costs: np.ndarray) -> int:
    """Where the cost curve lies farthest below the chord between its ends."""
    return int(ks[np.argmax(np.interp(ks, ks[[0, -1]], costs[[0, -1]]) - costs)])


def recommend(sweep: Sweep, loop: Loop) -> tuple[int, str | None]:
    """The position of the best k, and the criterion that found it; None if nothing stands out.

    The variance ratio decides, unless its choice explains no more than it would of one blob or box
    of the data's shape. That happens when unequal clusters overlap in many dimensions. Then the k
    that beats those references most is taken: the gap statistic (Tibshirani et al. 2001).
    """
    X, rng = sweep.typical.X, loop.rng("references")
    axes = _axes(X)
    shape = max(len(X), 4 * len(sweep.fits[-1].centers)), len(axes)
    noises = rng.standard_normal(shape), rng.uniform(-1, 1, shape)
    references = [Chunk(noise * (axes / (axes[0] or 1)), None, 0) for noise in noises]

    def gap(index: int) -> float:
        """Above 0 where the data beats both references by more than chance."""
        k, quiet = len(sweep.fits[index].centers), loop.inner("reference")
        share = min(
            quick_fit(own, k, quiet).cost / (own.X.var(axis=0).sum() * len(own.X) or 1)
            for own in references
        )
        # Quick fits in few dimensions, where little stays unexplained, miss by several percent.
        bar = share * (0.98 - (1 - share) * (0.03 + 2 / len(X) ** 0.5))
        return 1 - sweep.criteria[index]["unexplained"] / bar if k > 1 and bar > 0 else -1

    best = int(np.nan_to_num([own["variance_ratio"] for own in sweep.criteria], nan=-1).argmax())
    if gap(best) > 0:
        return best, "has the highest variance ratio"
    gaps = np.array(list(map(gap, range(len(sweep.fits)))))
    if gaps.max() > 0.02:
        return int(np.argmax(gaps >= 0.9 * gaps.max())), "stands out most from structureless data"
    return best, None
