"""Missing values, and the rows that are left out for them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# Why a row is left out, by its code in `Chunk.left_out`. Code 0 is a row that is clustered.
REASONS = ("", "empty", "incomplete")
EMPTY, INCOMPLETE = 1, 2


@dataclass(frozen=True)
class Gaps:
    """What counts as a gap beside NaN and masks, and what becomes of a row that has one."""

    policy: Literal["skip", "fill", "error"] | None = None
    marks: tuple[float, ...] = ()
    fills: np.ndarray | None = None  # by column, for "fill"; until they are known, gaps stay NaN

    def marked(self, values: np.ndarray) -> np.ndarray:
        """Which values are marks. A float mark is rounded as the stored values were."""
        marks = np.array(self.marks)
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                marks = marks.astype(values.dtype)
        elif values.dtype.kind in "iu" and values.itemsize < 8:  # else each would become a float64
            most = np.iinfo(values.dtype)
            marks = marks[marks == np.clip(np.rint(marks), most.min, most.max)].astype(values.dtype)
        found = np.zeros(values.shape, bool)
        for mark in marks:
            found |= values == mark
        return found

    def left_out(self, missing: np.ndarray, n_columns: int) -> np.ndarray | None:
        """Each row's code, from how many of its columns are `missing`; None if all rows stay."""
        if self.policy == "error":
            return None
        codes = (missing == n_columns).astype(np.uint8) * np.uint8(EMPTY)
        if self.policy == "skip":
            codes[(missing > 0) & (missing < n_columns)] = INCOMPLETE
        return codes if codes.any() else None
