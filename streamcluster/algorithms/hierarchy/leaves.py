"""The *leaves* of a hierarchy: the rows themselves, or micro-clusters of them."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import joined
from streamcluster.algorithms.kmeans.lloyd import means_of
from streamcluster.algorithms.kmeans.seeding import quick_fit
from streamcluster.algorithms.kmeans.skipping import sweep
from streamcluster.algorithms.sampling import subsample, with_weight
from streamcluster.algorithms.summaries import summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.indexes.euclidean import search
from streamcluster.indexes.sums import Sums
from streamcluster.parameters import AgglomerativeParameters

_LEAF_VALUES = 2_048_000  # in the default micro-clusters: there are fewer above 1,024 columns
_EXACT_BYTES = 40  # a value: the rows, the leaves in float64, their index and their saved copy
_MICRO_BYTES = 96  # a value: the same, and the sums that each chunk of a pass brings back


class Leaves(NamedTuple):
    points: np.ndarray  # a row belongs to the leaf of the nearest
    means: np.ndarray
    sizes: np.ndarray
    masses: np.ndarray
    spreads: np.ndarray  # the mean squared distance of its rows from its mean


def _micro_centers(rows: Rows, count: int, loop: Loop) -> np.ndarray:
    size = max(2 * count, min(20 * count, 12_000_000 // rows.n_features))
    sample = summarize(rows, count, size, loop).sample

    def fit() -> np.ndarray:
        few = subsample(sample, 4 * count, loop.rng("thinning"))
        return quick_fit(sample, count, loop, 4, 1e-2, seeds=few).centers

    return loop.once("micro-clusters", fit)


def find_leaves(
    rows: Rows, settings: AgglomerativeParameters, loop: Loop
) -> tuple[Leaves, np.ndarray | None]:
    """One pass for exact leaves, else three. Also each row's leaf, if there is room for that."""
    d = rows.n_features
    if rows.n_rows <= settings.exact_limit:
        purpose = f"An exact hierarchy of {rows.n_rows:,} rows by {d:,} columns"
        rows.require(_EXACT_BYTES * rows.n_rows * d, purpose, "lower exact_limit")
        everything = rows.whole()
        kept = with_weight(everything)
        n, points = len(kept.X), kept.X.astype(np.float64)
        own = np.arange(n, dtype=np.int32)
        if kept is not everything:
            own = search(everything.X, points).labels
        sizes = np.bincount(own, minlength=n)
        return Leaves(points, points, sizes, kept.masses().copy(), np.zeros(n)), own

    count = settings.n_micro_clusters
    if count == AgglomerativeParameters.n_micro_clusters:
        count = min(count, max(50, _LEAF_VALUES // d))
    count = min(rows.n_rows, max(count, 2 * (settings.n_clusters or 0)))
    purpose = f"Finding {count:,} micro-clusters of {d:,} columns"
    rows.require(_MICRO_BYTES * count * d, purpose, "lower n_micro_clusters or n_clusters")
    points = _micro_centers(rows, count, loop)

    def assign() -> np.ndarray:
        swept = sweep(rows, points, rows.keeps_labels)
        labels.extend(swept.labels)
        return swept.sums.table

    labels: list[np.ndarray] = []
    sums = Sums(loop.once("assigning", assign), rows.n_features)
    means, masses = means_of(points, sums), sums.masses.copy()
    spreads = np.maximum(sums.costs / masses - np.square(means - points).sum(axis=1), 0)
    leaves = Leaves(points, means, sums.counts.astype(np.int64), masses, spreads)
    return leaves, joined(labels)
