"""Hartigan's method, for clusters of few rows.

There a row holds its own centre close, so Lloyd's iteration stops early. A transfer counts the
moves of both means. What it leaves is a fixed point of Lloyd's iteration, but not the reverse.
"""

import numpy as np

from streamcluster.algorithms.groups import weighted_means
from streamcluster.algorithms.neighbors import Neighbors
from streamcluster.algorithms.pieces import held
from streamcluster.kernels.transfers import transfer_rows
from streamcluster.sources.base import Chunk

_CANDIDATES, _MOST_SWEEPS, _SETTLED = 6, 10, 1e-4


def transferred(sample: Chunk, centers: np.ndarray) -> np.ndarray:
    """Centres of no higher cost, for rows in memory that all have weight."""
    (k, d), weights, neighbors = centers.shape, sample.masses(), Neighbors(centers, _CANDIDATES)
    found = held(sample, k).collect(lambda chunk: neighbors.of(chunk.X))
    candidates, squares = map(np.concatenate, zip(*found, strict=True))
    labels, cost = candidates[:, 0].copy(), weights @ squares[:, 0]
    pulls, masses = weighted_means(sample.X - centers[labels], labels, weights, k)
    means = np.pad(centers + pulls, ((0, 0), (0, -d % 4)))  # as the kernels lay out centres
    for _ in range(_MOST_SWEEPS):
        if transfer_rows(sample.X, weights, candidates, labels, means, masses) <= _SETTLED * cost:
            break
    return means[:, :d].copy()
