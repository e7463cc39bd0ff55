"""A sample with the same number of rows from every segment, so that small ones are whole."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.groups import members_of
from streamcluster.engine.rows import Rows
from streamcluster.indexes.base import Assignment, Index
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk

_MOST_ROWS, _MOST_VALUES = 20_000, 4_000_000


class Sample(NamedTuple):
    draws: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    X: np.ndarray
    extra: Any  # an array or Arrow table with a row for each, or None

    def take(self, which: np.ndarray) -> "Sample":
        extra = self.extra
        if extra is not None:
            extra = extra[which] if isinstance(extra, np.ndarray) else extra.take(which)
        return Sample(
            self.draws[which], self.labels[which], self.distances[which], self.X[which], extra
        )

    def by_label(self, k: int) -> list[np.ndarray]:
        return members_of(self.labels, k)

    def weights(self, sizes: np.ndarray) -> np.ndarray:
        """How many rows each stands for."""
        return (sizes / np.maximum(1, np.bincount(self.labels, minlength=len(sizes))))[self.labels]


class Strata:
    """Keeps the rows of lowest random draw in each segment, whatever the chunking."""

    def __init__(self, model: Any, rows: Rows) -> None:
        expected = model.cluster_sizes * (rows.n_rows / model.cluster_sizes.sum())
        self.k, self.expected_sizes = len(expected), expected
        self.each = max(3, min(_MOST_ROWS, _MOST_VALUES // (self.k * rows.n_features)))
        self._rates = (1.1 * self.each + 10) / np.maximum(expected, 1)

    def pick(self, chunk: Chunk, found: Assignment) -> tuple[np.ndarray, Sample]:
        if chunk.numbers is None:
            draws = uniform(1, chunk.start, len(chunk.X))
        else:
            places = chunk.numbers - chunk.start
            draws = uniform(1, chunk.start, places.max(initial=0) + 1)[places]
        which = np.flatnonzero(draws < self._rates[found.labels])
        return which, Sample(draws, found.labels, found.distances, chunk.X, None).take(which)

    def merge(self, a: list[Sample], b: list[Sample]) -> list[Sample]:
        return (
            a + b
            if sum(len(part.X) for part in a + b) < 2 * self.k * self.each
            else [self.finish(a + b)]
        )

    def finish(self, parts: list[Sample]) -> Sample:
        *columns, extras = zip(*parts, strict=True)
        if extras[0] is None or isinstance(extras[0], np.ndarray):
            extra = None if extras[0] is None else np.concatenate(extras)
        else:
            import pyarrow as pa

            extra = pa.concat_tables(extras, promote_options="permissive")
        sample = Sample._make([*map(np.concatenate, columns), extra])
        kept = [
            rows
            if len(rows) <= self.each
            else rows[np.argpartition(sample.draws[rows], self.each)[: self.each]]
            for rows in sample.by_label(self.k)
        ]
        return sample.take(np.sort(np.concatenate(kept)))


def assigned(index: Index, chunk: Chunk) -> Assignment:
    """Of a chunk in which no row may be left."""
    return index.assign(chunk) if len(chunk.X) else Assignment(np.empty(0, "i4"), np.empty(0), 0)


def _sample_chunk(strata: Strata, index: Index, with_records: bool, chunk: Chunk) -> list[Sample]:
    chunk = chunk.kept()
    which, sample = strata.pick(chunk, assigned(index, chunk))
    if with_records and chunk.records is not None:
        from streamcluster.features.survey import plain

        sample = sample._replace(extra=plain(chunk.records.raw.take(which)))
    return [sample]


def sample_segments(rows: Rows, model: Any, with_records: bool) -> tuple[Sample, np.ndarray]:
    """One pass: a sample by the model's clusters, and its weights."""
    strata = Strata(model, rows)
    function = partial(_sample_chunk, strata, model.index(rows.dtype), with_records)
    sample = strata.finish(rows.reduce_input(function, strata.merge, records=with_records))
    return sample, sample.weights(strata.expected_sizes)
