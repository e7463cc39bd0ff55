"""Rows that this process holds in memory."""

import numpy as np
from dask.system import CPU_COUNT

from streamcluster.sources.base import (
    CHUNK_BYTES,
    Chunk,
    Given,
    Place,
    Source,
    check_shape,
    checked_chunk,
    regular_bounds,
    rows_within,
    working_dtype,
)
from streamcluster.sources.sparse.rows import SparseRows


def rows_per_piece(n_rows: int, row_bytes: int, most_bytes: int = 8 * CHUNK_BYTES) -> int:
    """Few, equal pieces, but one for each core once that is worth a task."""
    pieces = -(-n_rows // rows_within(most_bytes, row_bytes))
    cores = min(CPU_COUNT, max(1, n_rows * row_bytes >> 18))  # 256 KiB repay starting a task
    return -(-n_rows // (-(-pieces // cores) * cores))


class ArraySource(Source):
    """A NumPy array, converted chunk by chunk if it must be, and never copied whole."""

    def __init__(self, array: np.ndarray, name: str = "X") -> None:
        check_shape(array.shape, name)
        self.array, self.name, self.n_features = array, name, array.shape[1]
        self.dtype = working_dtype(array.dtype, name)
        ready = array.dtype == self.dtype and array.flags.c_contiguous
        ready = ready and not np.ma.is_masked(array)
        self.ready = np.asarray(array) if ready else None
        self.place = Place.DECODED if ready else Place.MEMORY
        row_bytes = self.n_features * self.dtype.itemsize
        step = rows_per_piece(len(array), row_bytes, CHUNK_BYTES * (8 if ready else 1))
        self.bounds = regular_bounds(len(array), step)

    def parts(self, index: int, given: Given) -> list[Chunk]:
        start, stop = self.bounds[index : index + 2]
        return [checked_chunk(self.array[start:stop], self, start)]


class Decoded(Source):
    """Rows that are ready for the kernels, in chunks of `step`."""

    place = Place.DECODED

    def __init__(self, whole: Chunk, step: int, name: str = "the sample") -> None:
        self.whole = whole._replace(start=0)
        self.name = name
        self.dtype = whole.X.dtype
        self.n_features = whole.X.shape[1]
        if isinstance(whole.X, SparseRows):
            self.sparse_values = len(whole.X.data) / max(1, len(whole.X))
        self.bounds = regular_bounds(len(whole.X), step)

    def parts(self, index: int, given: Given) -> list[Chunk]:
        return [self.whole.part(*self.bounds[index : index + 2].tolist())]
