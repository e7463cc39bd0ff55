"""K-means for many k at once, and the measures by which k is chosen."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans import search_size, summarize
from streamcluster.algorithms.lloyd import Clustering, lloyd, means_of
from streamcluster.algorithms.sampling import thinned
from streamcluster.algorithms.search import best_splits, local_search, take_census
from streamcluster.algorithms.seeding import seed_centers
from streamcluster.algorithms.silhouette import from_sums
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows, add_each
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


def sweep_ks(
    rows: Rows, ks: list[int], loop: Loop
) -> tuple[list[Clustering], dict[str, list[float]], Chunk]:
    """Four passes: a fit for each k with exact sizes and cost, its measures, and typical rows."""
    summary = summarize(
        rows, ks[-1], max(64 * ks[-1], search_size(rows.n_features, ks[-1]) // 2), loop
    )
    sample = summary.sample
    ladder = _climb(thinned(sample, max(40 * ks[-1], 6000), loop.rng("thinning")), ks, loop)
    if not ladder:
        return [], {}, sample

    def improve() -> list[np.ndarray]:
        polished = [
            lloyd(
                Rows.of(sample, len(c)),
                c,
                loop.inner("polish"),
                30 if summary.complete else 2,
                1e-6,
            ).centers
            for c in ladder
        ]
        pairs = zip(polished, _evaluate(rows, polished), strict=True)
        return [means_of(c, sums)[np.argsort(-sums[:, COUNT], kind="stable")] for c, sums in pairs]

    ladder = loop.once("one step on all rows", improve)
    totals = loop.once("measuring", lambda: _evaluate(rows, ladder))
    for i in range(1, len(ladder)):
        if totals[i][:, COST].sum() > totals[i - 1][:, COST].sum():  # the sample misled us
            ladder[i] = np.r_[ladder[i - 1], ladder[i][len(ladder[i - 1]) :]]
            totals[i] = _evaluate(rows, ladder[i : i + 1])[0]
    fits = [
        Clustering(
            c,
            sums[:, COUNT].astype(np.int64),
            sums[:, MASS],
            cost := float(sums[:, COST].sum()),
            1,
            [cost],
            None,
        )
        for c, sums in zip(ladder, totals, strict=True)
    ]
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
    return fits, {name: [own[name] for own in each] for name in each[0]}, typical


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
    measures = dict.fromkeys(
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


def is_structured(typical: Chunk, k: int, unexplained: float, loop: Loop) -> bool:
    """Whether k clusters explain clearly more than they would of one blob or box of this shape.

    The references are those of the gap statistic (Tibshirani, Walther and Hastie 2001).
    """
    rng, centered = loop.rng("references"), typical.X - typical.X.mean(axis=0, dtype=np.float64)
    shape, shares = (max(len(centered), 4 * k), centered.shape[1]), []
    axes = np.linalg.svd(centered, compute_uv=False)
    for noise in (rng.standard_normal(shape), rng.uniform(-1, 1, shape)):
        points = noise[:, : len(axes)] * (axes / (axes[0] or 1))
        quiet = loop.inner("reference")
        rows = Rows.of(Chunk(points, None, 0), k)
        centers = local_search(
            rows, seed_centers(rows.whole(), k, "k-means++", quiet), quiet, _SEARCH_WORK / 4
        )
        shares.append(
            take_census(rows, centers).sums[:, COST].sum()
            / (np.square(points - points.mean(axis=0)).sum() or 1)
        )
    return bool(unexplained < min(shares) * (0.98 - 2 * (1 - min(shares)) / len(centered) ** 0.5))
