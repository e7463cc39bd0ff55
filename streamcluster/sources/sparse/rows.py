"""Sparse rows, which are cut, picked and joined as an array's are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

INDEX_BYTES = 4  # of a stored value's column


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns at the same places.

    Unlike SciPy's matrices they have fixed types, slice without a copy, and check nothing.
    """

    indptr: np.ndarray  # int64, from 0
    indices: np.ndarray  # int32, rising within a row
    data: np.ndarray  # float32 or float64
    n_columns: int

    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> SparseRows:
        """From a SciPy CSR matrix of floats, in canonical form."""
        indptr = np.ascontiguousarray(matrix.indptr, np.int64)
        indices = np.ascontiguousarray(matrix.indices, np.int32)
        return cls(indptr, indices, np.ascontiguousarray(matrix.data), int(matrix.shape[1]))

    @classmethod
    def joined(cls, parts: Sequence[SparseRows]) -> SparseRows:
        return cls.drained(list(parts))

    @classmethod
    def drained(cls, parts: list[SparseRows]) -> SparseRows:
        """As `joined`, but it empties the list as it goes, so that no row is held twice."""
        indptr = _indptr(np.concatenate([part.counts() for part in parts]))
        stop, dtype = indptr[-1], np.result_type(*{part.dtype for part in parts})
        X = cls(indptr, np.empty(stop, np.int32), np.empty(stop, dtype), parts[0].n_columns)
        while parts:
            part = parts.pop()
            start = stop - len(part.data)
            X.indices[start:stop], X.data[start:stop], stop = part.indices, part.data, start
        return X

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.data.nbytes

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def counts(self) -> np.ndarray:
        """Of each row's stored values."""
        return np.diff(self.indptr)

    def owners(self) -> np.ndarray:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), self.counts())

    def __getitem__(self, which: Any) -> SparseRows:
        """Rows by a slice, positions or a mask."""
        if not isinstance(which, slice):
            which = np.asarray(which)
            return self.take(np.flatnonzero(which) if which.dtype == bool else which)
        span = range(len(self))[which]
        if span.step != 1:
            return self.take(np.array(span))
        indptr = self.indptr[span.start : span.start + len(span) + 1]
        values = slice(indptr[0], indptr[-1])
        return SparseRows(
            indptr - indptr[0], self.indices[values], self.data[values], self.n_columns
        )

    def take(self, positions: Any, axis: int = 0) -> SparseRows:
        """Rows, or along axis 1 distinct columns."""
        positions = np.asarray(positions, np.intp)
        if axis:
            return self._columns(positions)
        starts = self.indptr[:-1][positions]
        counts = self.indptr[1:][positions] - starts
        indptr = _indptr(counts)
        places = np.repeat(starts - indptr[:-1], counts)
        places += np.arange(len(places))
        return SparseRows(indptr, self.indices[places], self.data[places], self.n_columns)

    def _columns(self, positions: np.ndarray) -> SparseRows:
        places = np.full(self.n_columns, -1, np.int32)
        places[positions] = np.arange(len(positions))
        indices = places[self.indices]
        kept = np.flatnonzero(indices >= 0)
        indptr = kept.searchsorted(self.indptr)
        X = SparseRows(indptr, indices[kept], self.data[kept], len(positions))
        return X if X.is_sorted() else X.summed()

    def is_sorted(self) -> bool:
        """Whether the indices do rise within each row, as all but `summed` take for granted."""
        rising = np.empty(len(self.indices) + 1, bool)
        np.greater(self.indices[1:], self.indices[:-1], out=rising[1:-1])
        rising[self.indptr] = True
        return bool(rising.all())

    def summed(self) -> SparseRows:
        """A copy with its indices in order, and the values of repeated ones added up."""
        matrix = self.to_scipy().copy()
        matrix.has_sorted_indices = matrix.has_canonical_format = False
        matrix.sum_duplicates()
        return SparseRows.of(matrix)

    def with_data(self, data: np.ndarray) -> SparseRows:
        return replace(self, data=data)

    def astype(self, dtype: Any) -> SparseRows:
        return self.with_data(self.data.astype(dtype, copy=False))

    def copy(self) -> SparseRows:
        return SparseRows.joined([self])

    def to_scipy(self) -> Any:
        """A `csr_array` that shares the values."""
        from scipy.sparse import csr_array

        # SciPy would otherwise widen the indices to the type of indptr.
        indptr = self.indptr.astype(np.int32) if len(self.data) < 2**31 else self.indptr
        matrix = csr_array((self.data, self.indices, indptr), self.shape)
        matrix.has_canonical_format = True
        return matrix

    def toarray(self) -> np.ndarray:
        out = np.zeros(self.shape, self.dtype)
        out[self.owners(), self.indices] = self.data
        return out

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("Sparse rows are made dense only by toarray().")

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.concatenate and len(args) == 1 and not options:
            return SparseRows.joined(args[0])
        return NotImplemented


def sparse_of(X: Any) -> SparseRows:
    """The rows of a sparse source's chunk, for type checkers."""
    return X


def contiguous(X: Any, dtype: Any = None) -> Any:
    """Dense or sparse rows as the kernels take them."""
    if isinstance(X, SparseRows):
        return X.astype(dtype or X.dtype)
    return np.ascontiguousarray(X, dtype)


def _indptr(counts: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr
