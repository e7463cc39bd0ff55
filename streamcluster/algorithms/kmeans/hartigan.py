"""Hartigan's method, for clusters of few rows.

There a row holds its own centre close, so Lloyd's iteration stops early. A transfer counts the
moves of both means. What it leaves is a fixed point of Lloyd's iteration, but not the reverse.
"""

import numpy as np

from streamcluster.algorithms.groups import weighted_means
from streamcluster.indexes.euclidean import nearest_few
from streamcluster.kernels.tiles import padded_for_quads
from streamcluster.kernels.transfers import transfer_rows
from streamcluster.sources.base import Chunk

_CANDIDATES = 6  # nearest centres; a row hardly ever gains by a farther one
_MOST_SWEEPS, _SETTLED = 10, 1e-4  # gains halve with each sweep


def transferred(sample: Chunk, centers: np.ndarray) -> np.ndarray:
    """Centres of no higher cost, for rows in memory that all have weight."""
    (k, d), weights = centers.shape, sample.masses()
    candidates, squares = nearest_few(sample.X, centers, min(k, _CANDIDATES))
    labels, cost = candidates[:, 0].copy(), weights @ squares[:, 0]
    pulls, masses = weighted_means(sample.X - centers[labels], labels, weights, k)
    means = padded_for_quads(centers + pulls)
    for _ in range(_MOST_SWEEPS):
        if transfer_rows(sample.X, weights, candidates, labels, means, masses) <= _SETTLED * cost:
            break
    return means[:, :d].copy()
