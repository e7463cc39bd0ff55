"""A job's results for a table: Parquet files in which each id stands beside its segment."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import in_parallel
from streamcluster.layouts.base import Layout, RowResults, Writer
from streamcluster.layouts.copied import Copied
from streamcluster.sources.base import Chunk
from streamcluster.storage.location import Location
from streamcluster.storage.runs import IN_ASSIGNMENTS

_BATCH_ROWS = 16_384  # that Arrow encodes at once; its usual 1024 cost more in calls


class TableLayout(Layout):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        table = rows.origin.featured()
        self.features, self.id_column = table.features, table.id_column
        carried = tuple(name for name in table.table.carried if name != self.id_column)
        self.copied = Copied(self.id_column, carried) if self.id_column or carried else None

    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        table = self.rows.origin.featured().table  # whose carried columns the fit did not read
        described = self.extras.described.names if self.extras.described else ()
        table.wanted = list(dict.fromkeys([*table.wanted, *table.carried, *described]))
        return _Assignments(folder / "assignments", self.id_column, names, self.copied)

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        parts = folder / "assignments"
        carried = self.copied.carried if self.copied else ()
        names = filter(IN_ASSIGNMENTS.fullmatch, parts.files())
        in_parallel(partial(_renumber, numbers, carried), [parts / name for name in names])

    def ids_at(self, numbers: np.ndarray) -> list[Any] | None:
        if not self.id_column:
            return None
        function = partial(_ids_at, self.id_column, numbers)
        ids = self.rows.reduce_input(function, operator.or_, records=True)
        return [ids[number] for number in numbers.tolist()]


def _ids_at(column: str, numbers: np.ndarray, chunk: Chunk) -> dict[int, Any]:
    """By row number, as values that JSON can hold."""
    inside = numbers[(numbers >= chunk.start) & (numbers < chunk.start + len(chunk.X))]
    ids = chunk.records.raw[column].take(inside - chunk.start).to_pylist()
    plain = [value if isinstance(value, int | float | None) else str(value) for value in ids]
    return dict(zip(inside.tolist(), plain, strict=True))


@dataclass(frozen=True)
class _Assignments(Writer):
    folder: Location
    id_column: str | None
    names: dict[int, str]
    copied: Copied | None

    def write(self, chunk: Chunk, results: RowResults) -> None:
        # The id comes from the very records that were labelled, so it cannot meet another's
        # segment.
        copied: Any = self.copied and self.copied.of(chunk.records.raw)
        carried = self.copied.carried if self.copied else ()
        columns = {
            self.id_column or "row": copied[0] if self.id_column else chunk.row_numbers(),
            "segment": results.labels,
            "distance": results.distances,
            "outlier": results.outliers,
        }
        if results.probabilities is not None:
            columns["probability"] = results.probabilities
        if any(self.names.values()):
            places = pc.index_in(results.labels, pa.array(self.names, pa.int32()))
            columns["segment_name"] = pa.array(self.names.values(), pa.string()).take(places)
        top = {"top_segments": results.top_labels, "top_distances": results.top_distances}
        for name, values in top.items():
            if values is not None:
                columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        columns |= {name: copied[name] for name in carried}
        _write(pa.table(columns), carried, self.folder / f"part-{chunk.start:013d}.parquet")


def _write(assignments: pa.Table, carried: tuple[str, ...], part: Location) -> None:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(
        assignments,
        sink,
        use_dictionary=["segment", "segment_name"],
        compression=dict.fromkeys(["segment", *carried], "snappy"),
        # Queries skip parts by these. Every part has nearly the whole range of the others.
        write_statistics=[assignments.column_names[0], "segment", *carried],
        write_batch_size=_BATCH_ROWS,
    )
    part.write(sink.getvalue(), flush=False)  # publishing flushes them all at once


def _renumber(numbers: np.ndarray, carried: tuple[str, ...], part: Location) -> None:
    """Of a part in which every row has a segment, and none a name."""
    import pyarrow.parquet as pq

    table = pq.ParquetFile(pa.py_buffer(part.read())).read(use_threads=False)
    for name in {"segment", "top_segments"}.intersection(table.column_names).difference(carried):
        old = table[name].combine_chunks()
        if name == "segment":
            new = pa.array(numbers[old.to_numpy()], old.type)
        else:
            new = pa.FixedSizeListArray.from_arrays(numbers[old.values.to_numpy()], type=old.type)
        table = table.set_column(table.column_names.index(name), name, new)
    _write(table, carried, part)
