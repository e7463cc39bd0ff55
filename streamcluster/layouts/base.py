"""Results with an entry for each row: NumPy arrays for input in memory, else Dask arrays."""

import copy
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from streamcluster.engine.memory import Budget
from streamcluster.engine.passes import Pass
from streamcluster.engine.rows import Rows
from streamcluster.engine.shipping import shipped
from streamcluster.indexes.base import Index
from streamcluster.sources.base import Chunk, Place, Source, checked_chunk, spread
from streamcluster.sources.cut import Cut, piece
from streamcluster.sources.dask_array import OwnThreads
from streamcluster.sources.memory import Decoded
from streamcluster.storage.location import Location

RowFunction = Callable[[Chunk], np.ndarray]
_WORTH_FUSING = 10_000  # rows, from which a separate check for bad values adds half the time
_LARGE_GRAPH = 9_000_000  # bytes, near which Dask warns. Below, results outlive their cluster.


TOP_VALUES = 1 << 19  # of a `top` result that are made at once, and in a stored chunk


class RowResults(NamedTuple):
    """A job's, for all rows of a chunk, even those left out. None where `Extras` has no such."""

    labels: np.ndarray  # the segments' numbers
    distances: np.ndarray
    outliers: np.ndarray
    probabilities: np.ndarray | None = None
    top_labels: np.ndarray | None = None  # each row's nearest segments
    top_distances: np.ndarray | None = None

    def part(self, rows: slice) -> RowResults:
        return RowResults._make(None if own is None else own[rows] for own in self)


class Extras(NamedTuple):
    """What a job writes beside each row's segment."""

    top: int = 0
    exemplars: int | None = None
    probabilities: bool = False
    described: Any = None  # a table's columns that are only totalled

    @property
    def arrays(self) -> list[str]:
        """The fields of `RowResults` that are stored for an array or a cube."""
        optional = ["probabilities"] if self.probabilities else []
        optional += ["top_labels", "top_distances"] if self.top else []
        return ["labels", "distances", *optional]


class Writer(ABC):
    """Writes a job's result for every row, on the workers."""

    @abstractmethod
    def write(self, chunk: Chunk, results: RowResults) -> Any:
        """Returns what must wait for `merge`."""

    def merge(self, a: Any, b: Any) -> Any:
        return None


class Layout(ABC):
    """A row that is left out gets -1 or NaN."""

    features: Any = None  # a table's
    id_column: str | None = None
    copied: Any = None  # a table's id and carried columns, if it has any
    extras = Extras()

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def with_extras(self, extras: Extras) -> Self:
        twin = copy.copy(self)
        twin.extras = extras
        return twin

    @abstractmethod
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        """Into a run's folder. Segments may have `names`. If `resumed`, some rows are there."""

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        """Give segment i the number `numbers[i]`, in a run that is being written."""
        raise NotImplementedError

    def finish(self, folder: Location, ids: np.ndarray, names: dict[int, str]) -> dict[str, Any]:
        """Once every row has its last segment. Returns what the summary says of the files."""
        return {}

    def overview(self, folder: Location, summary: dict[str, Any]) -> Any:
        """A finished map, at the size of a picture."""
        return None

    def ids_at(self, numbers: np.ndarray) -> list[Any] | None:
        """Of some rows of the input, if it has ids."""
        return None

    def map(self, function: RowFunction, dtype: Any, width: int = 0, dim: str = "cluster") -> Any:
        """A value for each row, or `width` along `dim`. Stored input is read on demand."""
        rows, none = self.rows, np.empty((0, width) if width else 0, dtype)
        source = rows.origin
        if source.place <= (Place.MEMORY if rows.budget.client is None else Place.PROCESS):
            if source.place is Place.PROCESS and width:
                purpose = f"No worker can read {source.name}, and holding its results here"
                rows.require(source.n_rows * width * none.itemsize, purpose, "ingest it first")
            return _as_given(source, _gathered(rows, function, none))
        if width:
            source = Cut(source, width * none.itemsize)
        name = f"streamcluster-{uuid.uuid4().hex}"
        job = Pass(source, partial(Chunk.map, function=function, none=none), _stacked)
        graph, _, shared = job.tasks(name, 1, (0,) if width else ())
        given = f"given-{name}"
        graph[shared] = Task(shared, _verified, TaskRef(given))
        if rows.client is None:
            graph[given] = DataNode(given, job)
        else:
            graph |= shipped(rows.client, given, job, _LARGE_GRAPH, everywhere=True)
        return _dask_array(source, graph, name, none)

    def known(self, values: np.ndarray, dim: str = "cluster") -> Any:
        """As `map`, for results that this process has for the clustered rows."""
        if (left_out := self.rows.left_out) is not None:
            values = spread(values, left_out.kept(0, self.rows.origin.n_rows))
        return _as_given(self.rows.origin, values)

    def nearest(self, index: Index, n: int) -> tuple[Any, Any]:
        """Both results of `Index.nearest`, from one search."""
        both = Layout.map(self, partial(_side_by_side, index, n), np.float64, 2 * n)
        labels = np.fmax(both[:, :n], -1).astype(np.int32)  # NaN marks a row that is left out
        distances = both[:, n:].astype(self.rows.dtype)
        if not isinstance(both, np.ndarray):
            labels.__dask_scheduler__ = distances.__dask_scheduler__ = OwnThreads()
        return self._shaped(labels, "rank"), self._shaped(distances, "rank")

    def _shaped(self, flat: Any, dim: str) -> Any:
        return flat

    def labels(self, index: Index) -> Any:
        source = self.rows.origin
        if source.ready is None or source.n_rows < _WORTH_FUSING:
            return self.map(index.labels, np.int32)
        labels = np.empty(source.n_rows, np.int32)

        def fill(chunk: Chunk) -> None:
            own = labels[chunk.start : chunk.start + len(chunk.X)]
            if not index.label_unchecked(chunk.X, own):
                own[:] = checked_chunk(chunk.X, source, chunk.start).map(index.labels, own[:0])

        unchecked = Decoded(Chunk(source.ready, None, 0), int(source.bounds[1]))
        Rows(unchecked, Budget(None), cache=False).collect(fill)
        return labels


def _side_by_side(index: Index, n: int, chunk: Chunk) -> np.ndarray:
    return np.hstack(index.nearest(chunk, n), dtype=np.float64)


def _as_given(source: Source, values: np.ndarray) -> Any:
    if source.place <= Place.MEMORY:
        return values
    name, graph = f"streamcluster-{uuid.uuid4().hex}", {}
    for number, part in enumerate(np.split(values, source.bounds[1:-1])):
        key = (name, number, 0)[: values.ndim + 1]
        graph[key] = DataNode(key, part)
    return _dask_array(source, graph, name, values[:0])


def _gathered(rows: Rows, function: RowFunction, none: np.ndarray) -> np.ndarray:
    if rows.source.n_chunks == rows.origin.n_chunks == 1:
        mapped = partial(Chunk.map, function=function, none=none)
        return rows.reduce_input(mapped, _stacked).astype(none.dtype, copy=False)
    out = np.empty((rows.origin.n_rows, *none.shape[1:]), none.dtype)
    step = max(256, (1 << 18) // out[0].size)  # results stay in the cache until copied

    def fill(chunk: Chunk) -> None:
        for start in range(0, len(chunk.X), step):
            part = piece(chunk, start, start + step)
            out[part.start : part.start + len(part.X)] = part.map(function, none)

    rows.reduce_input(fill, lambda *_: None)
    return out


def _dask_array(source: Source, graph: dict[Any, Any], name: str, meta: np.ndarray) -> Any:
    import dask.array

    chunks = (tuple(np.diff(source.bounds).tolist()), *zip(meta.shape[1:]))
    array = dask.array.Array(graph, name, chunks, meta=meta)
    array.__dask_scheduler__ = OwnThreads()
    return array


def _stacked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([a, b])


def _verified(job: Pass) -> Pass:
    job.source.verify()
    return job
