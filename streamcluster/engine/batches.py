"""Mini-batches that are fair samples of all rows, however those are sorted or chunked.

One pass draws them all. They wait in memory, on the local disk or on the workers, and only where
there is no room for them do they cost further passes.
"""

import math
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from streamcluster.engine.passes import Pass, add_each, fold
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import as_task, on_cluster
from streamcluster.engine.shipping import run_with
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk
from streamcluster.storage.scratch import scratch_can_hold
from streamcluster.storage.shelf import Shelf

_BLOCK_BYTES = 32 << 20  # of a batch that are at hand at once
_DRAWN_BYTES = 128 << 20  # that a task draws, which a worker can spill as a whole
_WORTH_SHIPPING = 2e9  # multiply-adds in a step: the time of sending centres to workers and back
_MOST_ON_WORKERS = 256  # batches, each of which has a key for every drawing task
_MOST_FROM_WORKERS = 512 << 20

Annotate = Callable[[np.ndarray, np.ndarray], np.ndarray]  # X and positions give a uint16 row each


class Block(NamedTuple):
    """Some rows of a batch."""

    X: np.ndarray
    positions: np.ndarray  # in X
    weights: np.ndarray  # of these positions
    notes: np.ndarray | None  # likewise

    def columns(self) -> list[np.ndarray]:
        """A copy of just these rows, with what is known of each."""
        notes = [] if self.notes is None else [self.notes]
        return [self.X.take(self.positions, axis=0), self.weights, *notes]


class Step(NamedTuple):
    """`update(state, total)` follows the sum of `survey(state, blocks)` over some batches."""

    batches: range
    survey: Callable[[Any, Iterable[Block]], tuple[Any, ...]]
    update: Callable[[Any, tuple[Any, ...]], Any]


class Schedule(NamedTuple):
    """Rows fall into stretches, and a batch holds one row of each. No two batches share a row."""

    n_rows: int
    stretch: int  # its rows, and so the batches of an epoch
    n_batches: int  # that are drawn
    seed: int

    @staticmethod
    def of(n_rows: int, size: int, most_batches: int, seed: int) -> Schedule:
        stretch = -(-n_rows // size)
        return Schedule(n_rows, stretch, max(1, min(stretch, most_batches)), seed)

    @property
    def size(self) -> int:
        return -(-self.n_rows // self.stretch)

    def numbers(self, batches: range, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """For each batch, its rows from `start` to `stop`, and the place of the first in it."""
        length, first = self.stretch, start // self.stretch
        starts = np.arange(first * length, stop, length)
        offsets = (uniform(self.seed, first, len(starts)) * length).astype(np.int64)
        # Steps of the golden ratio spread the batches evenly over a stretch.
        stride = next(s for s in range(int(0.618 * length), 2 * length) if math.gcd(s, length) == 1)
        for batch in batches:
            places = offsets + batch * stride % length
            own = starts + places - length * (places >= length)
            before = int(own[0] < start)
            yield first + before, own[before : len(own) - (own[-1] >= stop)]


def _block(chunk: Chunk, positions: np.ndarray, annotate: Annotate | None) -> Block:
    weights = np.ones(len(positions)) if chunk.weights is None else chunk.weights[positions]
    return Block(chunk.X, positions, weights, annotate(chunk.X, positions) if annotate else None)


def _drawn(
    schedule: Schedule, batches: range, annotate: Annotate | None, chunk: Chunk
) -> list[tuple[int, int, list[np.ndarray]]]:
    """Each batch's share of a chunk: its number, its place in that, and rows, weights and notes."""
    places, numbers = zip(
        *schedule.numbers(batches, chunk.start, chunk.start + len(chunk.X)), strict=True
    )
    block = _block(chunk, np.concatenate(numbers) - chunk.start, annotate)
    columns = block.columns()
    edges = np.cumsum([0, *map(len, numbers)]).tolist()
    return [
        (batch, place, [column[start:stop] for column in columns])
        for batch, place, start, stop in zip(batches, places, edges, edges[1:], strict=False)
        if start < stop
    ]


def _as_block(columns: list[np.ndarray]) -> Block:
    X, weights, *notes = columns
    return Block(X, np.arange(len(X)), weights, notes[0] if notes else None)


class Batches:
    """Those of rows that are in memory, which are used in place. See `draw_batches`."""

    def __init__(self, rows: Rows, schedule: Schedule, annotate: Annotate | None) -> None:
        self.rows, self.schedule, self.annotate = rows, schedule, annotate
        self.client: Any = rows.client
        self._known: dict[int, Block] = {}

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *error: Any) -> None:
        self._known = {}

    def blocks(self, batch: int) -> Iterable[Block]:
        if batch not in self._known:
            ((_, numbers),) = self.schedule.numbers(range(batch, batch + 1), 0, self.rows.n_rows)
            block = _block(self.rows.whole(), numbers, self.annotate)
            if not self.annotate:
                return [block]
            self._known[batch] = block
        return [self._known[batch]]

    def run(self, state: Any, steps: list[Step]) -> Any:
        for step in steps:
            blocks = (block for batch in step.batches for block in self.blocks(batch))
            state = step.update(state, step.survey(state, blocks))
        return state

    def steps_at_once(self, n_steps: int) -> int:
        """Between two checkpoints."""
        return 1


class _Shelved(Batches):
    """Drawn into this process's memory or disk: all at once, or else as many as fit."""

    def __init__(self, rows: Rows, schedule: Schedule, annotate: Annotate | None) -> None:
        super().__init__(rows, schedule, annotate)
        self._row_bytes = rows.n_features * rows.dtype.itemsize
        each, self._held = schedule.size * (self._row_bytes + 32), range(0)
        room = rows.budget.spare(each * schedule.n_batches)
        if rows.client is not None:  # they arrive in pieces, and are then shelved
            room = min(room // 2, _MOST_FROM_WORKERS)
        self._at_once = max(1, room // each)
        self.all_fit = self._at_once >= schedule.n_batches
        self._on_disk = not self.all_fit and rows.client is None
        self._on_disk = self._on_disk and scratch_can_hold(each * schedule.n_batches)

    def __exit__(self, *error: Any) -> None:
        self._shelves: list[Shelf] = []

    def blocks(self, batch: int) -> Iterable[Block]:
        if batch not in self._held:
            count = self.schedule.n_batches
            some = range(batch, min(count, batch + self._at_once))
            self._fill(range(count) if self._on_disk or self.all_fit else some)
        first, step = (
            (batch - self._held.start) * self.schedule.size,
            _BLOCK_BYTES // self._row_bytes,
        )
        last = first + self._sizes[batch]
        for start in range(first, last, step + 1):
            yield _as_block([own.read(start, min(last, start + step + 1)) for own in self._shelves])

    def _fill(self, batches: range) -> None:
        rows, size, self._shelves = self.rows, self.schedule.size, []  # freed before the next come
        like = np.zeros((1, rows.n_features), rows.dtype)
        block = _block(Chunk(like, None, 0), np.zeros(1, np.int64), self.annotate)
        for column in block.columns():
            shelf = Shelf(len(batches) * size, column.shape[1:], column.dtype, self._on_disk)
            self._shelves.append(shelf)

        def shelve(pieces: list[Any]) -> np.ndarray:
            sizes = np.zeros(self.schedule.n_batches, int)
            for batch, place, columns in pieces:
                sizes[batch] += len(columns[0])
                for shelf, column in zip(self._shelves, columns, strict=True):
                    shelf.write((batch - batches.start) * size + place, column)
            return sizes

        draw = partial(_drawn, self.schedule, batches, self.annotate)
        if rows.client is None:
            self._sizes = rows.reduce(lambda chunk: shelve(draw(chunk)), operator.add)
        else:
            self._sizes = shelve(rows.reduce(draw, operator.add))
        self._held = batches


def _by_batch(pieces: list[Any]) -> dict[int, list[Block]]:
    """Each batch's pieces, joined."""
    grouped: dict[int, list[Any]] = {}
    for batch, _, columns in pieces:
        grouped.setdefault(batch, []).append(columns)
    return {
        batch: [_as_block(list(map(np.concatenate, zip(*own, strict=True))))]
        for batch, own in grouped.items()
    }


def _surveyed(step: Step, state: Any, *pieces: list[Block]) -> tuple[Any, ...]:
    return as_task(step.survey, state, [block for piece in pieces for block in piece])


def _updated(step: Step, state: Any, *totals: tuple[Any, ...]) -> Any:
    return as_task(step.update, state, fold(add_each, totals))


class _OnWorkers(Batches):
    """Each stays where it was drawn, and is drawn again if its worker dies. The state visits."""

    def __init__(self, rows: Rows, schedule: Schedule, annotate: Annotate | None) -> None:
        super().__init__(rows, schedule, annotate)
        client, source, name = self.client, rows.next_pass(), f"draw-{uuid.uuid4().hex}"
        batches, self._threads = range(schedule.n_batches), client.nthreads()
        drawn_bytes = source.nbytes * schedule.n_batches // schedule.stretch
        n_tasks = max(2 * sum(self._threads.values()), drawn_bytes // _DRAWN_BYTES)
        job = Pass(source, partial(_drawn, schedule, batches, annotate), operator.add)
        # The job stays in the graph, however large: it is needed again if a worker dies.
        graph, chunks, _ = job.tasks(name, source.group or -(-source.n_chunks // n_tasks))
        self._keys = [[(f"{name}-batch", b, i) for i in range(len(chunks))] for b in batches]
        for i, key in enumerate(chunks):
            joined = f"{name}-joined", i
            graph[joined] = Task(joined, _by_batch, TaskRef(key))
            for batch, keys in enumerate(self._keys):
                graph[keys[i]] = Task(keys[i], dict.get, TaskRef(joined), batch, ())
        wanted = [key for keys in self._keys for key in keys]
        self._futures = dict(zip(wanted, client.get(graph, wanted, sync=False), strict=True))

    def __exit__(self, *error: Any) -> None:
        for future in self._futures.values():
            future.release()

    def steps_at_once(self, n_steps: int) -> int:
        return -(-n_steps // 6)  # the state comes to this process and leaves it only so often

    def _shares(self, batches: range) -> list[list[Any]]:
        """The keys of some batches, split among the threads of the workers that hold them."""
        by_worker: dict[str, list[Any]] = {}
        for key in (key for batch in batches for key in self._keys[batch]):
            by_worker.setdefault(min(self._holders.get(key) or [""]), []).append(key)
        threads = {
            worker: min(len(keys), self._threads.get(worker, 1))
            for worker, keys in by_worker.items()
        }
        return [
            keys[i :: threads[own]] for own, keys in by_worker.items() for i in range(threads[own])
        ]

    def run(self, state: Any, steps: list[Step]) -> Any:
        client, name = self.client, f"step-{uuid.uuid4().hex}"
        firsts = self._keys[0]
        drawn = {name: Task(name, _nothing, *map(TaskRef, firsts))}
        on_cluster(client, {key: self._futures[key] for key in firsts} | drawn, name, [], _nothing)
        self._holders = client.who_has(list(self._futures.values()))
        graph: dict[Any, Any] = {}
        start = before = f"{name}-state", 0
        for t, step in enumerate(steps, 1):
            totals = []
            for i, keys in enumerate(self._shares(step.batches)):
                graph |= {key: self._futures[key] for key in keys}
                totals.append(key := (f"{name}-survey", t, i))
                graph[key] = Task(key, partial(_surveyed, step), *map(TaskRef, (before, *keys)))
            after = f"{name}-state", t
            graph[after] = Task(after, partial(_updated, step), *map(TaskRef, (before, *totals)))
            before = after
        return run_with(client, graph, {start: state}, before)


def _nothing(*inputs: Any) -> None:
    """A task that only waits for its inputs."""


def draw_batches(
    rows: Rows, schedule: Schedule, annotate: Annotate | None = None, work_a_row: float = 0
) -> Batches:
    """Use it as a context manager. `annotate` is called once for each row that is drawn.

    On a cluster, batches stay with the workers if `work_a_row`, in multiply-adds, repays that, or
    if they are too large to come here.
    """
    if rows.in_memory:
        return Batches(rows, schedule, annotate)
    here = _Shelved(rows, schedule, annotate)
    small = work_a_row * schedule.size < _WORTH_SHIPPING and here.all_fit
    if rows.client is None or not work_a_row or small or schedule.n_batches > _MOST_ON_WORKERS:
        return here
    return _OnWorkers(rows, schedule, annotate)
