"""A cube's rows with their gaps dealt with."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamcluster.sources.base import Chunk, Given, Source, checked_chunk
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import Gaps


class Complete(Derived):
    """Some `columns` of a source whose gaps are NaN. By default a row with any gap is left out."""

    def __init__(self, parent: Source, columns: np.ndarray | None, gaps: Gaps) -> None:
        super().__init__(parent)
        if columns is not None and np.array_equal(columns, np.arange(parent.n_features)):
            columns = None
        self._columns = columns
        if columns is not None:
            names = parent.column_names
            self.n_features, self.column_names = len(columns), names and [names[i] for i in columns]
        self.set_gaps(gaps)

    def set_gaps(self, gaps: Gaps) -> None:
        self.gaps = replace(gaps, policy=gaps.policy or "skip", marks=())  # marks are NaN by now

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = chunk.X if self._columns is None else chunk.X.take(self._columns, axis=1)
        found = checked_chunk(X, self, chunk.start)
        codes = [own for own in (found.left_out, chunk.left_out) if own is not None]
        return chunk._replace(X=found.X, left_out=np.max(codes, axis=0) if codes else None)

    def position_of(self, row: int, column: int) -> str:
        if (cube := self.cube()) is None:
            return super().position_of(row, column)
        column = column if self._columns is None else int(self._columns[column])
        return f"{cube.position(row)}, feature {cube.grid.title(column)}"


class Matrix(Complete):
    """A file of one 2-D variable, which is rows by columns like any other array."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent, None, Gaps())

    def set_gaps(self, gaps: Gaps) -> None:
        self.gaps = replace(gaps, marks=())

    def cube(self) -> Any:
        return None
