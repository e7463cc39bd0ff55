"""The last pass: write every row's segment, and total what the profiles need."""

import operator
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.left_out import count_reasons, no_rows
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.jobs.identity import ids_of
from streamcluster.jobs.strata import Sample, Strata, measured
from streamcluster.kernels.assemble import total_columns
from streamcluster.kernels.rowwise import add_by_label
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.location import Location


class Totals(NamedTuple):
    """By segment, over all rows."""

    sizes: np.ndarray
    cost: float
    sums: np.ndarray  # of the features
    outliers: np.ndarray
    left_out: np.ndarray  # by reason, not by segment
    columns: list[np.ndarray]  # of a table: (k, 2) sum and count, or (k, 2 + levels) counts
    sample: Any  # its `extra` holds a table's numbers
    ends: list[Any]  # rows that wait for the rest of their stored chunk


class _Labelling:
    def __init__(
        self,
        rows: Rows,
        model: Any,
        fences: np.ndarray | None,
        names: dict[int, str],
        folder: Location,
        id_column: str | None,
    ) -> None:
        self.labeller = model.labeller(rows.dtype)
        self.ids = ids_of(model)
        self.fences = fences
        self.features, self.id, self.folder = rows.origin.features, id_column, folder
        self.names = [names.get(segment) for segment in self.ids.tolist()]
        self.strata, self.writers = Strata(model, rows), []
        if self.features is None:
            from streamcluster.storage.arrays import ArrayWriter  # tables never import Zarr

            shape = (rows.origin.n_rows,)
            step = min(CHUNK_ROWS, int(np.diff(rows.source.bounds).max()))
            self.writers = [
                ArrayWriter(folder / "labels.zarr", shape, np.int32, step),
                ArrayWriter(folder / "distances.zarr", shape, rows.dtype, step),
            ]

    def __call__(self, given: Chunk) -> Totals:
        chunk, k = given.kept(), len(self.ids)
        found = measured(self.labeller, chunk)
        labels, segments = found.labels.astype(np.intp), self.ids[found.labels]
        sums = np.zeros((k, chunk.X.shape[1]))
        outliers = np.zeros(k, int)
        columns = []
        add_by_label(chunk.X, found.labels, sums)
        which, sample = self.strata.pick(chunk, found)
        ends = [
            w.write(given.start, given.spread(values))
            for w, values in zip(self.writers, (segments, found.distances), strict=False)
        ]
        if self.features is not None:
            assert self.fences is not None
            far = found.distances > self.fences[labels]
            self._write_assignments(given, *map(given.spread, (labels, found.distances, far)))
            outliers = np.bincount(labels[far], minlength=k)
            columns = self._column_totals(chunk.records, found.labels)
            sample = sample._replace(extra=chunk.records.numbers[:, which].T)
        sizes, left_out = np.bincount(labels, minlength=k), count_reasons(given)
        return Totals(sizes, found.cost, sums, outliers, left_out, columns, [sample], ends)

    def merge(self, a: Totals, b: Totals) -> Totals:
        columns = map(operator.add, a.columns, b.columns)
        ends = [w.merge(x, y) for w, x, y in zip(self.writers, a.ends, b.ends, strict=True)]
        sample = self.strata.merge(a.sample, b.sample)
        return Totals._make([*map(operator.add, a[:5], b[:5]), list(columns), sample, ends])

    def _column_totals(self, records: Any, labels: np.ndarray) -> list[np.ndarray]:
        k, widths = len(self.ids), [2 + c.width for c in self.features.of_kind("category")]
        totals = np.zeros((len(records.numbers), k, 2))
        counts = np.zeros((len(widths), k, max(widths, default=0)), np.int64)
        total_columns(records.numbers, records.codes, labels, totals, counts)
        by_level = (own[:, :width] for own, width in zip(counts, widths, strict=True))
        return [*totals, *by_level, *(np.zeros((k, 0)) for _ in self.features.of_kind("vector"))]

    def _write_assignments(
        self, chunk: Chunk, labels: np.ndarray, distances: np.ndarray, far: np.ndarray
    ) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        from streamcluster.sources.tables.base import value_type

        # The id comes from the very records that were labelled, so it cannot meet another's
        # segment.
        ids: Any = np.arange(chunk.start, chunk.start + len(far))
        if self.id:
            ids = chunk.records.raw[self.id]
            ids = ids.cast(value_type(ids.type))
        columns = {
            self.id or "row": ids,
            "segment": np.append(self.ids, np.int32(-1))[labels],  # -1 for a row left out
            "distance": distances,
            "outlier": far,
        }
        if any(self.names):
            columns["segment_name"] = pa.array(self.names, pa.string()).take(
                pa.array(labels, mask=labels < 0)
            )
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(columns),
            sink,
            use_dictionary=["segment", "segment_name"],
            compression={"segment": "snappy"},
        )
        part = self.folder / f"assignments/part-{chunk.start:013d}.parquet"
        part.write(sink.getvalue(), flush=False)  # publishing flushes them all at once


def label_rows(
    rows: Rows, model: Any, fences: np.ndarray | None, names: dict[int, str], folder: Location
) -> tuple[Totals, Sample]:
    listener.get().stage("labelling")
    labelling = _Labelling(rows, model, fences, names, folder, rows.origin.id_column)
    totals = rows.reduce_input(labelling, labelling.merge, records=True)
    if not totals.sizes.any():
        raise no_rows(rows.origin)
    return totals, labelling.strata.finish(totals.sample)
