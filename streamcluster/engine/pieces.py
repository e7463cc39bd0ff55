"""Share work among cores and chunks so that its sums repeat bit for bit."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from streamcluster.engine.memory import Budget
from streamcluster.engine.passes import add_each, fold
from streamcluster.engine.rows import Rows, join, search_work
from streamcluster.engine.scheduling import in_parallel, local_threads
from streamcluster.sources.base import Chunk
from streamcluster.sources.memory import Decoded
from streamcluster.sources.sparse.rows import SparseRows

_Sums = tuple[Any, ...]
_TASK_WORK = 15_000_000  # multiply-adds that repay starting a task
_LEAST_ROWS = 4096  # that repay a further piece's own sums


def _pieces(n: int, d: int, k: int) -> int:
    """A power of two that follows from the shape alone.

    Tasks start one after another, so the best number of them grows as the root of the work.
    """
    tasks = search_work(n, d, k) // _TASK_WORK
    if tasks < 2 or n < 2:
        return 1
    return 1 << max(2, min(math.isqrt(tasks), n // _LEAST_ROWS)).bit_length() - 1


def _pieces_a_task(pieces: int) -> int:
    """A power of two, so that each task adds up a subtree of `fold`."""
    return max(1, pieces >> (local_threads() - 1).bit_length())


def held(chunk: Chunk, n_centers: int = 1, labels: bool = False) -> Rows:
    """Rows in memory, in pieces if a search of `n_centers` is worth sharing."""
    n, width = chunk.X.shape
    if isinstance(chunk.X, SparseRows):
        width = len(chunk.X.data) // max(1, n)
    pieces = _pieces(n, width, n_centers)
    source = Decoded(chunk, -(-len(chunk.X) // pieces))
    source.group = _pieces_a_task(pieces)
    return Rows(source, Budget(None), cache=False, labels=labels)


def sum_in_pieces(function: Callable[[slice], _Sums], n: int, d: int, n_centers: int) -> _Sums:
    """As a pass over `held` rows, for a function of slices of n rows."""
    parts = _slices(n, _pieces(n, d, n_centers))
    step = _pieces_a_task(len(parts))

    def task(first: int) -> _Sums:
        return fold(add_each, map(function, parts[first : first + step]))

    return fold(add_each, in_parallel(task, range(0, len(parts), step)))


def in_slices[T](function: Callable[[slice], T], n: int, work_each: int) -> list[T]:
    """Share n things among the cores, for a function whose results do not depend on the split."""
    count = max(1, min(n, local_threads(), n * work_each // _TASK_WORK))
    return in_parallel(function, _slices(n, count))


def _slices(n: int, count: int) -> list[slice]:
    return [slice(i * n // count, (i + 1) * n // count) for i in range(count)]


class _Span(NamedTuple):
    start: int
    size: int
    content: Any  # the rows of less than a tile, or the sums of a power of two of tiles


TILE_KINDS = (_Span, Chunk)  # the named tuples that such a pass saves, for `Loop.resuming`


def sum_in_tiles(rows: Rows, function: Callable[[Chunk], _Sums], size: int) -> _Sums:
    """One pass that adds up a function of every `size` rows, in one tree for any chunking."""
    spans = rows.reduce(partial(_spans_of, function, size), partial(_extended, function, size))
    return reduce(add_each, (s.content if s.size >= size else function(s.content) for s in spans))


def _spans_of(function: Callable[[Chunk], _Sums], size: int, chunk: Chunk) -> list[_Span]:
    n, spans = len(chunk.X), list[_Span]()
    for start in range(-(chunk.start % size), n, size):
        part = chunk.part(max(start, 0), start + size)
        # The copy lets go of the chunk.
        content = function(part) if len(part.X) == size else join([part[:2]], part.start)
        spans = _extended(function, size, spans, [_Span(part.start, len(part.X), content)])
    return spans


def _extended(
    function: Callable[[Chunk], _Sums], size: int, spans: list[_Span], later: list[_Span]
) -> list[_Span]:
    spans = list(spans)
    for span in later:
        if spans and span.start % size:
            before = spans.pop()
            tile = join([before.content[:2], span.content[:2]], before.start)
            span = _Span(before.start, len(tile.X), function(tile) if len(tile.X) == size else tile)
        while spans and spans[-1].size == span.size >= size and span.start // span.size % 2:
            before = spans.pop()
            span = _Span(before.start, 2 * span.size, add_each(before.content, span.content))
        spans.append(span)
    return spans
