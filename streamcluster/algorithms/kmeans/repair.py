"""Give a centre to each small cluster that a search has left inside a larger one.

Random splits seldom find such a cluster, as it is little of its host. The host's farthest row does.
"""

import numpy as np

from streamcluster.algorithms.kmeans.search import best_splits, cheapest_merges, take_census
from streamcluster.engine.rows import Rows

# The squared gap between two halves, over their squared radius, from which they are two clusters.
# A row that is merely the farthest of a thin sample is at about 1.
_APART = 1.8
_MOST_ROUNDS = 12  # each frees one cluster from every host


def repaired(rows: Rows, centers: np.ndarray) -> np.ndarray:
    """Swaps that are sure to lower the cost of rows in memory. Other centres stay as they are."""
    centers = centers.copy()
    for _ in range(_MOST_ROUNDS if len(centers) > 2 else 0):
        census = take_census(rows, centers)
        masses, means = census.sums.masses, census.sums.means(census.centers)
        near, far, gains = best_splits(rows, census, census.distances)
        gaps = np.square(far - near).sum(axis=1)
        hosts = np.flatnonzero(gaps * masses > _APART * (census.sums.costs - gains))
        if not len(hosts):
            break
        partners, merges = cheapest_merges(centers, masses)
        losses = np.minimum(merges, census.losses)
        spare, touched = iter(np.argsort(losses, kind="stable").tolist()), set[int]()
        for host in hosts[np.argsort(-gains[hosts], kind="stable")].tolist():
            if host in touched:
                continue
            busy = touched | {host}
            gone = next((j for j in spare if busy.isdisjoint((j, partners[j]))), None)
            if gone is None or gains[host] <= 1.01 * losses[gone]:
                break
            partner = int(partners[gone])
            if 0 < merges[gone] < census.losses[gone]:
                share = masses[gone] / (masses[gone] + masses[partner])
                centers[partner] += share * (centers[gone] - centers[partner])
            centers[host] += near[host] - means[host]  # it may know more rows than these
            centers[gone] = far[host]
            touched |= {host, gone, partner}
        if not touched:
            break
    return centers
