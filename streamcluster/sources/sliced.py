"""Arrays that are read by slicing: HDF5 and NetCDF variables, and packed arrays in memory."""

import threading
from contextlib import nullcontext
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import CHUNK_BYTES, Place
from streamcluster.sources.packing import Packing
from streamcluster.sources.stored import StoredArray

_reading = threading.Lock()  # the HDF5 and NetCDF libraries are not safe for threads


def is_sparse(values: Any) -> bool:
    return hasattr(values, "todense")


def check_dense(values: Any, name: str) -> None:
    if is_sparse(values):
        raise InputError(
            f"{name} holds sparse blocks, which are read only from a 2-D Dask array that declares "
            "them as SciPy's, as in meta=scipy.sparse.csr_array((0, 0))."
        )


def can_be_sliced(X: Any) -> bool:
    dtype = getattr(X, "dtype", None)
    numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    ours = isinstance(X, np.ndarray | np.generic) or is_sparse(X)
    return numeric and not ours and hasattr(X, "shape") and hasattr(X, "__getitem__")


def stored_chunks(array: Any) -> tuple[int, ...]:
    chunks = getattr(array, "chunks", None)
    known = isinstance(chunks, tuple) and isinstance(chunks[0], int)
    return tuple(chunks or ()) if known else (1,) * len(array.shape)


def sliced(array: Any, box: tuple[slice, ...]) -> np.ndarray:
    with nullcontext() if isinstance(array, np.ndarray) else _reading:
        try:
            values = array[box if len(box) > 1 else box[0]]
        except (OSError, RuntimeError) as error:
            span = f"{box[0].start} to {box[0].stop - 1}"
            raise InputError(f"Cannot read rows {span} of X: {error}") from None
        check_dense(values, "X")
        return np.asanyarray(values)


class SlicedSource(StoredArray):
    """Per-row results come at once, as NumPy arrays, since the caller may then close the file."""

    name = "X"
    place = Place.MEMORY

    def __init__(self, array: Any, packing: Packing, band_bytes: int) -> None:
        self.array, self.packing = array, packing
        self.describe(tuple(array.shape), array.dtype)
        self.cut(CHUNK_BYTES, stored_chunks(array)[0], band_bytes)

    def values(self, start: int, stop: int) -> np.ndarray:
        return sliced(self.array, (slice(start, stop),))

    def provenance(self) -> dict[str, Any]:
        return {"format": type(self.array).__module__.partition(".")[0]}
