"""A source bound to where its passes run, and to the cache that spares reading it again."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from streamcluster.engine.caching import Cache, LocalCache, SparseCache, cache_for, threads_of
from streamcluster.engine.cluster import check_workers
from streamcluster.engine.left_out import Kept, LeftOut, RowsLeftOut, Watching, by_reason, no_rows
from streamcluster.engine.memory import IN_FLIGHT, Budget
from streamcluster.engine.passes import Pass, Running
from streamcluster.engine.resuming import continues, run_in_rounds
from streamcluster.engine.scheduling import local_threads
from streamcluster.engine.shipping import on_one_worker
from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Place, Source
from streamcluster.sources.cut import Cut
from streamcluster.sources.derived import Mapped
from streamcluster.sources.gaps import REASONS
from streamcluster.sources.memory import Decoded
from streamcluster.storage.freed import release_freed
from streamcluster.storage.unfinished import Unfinished

_MOST_LABELS = 8_000_000  # kept for rows that are not, so that memory and graphs stay small
_WORTH_SENDING = 2e10  # a third of a second here, against about as long to go to a worker and back
_LARGE_SUMS = 16 << 20  # bytes, of which one for each level of a merge would be too many
_MOST_KEPT = 256 << 20  # bytes that a pass brings back, beyond which searching them is no saving


def search_work(n: int, d: int, k: int) -> int:
    """In multiply-adds. Comparing a score costs what 8 columns do, and moving a row 16 centres."""
    return n * (d + 8) * (k + 16)


def join(parts: list[tuple[np.ndarray, np.ndarray | None]], start: int = 0) -> Chunk:
    """Pieces of rows and their weights as one chunk."""
    X, weights = zip(*parts, strict=True)
    return Chunk(np.concatenate(X), None if weights[0] is None else np.concatenate(weights), start)


def _listed[T](function: Callable[[Chunk], T], chunk: Chunk) -> list[T]:
    return [function(chunk)]


def _pick(numbers: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
    first, last = np.searchsorted(numbers, [chunk.start, chunk.start + len(chunk.X)])
    picked = numbers[first:last] - chunk.start
    return chunk.X.take(picked, axis=0), None if chunk.weights is None else chunk.weights[picked]


class Rows:
    """The rows that an algorithm works on.

    With `cache`, rows that fit the budget are decoded once and kept, on the workers if there is a
    cluster. Use it as a context manager to release them. `labels` says whether the caller wants
    those that a fit finds on its way.
    """

    def __init__(
        self, source: Source, budget: Budget, cache: bool = True, labels: bool = False
    ) -> None:
        self.origin, self.budget = source, budget
        self._survey = source.surveyed()
        self.left_out: LeftOut | None = self._survey and self._survey.left_out
        # Whether a pass has shown what is left out.
        self._counted = isinstance(source, Decoded) or self._survey is not None
        self.n_features, self.dtype = source.n_features, source.dtype
        self.client = budget.client if source.place >= Place.SHARED else None
        if self.client is not None and not budget.checked:
            check_workers(self.client, source.locations())
            budget.checked = True
        self._caching, self._wants_labels, self._held_before = cache, labels, budget.held
        self._children: list[Rows] = []
        self.unfinished: Unfinished | None = None  # where the next pass saves its progress
        self._start_from(source if self.left_out is None else Kept(source, self.left_out))

    def _start_from(self, kept: Source) -> None:
        self._cache = cache_for(kept, self.budget, self.client) if self._caching else None
        self.source: Source = kept if self._cache is None else self._cache  # of the next pass
        self.n_rows, self._reads_input = kept.n_rows, True

    def __enter__(self) -> Rows:
        return self

    def __exit__(self, *error: Any) -> None:
        for child in self._children:
            child.__exit__()
        if self._survey is not None:
            self._survey.release()
        if self._cache is not None:
            self._cache.release()
            self.source, self._cache, self._reads_input = self._cache.parent, None, True

    def leave_out(self, left_out: LeftOut) -> None:
        """From now on, these rows of the origin are no part of the rows."""
        if left_out.counts.sum() == self.origin.n_rows:
            raise no_rows(self.origin)
        self.__exit__()
        self.left_out, self._counted, self.budget.held = left_out, True, self._held_before
        self._start_from(Kept(self.origin, left_out))

    def attempt[T](self, work: Callable[[], T]) -> T:
        """Run work that makes passes, and once more if the first finds rows to leave out.

        Input without gaps thus pays nothing for counting them.
        """
        try:
            return work()
        except RowsLeftOut:
            pass
        return work()

    def reasons(self) -> dict[str, int]:
        """How many rows are left out, and why."""
        none = np.zeros(len(REASONS), int)
        return by_reason(none if self.left_out is None else self.left_out.counts, self.origin)

    def input_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Where a few of these rows are in the origin."""
        if self.left_out is None:
            return numbers
        found, before = numbers.copy(), 0
        for start, mask in self.left_out.stretches(0, self.origin.n_rows):
            kept = np.flatnonzero(mask)
            inside = (numbers >= before) & (numbers < before + len(kept))
            found[inside] = start + kept[numbers[inside] - before]
            before += len(kept)
        return found

    @property
    def in_memory(self) -> bool:
        """Whether this process holds, or after one pass will hold, all rows."""
        return isinstance(self.source, LocalCache | SparseCache | Decoded)

    @property
    def keeps_results(self) -> bool:
        """Whether the caller wants results for each row, and in memory, as the input is."""
        return self._wants_labels and self.origin.place <= Place.MEMORY

    @property
    def keeps_labels(self) -> bool:
        """Whether a pass should bring back every label, which spares a pass to recompute them."""
        few = self.n_rows <= (_MOST_LABELS if self.client is None else _MOST_LABELS // 4)
        return self.keeps_results or (self._wants_labels and (few or self.in_memory))

    def room_to_keep(self, wanted: int) -> int:
        """How many bytes of rows a pass may bring back, up to `wanted`."""
        most = _MOST_KEPT if self.client is None else _MOST_KEPT // 8
        # A third of what is spare: they arrive in pieces, are joined, and sit beside labels.
        return self.budget.spare(3 * min(most, wanted)) // 3

    def make_room(self, nbytes: int) -> None:
        """Stream the rows instead of keeping them here, if they leave less than this to spare."""
        if self._cache is not None and self.client is None and self.budget.spare(nbytes) < nbytes:
            self.__exit__()
            self._caching, self.budget.held = False, self._held_before

    def require(self, nbytes: int, purpose: str, remedy: str) -> None:
        """Refuse a stage between passes that must hold more than the limit allows."""
        if nbytes > self.budget.spare(nbytes) + IN_FLIGHT:
            raise InputError(
                f"{purpose} takes {(nbytes + self.budget.held) / 1e9:.1f} GB, but memory_limit is "
                f"{self.budget.limit / 1e9:.3g} GB. Raise that, or {remedy}."
            )

    def reduce[T](self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        """One pass: apply a function to every chunk, and merge the results in chunk order."""
        source, unfinished, self.unfinished = self.source, self.unfinished, None
        if unfinished is not None and unfinished.state is not None and self._is_filling:
            self.collect(len)  # the chunks that are passed over would be holes in the cache
            parent: Source = source.parent  # type: ignore[attr-defined]
            source = self.source if continues(unfinished, self.source) else parent
        if self._counted and unfinished is None:
            return self._read(source, function, merge, None)
        watching: Any = Watching(function, merge)
        watched = Running(watching.add) if isinstance(function, Running) else watching
        self._count_pass(self._reads_input)
        result, marks = self._run(source, watched, watching.merge, unfinished)
        if marks:
            self.leave_out(LeftOut.of(marks, self.origin.n_rows))
            raise RowsLeftOut
        self._counted = True
        self._hand_on(source)
        return result

    def _count_pass(self, from_origin: bool) -> None:
        self.budget.passes += from_origin and not (self._survey and self._survey.holds_rows)

    @property
    def _is_filling(self) -> bool:
        return isinstance(self.source, Cache) and self._reads_input

    def _read(self, source: Source, function: Any, merge: Any, unfinished: Any) -> Any:
        self._count_pass(self._reads_input)
        result = self._run(source, function, merge, unfinished)
        self._hand_on(source)
        return result

    def _hand_on(self, source: Source) -> None:
        if isinstance(source, Cache):
            self.source, self._reads_input = source.filled(), False

    def accumulate[T](
        self, function: Callable[[Chunk, T | None], T], merge: Callable[[T, T], T]
    ) -> T:
        """As `reduce`, for results too large to make for every chunk: a task adds to its own.

        Unlike the others, such sums differ in their last bits with the number of threads.
        """
        running: Any = Running(function)
        return self.reduce(running, merge)

    @property
    def merges_once(self) -> bool:
        """If so, a merge may change what it is given. A cluster may run one twice."""
        return self.client is None

    @contextmanager
    def in_few_tasks(self, nbytes: int) -> Iterator[None]:
        """For a pass in which each task adds to sums of this size, which wait for their merge."""
        sources = {self.source: self.source.group, self.origin: self.origin.group}
        # A task holds all the Dask blocks that it needs at once.
        if self.client is None and nbytes > _LARGE_SUMS and not self.origin.needs(0):
            tasks = max(1, self.budget.spare(8 * nbytes) // nbytes // 2)
            for source in sources:  # a power of two, which makes up to twice as many
                source.group = 1 << (-(-source.n_chunks // tasks)).bit_length() - 1
            release_freed()
        try:
            yield
        finally:
            for source, group in sources.items():
                source.group = group
            if nbytes > _LARGE_SUMS:
                release_freed()

    def next_pass(self) -> Source:
        """For a pass that the engine arranges itself."""
        if not self._counted or self._is_filling:
            self.collect(len)
        self._count_pass(self._reads_input)
        return self.source

    def compute[T](self, function: Callable[[], T], work: float) -> T:
        """Work on a sample: on a worker, if there is one and so many multiply-adds repay that."""
        if self.client is None or work < _WORTH_SENDING:
            return function()
        return on_one_worker(self.client, function)

    def reduce_input[T](
        self,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        records: bool = False,
        unfinished: Unfinished | None = None,
    ) -> T:
        """As `reduce`, over the origin's chunks, in which the rows left out are only marked.

        With `records`, a table's chunks have theirs, and projected chunks have `given`.
        """
        as_given = bool(records and (self.origin.featured() or self.origin.is_projected))
        if unfinished is not None and unfinished.state is not None:
            as_given |= continues(unfinished, self.origin)
            if self._is_filling and not as_given:  # it was saved by a pass over the cache
                self.attempt(partial(self.collect, len))
        if self._counted and self.left_out is None and not as_given:
            return self._read(self.source, function, merge, unfinished)
        self._count_pass(True)
        return self._run(self.origin, function, merge, unfinished)

    def _run(self, source: Source, function: Any, merge: Any, unfinished: Unfinished | None) -> Any:
        threads = self._threads(source)
        if unfinished is None:
            return Pass(source, function, merge).run(self.client, threads)
        return run_in_rounds(source, function, merge, self.client, threads, unfinished)

    def collect[T](self, function: Callable[[Chunk], T]) -> list[T]:
        """One pass: every chunk's result, in order."""
        return self.reduce(partial(_listed, function), operator.add)

    def take(self, numbers: np.ndarray) -> Chunk:
        """One pass: the rows with these rising numbers."""
        if self.in_memory:
            return self.whole().select(numbers)
        if self.client is not None or self.origin.is_sparse:
            return join(self.collect(partial(_pick, numbers)))
        X = np.empty((len(numbers), self.n_features), self.dtype)
        weights = np.empty(len(numbers))

        def fill(chunk: Chunk) -> bool:
            first = np.searchsorted(numbers, chunk.start)
            picked, masses = _pick(numbers, chunk)
            X[first : first + len(picked)] = picked
            weights[first : first + len(picked)] = 1 if masses is None else masses
            return masses is not None

        return Chunk(X, weights if self.reduce(fill, max) else None, 0)

    def whole(self) -> Chunk:
        """All rows as one chunk; without a copy if they are `in_memory`."""
        if isinstance(self.source, LocalCache | SparseCache):
            self.collect(len)
        if isinstance(self.source, Decoded):
            return self.source.whole
        return self.take(np.arange(self.n_rows))

    def weights(self) -> np.ndarray | None:
        """Of all rows, for results that are in this process already."""
        parts = self.collect(operator.attrgetter("weights"))
        return None if parts[0] is None else np.concatenate(parts)

    def gather(self, function: Callable[[Chunk], np.ndarray], width: int) -> np.ndarray:
        """One pass over rows in this process: `width` float64 values for each."""
        out = np.empty((self.n_rows, width))
        self.collect(lambda chunk: np.copyto(out[chunk.start :][: len(chunk.X)], function(chunk)))
        return out

    def derive(self, function: Callable[[Chunk], np.ndarray], width: int, dtype: Any) -> Rows:
        """After a first pass: the rows that a function makes of these, kept too if they fit."""
        mapped = Mapped(Cut(self.source, width * np.dtype(dtype).itemsize), function, width, dtype)
        child = Rows(mapped, self.budget, labels=self.keeps_labels)
        child._counted, child._reads_input = True, self._reads_input
        self._children.append(child)
        return child

    def _threads(self, source: Source) -> int:
        if self.client is not None:
            return threads_of(self.client)
        if source.n_chunks == 1 and source.place is Place.DECODED:
            return 1
        cores = local_threads()
        waits = source.place is Place.REMOTE and cores > 1
        return self.budget.threads(source, 4 * cores if waits else cores)
