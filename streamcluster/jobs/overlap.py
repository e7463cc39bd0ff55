"""Match segments by the rows that they share, as rings and nested groups have one mean."""

from collections import Counter

import numpy as np

from streamcluster.indexes.base import Index
from streamcluster.jobs.sparse import nearest
from streamcluster.sources.base import Chunk

_CLEAR = 0.5  # of two groups' union. No group can share more than this with two others.
_LEAST = 0.1  # of a cluster's rows; fewer are what any two shapes share where they cross


def shared_rows(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> dict[tuple[int, int], float]:
    """The weight of each pair of labels that occurs, in order. Labels are -1 or more."""
    base = int(b.max(initial=0)) + 2
    codes, which = np.unique((a.astype(np.int64) + 1) * base + b + 1, return_inverse=True)
    pairs = zip((codes // base - 1).tolist(), (codes % base - 1).tolist(), strict=True)
    return dict(zip(pairs, np.bincount(which, weights).tolist(), strict=True))


def overlapping(
    sample: Chunk,
    labels: np.ndarray,
    means: np.ndarray,
    earlier_labels: np.ndarray,
    earlier_means: np.ndarray,
    earlier: Index,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of today's clusters, and of the earlier segments that they may continue."""
    weights, k = sample.masses(), len(earlier_means)
    masses = np.bincount(labels, weights, len(means))
    earlier_masses = np.bincount(earlier_labels, weights, k)
    shared = Counter(shared_rows(labels, earlier_labels, weights))
    pairs = {
        new: old
        for (new, old), rows in shared.items()
        if old < k and rows > _CLEAR * (masses[new] + earlier_masses[old] - rows)
    }
    free, rest = set(range(k)) - set(pairs.values()), ~np.isin(labels, list(pairs))
    if free and rest.any():
        # A cluster that has moved shares few rows with its former self, until it is moved back.
        origins = earlier_means[sorted(free)]
        ways = origins[nearest(means, origins)] - means
        moved = (sample.X[rest] + ways[labels[rest]]).astype(sample.X.dtype)
        found = earlier.labels(Chunk(moved, None, 0))
        shared.update(shared_rows(labels[rest], found, weights[rest]))
        for (new, old), rows in shared.most_common():
            if new not in pairs and old in free and rows >= _LEAST * masses[new]:
                pairs[new] = old
                free.remove(old)
    return np.array(list(pairs), np.intp), np.array(list(pairs.values()), np.intp)
