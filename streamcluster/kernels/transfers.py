"""Hartigan's transfers (Hartigan and Wong 1979)."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.tiles import squared_distance


@kernel("labels", "means", "masses")
def transfer_rows(
    X: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    masses: np.ndarray,
) -> float:
    """Move each row to the one of its (n, few) `candidates` where it lowers the cost most.

    The (k, padded d) `means` and the `masses` follow every move. Returns the fall in cost.
    """
    d, fall = X.shape[1], 0.0
    for i in range(len(X)):
        own, weight = labels[i], weights[i]
        rest = masses[own] - weight
        if rest <= 1e-9 * masses[own]:
            continue
        saved = squared_distance(X, i * d, means, own) * masses[own] / rest
        best, least = own, saved
        for j in candidates[i]:
            if j != own:
                added = squared_distance(X, i * d, means, j) * masses[j] / (masses[j] + weight)
                if added < least:
                    best, least = j, added
        if best != own:
            labels[i], masses[own], masses[best] = best, rest, masses[best] + weight
            for f in range(d):
                means[own, f] -= (X[i, f] - means[own, f]) * (weight / rest)
                means[best, f] += (X[i, f] - means[best, f]) * (weight / masses[best])
            fall += weight * (saved - least)
    return fall
