"""Split every cluster in two at once."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.tiles import padded_for_quads
from streamcluster.kernels.vectors import load_quad, load_tail, quad, store, total


def sum_beyond(
    X: np.ndarray, weights: np.ndarray, labels: np.ndarray, normals: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum, and the weight, of the rows that lie beyond their cluster's plane."""
    padded = padded_for_quads(normals)
    pulls, masses = np.zeros_like(padded), np.zeros(len(padded))
    offsets = np.einsum("ij,ij->i", normals, points)
    _sum_beyond(X, weights, labels, padded, offsets, pulls, masses)
    return pulls[:, : X.shape[1]], masses


@kernel("pulls", "masses")
def _sum_beyond(
    X: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    normals: np.ndarray,
    offsets: np.ndarray,
    pulls: np.ndarray,
    masses: np.ndarray,
) -> None:
    """Add to `pulls` and `masses` the weighted rows beyond their cluster's plane.

    A plane is `normal . x = offset`. `normals` and `pulls` are padded like a panel's centres.
    Nothing is fused, so that a row on a plane falls to the same side on every processor.
    """
    d, padded = X.shape[1], normals.shape[1]
    for i in range(len(labels)):
        row = d * i
        j, products = labels[i], quad(0.0, 0.0, 0.0, 0.0)
        for f in range(0, d, 4):
            x = load_tail(X, row + f, d - f)
            products = products + x * load_quad(normals, j * padded + f)
        weight = weights[i] * (total(products) > offsets[j])
        masses[j] += weight
        scale = quad(weight, weight, weight, weight)
        for f in range(0, d, 4):
            place = j * padded + f
            store(pulls, place, load_quad(pulls, place) + load_tail(X, row + f, d - f) * scale)
