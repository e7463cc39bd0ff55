"""What a fit around centres gives, and the one way to measure finished centres."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.groups import largest_first
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.indexes.base import Index
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.sources.base import Chunk

IndexKind = Callable[[np.ndarray, Any], Index]  # of centres and the rows' dtype


class Clustering(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray  # rows nearest each centre
    masses: np.ndarray  # and their weight
    cost: float  # of exactly these centres
    ties: float  # above 0 if some row may be equally near two centres
    labels: np.ndarray | None = None  # if they were kept
    n_iter: int = 1
    history: Any = ()  # the cost at each iteration

    @classmethod
    def of(cls, centers: np.ndarray, tally: Any, labels: np.ndarray | None = None) -> Clustering:
        sizes, masses, cost, ties = tally
        return cls(centers, sizes, masses, cost, ties, labels, history=[cost])


def joined(labels: list[np.ndarray]) -> np.ndarray | None:
    """Each chunk's labels, if a pass kept them."""
    return np.concatenate(labels) if labels else None


def _tally(index: Index, keep_labels: bool, chunk: Chunk) -> tuple[Any, ...]:
    tally, labels = index.tally(chunk)
    return *tally, [labels] if keep_labels else []


def measure(rows: Rows, centers: np.ndarray, kind: IndexKind = Euclidean) -> Clustering:
    """One pass: the sizes, cost and labels of finished centres."""
    function = partial(_tally, kind(centers, rows.dtype), rows.keeps_labels)
    *tally, labels = rows.reduce(function, add_each)
    return Clustering.of(centers, tally, joined(labels))


def by_falling_size(
    rows: Rows, result: Clustering, kind: IndexKind = Euclidean
) -> tuple[Clustering, np.ndarray]:
    """Renumber the clusters, and give their order. Ties cost a pass."""
    order = largest_first(result.sizes)
    if (np.diff(order) > 0).all():
        return result, order
    centers, sizes, masses = (values[order] for values in result[:3])
    labels = result.labels
    if result.ties:  # they go to the lower number, which may now be the other centre
        again = measure(rows, centers, kind)
        sizes, masses, labels = again.sizes, again.masses, again.labels
    elif labels is not None:
        labels = np.argsort(order).astype(np.int32).take(labels)
    return result._replace(centers=centers, sizes=sizes, masses=masses, labels=labels), order
