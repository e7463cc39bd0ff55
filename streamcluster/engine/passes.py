"""The pass: apply a function to every chunk of a source, and merge the results in chunk order."""

import operator
import uuid
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from dask.task_spec import DataNode, Task, TaskRef

from streamcluster.engine.native import reusing_buffers
from streamcluster.engine.progress import listener
from streamcluster.engine.scheduling import as_task, on_threads, on_worker
from streamcluster.engine.shipping import run_with
from streamcluster.sources.base import Chunk, Place, Source

T = TypeVar("T")
_TASK_BYTES = 256 << 20  # a task reads at most this, so that progress shows and little is redone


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

    def over(self, chunks: Iterable[Chunk]) -> Any:
        return reduce(lambda total, chunk: self.add(chunk, total), chunks, None)


class Tasks(NamedTuple):
    graph: dict[Any, Any]
    chunks: dict[Any, range]  # that each reading task takes, by its key
    shared: str  # the key of the `Pass` itself


class Pass:
    """It travels to each worker once, however many tasks there are."""

    def __init__(self, source: Source, function: Callable[[Chunk], Any], merge: Any) -> None:
        self.source, self.function, self.merge = source, function, merge

    def tasks(self, name: str, group: int, suffix: tuple[int, ...] = ()) -> Tasks:
        """The source's own tasks, and one for each `group` of chunks."""
        shared, n_chunks = f"shared-{name}", self.source.n_chunks
        graph, chunks = {**self.source.graph(), shared: DataNode(shared, self)}, {}
        for number, start in enumerate(range(0, n_chunks, group)):
            key = (name, number, *suffix)
            chunks[key] = range(start, min(start + group, n_chunks))
            inputs = map(TaskRef, self._needs(chunks[key]))
            graph[key] = Task(key, Pass._read, TaskRef(shared), chunks[key], *inputs)
        return Tasks(graph, chunks, shared)

    def run(self, client: Any, threads: int) -> Any:
        """On a distributed client, or else on this many of Dask's threads."""
        source, decoded = self.source, self.source.place is Place.DECODED
        if client is None and not source.needs(0):
            if source.n_chunks == 1:  # not as a task, so that the function may use all cores
                return self._chunk(0, {})
            if threads == 1 and decoded:
                return self._read(range(source.n_chunks))
        token = uuid.uuid4().hex
        graph, chunks, shared = self.tasks(f"pass-{token}", chunks_a_task(source, threads))
        # Results wait in memory for their merge. Only where tasks are dear is that worth it.
        level, fan_in = list(chunks), 8 if client is not None or decoded else 2
        fan_in = 2 if isinstance(self.function, Running) else fan_in
        while len(level) > 1:
            parts = [level[i : i + fan_in] for i in range(0, len(level), fan_in)]
            level = [(f"merge-{token}", len(graph) + i) for i in range(len(parts))]
            for key, part in zip(level, parts, strict=True):
                graph[key] = Task(key, Pass._combine, TaskRef(shared), *map(TaskRef, part))
        done, report = 0, listener.get().rows

        def finished(key: Any) -> None:
            nonlocal done
            if key in chunks:
                done += int(source.bounds[chunks[key].stop] - source.bounds[chunks[key].start])
                report(done, source.n_rows)

        if client is None:
            width = len(chunks) if decoded else None
            return on_threads(graph, level[0], threads, finished, width)
        return run_with(client, graph, {shared: self}, level[0], list(chunks), finished)

    def _needs(self, indices: range) -> Iterable[Any]:
        return dict.fromkeys(key for i in indices for key in self.source.needs(i))

    def _chunk(self, index: int, given: dict[Any, Any]) -> Any:
        return fold(self.merge, map(self.function, self.source.parts(index, given)))

    def _read(self, indices: range, *inputs: Any) -> Any:
        given = dict(zip(self._needs(indices), inputs, strict=True))
        with reusing_buffers() if on_worker() else nullcontext():
            if isinstance(self.function, Running):
                parts = (part for i in indices for part in self.source.parts(i, given))
                return as_task(self.function.over, parts)
            return as_task(fold, self.merge, (self._chunk(i, given) for i in indices))

    def _combine(self, *results: Any) -> Any:
        return fold(self.merge, results)
