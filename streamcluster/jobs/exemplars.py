"""Each segment's rows that are nearest its centre, gathered while the rows are labelled."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.errors import InputError
from streamcluster.indexes.base import Assignment
from streamcluster.kernels.least import least_by_label
from streamcluster.layouts.base import Layout
from streamcluster.sources.base import Chunk
from streamcluster.storage.location import Location

_USUAL, _USUAL_IN_ALL = 10, 300_000  # of a segment; and of all, which is 6 MB without columns
_COPIES = 5  # of the kept columns, while twice as many candidates are joined and thinned
_ALWAYS_FITS = 32 << 20  # bytes of kept columns
_MOST_VALUES = 1 << 20  # of all exemplars, beyond which the report shows only their ids
_SHOWN, _BRIEF, _LONG = 3, 60, 240  # rows; characters of each in a description and in the report


class Nearest(NamedTuple):
    """Sorted by label, distance and row number."""

    labels: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    columns: Any  # an Arrow table of the id and the carried columns, or None
    values: Any = None  # (rows, columns) in the input's units, for the report

    def take(self, which: np.ndarray) -> Nearest:
        columns = None if self.columns is None else self.columns.take(which)
        values = None if self.values is None else self.values[which]
        return Nearest(self.labels[which], self.distances[which], self.rows[which], columns, values)

    def renumbered(self, numbers: np.ndarray) -> Nearest:
        labels = numbers[self.labels]
        return self._replace(labels=labels).take(np.argsort(labels, kind="stable"))

    def ranks(self) -> np.ndarray:
        counts = np.bincount(self.labels)
        return np.arange(len(self.labels)) - (np.cumsum(counts) - counts)[self.labels]


def exemplars_each(layout: Layout, k: int) -> int:
    return layout.extras.exemplars or max(1, min(_USUAL, _USUAL_IN_ALL // k))


class Exemplars:
    """Parts stay in the order of their rows, so that a tie goes to the lower row number."""

    def __init__(self, layout: Layout, k: int) -> None:
        self.k, self.each, self._copied = k, exemplars_each(layout, k), layout.copied
        self._most = min(k * self.each, layout.rows.origin.n_rows)
        carries = self._copied is not None and self._copied.carried
        self._room = max(_ALWAYS_FITS, layout.rows.budget.limit // _COPIES) if carries else np.inf

    def pick(self, chunk: Chunk, found: Assignment, shown: list[np.ndarray]) -> list[Nearest]:
        """`shown` are blocks of (columns, rows), whose values the exemplars keep."""
        which = least_by_label(found.labels, found.distances, self.k + 1, self.each)
        which = which[found.labels[which] < self.k]  # noise has no exemplars
        rows = chunk.start + which if chunk.numbers is None else chunk.numbers[which]
        columns = self._copied.of(chunk.records.raw, which) if self._copied else None
        values = None
        if 0 < sum(map(len, shown)) * self._most <= _MOST_VALUES:
            values = np.hstack([block[:, which].T for block in shown], dtype=np.float64)
        return [Nearest(found.labels[which], found.distances[which], rows, columns, values)]

    def merge(self, a: list[Nearest], b: list[Nearest]) -> list[Nearest]:
        both = a + b
        nbytes = sum(part.columns.nbytes for part in both) if self._room < np.inf else 0
        is_small = sum(len(part.rows) for part in both) <= 2 * self._most
        return both if is_small and nbytes <= 2 * self._room else [self.finish(both)]

    def finish(self, parts: list[Nearest]) -> Nearest:
        *arrays, tables, blocks = zip(*parts, strict=True)
        labels, distances, rows = map(np.concatenate, arrays)
        columns = None
        if self._copied:
            import pyarrow as pa

            columns = pa.concat_tables(tables, promote_options="permissive")
        which = least_by_label(labels, distances, self.k, self.each)
        values = None if blocks[0] is None else np.concatenate(blocks)
        kept = Nearest(labels, distances, rows, columns, values).take(which)
        if kept.columns is not None and kept.columns.nbytes > self._room:
            raise InputError(
                f"The carried columns of {self._most:,} exemplars do not fit in memory: lower "
                "exemplars (--exemplars), carry less, or raise memory_limit."
            )
        return kept


def _arrow(values: np.ndarray) -> Any:
    """`pa.array` would import pandas, which takes longer than a small job on an array."""
    import pyarrow as pa

    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def write_exemplars(nearest: Nearest, ids: np.ndarray, layout: Layout, where: Location) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    own = {"segment": ids[nearest.labels], "rank": nearest.ranks().astype(np.int32)}
    own["distance"] = nearest.distances
    if not layout.id_column:
        own["row"] = nearest.rows
    names, arrays = list(own), list(map(_arrow, own.values()))
    if nearest.columns is not None:  # an id may be named `rank`
        names += ["input_rank" if n.lower() == "rank" else n for n in nearest.columns.column_names]
        arrays += nearest.columns.columns
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(arrays, names), sink, use_dictionary=False)
    where.write(sink.getvalue())


class Examples:
    """The first few exemplars of each segment, in words."""

    def __init__(self, nearest: Nearest, layout: Layout, k: int) -> None:
        own = nearest.take(np.flatnonzero(nearest.ranks() < _SHOWN))
        self._starts = own.labels.searchsorted(np.arange(k + 1)).tolist()
        self.key = layout.id_column or "row"
        keys = own.columns[self.key].to_pylist() if layout.id_column else own.rows.tolist()
        self._keys = [_cut(str(key), _BRIEF) for key in keys]
        self._texts = layout.copied.texts(own.columns, _LONG + 1) if layout.copied else {}
        # Of a title and a language, say, the longer tells more.
        self._telling = max(self._texts.values(), key=lambda t: sum(map(len, t)), default=None)
        self._values = own.values

    def _span(self, label: int) -> range:
        return range(self._starts[label], self._starts[label + 1])

    def phrase(self, label: int) -> str:
        if label == len(self._starts) - 1:
            return "like no segment"  # noise
        span, texts = self._span(label), self._telling
        if texts and (said := [f'"{_cut(texts[i], _BRIEF)}"' for i in span if texts[i].strip()]):
            return f"like {'; '.join(dict.fromkeys(said))}"
        return f"like {self.key} {', '.join(self._keys[i] for i in span)}" if span else "no rows"

    def rows(self, label: int) -> list[tuple[str, list[str], Any]]:
        """The id, the texts and any values of each."""
        return [
            (
                self._keys[i],
                [_cut(texts[i], _LONG) for texts in self._texts.values()],
                None if self._values is None else self._values[i],
            )
            for i in self._span(label)
        ]


def _cut(text: str, most: int) -> str:
    return " ".join(text[:most].split()) + "\N{HORIZONTAL ELLIPSIS}" * (len(text) > most)
