"""Sources that hold the three arrays of a CSR matrix."""

from abc import abstractmethod
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Chunk,
    Given,
    Place,
    Source,
    changed,
    check_shape,
    rows_within,
    working_dtype,
)
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.sparse.checking import as_csr, check_indptr, checked_rows
from streamcluster.sources.sparse.rows import INDEX_BYTES

_MOST_ROWS = 1 << 16  # of a chunk: short rows can grow a hundredfold under `pca`


class SparseSource(Source):
    def describe(self, shape: tuple[int, ...], stored: Any) -> None:
        check_shape(shape, self.name)
        self.dtype, self.n_features = working_dtype(stored, self.name), int(shape[1])
        if self.n_features >= 2**31:
            raise InputError(f"{self.name} has {shape[1]:,} columns; 2**31 - 1 are the most.")

    def set_gaps(self, gaps: Gaps) -> None:
        if gaps.marks or gaps.policy in ("skip", "fill"):
            raise InputError(
                f"{self.name} is sparse, so gaps and missing_values do not apply: a value that is "
                "not stored is 0."
            )


class Compressed(SparseSource):
    """A subclass sets its `name`, calls `describe` and `cut`, and writes `read`."""

    @abstractmethod
    def read(self, part: str, start: int, stop: int) -> np.ndarray:
        """A stretch of `indptr`, `indices` or `data`."""

    def cut(self, n_rows: int, n_values: int) -> None:
        """Into chunks of few enough bytes, however unequal the rows."""
        self.sparse_values, self._n_values = n_values / n_rows, n_values
        step = min(_MOST_ROWS, rows_within(CHUNK_BYTES, self.row_bytes))
        most, bounds = CHUNK_BYTES // (self.dtype.itemsize + INDEX_BYTES), [0]
        for first in range(0, n_rows, CHUNK_ROWS):
            indptr, at = self._indptr(first, min(n_rows, first + CHUNK_ROWS)), 0
            while at < len(indptr) - 1:
                fitting = int(indptr.searchsorted(indptr[at] + most, "right")) - 1
                at = max(at + 1, min(at + step, fitting))
                bounds.append(first + at)
        self.bounds = np.array(bounds)

    def _indptr(self, start: int, stop: int) -> np.ndarray:
        indptr = self.read("indptr", start, stop + 1).astype(np.int64, copy=False)
        if len(indptr) != stop + 1 - start:
            raise changed(self.name)
        check_indptr(indptr, self._n_values, self.name, start)
        return indptr

    def parts(self, index: int, given: Given) -> list[Chunk]:
        start, stop = self.bounds[index : index + 2].tolist()
        indptr = self._indptr(start, stop)
        first, last = int(indptr[0]), int(indptr[-1])
        indices, data = (self.read(part, first, last) for part in ("indices", "data"))
        if not len(indices) == len(data) == last - first:
            raise changed(self.name)
        return [checked_rows(indptr, indices, data, self, start)]


class SparseMatrix(Compressed):
    """A SciPy matrix or array. Only formats other than CSR are copied whole."""

    place = Place.MEMORY

    def __init__(self, matrix: Any, name: str = "X") -> None:
        self.name = name
        self.describe(matrix.shape, matrix.dtype)
        self._matrix = as_csr(matrix, name)
        self.cut(matrix.shape[0], len(self._matrix.data))

    def read(self, part: str, start: int, stop: int) -> np.ndarray:
        return getattr(self._matrix, part)[start:stop]

    def provenance(self) -> dict[str, Any]:
        return {"format": "scipy"}
