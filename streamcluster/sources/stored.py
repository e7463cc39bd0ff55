"""What arrays share whose rows are fetched a stretch at a time."""

from abc import abstractmethod
from typing import Any

import numpy as np

from streamcluster.sources.base import (
    Chunk,
    Given,
    Source,
    changed,
    check_shape,
    regular_bounds,
    rows_within,
)
from streamcluster.sources.packing import Packing


class StoredArray(Source):
    """A subclass sets its `name`, calls `describe` and `cut`, and writes `values`."""

    packing = Packing()

    def describe(self, shape: tuple[int, ...], stored: np.dtype) -> None:
        self.dtype = self.packing.dtype(stored, self.name)
        check_shape(shape, self.name)
        self._length, self.n_features = map(int, shape)

    def cut(self, wanted: int, stored_rows: int = 1, most: int = 0) -> None:
        """Into bands of whole stored chunks, of about `wanted` bytes; sliced if above `most`."""
        step = stored_rows * max(1, rows_within(wanted, self.row_bytes) // stored_rows)
        step = min(step, self._length)
        slices = -(-step * self.row_bytes // most) if most else 1
        self.bounds = regular_bounds(self._length, -(-step // slices))

    @abstractmethod
    def values(self, start: int, stop: int) -> Any:
        """These rows as they are stored."""

    def parts(self, index: int, given: Given) -> list[Chunk]:
        start, stop = map(int, self.bounds[index : index + 2])
        values = self.values(start, stop)
        if values.shape != (stop - start, self.n_features):
            raise changed(self.name)
        return [self.packing.chunk(values, self, start)]
