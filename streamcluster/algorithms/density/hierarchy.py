"""From weighted points to a tree of clusters, and the choice among those."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.density.spaces import SPACES
from streamcluster.algorithms.density.summary import Summary
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.kdtree import KDTree
from streamcluster.kernels.reachability import boruvka_tree, condense
from streamcluster.parameters import HDBSCANParameters

NEARLY = 1 - 1e-9  # ten weights of 0.1 must count as a row
_FEWEST_NEIGHBORS = 10  # sampled rows, from fewer of which a density is mostly chance
_TASK_POINTS = 4096
_LOWEST = 1e-170  # for points so close that their squared distance is rounded to 0


class Dendrogram(NamedTuple):
    """The least spanning tree under mutual reachability, by rising height."""

    ends: np.ndarray
    heights: np.ndarray
    cores: np.ndarray  # by point: the distance within which it has min_samples rows
    masses: np.ndarray
    shrink: float  # what a sample's core distances would be among all rows, as a share

    def heights_among_all(self, edges: np.ndarray) -> np.ndarray:
        """More rows would close the gaps within a dense region, but not an empty stretch."""
        return self.heights[edges] - (1 - self.shrink) * self.cores[self.ends[edges]].max(axis=1)

    def cut(self, height: float, min_cluster_size: int) -> np.ndarray:
        """Each point's DBSCAN* cluster, numbered by falling size, or -1."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends, n = self.ends[self.heights < height], len(self.cores)
        graph = coo_array((np.ones(len(ends)), tuple(ends.T)), (n, n))
        parts = connected_components(graph, directed=False)[1]
        sizes = np.bincount(parts, np.where(self.cores < height, self.masses, 1))
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.where(sizes >= min_cluster_size * NEARLY, ranks, -1).astype(np.int32)[parts]


def _radii(tree: KDTree, X: np.ndarray, masses: np.ndarray, wanted: float) -> np.ndarray:
    def task(start: int) -> np.ndarray:
        return tree.radii(X[start : start + _TASK_POINTS], masses, wanted * NEARLY)

    return np.concatenate(in_parallel(task, range(0, len(X), _TASK_POINTS)))


def _shrink(tree: KDTree, summary: Summary, share: float) -> float:
    """The squared radius that holds a share of the rows, in the dimension that the sample shows."""
    some = np.ascontiguousarray(summary.points[:: 1 + len(summary.points) // 1000])
    wanted = _FEWEST_NEIGHBORS * summary.step
    near, far = (_radii(tree, some, summary.drawn, times * wanted) for times in (1, 2))
    doublings = np.log2(far[near > 0] / near[near > 0])
    return float(share ** np.median(doublings)) if len(doublings) else 1.0


def link(summary: Summary, settings: HDBSCANParameters) -> Dendrogram:
    points, space = summary.points, SPACES[settings.metric]
    tree, shrink = KDTree(points), 1.0
    min_samples = settings.min_samples or settings.min_cluster_size
    cores = _radii(tree, points, summary.masses, min_samples)
    if fewest := _FEWEST_NEIGHBORS * summary.step:
        cores = np.maximum(cores, _radii(tree, points, summary.drawn, fewest))
    if min_samples < fewest:
        shrink = _shrink(tree, summary, min_samples / fewest)
        shrink = shrink if settings.metric == "cosine" else shrink**0.5
    ends, heights = np.empty((len(points) - 1, 2), np.int32), np.empty(len(points) - 1)
    boruvka_tree(points, tree.leaves, tree.boxes, cores, settings.alpha**-2.0, ends, heights)
    order = np.argsort(heights, kind="stable")
    heights, cores = space.distances(heights[order]), space.distances(cores)
    return Dendrogram(ends[order], np.maximum(heights, _LOWEST), cores, summary.masses, shrink)


class Condensed(NamedTuple):
    """The clusters of at least min_cluster_size. Children come first, and the root last."""

    homes: np.ndarray  # by point: the smallest cluster that has it
    falls: np.ndarray  # by point: the height below which it is in none
    parents: np.ndarray  # of all clusters but the root
    births: np.ndarray  # likewise: the edge that parts it from its sibling
    peaks: np.ndarray  # the height at which it splits or vanishes

    @classmethod
    def of(cls, tree: Dendrogram, min_cluster_size: int) -> Condensed:
        n = len(tree.cores)
        homes, falls = np.full(n, -1, np.int32), tree.cores.copy()
        parents, births, peaks = (
            np.empty(2 * n, np.int32),
            np.empty(2 * n, np.int32),
            np.zeros(2 * n),
        )
        least, filled = min_cluster_size * NEARLY, (homes, falls, parents, births, peaks)
        count = max(1, condense(tree.ends, tree.heights, tree.masses, tree.cores, least, *filled))
        homes = np.maximum(homes, 0)  # a single point, or too few for a cluster, are the root's
        return cls(homes, falls, parents[: count - 1], births[: count - 1], peaks[:count])


class Selection(NamedTuple):
    clusters: np.ndarray  # by point, or -1
    falls: np.ndarray
    reaches: np.ndarray  # by cluster: the height above which it is one with others
    peaks: np.ndarray


def _most_stable(tree: Dendrogram, found: Condensed, settings: HDBSCANParameters) -> list[bool]:
    """Excess of mass: whether each cluster outlasts the best choice among its descendants."""
    count, parents = len(found.peaks), found.parents.tolist()
    sizes = np.bincount(found.homes, tree.masses, count)
    for child, parent in enumerate(parents):
        sizes[parent] += sizes[child]
    with np.errstate(divide="ignore", invalid="ignore"):  # copies of a row are infinitely dense
        born = np.append(1 / tree.heights[found.births], 0)
        lives = np.where(tree.masses > 0, tree.masses * (1 / found.falls - born[found.homes]), 0)
    stabilities = np.bincount(found.homes, lives, count)
    stabilities += np.bincount(found.parents, sizes[:-1] * (born[:-1] - born[found.parents]), count)
    allowed = sizes * NEARLY <= (settings.max_cluster_size or np.inf)
    allowed[-1] &= settings.allow_single_cluster and sizes[-1] >= settings.min_cluster_size * NEARLY
    below, chosen = [0.0] * (count + 1), allowed.tolist()
    for cluster, (own, parent) in enumerate(
        zip(stabilities.tolist(), [*parents, count], strict=True)
    ):
        chosen[cluster] &= own >= below[cluster]
        below[parent] += own if chosen[cluster] else below[cluster]
    return chosen


def _topmost(chosen: list[bool], parents: list[int]) -> np.ndarray:
    """For each cluster, the largest chosen one that has it, or -1."""
    tops = [cluster if own else -1 for cluster, own in enumerate(chosen)]
    for child in reversed(range(len(parents))):
        if tops[parents[child]] >= 0:
            tops[child] = tops[parents[child]]
    return np.array(tops)


def select(tree: Dendrogram, settings: HDBSCANParameters) -> Selection:
    found, epsilon = (
        Condensed.of(tree, settings.min_cluster_size),
        settings.cluster_selection_epsilon,
    )
    parents, root = found.parents.tolist(), len(found.parents)
    if settings.cluster_selection_method == "eom":
        chosen = _most_stable(tree, found, settings)
    else:
        chosen = [*np.isin(np.arange(root), found.parents, invert=True).tolist(), False]
    for child in np.flatnonzero(tree.heights_among_all(found.births) < epsilon):
        # Clusters that part below epsilon stay together (Malzer and Baum 2020).
        if chosen[child] and (parents[child] != root or settings.allow_single_cluster):
            chosen[parents[child]] = True
    tops = _topmost(chosen, parents)
    kept = np.flatnonzero(tops == np.arange(root + 1))
    clusters = np.where(tops < 0, -1, kept.searchsorted(tops)).astype(np.int32)[found.homes]
    # The root parts from nothing, so it keeps the points that last as long as it does.
    reaches = np.append(tree.heights[found.births], epsilon / tree.shrink or found.peaks[root])
    if chosen[root]:
        clusters[found.falls > reaches[root]] = -1
    return Selection(clusters, found.falls, reaches[kept], found.peaks[kept])
