"""Centres that heed the strength of each point's membership, as scikit-learn's do."""

import numpy as np

from streamcluster.algorithms.density.index import squared_lengths
from streamcluster.algorithms.density.spaces import Space
from streamcluster.algorithms.groups import members_of
from streamcluster.indexes.tiled import spans

_MOST_PAIRS = 100_000_000  # for one medoid; all pairs of 10,000 points
_FEWEST_CANDIDATES = 100


def medoids_of(
    space: Space, points: np.ndarray, labels: np.ndarray, weights: np.ndarray, centroids: np.ndarray
) -> np.ndarray:
    """Each cluster's point of least weighted distance to the others.

    In a large cluster, only the points nearest the centroid are tried.
    """
    from scipy.spatial.distance import cdist

    medoids = np.empty_like(centroids)
    for cluster, members in enumerate(members_of(labels + 1, len(centroids) + 1)[1:]):
        own, count = points[members], max(_FEWEST_CANDIDATES, _MOST_PAIRS // len(members))
        tried = own[np.argsort(squared_lengths(own - centroids[cluster]), kind="stable")[:count]]
        sums = [
            space.distances(cdist(tried[part], own, "sqeuclidean")) @ weights[members]
            for part in spans(len(tried), len(own))
        ]
        medoids[cluster] = tried[np.concatenate(sums).argmin()]
    return medoids
