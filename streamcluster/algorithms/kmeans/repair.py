"""Give a centre to each small cluster that a search has left inside a larger one.

Random splits seldom find such a cluster, as it is little of its host. The host's farthest row does.
"""

import numpy as np

from streamcluster.algorithms.kmeans.search import (
    Census,
    best_splits,
    cheapest_merges,
    joint_mean,
    take_census,
)
from streamcluster.engine.rows import Rows

# The squared gap between two halves, over their squared radius, from which they are two clusters.
# A row that is merely the farthest of a thin sample is at about 1.
_APART = 1.8
_ALIKE = 2.0  # the ratio of squared radii, wide to narrow, up to which clusters are like blobs
_MOST_ROUNDS = 12  # each frees one cluster from every host


def _radii(census: Census) -> np.ndarray:
    """Squared."""
    return census.sums.costs / np.maximum(census.sums.masses, 1e-300)


def are_blobs(rows: Rows, centers: np.ndarray) -> bool:
    """Whether clusters have much the same radius, and lie further apart than that.

    Elsewhere, a thin sample's swaps would fit its own luck, and undo what mini-batches have found.
    """
    census = take_census(rows, centers)
    radii = _radii(census)[census.sums.counts > 0]
    alike = np.quantile(radii, 0.75) <= _ALIKE * np.quantile(radii, 0.25)
    return bool(
        alike
        and np.median(cheapest_merges(centers, np.full(len(centers), 2))[1]) > np.median(radii)
    )


def repaired(rows: Rows, centers: np.ndarray) -> np.ndarray:
    """Swaps that are sure to lower the cost of rows in memory. Other centres stay as they are."""
    for turn in range(_MOST_ROUNDS if len(centers) > 2 else 0):
        census = take_census(rows, centers)
        sums, means = census.sums, census.sums.means(centers)
        if turn:  # a centre that has gained or lost rows is further from their mean than by chance
            moves = np.square(means - centers).sum(axis=1)
            moved = moves * sums.counts * sums.masses > 3 * sums.costs
            centers = np.where(moved[:, None], means, centers)
        swapped = _swapped(rows, census, means, centers)
        if swapped is None:
            break
        centers = swapped
    return centers


def _swapped(
    rows: Rows, census: Census, means: np.ndarray, centers: np.ndarray
) -> np.ndarray | None:
    """One round, in which no cluster takes part twice. None if no swap would gain."""
    masses = census.sums.masses
    partners, merges = cheapest_merges(means, masses)
    losses, centers = np.minimum(merges, census.losses), centers.copy()
    radii = _radii(census)
    radii = np.minimum(radii, np.median(radii))  # two clusters in one make it wide
    strays = np.flatnonzero(census.distances > _APART * radii[census.labels])
    at_stake = census.distances[strays] * rows.whole().masses()[strays]
    if np.bincount(census.labels[strays], at_stake, 1).max() <= losses.min():
        return None
    near, far, gains = best_splits(rows, census, census.distances, offset=0.5)
    gaps = np.square(far - near).sum(axis=1)
    hosts = np.flatnonzero(gaps * masses > _APART * (census.sums.costs - gains))
    spare, touched = iter(np.argsort(losses, kind="stable").tolist()), set[int]()
    for host in hosts[np.argsort(-gains[hosts], kind="stable")].tolist():
        if host in touched:
            continue
        busy = touched | {host}
        gone = next((j for j in spare if busy.isdisjoint((j, partners[j]))), None)
        if gone is None or gains[host] <= 1.01 * losses[gone]:
            # The host may be half of a cluster, which its neighbour can take over.
            other = int(partners[host])
            pair, mass = np.array([means[other], near[host]]), masses[[other, host]]
            if other in busy or gains[host] <= 1.01 * cheapest_merges(pair, mass)[1][0]:
                break
            centers[other], centers[host] = joint_mean(pair, mass, 0, 1), far[host]
            touched |= {host, other}
            continue
        partner = int(partners[gone])
        if 0 < merges[gone] < census.losses[gone]:
            centers[partner] = joint_mean(means, masses, partner, gone)
        centers[host] += near[host] - means[host]  # it may know more rows than these
        centers[gone] = far[host]
        touched |= {host, gone, partner}
    return centers if touched else None
