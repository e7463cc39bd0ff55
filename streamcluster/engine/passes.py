"""The pass: apply a function to every chunk of a source, and merge the results in chunk order."""

import math
import operator
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any, NamedTuple

from dask.task_spec import DataNode, Task, TaskRef

from streamcluster.engine.native import reusing_buffers
from streamcluster.engine.progress import Counter
from streamcluster.engine.scheduling import as_task, on_threads, on_worker
from streamcluster.engine.shipping import run_with
from streamcluster.sources.base import Chunk, Place, Source

_TASK_BYTES = 256 << 20  # a task reads at most this, so that progress shows and little is redone


def fold[T](merge: Callable[[T, T], T], items: Iterable[T]) -> T:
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


def add_each(a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, ...]:
    """Merge tuples of sums and lists."""
    return tuple(map(operator.add, a, b, strict=True))


def chunks_a_task(source: Source, threads: int) -> int:
    """A power of two that leaves a few tasks for every thread."""
    if source.group:
        return source.group
    chunk_bytes = max(1, source.nbytes // source.n_chunks)
    most = min(source.n_chunks // (4 * threads), _TASK_BYTES // chunk_bytes)
    return 1 << max(0, most.bit_length() - 1)


class Running(NamedTuple):
    """A function of a chunk and of the result for the chunks before it in its task, if any."""

    add: Callable[[Chunk, Any], Any]

    def __call__(self, chunk: Chunk) -> Any:
        return self.add(chunk, None)

    def over(self, chunks: Iterable[Chunk], total: Any = None) -> Any:
        return reduce(lambda total, chunk: self.add(chunk, total), chunks, total)


class Tasks(NamedTuple):
    graph: dict[Any, Any]
    chunks: dict[Any, range]  # that each reading task takes, by its key
    shared: str  # the key of the `Pass` itself


class Pass:
    """It travels to each worker once, however many tasks there are."""

    def __init__(self, source: Source, function: Callable[[Chunk], Any], merge: Any) -> None:
        self.source, self.function, self.merge = source, function, merge
        self._count: Counter | None = None  # in this process, where it can go by chunks

    def tasks(self, name: str, group: int, suffix: tuple[int, ...] = ()) -> Tasks:
        """The source's own tasks, and one for each `group` of chunks."""
        shared = f"shared-{name}"
        graph, chunks = {**self.source.graph(), shared: DataNode(shared, self)}, {}
        for number, span in enumerate(self._spans(group)):
            chunks[key := (name, number, *suffix)] = span
            inputs = map(TaskRef, self._needs(span))
            graph[key] = Task(key, Pass._read, TaskRef(shared), span, *inputs)
        return Tasks(graph, chunks, shared)

    def is_one_task(self, client: Any, threads: int) -> bool:
        here = client is None and not self.source.needs(0)
        return here and threads == 1 and self.source.place is Place.DECODED

    def run(self, client: Any, threads: int, seconds: float = math.inf) -> Any:
        """On a distributed client, or else on this many of Dask's threads.

        A cluster's tasks that end after so many `seconds` do not count as progress.
        """
        source, decoded = self.source, self.source.place is Place.DECODED
        if client is None and source.n_chunks == 1 and not source.needs(0) and not source.part_rows:
            return self._chunk(0, {})  # not as a task, so that the function may use all cores
        alone = self.is_one_task(client, threads)
        group = source.n_chunks if alone else chunks_a_task(source, threads)
        spans = self._spans(group)
        count = Counter(source.n_rows - sum(map(self._n_rows, spans)), source.n_rows)
        self._count = count if client is None else None
        if client is None and source.n_chunks == 1 and not source.needs(0):
            return self._chunk(0, {})
        if alone and len(spans) == 1:
            return self._read(spans[0])
        token, ends = uuid.uuid4().hex, time.monotonic() + seconds
        graph, chunks, shared = self.tasks(f"pass-{token}", group)
        # Results wait in memory for their merge. Only where tasks are dear is that worth it.
        level, fan_in = list(chunks), 8 if client is not None or decoded else 2
        fan_in = 2 if isinstance(self.function, Running) else fan_in
        while len(level) > 1:
            parts = [level[i : i + fan_in] for i in range(0, len(level), fan_in)]
            level = [(f"merge-{token}", len(graph) + i) for i in range(len(parts))]
            for key, part in zip(level, parts, strict=True):
                graph[key] = Task(key, type(self)._combine, TaskRef(shared), *map(TaskRef, part))
        if client is None:
            return on_threads(graph, level[0], threads, len(chunks) if decoded else None)

        def finished(key: Any) -> None:
            if key in chunks and time.monotonic() < ends:
                count.add(self._n_rows(chunks[key]))

        return run_with(client, graph, {shared: self}, level[0], list(chunks), finished)

    def _spans(self, group: int) -> list[range]:
        chunks = range(self.source.n_chunks)
        return [chunks[start : start + group] for start in chunks[::group]]

    def _n_rows(self, indices: range) -> int:
        return int(self.source.bounds[indices.stop] - self.source.bounds[indices.start])

    def _needs(self, indices: range) -> Iterable[Any]:
        return dict.fromkeys(key for i in indices for key in self.source.needs(i))

    def _parts(self, index: int, given: dict[Any, Any]) -> Iterator[Chunk]:
        for part in self.source.parts(index, given):
            yield part
            if self._count is not None:
                self._count.add(part.X.shape[0])

    def _chunk(self, index: int, given: dict[Any, Any]) -> Any:
        return fold(self.merge, map(self.function, self._parts(index, given)))

    def _read(self, indices: range, *inputs: Any) -> Any:
        given = dict(zip(self._needs(indices), inputs, strict=True))
        with reusing_buffers() if on_worker() else nullcontext():
            return as_task(self._over, indices, given)

    def _over(self, indices: range, given: dict[Any, Any]) -> Any:
        if isinstance(self.function, Running):
            return self.function.over(part for i in indices for part in self._parts(i, given))
        return fold(self.merge, (self._chunk(i, given) for i in indices))

    def _combine(self, *results: Any) -> Any:
        return fold(self.merge, results)
