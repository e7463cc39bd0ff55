"""The pass: reduce or map a function over all chunks of a source."""

import operator
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from streamcluster.engine.caching import DiskCache, LocalCache, OnWorkers
from streamcluster.engine.cluster import check_workers
from streamcluster.engine.memory import Budget, disk_can_hold
from streamcluster.engine.progress import listener
from streamcluster.engine.scheduling import as_task, local_threads, on_cluster, on_threads
from streamcluster.sources.base import Chunk, Source
from streamcluster.sources.derived import Mapped
from streamcluster.sources.memory import Decoded

T = TypeVar("T")
_FAN_IN = 8
_MOST_LABELS = 8_000_000  # kept for rows that are not, so that memory stays flat
_TASK_BYTES = 256 << 20  # a task reads at most this, so that progress shows and little is redone
_TASK_WORK = 15_000_000  # multiply-adds that repay starting a task


def fold(merge: Callable[[T, T], T], items: Iterable[T]) -> T:
    """Merge in a balanced binary tree, holding one result a level.

    Aligned groups of 2^i items are subtrees, so sums repeat bit for bit however the chunks are
    shared among tasks.
    """
    stack: list[T] = []
    for count, item in enumerate(items, 1):
        while count % 2 == 0:
            item, count = merge(stack.pop(), item), count // 2
        stack.append(item)
    result = stack.pop()
    while stack:
        result = merge(stack.pop(), result)
    return result


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Merge tuples of sums and lists."""
    return tuple(map(operator.add, a, b))


class _Job:
    """What a pass does. It travels to each worker once, however many tasks there are."""

    def __init__(self, source: Source, function: Callable[[Chunk], Any], merge: Any) -> None:
        self.source, self.function, self.merge = source, function, merge

    def run(self, indices: range, *inputs: Any) -> Any:
        keys = dict.fromkeys(key for i in indices for key in self.source.needs(i))
        given = dict(zip(keys, inputs, strict=True))
        results = (
            fold(self.merge, map(self.function, self.source.parts(i, given))) for i in indices
        )
        return as_task(fold, self.merge, results)

    def combine(self, *results: Any) -> Any:
        return fold(self.merge, results)

    def graph(self, name: str, group: int) -> tuple[dict[Any, Any], dict[Any, range]]:
        """The source's tasks and one for each `group` of chunks, with those chunks by key."""
        source, job = self.source, f"job-{uuid.uuid4().hex}"
        graph, groups = {**source.graph(), job: DataNode(job, self)}, {}
        for number, start in enumerate(range(0, source.n_chunks, group)):
            key, indices = (name, number), range(start, min(start + group, source.n_chunks))
            inputs = map(TaskRef, dict.fromkeys(k for i in indices for k in source.needs(i)))
            graph[key], groups[key] = Task(key, _Job.run, TaskRef(job), indices, *inputs), indices
        self.key = job
        return graph, groups


def _listed(function: Callable[[Chunk], T], chunk: Chunk) -> list[T]:
    return [function(chunk)]


def _pick(numbers: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
    first, last = np.searchsorted(numbers, [chunk.start, chunk.start + len(chunk.X)])
    picked = numbers[first:last] - chunk.start
    return chunk.X.take(picked, axis=0), None if chunk.weights is None else chunk.weights[picked]


def join(parts: list[tuple[np.ndarray, np.ndarray | None]]) -> Chunk:
    """Pieces of rows and their weights as one chunk."""
    X, weights = zip(*parts, strict=True)
    return Chunk(np.concatenate(X), None if weights[0] is None else np.concatenate(weights), 0)


def pieces_for(n: int, d: int, n_centers: int) -> int:
    """Among how many cores a search is worth sharing."""
    return min(CPU_COUNT, max(1, n * (d + 8) * (n_centers + 16) // _TASK_WORK))


def _bare(chunk: Chunk) -> Chunk:
    return chunk._replace(records=None)


class Rows:
    """A source, and where its passes run.

    With `cache`, rows that fit the budget are decoded once and kept, on the workers if there is a
    cluster. Use it as a context manager to release them.
    """

    def __init__(self, source: Source, budget: Budget, cache: bool = True) -> None:
        self.origin, self.source, self.budget = source, source, budget
        self.n_rows, self.n_features, self.dtype = source.n_rows, source.n_features, source.dtype
        self.client = None if source.local else budget.client
        if self.client is not None and not budget.checked:
            check_workers(self.client, source.locations())
            budget.checked = True
        self.passes = 0  # reads of the source itself
        self._parent: Rows | None = None
        self._recipe: Any = None
        self._counter: Rows | None = None
        self._children: list[Rows] = []
        self.cached = isinstance(source, Decoded)
        wanted = cache and not self.cached
        self._caching = wanted and (
            source.resident or budget.reserve(source, self.client is not None)
        )
        self._spilling = (
            wanted
            and not self._caching
            and source.spills
            and self.client is None
            and disk_can_hold(source.nbytes)
        )

    @classmethod
    def of(cls, chunk: Chunk, n_centers: int = 1) -> "Rows":
        """Rows in memory, split among the cores if a search of `n_centers` is worth it."""
        step = -(-len(chunk.X) // pieces_for(len(chunk.X), chunk.X.shape[1], n_centers))
        return cls(Decoded(chunk, step), Budget(None))

    def __enter__(self) -> "Rows":
        return self

    def __exit__(self, *error: Any) -> None:
        for child in self._children:
            child.__exit__()
        if isinstance(self.source, OnWorkers):
            self.source.release()
        self.source, self.cached, self._caching = self.origin, False, False

    @property
    def in_memory(self) -> bool:
        """Whether this process holds, or after one pass will hold, all rows."""
        return self.client is None and (self._caching or isinstance(self.source, Decoded))

    @property
    def can_hold_labels(self) -> bool:
        """Whether this process may keep every label, which spares a pass to recompute them."""
        if self.origin.given_in_memory or self.in_memory:
            return True
        return self.client is None and self.n_rows <= _MOST_LABELS

    def derive(
        self, function: Callable[[Chunk], np.ndarray], n_features: int, dtype: Any
    ) -> "Rows":
        """The rows that a function makes of these, kept too if they fit."""
        child = Rows(Mapped(self.origin, function, n_features, dtype), self.budget)
        child._parent, child._recipe = self, (function, n_features, dtype)
        self._children.append(child)
        return child

    def reduce(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        """One pass: apply a function to every chunk, and merge the results in chunk order."""
        if self._parent is not None and not self.cached:
            self.source = Mapped(
                self._parent.source, *self._recipe
            )  # the parent may be cached by now
        if self._caching and self.client is not None:
            self._persist()
        filling: Any = (
            LocalCache(self.source)
            if self._caching
            else DiskCache(self.source)
            if self._spilling
            else None
        )
        job = _Job(filling or self.source, function, merge)
        if self.client is None and job.source.n_chunks == 1 and not job.source.needs(0):
            result = fold(merge, map(function, job.source.parts(0, {})))
        else:
            result = self._run(job)
        self._count_pass()
        if filling is not None:
            self.source, self.cached = filling.decoded(), True
            self._caching = self._spilling = False
        return result

    def collect(self, function: Callable[[Chunk], T]) -> list[T]:
        """One pass: every chunk's result, in order."""
        return self.reduce(partial(_listed, function), operator.add)

    def take(self, numbers: np.ndarray) -> Chunk:
        """One pass: the rows with these rising numbers."""
        if self.in_memory:
            return self.whole().select(numbers)
        if self.client is not None:
            return join(self.collect(partial(_pick, numbers)))
        X, weights = np.empty((len(numbers), self.n_features), self.dtype), np.empty(len(numbers))

        def fill(chunk: Chunk) -> bool:
            first = np.searchsorted(numbers, chunk.start)
            picked, masses = _pick(numbers, chunk)
            X[first : first + len(picked)] = picked
            weights[first : first + len(picked)] = 1 if masses is None else masses
            return masses is not None

        return Chunk(X, weights if self.reduce(fill, max) else None, 0)

    def whole(self) -> Chunk:
        """All rows as one chunk, without a copy, for rows that are `in_memory`."""
        if not self.cached:
            self.collect(len)
        assert isinstance(self.source, Decoded)
        return self.source.whole

    def with_records(self) -> "Rows":
        """These rows straight from their source, so that a table's chunks have their records."""
        if self.origin.features is None:
            return self
        again = Rows(self.origin, self.budget, cache=False)
        again._counter = self
        return again

    def weights(self) -> np.ndarray | None:
        """Of all rows, for results that are in this process already."""
        if self.in_memory:
            return self.whole().weights
        parts = self.collect(operator.attrgetter("weights"))
        return None if parts[0] is None else np.concatenate(parts)

    def lazy(self, function: Callable[[Chunk], np.ndarray], dtype: Any, width: int = 0) -> Any:
        """A Dask array of per-row results that reads the source, if unchanged, when computed."""
        import dask.array

        name, source = f"streamcluster-{uuid.uuid4().hex}", self.origin
        job = _Job(source, function, _stacked)
        graph, groups = job.graph(name, 1)
        graph[f"{job.key}-data"] = DataNode(f"{job.key}-data", job)
        graph[job.key] = Task(job.key, _verified, TaskRef(f"{job.key}-data"))
        if width:
            graph |= {(*key, 0): graph.pop(key).substitute({}, key=(*key, 0)) for key in groups}
        chunks = (tuple(np.diff(source.bounds).tolist()), *[(width,)] * bool(width))
        return dask.array.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def gather(
        self, function: Callable[[Chunk], np.ndarray], dtype: Any, width: int = 0
    ) -> np.ndarray:
        """One pass: per-row results as one array in this process."""
        if self.client is not None or self.source.n_chunks == 1:
            parts = self.collect(function)
            return (np.concatenate(parts) if parts[1:] else parts[0]).astype(dtype, copy=False)
        out = np.empty((self.n_rows, width) if width else self.n_rows, dtype)
        step = max(1024, (1 << 18) // max(1, width))  # results stay in the cache until copied

        def fill(chunk: Chunk) -> None:
            for part in chunk.tiles(step):
                out[part.start : part.start + len(part.X)] = function(part)

        self.collect(fill)
        return out

    def wrap(self, values: np.ndarray) -> Any:
        """Per-row results that are already known, as `lazy` would give them."""
        import dask.array

        name = f"streamcluster-{uuid.uuid4().hex}"
        parts = np.split(values, self.origin.bounds[1:-1])
        keys = [(name, i, *[0] * (values.ndim - 1)) for i in range(len(parts))]
        graph = {key: DataNode(key, part) for key, part in zip(keys, parts, strict=True)}
        return dask.array.Array(
            graph, name, (tuple(map(len, parts)), *zip(values.shape[1:])), meta=values[:0]
        )

    def _count_pass(self) -> None:
        if not self.cached:
            (self._counter or self).passes += 1
            if self._parent is not None:
                self._parent._count_pass()

    def _threads(self) -> int:
        if self.client is not None:
            return max(1, sum(self.client.nthreads().values()))
        return self.budget.threads(
            self.source, local_threads() * (4 if self.source.remote and local_threads() > 1 else 1)
        )

    def _group(self, source: Source, threads: int) -> int:
        """Chunks a task: a power of two that leaves a few tasks for every thread."""
        if source.group:
            return source.group
        chunk_bytes = max(1, source.nbytes // source.n_chunks)
        most = min(source.n_chunks // (4 * threads), _TASK_BYTES // chunk_bytes)
        return 1 << max(0, most.bit_length() - 1)

    def _run(self, job: _Job) -> Any:
        source, threads, token = job.source, self._threads(), uuid.uuid4().hex
        if threads == 1 and isinstance(source, Decoded):
            return job.run(range(source.n_chunks))
        graph, groups = job.graph(f"pass-{token}", self._group(source, threads))
        level = list(groups)
        while len(level) > 1:
            parts = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [(f"merge-{token}", len(graph) + i) for i in range(len(parts))]
            for key, part in zip(level, parts, strict=True):
                graph[key] = Task(key, _Job.combine, TaskRef(job.key), *map(TaskRef, part))
        done, report = 0, listener.get().rows

        def finished(key: Any) -> None:
            nonlocal done
            if key in groups:
                done += int(source.bounds[groups[key].stop] - source.bounds[groups[key].start])
                report(done, source.n_rows)

        if self.client is None:
            return on_threads(graph, level[0], threads, finished)
        return on_cluster(self.client, graph, level[0], list(groups), finished)

    def _persist(self) -> None:
        assert self.client is not None
        group = self._group(self.source, self._threads())
        job = _Job(self.source, partial(_listed, _bare), operator.add)
        graph, groups = job.graph(f"rows-{uuid.uuid4().hex}", group)
        futures = self.client.get(graph, list(groups), sync=False)
        self._count_pass()
        self.source, self.cached, self._caching = (
            OnWorkers(self.source, futures, group),
            True,
            False,
        )


def _stacked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([a, b])


def _verified(job: _Job) -> _Job:
    job.source.verify()
    return job
