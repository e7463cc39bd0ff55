"""FasterPAM (Schubert and Rousseeuw 2021) on a matrix of distances."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel


@inline
def _two_nearest(D: np.ndarray, medoids: np.ndarray, i: int) -> tuple[int, int, float, float]:
    own, other, first, second = 0, 0, np.inf, np.inf
    for j in range(len(medoids)):
        distance = D[medoids[j], i]
        if distance < first:
            own, other, first, second = j, own, distance, first
        elif distance < second:
            other, second = j, distance
    return own, other, first, second


@kernel("medoids")
def swap_medoids(D: np.ndarray, weights: np.ndarray, medoids: np.ndarray) -> float:
    """Swap two or more `medoids` until no swap helps, and return the loss."""
    n, k = len(D), len(medoids)
    own, other, affected = np.empty(n, np.intp), np.empty(n, np.intp), np.empty(n, np.uintp)
    first, second, removal, change = np.empty(n), np.empty(n), np.empty(k), np.empty(k)
    swapped, loss, candidate, idle = -1, 0.0, 0, 0
    while idle < n:
        if idle == 0:
            loss = 0.0
            for j in range(k):
                removal[j] = 0
            for i in range(n):
                if (
                    swapped < 0
                    or swapped in (own[i], other[i])
                    or D[medoids[swapped], i] < second[i]
                ):
                    own[i], other[i], first[i], second[i] = _two_nearest(D, medoids, i)
                removal[own[i]] += weights[i] * (second[i] - first[i])
                loss += weights[i] * first[i]
        gain, distances = 0.0, D[candidate]
        for j in range(k):
            change[j] = removal[j]
        count = 0
        for i in range(n):  # without a branch, which would be unpredictable
            affected[np.uintp(count)] = i
            count += distances[i] < second[i]
        for i in affected[:count]:
            closer = min(distances[i] - first[i], 0.0)
            gain += weights[i] * closer
            change[np.uintp(own[i])] += weights[i] * (distances[i] - closer - second[i])
        best = 0
        for j in range(k):
            best = j if change[j] < change[best] else best
        if loss > 0 and change[best] + gain < -1e-9 * (loss + removal[best]):
            medoids[best], swapped, idle = candidate, best, 0
        else:
            idle += 1
        candidate = (candidate + 1) % n
    return loss
