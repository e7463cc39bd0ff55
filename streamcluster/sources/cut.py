"""Smaller chunks, for results that are much wider than the rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived

BLOCK_BYTES = 48 << 20  # each piece reads its chunk anew, so ordinary ones should stay whole


class Cut(Derived):
    """Its parent's chunks, in pieces whose results, of `row_bytes` a row, stay small."""

    def __init__(self, parent: Source, row_bytes: int) -> None:
        super().__init__(parent)
        step = max(1, max(BLOCK_BYTES, parent.scratch_bytes) // row_bytes)
        starts = [np.arange(*ends, step) for ends in pairwise(parent.bounds)]
        self.bounds = np.concatenate([*starts, parent.bounds[-1:]])
        self._owners = np.repeat(np.arange(len(starts)), list(map(len, starts))).tolist()

    def needs(self, index: int) -> list[Any]:
        return self.parent.needs(self._owners[index])

    def parts(self, index: int, given: Given) -> Iterator[Chunk]:
        start, stop = self.bounds[index : index + 2].tolist()
        for part in self.parent.parts(self._owners[index], given):
            if part.start + len(part.X) > start:
                yield piece(part, max(0, start - part.start), stop - part.start)
            if part.start + len(part.X) >= stop:
                return


def piece(chunk: Chunk, start: int, stop: int) -> Chunk:
    """As `Chunk.part`, with the marks of the rows that are left out."""
    marks = None if chunk.left_out is None else chunk.left_out[start:stop]
    return chunk.part(start, stop)._replace(left_out=marks)
