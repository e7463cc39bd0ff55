"""How good one k-means fit is, by the criteria that `choose_k` reports."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.kmeans.seeding import quick_fit
from streamcluster.algorithms.kmeans.sparse import fitted_centers
from streamcluster.algorithms.selection.silhouette import from_sums
from streamcluster.engine.loop import Loop
from streamcluster.indexes.euclidean import distances_between, search
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows


class Evidence(NamedTuple):
    """What the criteria of every k are taken from."""

    n_rows: int
    scatter: float  # the cost of one cluster
    sample: Chunk  # weighted
    typical: Chunk  # a few rows, of equal weight
    distances: np.ndarray  # between those


def criteria_of(fit: Clustering, evidence: Evidence, loop: Loop) -> dict[str, float]:
    n, scatter, sample, typical, distances = evidence
    k = len(fit.centers)
    ratio = bouldin = silhouette = stability = np.nan
    if 1 < k < n:
        ratio = (scatter - fit.cost) / (k - 1) / (fit.cost / (n - k)) if fit.cost else np.inf
        bouldin = _davies_bouldin(sample, fit.centers)
        labels = _labels(typical, fit.centers)
        sums = (distances @ np.eye(k, dtype=distances.dtype)[labels]).astype(np.float64)
        silhouette = from_sums(sums, labels, np.bincount(labels, minlength=k)).values.mean()
        refits = [_refit(typical, k, loop.inner(f"resample {i}")) for i in range(2)]
        stability = sum(_agreement(labels, other) for other in refits) / len(refits)
    return {
        "k": k,
        "cost": fit.cost,
        "variance_ratio": ratio,
        "davies_bouldin": bouldin,
        "silhouette": silhouette,
        "stability": stability,
        "unexplained": fit.cost / scatter if scatter else 0.0,
    }


def _labels(chunk: Chunk, centers: np.ndarray) -> np.ndarray:
    return search(chunk.X, centers).labels


def _davies_bouldin(sample: Chunk, centers: np.ndarray) -> float:
    k, weights = len(centers), sample.masses()
    found = search(sample.X, centers, distances=1)
    masses = np.maximum(np.bincount(found.labels, weights, k), 1e-300)
    radii = np.bincount(found.labels, weights * np.sqrt(found.first), k) / masses
    apart = distances_between(centers, centers)
    return ((radii[:, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1).mean()


def _refit(typical: Chunk, k: int, loop: Loop) -> np.ndarray:
    """Labels from an independent fit to a bootstrap sample."""
    resample = typical.select(loop.rng("rows").integers(len(typical.X), size=len(typical.X)))
    if isinstance(resample.X, SparseRows):
        return _labels(typical, fitted_centers(resample, k, loop))
    return _labels(typical, quick_fit(resample, k, loop).centers)


def _agreement(a: np.ndarray, b: np.ndarray) -> float:
    """The adjusted Rand index (Hubert and Arabie 1985)."""

    def pairs(labels: np.ndarray) -> float:
        counts = np.bincount(labels)
        return float(counts @ (counts - 1.0))

    both, first, second = pairs(a * (b.max() + 1) + b), pairs(a), pairs(b)
    chance = first * second / (len(a) * (len(a) - 1))
    return float((both - chance) / ((first + second) / 2 - chance or 1))
