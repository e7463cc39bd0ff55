"""A pass that outlives a kill. It runs in rounds, and saves what it has after each but the last."""

import copy
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.passes import Pass, Running, chunks_a_task
from streamcluster.engine.scheduling import on_worker
from streamcluster.sources.base import Chunk, Source
from streamcluster.storage.unfinished import Unfinished

ROUND_SECONDS = 25.0  # about what a kill costs. A shorter pass has one round, and saves nothing.
_WORK_TO_SAVING = 10  # rounds lengthen where saving is slow

# The result for the chunks from one number up to another. All are subtrees of `fold`, but for
# the running total of an unfinished task.
Piece = tuple[int, int, Any]


class Reached(NamedTuple):
    bounds: np.ndarray  # of the source
    group: int  # the chunks of a task
    pieces: list[Piece]


def continues(unfinished: Unfinished, source: Source) -> bool:
    """Whether what was saved is of these very chunks."""
    if unfinished.state is None:
        return False
    bounds, group, _ = unfinished.state
    return np.array_equal(bounds, source.bounds) and source.group in (0, group)


def _joined(merge: Callable[[Any, Any], Any], pieces: Iterable[Piece]) -> list[Piece]:
    """With the two halves of each subtree merged."""
    stack: list[Piece] = []
    for start, stop, value in pieces:
        # A right half starts at an odd multiple of its length.
        while (size := stop - start) == start & -start and stack:
            if stack[-1][:2] != (start - size, start):
                break
            start, value = stack[-1][0], merge(stack.pop()[2], value)
        stack.append((start, stop, value))
    return stack


class _Round(Pass):
    """Its tasks give pieces, and begin no chunk once the time is up."""

    def __init__(self, job: Pass, reached: Reached, seconds: float) -> None:
        super().__init__(job.source, job.function, job.merge)
        self.seconds, self._ends = seconds, 0.0
        self._left: list[range] = []
        self._begun: dict[int, list[Piece]] = {}  # by the chunk that a task goes on with
        for start in range(0, self.source.n_chunks, reached.group):
            stop = min(start + reached.group, self.source.n_chunks)
            own = [piece for piece in reached.pieces if piece[0] < stop and piece[1] > start]
            if (first := own[-1][1] if own else start) < stop:
                self._left.append(range(first, stop))
                self._begun[first] = own

    def untouched(self, pieces: list[Piece]) -> list[Piece]:
        """Those that no task takes over."""
        taken = {piece[0] for own in self._begun.values() for piece in own}
        return [piece for piece in pieces if piece[0] not in taken]

    def _spans(self, group: int) -> list[range]:
        return self._left

    def _has_time(self) -> bool:
        """Each process counts from its first chunk, since their clocks may differ."""
        if self._ends:
            return time.monotonic() < self._ends
        self._ends = time.monotonic() + self.seconds
        return True

    def _over(self, indices: range, given: dict[Any, Any]) -> list[Piece]:
        pieces = self._begun[indices.start]
        if on_worker():  # a task may run twice, and a running total is changed in place
            pieces = copy.deepcopy(pieces)
        for i in indices:
            if not self._has_time():
                break
            if isinstance(self.function, Running):
                start, _, total = pieces[0] if pieces else (i, i, None)
                pieces = [(start, i + 1, self.function.over(self._parts(i, given), total))]
            else:
                pieces = _joined(self.merge, [*pieces, (i, i + 1, self._chunk(i, given))])
        return pieces

    def _combine(self, *results: Any) -> list[Piece]:
        return _joined(self.merge, (piece for pieces in results for piece in pieces))


def run_in_rounds(
    source: Source,
    function: Callable[[Chunk], Any],
    merge: Any,
    client: Any,
    threads: int,
    unfinished: Unfinished,
) -> Any:
    """The result of `Pass.run`, bit for bit. `function` must leave nothing in memory but that."""
    job = Pass(source, function, merge)
    # Each round would compute all that is left of a Dask collection.
    if source.n_chunks == 1 or (source.needs(0) and not source.group):
        return job.run(client, threads)
    reached = Reached(source.bounds, chunks_a_task(source, threads), [])
    if job.is_one_task(client, threads):
        reached = reached._replace(group=1 << source.n_chunks.bit_length())
    if continues(unfinished, source):
        reached = Reached(*unfinished.state)
    unfinished.state, seconds = None, ROUND_SECONDS
    while _n_done(reached) < source.n_chunks:
        this = _Round(job, reached, seconds)
        pieces = this.untouched(reached.pieces) + this.run(client, threads, seconds)
        reached = reached._replace(pieces=_joined(merge, sorted(pieces, key=lambda own: own[0])))
        del this, pieces
        if _n_done(reached) < source.n_chunks or (unfinished.lasting and unfinished.is_stored):
            began = time.monotonic()
            unfinished.save(tuple(reached))
            seconds = max(ROUND_SECONDS, _WORK_TO_SAVING * (time.monotonic() - began))
    result = reached.pieces.pop()[2]
    while reached.pieces:
        result = merge(reached.pieces.pop()[2], result)
    return result


def _n_done(reached: Reached) -> int:
    return sum(stop - start for start, stop, _ in reached.pieces)
