"""A sample with the same number of rows from every segment, so that small ones are whole."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.indexes.base import Assignment, Index
from streamcluster.jobs.noise import by_group, expected_sizes
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk
from streamcluster.storage.unfinished import Unfinished

_MOST_ROWS, _MOST_VALUES = 20_000, 4_000_000


def by_size(labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels that occur equally often, and a matrix with the positions of each in a row."""
    counts = np.bincount(labels)
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    starts = np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        yield alike, order[starts[alike, None] + np.arange(count)]


def rows_each(k: int, width: int) -> int:
    """How many a sample has of each segment that is large enough."""
    return max(3, min(_MOST_ROWS, _MOST_VALUES // (k * width)))


class Sample(NamedTuple):
    draws: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    X: np.ndarray
    extra: Any  # an array or Arrow table with a row for each, or None
    given: Any = None  # a view of the rows as they were before their projection, if they have one
    described: Any = None  # (rows, columns) of `describe`

    def weights(self, sizes: np.ndarray) -> np.ndarray:
        """How many rows each stands for."""
        return (sizes / np.maximum(1, np.bincount(self.labels, minlength=len(sizes))))[self.labels]


class Strata:
    """Keeps the rows of lowest random draw in each segment, whatever the chunking.

    A `view` makes the sample's `given` from a chunk's, and has a `sampled_width`.
    """

    def __init__(self, model: Any, rows: Rows, view: Any = None) -> None:
        # A sparse value comes with its column.
        width = math.ceil(rows.origin.row_bytes / rows.dtype.itemsize)
        self._view, width = view, width + (0 if view is None else view.sampled_width)
        expected = expected_sizes(model, rows.n_rows)
        self.k, self.expected_sizes = len(expected), expected
        self.each = rows_each(self.k, width)
        self._rates = (1.1 * self.each + 10) / np.maximum(expected, 1)
        # Twice what is kept, so that thinning is rare; but little more where that is large.
        kept = self.k * self.each
        self._most = kept + min(kept, 2 * _MOST_VALUES // width)

    def pick(self, chunk: Chunk, found: Assignment) -> tuple[np.ndarray, Sample]:
        if chunk.numbers is None:
            draws = uniform(1, chunk.start, len(chunk.X))
        else:
            places = chunk.numbers - chunk.start
            draws = uniform(1, chunk.start, places.max(initial=0) + 1)[places]
        which = np.flatnonzero(draws < self._rates[found.labels])
        given = (
            None if self._view is None or chunk.given is None else self._view(chunk.given[which])
        )
        return which, Sample(
            draws[which], found.labels[which], found.distances[which], chunk.X[which], None, given
        )

    def merge(self, a: list[Sample], b: list[Sample]) -> list[Sample]:
        both = a + b
        return both if sum(len(part.X) for part in both) <= self._most else [self.finish(both)]

    def finish(self, parts: list[Sample]) -> Sample:
        *columns, blocks, extras, views, described = zip(*parts, strict=True)
        draws, labels, distances = map(np.concatenate, columns)
        kept = np.ones(len(draws), bool)
        for _, rows in by_size(labels):
            if rows.shape[1] > self.each:
                later = np.argpartition(draws[rows], self.each, axis=1)[:, self.each :]
                kept[np.take_along_axis(rows, later, axis=1)] = False
        which = np.flatnonzero(kept)
        X, given = _taken(blocks, which), None if views[0] is None else _taken(views, which)
        if extras[0] is None or isinstance(extras[0], np.ndarray):
            extra = None if extras[0] is None else np.concatenate(extras)[which]
        else:
            import pyarrow as pa

            extra = pa.concat_tables(extras, promote_options="permissive").take(which)
        more = None if described[0] is None else _taken(described, which)
        return Sample(draws[which], labels[which], distances[which], X, extra, given, more)


def _taken(blocks: tuple[np.ndarray, ...], which: np.ndarray) -> np.ndarray:
    if not isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)[which]
    out, start = np.empty((len(which), blocks[0].shape[1]), blocks[0].dtype), 0
    for block in blocks:  # joining them first would copy the rows that are dropped too
        first, last = which.searchsorted([start, start + len(block)])
        block.take(which[first:last] - start, axis=0, out=out[first:last], mode="clip")
        start += len(block)
    return out


def assigned(index: Index, chunk: Chunk) -> Assignment:
    """Of a chunk in which no row may be left."""
    none = np.empty(0)
    return index.assign(chunk) if len(chunk.X) else Assignment(none.astype("i4"), none, 0, 0, none)


def _sample_chunk(strata: Strata, index: Index, with_records: bool, chunk: Chunk) -> list[Sample]:
    chunk = chunk.kept()
    which, sample = strata.pick(chunk, assigned(index, chunk))
    if with_records and chunk.records is not None:
        from streamcluster.features.survey import plain

        sample = sample._replace(extra=plain(chunk.records.raw.take(which)))
    return [sample]


def sample_segments(
    rows: Rows,
    model: Any,
    with_records: bool,
    unfinished: Unfinished | None = None,
    view: Any = None,
) -> tuple[Sample, np.ndarray]:
    """One pass: a sample by the model's clusters and noise, and its weights."""
    strata = Strata(model, rows, view)
    index = by_group(model, model.index(rows.dtype))
    function = partial(_sample_chunk, strata, index, with_records)
    sample = strata.finish(rows.reduce_input(function, strata.merge, with_records, unfinished))
    return sample, sample.weights(strata.expected_sizes)
