"""What a job needs of sparse rows. Nothing here takes the rows times the columns."""

from typing import Any

import numpy as np

from streamcluster.algorithms import groups
from streamcluster.indexes.euclidean import search
from streamcluster.kernels.rowwise import add_by_label
from streamcluster.kernels.sparse_rows import add_sparse_by_label
from streamcluster.sources.sparse.rows import SparseRows

_MOST_DENSE = 8_000_000  # values of a sample in its telling columns
_TELLING = 10  # columns of each segment


def add_rows(X: Any, labels: np.ndarray, sums: np.ndarray) -> None:
    """Dense or sparse rows to their labels' sums."""
    if isinstance(X, SparseRows):
        add_sparse_by_label(X.indptr, X.indices, X.data, labels, sums)
    else:
        add_by_label(X, labels, sums)


def weighted_means(
    X: Any, labels: np.ndarray, weights: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `groups.weighted_means`, of dense or sparse rows."""
    if not isinstance(X, SparseRows):
        return groups.weighted_means(X, labels, weights, k)
    means, masses = np.zeros((k, X.n_columns)), np.bincount(labels, weights, k)
    shares = weights / np.where(masses > 0, masses, 1)[labels]
    add_rows(X.with_data(X.data * np.repeat(shares, X.counts())), labels, means)
    return means, masses


def nearest(X: Any, centers: np.ndarray) -> np.ndarray:
    """The labels of a sample of dense or sparse rows."""
    if not isinstance(X, SparseRows):
        return search(X, centers).labels
    matrix = X.astype(np.float64).to_scipy()
    labels, least = np.zeros(len(X), np.int32), np.full(len(X), np.inf)
    for label, center in enumerate(centers):
        center = center.astype(np.float64, copy=False)
        scores = center @ center - 2 * (matrix @ center)
        labels[scores < least] = label
        least = np.minimum(least, scores)
    return labels


def deviations_along(
    X: SparseRows, labels: np.ndarray, means: np.ndarray, origins: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each row's `(x - mean) @ (mean - origin)`; and the rows' scatter about their own mean."""
    owners, values = X.owners(), X.data.astype(np.float64)
    places = labels[owners], X.indices
    products = np.bincount(owners, values * (means[places] - origins[places]), len(X))
    rest = np.array([mean @ (mean - origin) for mean, origin in zip(means, origins, strict=True)])
    sums = np.bincount(X.indices, values)
    scatter = float(values @ values - sums @ sums / max(1, len(X)))
    return products - rest[labels], max(0.0, scatter)


def telling_columns(sums: np.ndarray, sizes: np.ndarray, most: int) -> np.ndarray:
    """Those in which each segment is farthest above the whole: first every segment's best.

    A lift in deviations would favour the columns that hardly any row has.
    """
    if sums.shape[1] <= most:
        return np.arange(sums.shape[1])
    overall, best = sums.sum(axis=0) / sizes.sum(), []
    count = min(_TELLING, sums.shape[1] - 1)
    for label in np.flatnonzero(sizes):
        shortfall = overall - sums[label] / sizes[label]
        own = np.argpartition(shortfall, count)[:count]
        best.append(own[np.lexsort((own, shortfall[own]))])
    return np.sort(list(dict.fromkeys(np.array(best).T.ravel().tolist()))[:most])


def dense_part(X: SparseRows, labels: np.ndarray, columns: np.ndarray) -> tuple[Any, np.ndarray]:
    """Which rows of a sample, as many of each segment as fit; and their values in these columns."""
    counts = np.bincount(labels)
    each = max(1, _MOST_DENSE // (len(columns) * max(1, len(counts))))
    which = [own[:: -(-len(own) // each) or 1] for own in groups.members_of(labels, len(counts))]
    rows = np.sort(np.concatenate(which))
    return rows, X.take(columns, axis=1)[rows].toarray()
