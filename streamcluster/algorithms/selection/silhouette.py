"""Silhouettes (Rousseeuw 1987) against a reference sample, which may be all rows."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.metrics import Metric, index_by
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk

EXACT_ROWS = 20_000
_SAMPLE_ROWS, _LEAST_EACH = 6000, 100
_SAMPLE_VALUES = 6_144_000  # the sample has fewer rows above 1,024 columns
_REFERENCE_BYTES = 30  # a value: the sample, in float64 too, and its index


def label_counts(chunk: Chunk) -> Counter[float]:
    return Counter(
        dict(zip(*(v.tolist() for v in np.unique(chunk.X, return_counts=True)), strict=True))
    )


def _picked(
    names: np.ndarray, rates: np.ndarray, seed: int, chunk: Chunk
) -> tuple[np.ndarray, np.ndarray]:
    labels = names.searchsorted(chunk.X[:, 0])
    which = np.flatnonzero(uniform(seed, chunk.start, len(labels)) < rates[labels])
    return which + chunk.start, labels[which]


def stratified(
    rows: Rows, labels: Rows, names: np.ndarray, sizes: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    """Row numbers and their labels: in proportion to size, but enough of every cluster."""
    d = rows.n_features
    size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // d)
    least = max(20, min(_LEAST_EACH, size // len(sizes)))
    rates = np.maximum(size / sizes.sum(), least / np.maximum(sizes, 1))
    if sizes.sum() <= EXACT_ROWS:
        rates[:] = 1
    count = int(np.minimum(rates, 1) @ sizes)
    purpose = f"A silhouette against {count:,} rows by {d:,} columns"
    rows.require(_REFERENCE_BYTES * count * d, purpose, "give it fewer rows or clusters")
    parts = labels.collect(partial(_picked, names, rates, seed))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


class Parts(NamedTuple):
    values: np.ndarray
    within: np.ndarray  # the mean distance to the rest of a row's cluster
    outside: np.ndarray  # and to the nearest other cluster,
    neighbors: np.ndarray  # which is this


def from_sums(
    sums: np.ndarray, labels: np.ndarray, counts: np.ndarray, itself: np.ndarray | int = 1
) -> Parts:
    """From each row's summed distances to `counts` rows a cluster, `itself` perhaps among them."""
    each, others = np.arange(len(labels)), counts[labels] - itself
    within = sums[each, labels] / np.maximum(others, 1)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.inf)
    means[each, labels] = np.inf
    neighbors = means.argmin(axis=1)
    outside = means[each, neighbors]
    with np.errstate(invalid="ignore"):
        values = np.nan_to_num((outside - within) / np.maximum(within, outside)) * (others > 0)
    return Parts(values, within, outside, neighbors)


class Reference:
    """Rows with labels from 0 up, every one of which occurs."""

    def __init__(
        self, sample: Chunk, numbers: np.ndarray, labels: np.ndarray, metric: Metric
    ) -> None:
        order = np.argsort(labels, kind="stable")
        self.X = sample.X[order].astype(np.float64)
        self.labels = labels[order]
        self.numbers = numbers
        self.counts = np.bincount(labels)
        self._metric = index_by(metric, self.X, np.float64)
        self._step = max(16, (1 << 19) // len(self.X))

    def _parts(
        self, distances: np.ndarray, labels: np.ndarray, itself: np.ndarray | int = 1
    ) -> Parts:
        sums = np.add.reduceat(distances, np.cumsum(self.counts) - self.counts, axis=1)
        return from_sums(sums, labels, self.counts, itself)

    def values(self, chunk: Chunk) -> np.ndarray:
        """For rows that carry their labels as weights."""

        def of(part: Chunk) -> np.ndarray:
            itself = np.isin(part.row_numbers(), self.numbers)
            distances = self._metric.distances(part._replace(X=part.X.astype(np.float64)))
            return self._parts(distances, part.masses().astype(np.intp), itself).values

        return np.concatenate(in_parallel(of, chunk.tiles(self._step)))

    def mean(self, sizes: np.ndarray) -> tuple[float, float]:
        """The mean over all rows, and its standard error.

        A sampled row counts twice in the error: by its own value, and by its first-order effect on
        the mean distances of the others.
        """
        counts, exact = self.counts, (self.counts == sizes).all()
        shares = (sizes / sizes.sum() / counts)[self.labels]

        def of(part: Chunk) -> tuple[np.ndarray, np.ndarray]:
            span = slice(part.start, part.start + len(part.X))
            distances = self._metric.distances(part)
            own, each = self.labels[span], np.arange(len(part.X))
            values, within, outside, neighbors = self._parts(distances, own)
            if exact:
                return values, np.zeros(1)
            slope = shares[span] / (np.maximum(within, outside) ** 2 + 1e-300)
            pulls = np.zeros((len(own), len(counts)))
            pulls[each, own], pulls[each, neighbors] = -slope * outside, slope * within
            return values, np.einsum(
                "ij,ij->j", np.repeat(pulls / counts, counts, axis=1), distances
            )

        values, effects = zip(
            *in_parallel(of, Chunk(self.X, None, 0).tiles(self._step)), strict=True
        )
        weighted = shares * np.concatenate(values)
        influence = weighted + np.sum(effects, axis=0)
        influence -= (np.bincount(self.labels, influence) / counts)[self.labels]
        variance = np.bincount(self.labels, influence**2) @ (1 - counts / sizes)
        return float(weighted.sum()), float(np.sqrt(variance))
