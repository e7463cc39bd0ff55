"""Agglomerative clustering of *leaves*: the rows themselves, or micro-clusters of them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from streamcluster.algorithms.clustering import joined
from streamcluster.algorithms.groups import largest_first, weighted_means
from streamcluster.algorithms.labelling import Labelled, total
from streamcluster.algorithms.lloyd import means_of
from streamcluster.algorithms.sampling import thinned, with_weight
from streamcluster.algorithms.seeding import quick_fit
from streamcluster.algorithms.skipping import sweep
from streamcluster.algorithms.summaries import summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import in_parallel
from streamcluster.errors import InputError
from streamcluster.kernels.chains import LINKAGES, merge_all
from streamcluster.kernels.nearest import COST, COUNT, MASS, nearest
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.kernels.trees import number_merges, spanning_tree, ward_merges
from streamcluster.parameters import AgglomerativeParameters
from streamcluster.sources.base import Chunk


class Leaves(NamedTuple):
    points: np.ndarray  # a row belongs to the leaf of the nearest
    means: np.ndarray
    sizes: np.ndarray
    masses: np.ndarray
    spreads: np.ndarray  # the mean squared distance of its rows from its mean


def find_leaves(
    rows: Rows, settings: AgglomerativeParameters, loop: Loop
) -> tuple[Leaves, np.ndarray | None]:
    """One pass for exact leaves, else three. Also each row's leaf, if there is room for that."""
    if rows.n_rows <= settings.exact_limit:
        everything = rows.whole()
        kept = with_weight(everything)
        n, points = len(kept.X), kept.X.astype(np.float64)
        own = np.arange(n, dtype=np.int32)
        if kept is not everything:
            own = nearest(everything.X, pack(points, rows.dtype)).labels
        sizes = np.bincount(own, minlength=n)
        return Leaves(points, points, sizes, kept.masses().copy(), np.zeros(n)), own

    count = min(rows.n_rows, max(settings.n_micro_clusters, 2 * (settings.n_clusters or 0)))
    sample = summarize(
        rows, count, max(2 * count, min(20 * count, 12_000_000 // rows.n_features)), loop
    ).sample

    def micro_centers() -> np.ndarray:
        few = thinned(sample, 4 * count, loop.rng("thinning"))
        return quick_fit(sample, count, loop, 4, 1e-2, seeds=few).centers

    def assign() -> np.ndarray:
        swept = sweep(rows, points, rows.can_hold_labels)
        labels.extend(swept.labels)
        return swept.sums

    points = loop.once("micro-clusters", micro_centers)
    labels: list[np.ndarray] = []
    sums = loop.once("assigning", assign)
    means, masses = means_of(points, sums), sums[:, MASS].copy()
    spreads = np.maximum(sums[:, COST] / masses - np.square(means - points).sum(axis=1), 0)
    leaves = Leaves(points, means, sums[:, COUNT].astype(np.int64), masses, spreads)
    return leaves, joined(labels)


def _distances(leaves: Leaves, method: str, room: int) -> np.ndarray:
    """The condensed matrix of all pairs, which must fit in `room` bytes."""
    n = len(leaves.means)
    means = leaves.means
    masses = leaves.masses
    spreads = leaves.spreads
    if (needed := 4 * n * (n - 1)) > room:
        raise InputError(
            f"Linking {n:,} leaves takes {needed / 1e9:.1f} GB, which is above memory_limit. Raise "
            "that, or lower exact_limit or n_micro_clusters."
        )
    D, plain = np.empty(n * (n - 1) // 2), not spreads.any() and (masses == 1).all()

    def fill(start: int) -> None:
        own, later = slice(start, start + 64), slice(start, n)
        block = cdist(means[own], means[later])  # SciPy's own rounding decides its ties
        if method == "ward" and not plain:
            block *= np.sqrt(2 / (1 / masses[own, None] + 1 / masses[later]))
        elif method == "average" and not plain:
            block = np.sqrt(block**2 + spreads[own, None] + spreads[later])
        elif method == "complete" and not plain:
            block += np.sqrt(spreads[own, None]) + np.sqrt(spreads[later])
        for i, distances in enumerate(block, start):
            D[i * (2 * n - i - 1) // 2 :][: n - i - 1] = distances[i - start + 1 :]

    in_parallel(fill, range(0, n, 64), worthwhile=n > 700)
    return D


def _unordered_merges(leaves: Leaves, method: str, room: int) -> np.ndarray:
    n, d = leaves.means.shape
    merges = np.empty((n - 1, 3))
    # With many columns, sweeps over the points fall out of the cache and a matrix is faster.
    if method == "single" and d <= 64:
        spanning_tree(leaves.means.T.copy(), merges)
        return merges
    if method == "ward" and d <= 64:
        centered = leaves.means - np.median(leaves.means[scattered(n, 99)], axis=0)
        if ward_merges(centered.T.copy(), leaves.masses.copy(), merges):
            return merges
    merge_all(
        _distances(leaves, method, room), leaves.masses.copy(), LINKAGES.index(method), merges
    )
    return merges


def _shortened(sums: np.ndarray) -> np.ndarray:
    """To 28 bits: the last ones vary with the chunking, and would decide between equal merges."""
    fractions, exponents = np.frexp(sums)
    return np.ldexp(np.rint(fractions * 2.0**28), exponents - 28)


def link(leaves: Leaves, method: str, room: int) -> np.ndarray:
    """SciPy's linkage matrix."""
    if leaves.sizes.max() > 1:
        leaves = leaves._replace(
            masses=_shortened(leaves.masses), spreads=_shortened(leaves.spreads)
        )
    merges = _unordered_merges(leaves, method, room)
    linkage = np.empty((len(merges), 4))
    number_merges(merges[np.argsort(merges[:, 2], kind="stable")], linkage)
    return linkage


def cut_tree(
    linkage: np.ndarray, sizes: np.ndarray, count: int | None, height: float | None
) -> np.ndarray:
    """Each leaf's cluster, by falling size. Merges below `height` hold; equal rows never part."""
    n, heights = len(sizes), linkage[:, 2]
    merged = n - (count or 1) if height is None else int(np.searchsorted(heights, height))
    tops = list(range(2 * n - 1))
    for step in reversed(range(max(merged, int((heights == 0).sum())))):
        tops[int(linkage[step, 0])] = tops[int(linkage[step, 1])] = tops[n + step]
    clusters = np.unique(tops[:n], return_inverse=True)[1]
    return np.argsort(largest_first(np.bincount(clusters, sizes))).astype(np.int32)[clusters]


def describe_cut(leaves: Leaves, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The clusters' means and sizes, and the sum of squared distances from those means."""
    centers = weighted_means(leaves.means, clusters, leaves.masses, clusters.max() + 1)[0]
    cost = leaves.masses @ (
        leaves.spreads + np.square(leaves.means - centers[clusters]).sum(axis=1)
    )
    return centers, np.bincount(clusters, leaves.sizes).astype(np.int64), float(cost)


class NearestLeaf(NamedTuple):
    panel: Panel
    clusters: np.ndarray
    centers: np.ndarray

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.clusters[nearest(chunk.X, self.panel).labels]

    def measure(self, chunk: Chunk) -> Labelled:
        labels = self.labels(chunk)
        offsets = self.centers[labels] - chunk.X
        squares = np.einsum("ij,ij->i", offsets, offsets)
        return Labelled(labels, np.sqrt(squares), total(chunk, squares))
