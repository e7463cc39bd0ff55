"""One pass for all that a preparation must learn: the rows left out, the moments of the others, and
the features that a cube never has.

A chunk cannot know which features the whole cube lacks. So it sets aside those that it lacks
itself, and says how many it has. If the whole has more, each of its rows had a gap after all.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.components.moments import moments_for
from streamcluster.engine.left_out import LeftOut, Marks, count_reasons, marks_of, no_rows
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.engine.surveyed import Surveyed
from streamcluster.kernels.gaps import mark_seen
from streamcluster.preparation.step import Request
from streamcluster.sources.base import Chunk, Place, Source
from streamcluster.sources.cubes.complete import Complete
from streamcluster.sources.derived import without_zeros
from streamcluster.sources.gaps import EMPTY, INCOMPLETE, REASONS, Gaps


class _Part(NamedTuple):
    start: int
    n_rows: int
    n_seen: int
    marks: Marks | None
    n_empty: int  # rows without any value


class _Findings(NamedTuple):
    seen: np.ndarray  # the features that have a value
    parts: list[_Part]
    n_seen: int  # by the fullest parts
    moments: Any  # of those parts

    def merge(self, other: _Findings) -> _Findings:
        best = max(self.n_seen, other.n_seen)
        first, *rest = [own.moments for own in (self, other) if own.n_seen == best]
        moments = first + rest[0] if rest and first is not None else first
        return _Findings(self.seen | other.seen, self.parts + other.parts, best, moments)


def _of_chunk(
    moments: Callable[[Chunk], Any] | None, cube: Source | None, skips_zeros: bool, chunk: Chunk
) -> _Findings:
    seen = np.full(chunk.X.shape[1], cube is None)
    if cube is not None:
        mark_seen(chunk.X, seen)
        chunk = _among(seen, cube, chunk, whole=moments is not None)
    n_empty = int(count_reasons(chunk)[EMPTY])
    chunk = without_zeros(chunk) if skips_zeros else chunk
    marks, n_seen = None if chunk.left_out is None else marks_of(chunk), int(seen.sum())
    part = _Part(chunk.start, len(chunk.X), n_seen, marks, n_empty)
    return _Findings(seen, [part], n_seen, moments(chunk.kept()) if moments else None)


def _among(seen: np.ndarray, cube: Source, chunk: Chunk, whole: bool) -> Chunk:
    """With the gaps of the `seen` features dealt with. If `whole`, the others stay, as zeros."""
    found = Complete(cube, np.flatnonzero(seen) if seen.any() else None, Gaps()).change(
        chunk, 0, {}
    )
    if not whole or found.X.shape == chunk.X.shape:
        return found
    X = np.zeros_like(chunk.X)
    X[:, seen] = found.X
    return found._replace(X=X)


def _marks(part: _Part, n_seen: int) -> Marks | None:
    if part.n_seen == n_seen:
        return part.marks
    counts = np.zeros(len(REASONS), int)
    counts[EMPTY] = part.n_empty
    counts[INCOMPLETE] = part.n_rows - counts[EMPTY]
    bits = np.packbits(np.arange(-(part.start % 8), part.n_rows) >= 0)
    return part.start, bits, counts


def _survey(source: Source, request: Request, cube: Source | None) -> tuple[Surveyed, np.ndarray]:
    listener.get().stage("surveying")
    budget = request.budget
    # Rows that are kept here are kept once more, prepared. A table's records are too large.
    here = request.cache and budget.client is None and source.place > Place.MEMORY
    found = Surveyed(source, here and not source.featured() and budget.reserve_twice(source))
    skips_zeros = request.skips_zeros and not request.centers_rows
    function = partial(
        _of_chunk, moments_for(request.settings, source.n_features), cube, skips_zeros
    )
    with one_blas_thread():
        findings = Rows(found, budget, cache=False).reduce_input(function, _Findings.merge)
    columns = np.flatnonzero(findings.seen)
    if marks := [own for part in findings.parts if (own := _marks(part, len(columns)))]:
        found.left_out = LeftOut.of(marks, source.n_rows)
        if found.left_out.counts.sum() == source.n_rows:
            raise no_rows(source, some_values=bool(found.left_out.counts[INCOMPLETE]))
    moments, whole = findings.moments, len(columns) == source.n_features
    found.moments, found.is_done = (
        moments if whole or moments is None else moments.take(columns),
        True,
    )
    return found, columns


def surveyed(source: Source, request: Request) -> Source:
    """The same rows, with `surveyed()` true of them. The pass is made at most once."""
    return source if source.surveyed() else _survey(source, request, None)[0]


def surveyed_cube(source: Source, request: Request) -> tuple[Surveyed, np.ndarray]:
    """For rows whose gaps are NaN. With the features that have a value somewhere."""
    return _survey(source, request, source)
