"""Kernels trust sparse rows, so all that comes from outside passes through here."""

from copy import copy
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import LARGEST_VALUE, Chunk, Source, describe_value, working_dtype
from streamcluster.sources.sparse.rows import SparseRows


def check_indptr(indptr: np.ndarray, n_values: int, name: str, start: int = 0) -> None:
    """Of some rows, from `start`."""
    bad = (indptr[1:] < indptr[:-1]) | (indptr[1:] > n_values)
    bad[0] |= start == 0 and indptr[0] != 0
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{name} is not a valid sparse matrix: its indptr gives row {start + row} the values "
            f"{indptr[row]} to {indptr[row + 1]}, but must rise from 0 to at most {n_values}."
        )


def check_parts(indptr: Any, indices: Any, data: Any, n_rows: int, name: str) -> None:
    """Their shapes and types."""
    shapes = indptr.shape == (n_rows + 1,) and indices.shape == data.shape and len(data.shape) == 1
    if not shapes or indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
        raise InputError(
            f"{name} is not a valid sparse matrix of {n_rows} rows: it has indptr {indptr.shape} "
            f"of {indptr.dtype}, indices {indices.shape} of {indices.dtype} and data {data.shape}."
        )


def as_csr(matrix: Any, name: str) -> Any:
    """A SciPy matrix of any format, which is left as it is. Its rows are yet to be checked."""
    from scipy import sparse

    dtype = working_dtype(matrix.dtype, name)
    if matrix.format == "csr":
        check_parts(matrix.indptr, matrix.indices, matrix.data, matrix.shape[0], name)
        return matrix
    try:  # SciPy's conversions trust the indices, and would sum repeats in the matrix's own type
        if matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data.astype(dtype), matrix.coords), matrix.shape)
        elif matrix.format in ("csc", "bsr"):
            (matrix := copy(matrix)).check_format(full_check=True)
        return matrix.tocsr()
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}.") from None


def checked_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, source: Source, start: int
) -> Chunk:
    """`indptr` has been checked, and may start anywhere. Repeats are summed, on a copy."""
    indptr, width = (indptr - indptr[0]).astype(np.int64, copy=False), source.n_features

    def row_of(place: Any) -> int:
        return start + int(indptr.searchsorted(place, "right")) - 1

    if len(indices) and not 0 <= indices.min() <= indices.max() < width:
        place = ((indices < 0) | (indices >= width)).argmax()
        raise InputError(
            f"{source.name} is not a valid sparse matrix: row {row_of(place)} has the column index "
            f"{indices[place]}, but there are {width} columns."
        )
    indices = np.ascontiguousarray(indices, np.int32)
    X = SparseRows(indptr, indices, np.ascontiguousarray(data, source.dtype), width)
    if not X.is_sorted():
        X = X.summed()
    indptr, most = X.indptr, np.float64(LARGEST_VALUE)
    if len(X.data) and not -most <= X.data.min() <= X.data.max() <= most:
        place = (np.abs(X.data) <= most).argmin()
        raise InputError(
            f"{source.name} has {describe_value(float(X.data[place]))} at "
            f"{source.position_of(row_of(place), int(X.indices[place]))}. The values of sparse "
            f"rows must be finite and no larger than {LARGEST_VALUE:g}."
        )
    return Chunk(X, None, start)  # type: ignore[arg-type]
