"""Add labelled rows to their clusters' sums, for searches that do not do so themselves."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.nearest import add_row, total_costs
from streamcluster.kernels.vectors import at, load_tail, prefetch, quad, total

_AHEAD = 3  # rows whose clusters are being fetched: with many, each is far away in memory
_CACHED = 100_000  # sums that stay in a core's own cache


@kernel("sums", "sides")
def add_rows(
    X: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    axes: np.ndarray,
    sums: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Add the `rows` of X to `sums`, which is as in `nearest`. `centers` is padded to quads.

    With (k, d) `axes`, each row's weighted difference from its centre is also added to `sides`,
    (k, d), if it points along its cluster's axis, and else subtracted.
    """
    d, padded = X.shape[1], centers.shape[1]
    for i in range(len(rows)):
        if i + _AHEAD < len(rows) and sums.size > _CACHED:
            coming = at(labels, i + _AHEAD)
            for f in range(0, d, 8):
                prefetch(sums, coming * sums.shape[1] + f)
                prefetch(centers, coming * padded + f)
                prefetch(X, at(rows, i + _AHEAD) * d + f)
        row, j, weight = at(rows, i) * d, at(labels, i), at(weights, i)
        add_row(X, row, weight, centers, j, sums)
        if len(axes):
            along = quad(0.0, 0.0, 0.0, 0.0)
            for f in range(0, d, 4):
                offset = load_tail(X, row + f, d - f) - load_tail(centers, j * padded + f, 4)
                along = along + offset * load_tail(axes, j * d + f, d - f)
            own, signed = sides[j], weight if total(along) > 0 else -weight
            for f in range(d):
                own[f] += signed * (np.float64(at(X, row + f)) - at(centers, j * padded + f))
    if len(labels):
        total_costs(sums, labels.min(), labels.max() + 1)
