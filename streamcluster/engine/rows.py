"""A source bound to where its passes run, and to the cache that spares reading it again."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from streamcluster.engine.caching import DiskCache, LocalCache, OnWorkers, cache_for
from streamcluster.engine.cluster import check_workers
from streamcluster.engine.left_out import Kept, LeftOut, RowsLeftOut, Watching, by_reason, no_rows
from streamcluster.engine.memory import Budget
from streamcluster.engine.passes import Pass
from streamcluster.engine.scheduling import local_threads
from streamcluster.sources.base import Chunk, Place, Source
from streamcluster.sources.derived import Mapped
from streamcluster.sources.gaps import REASONS
from streamcluster.sources.memory import Decoded

T = TypeVar("T")
_MOST_LABELS = 8_000_000  # kept for rows that are not, so that memory stays flat


def search_work(n: int, d: int, k: int) -> int:
    """In multiply-adds. Comparing a score costs what 8 columns do, and moving a row 16 centres."""
    return n * (d + 8) * (k + 16)


def join(parts: list[tuple[np.ndarray, np.ndarray | None]]) -> Chunk:
    """Pieces of rows and their weights as one chunk."""
    X, weights = zip(*parts, strict=True)
    return Chunk(np.concatenate(X), None if weights[0] is None else np.concatenate(weights), 0)


def _listed(function: Callable[[Chunk], T], chunk: Chunk) -> list[T]:
    return [function(chunk)]


def _pick(numbers: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
    first, last = np.searchsorted(numbers, [chunk.start, chunk.start + len(chunk.X)])
    picked = numbers[first:last] - chunk.start
    return chunk.X.take(picked, axis=0), None if chunk.weights is None else chunk.weights[picked]


class Rows:
    """The rows that an algorithm works on.

    With `cache`, rows that fit the budget are decoded once and kept, on the workers if there is a
    cluster. Use it as a context manager to release them.
    """

    def __init__(self, source: Source, budget: Budget, cache: bool = True) -> None:
        self.origin, self.budget = source, budget
        self.kept = source  # without the rows that are left out, once those are known
        self.source = source  # that, until a cache takes its place
        self.left_out: LeftOut | None = None
        self.counted = isinstance(source, Decoded)  # whether a pass has shown what is left out
        self.n_rows, self.n_features, self.dtype = source.n_rows, source.n_features, source.dtype
        self.client = budget.client if source.place >= Place.SHARED else None
        if self.client is not None and not budget.checked:
            check_workers(self.client, source.locations())
            budget.checked = True
        self.passes = 0  # reads of the origin
        self.in_job = False  # a job labels in a pass of its own, and nobody reads its warnings
        self._caching, self._held_before = cache, budget.held
        self._cache = cache_for(source, budget, self.client) if cache else None  # yet to be filled
        self._children: list[Rows] = []

    def __enter__(self) -> "Rows":
        return self

    def __exit__(self, *error: Any) -> None:
        for child in self._children:
            child.__exit__()
        self._drop_cache()

    def _drop_cache(self) -> None:
        if isinstance(self.source, OnWorkers):
            self.source.release()
        self.source, self._cache = self.kept, None

    def leave_out(self, left_out: LeftOut) -> None:
        """From now on, these rows of the origin are no part of the rows."""
        if left_out.counts.sum() == self.origin.n_rows:
            raise no_rows(self.origin)
        self.left_out, self.counted, self.kept = left_out, True, Kept(self.origin, left_out)
        self._drop_cache()
        self.n_rows, self.budget.held = self.kept.n_rows, self._held_before
        self._cache = cache_for(self.kept, self.budget, self.client) if self._caching else None

    def attempt(self, work: Callable[[], T]) -> T:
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
        for start, stop in pairwise(self.origin.bounds.tolist()):
            kept = np.flatnonzero(self.left_out.kept(start, stop))
            inside = (numbers >= before) & (numbers < before + len(kept))
            found[inside] = start + kept[numbers[inside] - before]
            before += len(kept)
        return found

    @property
    def in_memory(self) -> bool:
        """Whether this process holds, or after one pass will hold, all rows."""
        return self._cache is LocalCache or isinstance(self.source, Decoded)

    @property
    def can_hold_labels(self) -> bool:
        """Whether this process may keep every label, which spares a pass to recompute them."""
        few = self.client is None and self.n_rows <= _MOST_LABELS
        return not self.in_job and (few or self.origin.place <= Place.MEMORY or self.in_memory)

    def reduce(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        """One pass: apply a function to every chunk, and merge the results in chunk order."""
        source = self._next_source()
        if self._cache is OnWorkers:
            source = self.source = OnWorkers(source, self.client, self._threads(source))
            self._cache = None
        elif self._cache is not None:
            source = self._cache(source)
        if self.counted:
            result = self._run(source, function, merge)
        else:
            watching = Watching(function, merge)
            result, marks = self._run(source, watching, watching.merge)
            if marks:
                self.leave_out(LeftOut.of(marks, self.origin.n_rows))
                raise RowsLeftOut
            self.counted = True
        if isinstance(source, LocalCache | DiskCache):
            self.source, self._cache = source.decoded(), None
        return result

    def reduce_input(
        self, function: Callable[[Chunk], T], merge: Callable[[T, T], T], records: bool = False
    ) -> T:
        """As `reduce`, over the origin's chunks, in which the rows left out are only marked.

        With `records`, a table's chunks have theirs.
        """
        if self.counted and self.left_out is None and not (records and self.origin.features):
            return self.reduce(function, merge)
        self.passes += 1
        return self._run(self.origin, function, merge)

    def _run(self, source: Source, function: Callable[[Chunk], Any], merge: Any) -> Any:
        return Pass(source, function, merge).run(self.client, self._threads(source))

    def collect(self, function: Callable[[Chunk], T]) -> list[T]:
        """One pass: every chunk's result, in order."""
        return self.reduce(partial(_listed, function), operator.add)

    def take(self, numbers: np.ndarray) -> Chunk:
        """One pass: the rows with these rising numbers."""
        if self.in_memory:
            return self.whole().select(numbers)
        if self.client is not None:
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
        if self._cache is LocalCache:
            self.collect(len)
        if isinstance(self.source, Decoded):
            return self.source.whole
        return self.take(np.arange(self.n_rows))

    def weights(self) -> np.ndarray | None:
        """Of all rows, for results that are in this process already."""
        parts = self.collect(operator.attrgetter("weights"))
        return None if parts[0] is None else np.concatenate(parts)

    def derive(self, function: Callable[[Chunk], np.ndarray], width: int, dtype: Any) -> "Rows":
        """The rows that a function makes of these, kept too if they fit."""
        self._children.append(
            _MappedRows(self, partial(Mapped, function=function, n_features=width, dtype=dtype))
        )
        return self._children[-1]

    def _next_source(self) -> Source:
        """What a pass is about to read."""
        self.passes += self.source is self.kept
        return self.source

    def _threads(self, source: Source) -> int:
        if self.client is not None:
            return max(1, sum(self.client.nthreads().values()))
        if source.n_chunks == 1 and source.place is Place.DECODED:
            return 1
        cores = local_threads()
        return self.budget.threads(
            source, 4 * cores if source.place is Place.REMOTE and cores > 1 else cores
        )


class _MappedRows(Rows):
    """Made from the parent's cache, once it has one."""

    def __init__(self, parent: Rows, mapped: Callable[[Source], Source]) -> None:
        super().__init__(mapped(parent.kept), parent.budget)
        self._parent, self._mapped, self.counted = parent, mapped, True

    def _next_source(self) -> Source:
        if self.source is not self.origin:
            return self.source
        return self._mapped(self._parent._next_source())
