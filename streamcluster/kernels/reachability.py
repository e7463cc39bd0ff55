"""The spanning tree of mutual reachability, and the clusters that it holds. See `kdtree`."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.kdtree import DEEPEST, push_children, to_box, to_leaf
from streamcluster.kernels.trees import root_of

_MIXED = -1  # a node whose points are in several components


@inline
def _mark_nodes(components: np.ndarray, size: int, owners: np.ndarray) -> None:
    """Overwrite `owners` with the component that has all of each node's points."""
    first = len(owners) // 2
    owners[:] = _MIXED
    for start in range(0, len(components), size):
        owner = components[start]
        for i in range(start, min(start + size, len(components))):
            owner = owner if components[i] == owner else _MIXED
        owners[first + start // size] = owner
    for node in range(first - 1, 0, -1):
        owners[node] = owners[2 * node] if owners[2 * node] == owners[2 * node + 1] else _MIXED


@kernel("ends", "heights")
def boruvka_tree(
    X: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    cores: np.ndarray,
    scale: float,
    ends: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Boruvka's algorithm. Fills the n - 1 edges of the least tree over the points X.

    An edge's height is the greatest of its ends' `cores` and `scale` times their distance, all
    squared. In each round every component takes its lowest edge to another. A point's own lowest
    can only rise, so most points are passed over on the strength of an earlier search.
    """
    n, first, size = len(X), len(boxes) // 2, leaves.shape[2]
    nodes, gaps, squares = np.empty(DEEPEST, np.int64), np.empty(DEEPEST), np.empty(size + 4)
    owners, least_cores = np.empty(len(boxes), np.int32), np.full(len(boxes), np.inf)
    for i in range(n):
        least_cores[first + i // size] = min(least_cores[first + i // size], cores[i])
    for node in range(first - 1, 0, -1):
        least_cores[node] = min(least_cores[2 * node], least_cores[2 * node + 1])
    components, partners = np.empty(n, np.int32), np.empty(n, np.int32)
    floors = cores.copy()  # no edge from a point to another component is lower
    lowest, leaving = np.empty(n), np.empty(n, np.int32)  # by component: an edge, and its point
    for i in range(n):
        components[i] = partners[i] = i
    done = 0
    while done < n - 1:
        _mark_nodes(components, size, owners)
        lowest[:], leaving[:] = np.inf, -1
        for i in range(n):
            own = components[i]
            if components[partners[i]] != own and floors[i] < lowest[own]:
                lowest[own], leaving[own] = floors[i], i
        for i in range(n):
            own, floor = components[i], floors[i]
            best, partner = lowest[own], i
            if floor >= best:
                continue
            nodes[0], gaps[0], count = 1, 0.0, 1
            while count and best > floor:
                count -= 1
                node = nodes[count]
                if owners[node] == own or max(scale * gaps[count], least_cores[node]) >= best:
                    continue
                if node < first:
                    left, right = to_box(X, i, boxes, 2 * node), to_box(X, i, boxes, 2 * node + 1)
                    count = push_children(nodes, gaps, count, node, left, right)
                elif scale * to_leaf(X, i, leaves, node - first, squares) < best:
                    start = (node - first) * size
                    for j in range(start, min(start + size, n)):
                        height = max(scale * squares[j - start], cores[j], floor)
                        if height < best and components[j] != own:
                            best, partner = height, j
            floors[i], partners[i] = best, partner
            if partner != i:
                lowest[own], leaving[own] = best, i
        for component in range(n):
            point = leaving[component]
            if point < 0:
                continue
            a, b = root_of(components, point), root_of(components, partners[point])
            if a != b:
                components[max(a, b)] = min(a, b)
                ends[done, 0], ends[done, 1] = point, partners[point]
                heights[done], done = lowest[component], done + 1
        for i in range(n):
            components[i] = components[components[i]]  # a parent comes before its children


@kernel("homes", "falls", "parents", "births", "peaks")
def condense(
    ends: np.ndarray,
    heights: np.ndarray,
    masses: np.ndarray,
    cores: np.ndarray,
    least: float,
    homes: np.ndarray,
    falls: np.ndarray,
    parents: np.ndarray,
    births: np.ndarray,
    peaks: np.ndarray,
) -> int:
    """Join edges of rising height, and count the clusters: components that weigh `least`.

    Fills, for each point, the smallest cluster that has it and the height at which it falls out.
    For each cluster, children first: its parent, the edge that parts it from its sibling, and the
    height at which it splits or vanishes. All points together must weigh `least`.
    """
    n, count = len(masses), 0
    roots, weights, clusters = np.empty(n, np.int32), masses.copy(), np.full(n, -1, np.int32)
    rings = np.empty(n, np.int32)  # each component's points, as a cycle, until it is a cluster
    for i in range(n):
        roots[i] = rings[i] = i
    for edge in range(n - 1):
        a, b = root_of(roots, ends[edge, 0]), root_of(roots, ends[edge, 1])
        height = heights[edge]
        for side in (a, b):  # the copies of one row may be a cluster by themselves
            if clusters[side] < 0 and weights[side] >= least and cores[side] < height:
                clusters[side] = homes[side] = count
                peaks[count] = falls[side] = cores[side]
                count += 1
        joined = max(clusters[a], clusters[b])
        if min(clusters[a], clusters[b]) >= 0:
            for side in (a, b):
                parents[clusters[side]], births[clusters[side]] = count, edge
            joined, peaks[count], count = count, height, count + 1
        elif joined < 0 and weights[a] + weights[b] >= least:
            joined, peaks[count], count = count, height, count + 1
        if joined < 0:
            rings[a], rings[b] = rings[b], rings[a]
        else:
            for side in (a, b):
                point = side
                while clusters[side] < 0 and homes[point] < 0:
                    homes[point], falls[point], point = joined, height, rings[point]
        roots[b], clusters[a] = a, joined
        weights[a] += weights[b]
    return count
