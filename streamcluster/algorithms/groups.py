"""Rows in memory, taken together by their labels."""

from typing import Any

import numpy as np

from streamcluster.indexes.tiled import spans
from streamcluster.kernels.rowwise import add_by_label

ROUNDING = 1e-10  # sums over rows that are relatively closer may differ only by their order


def members_of(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """The positions of each label, in order."""
    order = np.argsort(labels.astype(np.uint16) if k < 1 << 16 else labels, kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def weighted_means(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean, or 0 if it has no weight, and that weight."""
    sums, masses = np.zeros((k, X.shape[1])), np.bincount(labels, weights, k)
    for own in spans(*X.shape):
        add_by_label(X[own] * weights[own, None], labels[own], sums)
    sums /= np.where(masses > 0, masses, 1)[:, None]
    return sums, masses


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> Any:
    """Of each column."""
    return np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf")


def first_least(sums: np.ndarray) -> Any:
    """The position of the least along the last axis; the first of those that differ by rounding."""
    return (sums <= sums.min(axis=-1, keepdims=True) * (1 + ROUNDING)).argmax(axis=-1)


def largest_first(sizes: np.ndarray) -> np.ndarray:
    """Positions by falling size; equals keep their order."""
    return np.argsort(-sizes, kind="stable")
