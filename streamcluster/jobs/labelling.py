"""The last pass: write every row's segment, and total what the profiles need."""

import operator
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.left_out import count_reasons, no_rows
from streamcluster.engine.progress import listener
from streamcluster.fitting.fits import Fit
from streamcluster.jobs.identity import segments_of
from streamcluster.jobs.strata import Sample, Strata, assigned
from streamcluster.kernels.assemble import total_columns
from streamcluster.kernels.rowwise import add_by_label
from streamcluster.layouts.base import Layout
from streamcluster.sources.base import Chunk
from streamcluster.storage.location import Location


class Totals(NamedTuple):
    """By segment, over all rows."""

    sizes: np.ndarray
    cost: float
    sums: np.ndarray  # of the features
    outliers: np.ndarray
    ties: int  # above 0 if some row is equally near two centres
    left_out: np.ndarray  # by reason, not by segment
    columns: list[np.ndarray]  # of a table: (k, 2) sum and count, or (k, 2 + levels) counts
    sample: Any  # its `extra` holds a table's numbers
    ends: Any  # rows that wait for the rest of their stored chunk


class _Labelling:
    def __init__(self, layout: Layout, fit: Fit, folder: Location) -> None:
        self.segments, self.features = segments_of(fit), layout.features
        self.index, self.strata = fit.model.index(layout.rows.dtype), Strata(fit.model, layout.rows)
        self.writer = layout.writer(folder, dict(self.segments.names))

    def __call__(self, given: Chunk) -> Totals:
        chunk, (ids, fences, *_) = given.kept(), self.segments
        labels, distances, cost, ties = found = assigned(self.index, chunk)
        k, places = len(ids), labels.astype(np.intp)
        sums, far, columns = np.zeros((k, chunk.X.shape[1])), np.zeros(len(labels), bool), []
        add_by_label(chunk.X, labels, sums)
        which, sample = self.strata.pick(chunk, found)
        if self.features is not None and fences is not None:
            far, columns = distances > fences[places], self._column_totals(chunk.records, labels)
            sample = sample._replace(extra=chunk.records.numbers[:, which].T)
        ends = self.writer.write(given, *map(given.spread, (ids[places], distances, far)))
        sizes, outliers = (np.bincount(own, minlength=k) for own in (places, places[far]))
        left_out = count_reasons(given)
        return Totals(sizes, cost, sums, outliers, ties, left_out, columns, [sample], ends)

    def merge(self, a: Totals, b: Totals) -> Totals:
        columns = list(map(operator.add, a.columns, b.columns))
        sample, ends = self.strata.merge(a.sample, b.sample), self.writer.merge(a.ends, b.ends)
        return Totals._make([*map(operator.add, a[:6], b[:6]), columns, sample, ends])

    def _column_totals(self, records: Any, labels: np.ndarray) -> list[np.ndarray]:
        k, widths = len(self.segments.ids), [2 + c.width for c in self.features.of_kind("category")]
        totals = np.zeros((len(records.numbers), k, 2))
        counts = np.zeros((len(widths), k, max(widths, default=0)), np.int64)
        total_columns(records.numbers, records.codes, labels, totals, counts)
        by_level = (own[:, :width] for own, width in zip(counts, widths, strict=True))
        return [*totals, *by_level, *(np.zeros((k, 0)) for _ in self.features.of_kind("vector"))]


def label_rows(layout: Layout, fit: Fit, folder: Location) -> tuple[Totals, Sample]:
    listener.get().stage("labelling")
    rows, labelling = layout.rows, _Labelling(layout, fit, folder)
    totals = rows.reduce_input(labelling, labelling.merge, records=True)
    if not totals.sizes.any():
        raise no_rows(rows.origin)
    return totals, labelling.strata.finish(totals.sample)
