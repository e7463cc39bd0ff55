"""An array that is filled out of order, in memory or in a temporary file."""

import math
from typing import Any

import numpy as np

from streamcluster.storage.scratch import Scratch


class Shelf:
    def __init__(self, n_rows: int, row_shape: tuple[int, ...], dtype: Any, on_disk: bool) -> None:
        self._row_shape, self._dtype = row_shape, np.dtype(dtype)
        self._row_bytes = math.prod(row_shape) * self._dtype.itemsize
        self._held: Any = Scratch() if on_disk else np.empty((n_rows, *row_shape), dtype)

    def write(self, start: int, values: np.ndarray) -> None:
        if isinstance(self._held, Scratch):
            self._held.write(start * self._row_bytes, values)
        else:
            self._held[start : start + len(values)] = values

    def read(self, start: int, stop: int) -> np.ndarray:
        if not isinstance(self._held, Scratch):
            return self._held[start:stop]
        content = self._held.mapped(start * self._row_bytes, (stop - start) * self._row_bytes)
        return content.view(self._dtype).reshape(-1, *self._row_shape)
