"""Link leaves into a tree, and cut it."""

import numpy as np
from scipy.spatial.distance import cdist

from streamcluster.algorithms.groups import largest_first, weighted_means
from streamcluster.algorithms.hierarchy.leaves import Leaves
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.tiled import spans
from streamcluster.kernels.chains import LINKAGES, merge_all
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.trees import number_merges, spanning_tree, ward_merges


def _distances(leaves: Leaves, method: str, rows: Rows) -> np.ndarray:
    """The condensed matrix of all pairs."""
    (_, means, _, masses, spreads), n = leaves, len(leaves.means)
    remedy = "lower exact_limit or n_micro_clusters"
    rows.require(4 * n * (n - 1) + 2 * means.nbytes, f"Linking {n:,} leaves", remedy)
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


def _unordered_merges(leaves: Leaves, method: str, rows: Rows) -> np.ndarray:
    n, d = leaves.means.shape
    merges = np.empty((n - 1, 3))
    # With many columns, sweeps over the points wait for memory, and a matrix is faster.
    if method == "single" and d <= 64:
        spanning_tree(leaves.means.T.copy(), merges)
        return merges
    if method == "ward" and d <= 64:
        centered = leaves.means - np.median(leaves.means[scattered(n, 99)], axis=0)
        if ward_merges(centered.T.copy(), leaves.masses.copy(), merges):
            return merges
    merge_all(
        _distances(leaves, method, rows), leaves.masses.copy(), LINKAGES.index(method), merges
    )
    return merges


def _shortened(sums: np.ndarray) -> np.ndarray:
    """To 28 bits: the last ones vary with the chunking, and would decide between equal merges."""
    fractions, exponents = np.frexp(sums)
    return np.ldexp(np.rint(fractions * 2.0**28), exponents - 28)


def link(leaves: Leaves, method: str, rows: Rows) -> np.ndarray:
    """SciPy's linkage matrix."""
    if leaves.sizes.max() > 1:
        leaves = leaves._replace(
            masses=_shortened(leaves.masses), spreads=_shortened(leaves.spreads)
        )
    merges = _unordered_merges(leaves, method, rows)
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
    offsets = (leaves.means[own] - centers[clusters[own]] for own in spans(*leaves.means.shape))
    squares = np.concatenate([np.square(own).sum(axis=1) for own in offsets])
    cost = leaves.masses @ (leaves.spreads + squares)
    return centers, np.bincount(clusters, leaves.sizes).astype(np.int64), float(cost)
