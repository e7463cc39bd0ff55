"""The last pass: write every row's segment, and total what the profiles need."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.left_out import count_reasons, no_rows
from streamcluster.engine.passes import Running, add_each
from streamcluster.engine.progress import listener
from streamcluster.fitting.fits import Fit
from streamcluster.indexes.base import Index
from streamcluster.indexes.tiled import spans
from streamcluster.jobs.exemplars import Exemplars
from streamcluster.jobs.identity import segments_of
from streamcluster.jobs.noise import by_group, group_ids
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.sparse import add_rows
from streamcluster.jobs.strata import Sample, Strata, assigned
from streamcluster.jobs.views import profiled
from streamcluster.kernels.assemble import total_columns
from streamcluster.layouts.base import TOP_VALUES, Layout, RowResults
from streamcluster.sources.base import Chunk
from streamcluster.sources.cut import piece
from streamcluster.storage.freed import release_freed
from streamcluster.storage.location import Location

_MOST_A_CHUNK = 1 << 17  # totals; more take longer to make and merge than a chunk's rows to add


class Totals(NamedTuple):
    """By segment, and then for any noise, over all rows."""

    sizes: np.ndarray
    cost: float
    sums: np.ndarray  # of the features
    outliers: np.ndarray
    ties: float  # above 0 if some row is equally near two centres
    left_out: np.ndarray  # by reason, not by segment
    columns: list[np.ndarray]  # of a table: (k, 2) sum and count, or (k, 2 + levels) counts
    sample: Any  # its `extra` holds a table's numbers, and then its categories' codes
    ends: Any  # rows that wait for the rest of their stored chunk
    given: Any = None  # sums of the `profiled` columns before their projection, if they have one
    nearest: Any = None  # the exemplars
    described: Any = None  # as `Described.totals` gives them

    def reordered(self, order: np.ndarray) -> Totals:
        """Without noise. The sums are moved in place."""
        for own in spans(self.sums.shape[1], len(order)):
            self.sums[:, own] = self.sums[order, own]
        given = None if self.given is None else self.given[order]
        nearest = self.nearest.renumbered(np.argsort(order).astype(np.int32))
        moved = self._replace(sizes=self.sizes[order], given=given, nearest=nearest)
        columns = [column[order] for column in self.columns]
        described = self.described and [column[order] for column in self.described]
        return moved._replace(outliers=self.outliers[order], columns=columns, described=described)


def _added(a: list[np.ndarray] | None, b: list[np.ndarray] | None) -> list[np.ndarray] | None:
    return list(add_each(a, b)) if a and b else b


class _Labelling:
    """Until `finished`, its `columns` are the two arrays of `total_columns`."""

    def __init__(
        self, layout: Layout, fit: Fit, index: Index, folder: Location, resumed: bool
    ) -> None:
        segments, self.ids, self.features = segments_of(fit), group_ids(fit), layout.features
        self.index, self.view = by_group(fit.model, index), profiled(fit.preparation)
        self.strata = Strata(fit.model, layout.rows, self.view)
        self.exemplars, self.extras = Exemplars(layout, len(fit.ids)), layout.extras
        self.writer = layout.writer(folder, dict(segments.names), resumed)
        self.by_column = self.features is not None and segments.fences is not None
        # Noise has no segment to lie outside of.
        self.fences = None if segments.fences is None else np.append(segments.fences, np.inf)
        self.in_place = layout.rows.merges_once
        categories = self.features.of_kind("category") if self.by_column else ()
        self.widths = [2 + column.width for column in categories]

    def __call__(self, given: Chunk, total: Totals | None = None) -> Totals:
        """The arrays of `total`, which is for the rows before, are added to in place."""
        chunk = given.kept()
        total = total or self._zeros(chunk)
        labels, distances, cost, ties, probabilities = found = assigned(self.index, chunk)
        places, far = labels.astype(np.intp), np.zeros(len(labels), bool)
        add_rows(chunk.X, labels, total.sums)
        if self.view is not None and chunk.given is not None:
            add_rows(self.view(chunk.given), labels, total.given)
        which, sample = self.strata.pick(chunk, found)
        if self.by_column and self.fences is not None:
            far = distances > self.fences[places]
            total_columns(chunk.records.numbers, chunk.records.codes, labels, *total.columns)
            cells = chunk.records.numbers[:, which], chunk.records.codes[:, which]
            sample = sample._replace(extra=np.vstack(cells).T)
        described, shown = total.described, self._shown(chunk)
        if columns := self.extras.described:
            values = columns.values(chunk)
            described = _added(described, columns.totals(values, labels, len(self.ids)))
            sample, shown = sample._replace(described=values[:, which].T), [*shown, values]
        nearest = self.exemplars.pick(chunk, found, shown)
        results = [self.ids[places], distances, far]
        if self.extras.probabilities:
            results.append(np.asarray(probabilities, np.float64))
        ends, top_ties = self._write(given, RowResults(*map(given.spread, results)))
        np.add.at(total.sizes, places, 1)
        np.add.at(total.outliers, places[far], 1)
        return total._replace(
            cost=total.cost + cost,
            ties=total.ties + ties + top_ties,
            left_out=total.left_out + count_reasons(given),
            sample=self.strata.merge(total.sample, [sample]),
            ends=ends if total.ends is None else self.writer.merge(total.ends, ends),
            nearest=self.exemplars.merge(total.nearest, nearest),
            described=described,
        )

    def _shown(self, chunk: Chunk) -> list[np.ndarray]:
        """The rows in the input's units, as blocks of (columns, rows)."""
        if self.by_column:
            return [chunk.records.numbers, chunk.records.codes]
        rows = chunk.X if self.view is None or chunk.given is None else chunk.given
        is_whole = self.view is None or self.view.positions is None
        return [rows.T] if isinstance(rows, np.ndarray) and is_whole else []

    def _write(self, given: Chunk, results: RowResults) -> tuple[Any, int]:
        """What waits for `Writer.merge`, and how many ties the order in `top` rests on."""
        if not (n := self.extras.top):
            return self.writer.write(given, results), 0
        ids, step, ends, ties = self.ids, max(1, TOP_VALUES // n), [], 0
        for start in range(0, len(given.X), step):
            part, own = piece(given, start, start + step), slice(start, start + step)
            labels, distances = np.empty((0, n), np.int32), np.empty((0, n))
            if len((kept := part.kept()).X):
                labels, distances = self.index.nearest(kept, min(n + 1, len(ids)))
            ties += int(np.count_nonzero(np.diff(distances) == 0))
            with_top = results.part(own)._replace(
                top_labels=part.spread(ids[labels[:, :n]]),
                top_distances=part.spread(distances[:, :n]),
            )
            if given.records is not None:
                part = part._replace(records=given.records._replace(raw=given.records.raw[own]))
            ends.append(self.writer.write(part, with_top))
        return reduce(self.writer.merge, ends), ties

    def _zeros(self, chunk: Chunk) -> Totals:
        k, columns = len(self.ids), []
        if self.by_column:
            counts = np.zeros((len(self.widths), k, max(self.widths, default=0)), np.int64)
            columns = [np.zeros((len(chunk.records.numbers), k, 2)), counts]
        sizes, sums = np.zeros(k, np.int64), np.zeros((k, chunk.X.shape[1]))
        given = None if self.view is None else np.zeros((k, self.view.width))
        left_out = np.zeros(1, np.int64)
        return Totals(sizes, 0.0, sums, sizes.copy(), 0, left_out, columns, [], None, given, [])

    def merge(self, a: Totals, b: Totals) -> Totals:
        columns = list(add_each(a.columns, b.columns))
        sample, ends = self.strata.merge(a.sample, b.sample), self.writer.merge(a.ends, b.ends)
        given = None if self.view is None else a.given + b.given
        rest = columns, sample, ends, given, self.exemplars.merge(a.nearest, b.nearest)
        sums = np.add(a.sums, b.sums, out=a.sums if self.in_place else None)
        counts = add_each(a[3:6], b[3:6])
        described = _added(a.described, b.described)
        return Totals._make([a.sizes + b.sizes, a.cost + b.cost, sums, *counts, *rest, described])

    def finished(self, totals: Totals) -> Totals:
        totals = totals._replace(nearest=self.exemplars.finish(totals.nearest))
        if not self.by_column:
            return totals
        numbers, counts = totals.columns
        by_level = (own[:, :width] for own, width in zip(counts, self.widths, strict=True))
        vectors = (np.zeros((len(totals.sizes), 0)) for _ in self.features.of_kind("vector"))
        return totals._replace(columns=[*numbers, *by_level, *vectors])


def label_rows(
    layout: Layout, fit: Fit, folder: Location, saving: Saving, frozen: bool = False
) -> tuple[Totals, Sample]:
    """It leaves no checkpoint, so the caller may change what it wrote."""
    listener.get().stage("labelling")
    rows = layout.rows
    unfinished = saving.labelling(rows, fit, folder, Totals)
    index = fit.model.index(rows.dtype) if frozen else fit.model.fitted_index(rows)
    labelling = _Labelling(layout, fit, index, folder, bool(unfinished and unfinished.state))
    width = rows.n_features + (0 if labelling.view is None else labelling.view.width)
    is_large = len(fit.ids) * width > _MOST_A_CHUNK
    function: Any = Running(labelling) if is_large else labelling
    with rows.in_few_tasks(8 * len(fit.ids) * width * rows.origin.is_sparse):
        totals = labelling.finished(rows.reduce_input(function, labelling.merge, True, unfinished))
    if unfinished is not None:
        unfinished.clear()
    if not totals.sizes.any():
        raise no_rows(rows.origin)
    release_freed()  # what follows runs on this thread, and could not use what the others freed
    totals, sample = totals._replace(sample=None), labelling.strata.finish(totals.sample)
    release_freed()
    return totals, sample
