"""Rows that are not clustered.

Algorithms never meet them: they see the other rows, numbered as if those were all. So a fit equals
that of the input with these rows removed by hand.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import CHUNK_ROWS, Chunk, Given, Source, changed
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import REASONS

log = logging.getLogger(__name__)
# Of one chunk: its first row, a bit for each row that is left out, and their counts by reason.
Marks = tuple[int, np.ndarray, np.ndarray]


class RowsLeftOut(Exception):
    """The first pass found rows to leave out, so what was planned for all rows must start again."""


class LeftOut(NamedTuple):
    """Which rows of the input are left out, whatever its chunking."""

    bits: np.ndarray  # packed, one a row
    counts: np.ndarray  # by the codes of `REASONS`

    @classmethod
    def of(cls, marks: list[Marks], n_rows: int) -> LeftOut:
        bits = np.zeros(-(-n_rows // 8), np.uint8)
        for start, own, _ in marks:
            bits[start // 8 :][: len(own)] |= own
        return cls(bits, np.sum([counts for *_, counts in marks], axis=0))

    def kept(self, start: int, stop: int) -> np.ndarray:
        """A mask over some rows of the input."""
        bits = np.unpackbits(self.bits[start // 8 : -(-stop // 8)])
        return bits[start % 8 :][: stop - start] == 0

    def kept_before(self, row: int) -> int:
        """The number that a row of the input has among those that stay."""
        whole = row // 8
        gone = int(np.bitwise_count(self.bits[:whole]).sum())
        return 8 * whole - gone + int(self.kept(8 * whole, row).sum())

    def stretches(self, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """The same mask in pieces, each with its first row: a cube can be one chunk."""
        return (
            (at, self.kept(at, min(stop, at + CHUNK_ROWS))) for at in range(start, stop, CHUNK_ROWS)
        )


def no_rows(source: Source, some_values: bool = False) -> InputError:
    advice = " gaps='fill' (--gaps fill) keeps rows that have some values." * some_values
    return InputError(
        f"{source.name} has no row to cluster: every one is left out for its gaps.{advice}"
    )


def marks_of(chunk: Chunk) -> Marks:
    """Of a chunk that leaves rows out."""
    aligned = np.r_[np.zeros(chunk.start % 8, bool), np.asarray(chunk.left_out) > 0]
    return chunk.start, np.packbits(aligned), count_reasons(chunk)


def count_reasons(chunk: Chunk) -> np.ndarray:
    """The rows that a chunk leaves out, by the codes of `REASONS`."""
    codes = np.zeros(0, np.uint8) if chunk.left_out is None else chunk.left_out
    return np.bincount(codes[codes > 0], minlength=len(REASONS))


def by_reason(counts: np.ndarray, source: Source) -> dict[str, int]:
    """With the lines of its files that are not rows at all."""
    found = dict(source.passed_over())
    for reason, count in zip(REASONS, counts.tolist(), strict=True):
        found[reason] = found.get(reason, 0) + count
    return {reason: count for reason, count in found.items() if count}


def warn_of(left_out: dict[str, int]) -> None:
    if left_out:
        log.warning("Rows left out: %s.", ", ".join(f"{n:,} {why}" for why, n in left_out.items()))


@dataclass(frozen=True)
class Watching:
    """A first pass, which gives its result only if no row turns out to be left out."""

    function: Callable[[Chunk], Any]
    merge_results: Callable[[Any, Any], Any]

    def __call__(self, chunk: Chunk) -> tuple[Any, list[Marks]]:
        if chunk.left_out is None:
            return self.function(chunk), []
        return None, [marks_of(chunk)]

    def add(self, chunk: Chunk, total: Any) -> tuple[Any, list[Marks]]:
        """For a `Running` function."""
        result, marks = total or (None, [])
        if chunk.left_out is not None:
            return None, marks + self(chunk)[1]
        running: Any = self.function
        return None if marks else running.add(chunk, result), marks

    def merge(self, a: Any, b: Any) -> tuple[Any, list[Marks]]:
        marks = a[1] + b[1]
        return None if marks else self.merge_results(a[0], b[0]), marks


class Kept(Derived):
    """The rows that stay, numbered from 0. A chunk in which none does is not read again."""

    def __init__(self, parent: Source, left_out: LeftOut) -> None:
        super().__init__(parent)
        spans = zip(parent.bounds[:-1], parent.bounds[1:], strict=True)
        sizes = np.array(
            [sum(np.count_nonzero(own) for _, own in left_out.stretches(*span)) for span in spans]
        )
        self._chunks, self.is_projected = np.flatnonzero(sizes).tolist(), False
        self.bounds = np.cumsum([0, *sizes[self._chunks]])

    def surveyed(self) -> None:
        """What a survey found is in its parent's numbering."""

    def needs(self, index: int) -> list[Any]:
        return self.parent.needs(self._chunks[index])

    def parts(self, index: int, given: Given) -> Iterator[Chunk]:
        start, stop = self.bounds[index : index + 2].tolist()
        for whole in self.parent.parts(self._chunks[index], given):
            part = whole._replace(given=None).kept()
            if start + len(part.X) > stop:
                raise changed(self.name)
            if len(part.X):
                yield part._replace(start=start, numbers=None)
            start += len(part.X)
        if start < stop:
            raise changed(self.name)
