"""K-means for many k at once, and the measures by which k is chosen."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans import base_size, summarize
from streamcluster.algorithms.lloyd import Clustering, lloyd, means_of
from streamcluster.algorithms.sampling import thinned
from streamcluster.algorithms.search import best_splits, local_search, take_census
from streamcluster.algorithms.seeding import seed_centers
from streamcluster.algorithms.silhouette import from_sums
from streamcluster.engine.loop import Loop
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.kernels.nearest import COST, COUNT, MASS, nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.sources.base import Chunk

_SEARCH_WORK = 1.2e9  # for each k


def _grown(rows: Rows, centers: np.ndarray, k: int, loop: Loop) -> np.ndarray:
    """Split the clusters that gain most, so that the cost can only fall."""
    while len(centers) < k:
        census = take_census(rows, centers)
        near, far, gains = best_splits(rows, census, loop.rng(f"split {len(centers)}"))
        chosen = np.argsort(-gains, kind="stable")[: min(k - len(centers), 1 + len(centers) // 4)]
        centers = np.concatenate([means_of(centers, census.sums), far[chosen]])
        centers[chosen] = near[chosen]
    return centers


class _Ladder(NamedTuple):
    centers: list[np.ndarray]
    done: bool = False


def _climb(sample: Chunk, ks: list[int], loop: Loop) -> list[np.ndarray]:
    """Each k starts from the one before. It stops where the distinct rows run out."""

    def step(state: _Ladder) -> _Ladder:
        k = ks[len(state.centers)]
        rows, quiet = Rows.of(sample, k), loop.inner(f"k={k}")
        start = (
            _grown(rows, state.centers[-1], k, quiet)
            if state.centers
            else seed_centers(sample, k, "k-means++", quiet)
        )
        centers = local_search(rows, start, quiet, _SEARCH_WORK)
        return _Ladder(
            state.centers + [centers] * (len(centers) == k), len(centers) < k or k == ks[-1]
        )

    return loop.run("searching each k", step, _Ladder([])).centers


def _sums_of_each(panels: list[Panel], chunk: Chunk) -> tuple[np.ndarray, ...]:
    sums: Any = None
    for part in chunk.tiles(max(1024, (1 << 16) // chunk.X.shape[1])):  # it stays in the cache
        own = tuple(nearest(part.X, panel, part.weights, sums=True).sums for panel in panels)
        sums = own if sums is None else add_each(sums, own)
    return sums


def _evaluate(rows: Rows, ladder: list[np.ndarray]) -> list[np.ndarray]:
    return list(
        rows.reduce(partial(_sums_of_each, [pack(c, rows.dtype) for c in ladder]), add_each)
    )


def _as_fit(centers: np.ndarray, sums: np.ndarray) -> Clustering:
    cost = float(sums[:, COST].sum())
    return Clustering(
        centers, sums[:, COUNT].astype(np.int64), sums[:, MASS], cost, 1, [cost], None
    )


class Sweep(NamedTuple):
    fits: list[Clustering]  # with exact sizes and costs
    means: list[np.ndarray]  # where a Lloyd step would take each
    measures: list[dict[str, float]]
    typical: Chunk


def stepped(rows: Rows, sweep: Sweep, index: int) -> Clustering:
    """One pass: a fit after a Lloyd step on all rows, numbered by size."""
    centers = sweep.means[index][np.argsort(-sweep.fits[index].sizes, kind="stable")]
    return _as_fit(centers, _evaluate(rows, [centers])[0])


def sweep_ks(rows: Rows, ks: list[int], loop: Loop) -> Sweep | None:
    """Three passes. None if there are too few distinct rows for any k."""
    summary = summarize(
        rows, ks[-1], max(64 * ks[-1], base_size(rows.n_features, ks[-1]) // 2), loop
    )
    sample, steps = summary.sample, 30 if summary.complete else 3
    ladder = _climb(thinned(sample, max(40 * ks[-1], 6000), loop.rng("thinning")), ks, loop)
    if not ladder:
        return None
    ladder = [
        lloyd(Rows.of(sample, len(c)), c, loop.inner("polish"), steps, 1e-6).centers for c in ladder
    ]
    totals = loop.once("measuring", lambda: _evaluate(rows, ladder))
    for i in range(1, len(ladder)):
        if totals[i][:, COST].sum() > totals[i - 1][:, COST].sum():  # the sample misled us
            ladder[i] = np.r_[ladder[i - 1], ladder[i][len(ladder[i - 1]) :]]
            totals[i] = _evaluate(rows, ladder[i : i + 1])[0]
    fits = list(map(_as_fit, ladder, totals))
    rng, chance = loop.rng("typical"), sample.masses() / sample.masses().sum()
    small = len(chance) <= 1500 and sample.weights is None
    typical = Chunk(
        sample.X
        if small
        else sample.X[rng.choice(len(chance), 1500, p=chance, replace=sample.weights is not None)],
        None,
        0,
    )
    means = means_of(ladder[0], totals[0])
    grand = fits[0].masses @ means / fits[0].masses.sum()
    scatter = fits[0].cost + fits[0].masses @ (
        np.square(means - grand).sum(axis=1) - np.square(means - ladder[0]).sum(axis=1)
    )
    distances = pairwise(typical.X, pack(typical.X, rows.dtype))
    each = [_measures(fit, scatter, rows.n_rows, sample, typical, distances, loop) for fit in fits]
    return Sweep(fits, list(map(means_of, ladder, totals)), each, typical)


def _measures(
    fit: Clustering,
    scatter: float,
    n: int,
    sample: Chunk,
    typical: Chunk,
    distances: np.ndarray,
    loop: Loop,
) -> dict[str, float]:
    k, panel = len(fit.centers), pack(fit.centers, sample.X.dtype)
    measures: dict[str, Any] = dict.fromkeys(
        ("variance_ratio", "davies_bouldin", "silhouette", "stability"), np.nan
    )
    if 1 < k < n:
        found, weights = nearest(sample.X, panel, distances=1), sample.masses()
        radii = np.bincount(found.labels, weights * np.sqrt(found.first), k) / np.maximum(
            np.bincount(found.labels, weights, k), 1e-300
        )
        apart = pairwise(fit.centers, pack(fit.centers, np.float64))
        labels = nearest(typical.X, panel).labels
        sums = (distances @ np.eye(k, dtype=distances.dtype)[labels]).astype(np.float64)
        measures = {
            "variance_ratio": (scatter - fit.cost) / (k - 1) / (fit.cost / (n - k))
            if fit.cost
            else np.inf,
            "davies_bouldin": ((radii[:, None] + radii) / np.where(apart > 0, apart, np.inf))
            .max(axis=1)
            .mean(),
            "silhouette": from_sums(sums, labels, np.bincount(labels, minlength=k)).values.mean(),
            "stability": np.mean(
                [
                    _agreement(labels, _refit(typical, k, loop.inner(f"resample {i}")))
                    for i in range(2)
                ]
            ),
        }
    return {
        "k": k,
        "cost": fit.cost,
        **measures,
        "unexplained": fit.cost / scatter if scatter else 0.0,
    }


def _quick_fit(chunk: Chunk, k: int, loop: Loop) -> Clustering:
    return lloyd(Rows.of(chunk, k), seed_centers(chunk, k, "k-means++", loop), loop, 20, 1e-3)


def _refit(typical: Chunk, k: int, loop: Loop) -> np.ndarray:
    """Labels from an independent fit to a bootstrap sample."""
    resample = typical.select(loop.rng("rows").integers(len(typical.X), size=len(typical.X)))
    return nearest(typical.X, pack(_quick_fit(resample, k, loop).centers, typical.X.dtype)).labels


def _agreement(a: np.ndarray, b: np.ndarray) -> float:
    """The adjusted Rand index (Hubert and Arabie 1985)."""
    both, first, second, pairs = (
        (c * (c - 1.0)).sum()
        for c in (
            np.bincount(a * (b.max() + 1) + b),
            np.bincount(a),
            np.bincount(b),
            np.array(len(a)),
        )
    )
    chance = first * second / pairs
    return float((both - chance) / ((first + second) / 2 - chance or 1))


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
    axes = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), compute_uv=False)
    shape = max(len(X), 4 * len(sweep.fits[-1].centers)), len(axes)
    noises = rng.standard_normal(shape), rng.uniform(-1, 1, shape)
    references = [Chunk(noise * (axes / (axes[0] or 1)), None, 0) for noise in noises]

    def gap(index: int) -> float:
        """Above 0 where the data beats both references by more than chance."""
        k, quiet = len(sweep.fits[index].centers), loop.inner("reference")
        share = min(
            _quick_fit(own, k, quiet).cost / (own.X.var(axis=0).sum() * len(own.X) or 1)
            for own in references
        )
        # Quick fits in few dimensions, where little stays unexplained, miss by several percent.
        bar = share * (0.98 - (1 - share) * (0.03 + 2 / len(X) ** 0.5))
        return 1 - sweep.measures[index]["unexplained"] / bar if k > 1 and bar > 0 else -1

    best = int(np.nan_to_num([own["variance_ratio"] for own in sweep.measures], nan=-1).argmax())
    if gap(best) > 0:
        return best, "has the highest variance ratio"
    gaps = np.array(list(map(gap, range(len(sweep.fits)))))
    if gaps.max() > 0.02:
        return int(np.argmax(gaps >= 0.9 * gaps.max())), "stands out most from structureless data"
    return best, None
