"""What a fit around centres gives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.groups import largest_first
from streamcluster.kernels.nearest import COST, COUNT, MASS, TIES


class Clustering(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray  # rows nearest each centre
    masses: np.ndarray  # and their weight
    cost: float  # of exactly these centres
    n_iter: int
    history: list[float]  # the cost at each iteration
    labels: np.ndarray | None  # if they were kept
    tied: bool = True  # whether some row may be equally near two centres
    spherical: bool = False

    @classmethod
    def of(
        cls, centers: np.ndarray, sums: np.ndarray, labels: np.ndarray | None = None
    ) -> "Clustering":
        """From one pass's sums of `kernels.nearest`."""
        cost, sizes = max(0.0, float(sums[:, COST].sum())), sums[:, COUNT].astype(np.int64)
        tied = bool(sums[:, TIES].any())
        return cls(centers, sizes, sums[:, MASS].copy(), cost, 1, [cost], labels, tied)


def joined(labels: list[np.ndarray]) -> np.ndarray | None:
    """Each chunk's labels, if a pass kept them."""
    return np.concatenate(labels) if labels else None


def by_falling_size(
    result: Clustering, measure: Callable[[np.ndarray], Clustering]
) -> tuple[Clustering, np.ndarray]:
    """Renumber the clusters, and give their order. `measure` is a pass for other centres."""
    order = largest_first(result.sizes)
    if (np.diff(order) > 0).all():
        return result, order
    centers, sizes, masses = (values[order] for values in result[:3])
    labels = result.labels
    if result.tied:  # ties go to the lower number, which may now be the other centre
        again = measure(centers)
        sizes, masses, labels = again.sizes, again.masses, again.labels
    elif labels is not None:
        labels = np.argsort(order).astype(np.int32).take(labels)
    return result._replace(centers=centers, sizes=sizes, masses=masses, labels=labels), order
