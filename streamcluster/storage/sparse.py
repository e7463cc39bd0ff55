"""A CSR matrix in Zarr, as AnnData reads it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr

from streamcluster.storage.arrays import ArrayWriter, Fragments, zarr_store
from streamcluster.storage.location import Location, writing

_STORED_VALUES = 1 << 17  # of a chunk: the rows of a task end anywhere, and decode little in vain


def _encoded(kind: str, version: str) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}


class SparseWriter:
    """Lets tasks fill the three arrays of `X`. Until `finish`, the store cannot be opened."""

    def __init__(self, where: Location, shape: tuple[int, int], n_values: int, dtype: Any) -> None:
        self.where, self._shape = where, shape
        parts = (
            ("indptr", shape[0] + 1, np.int64),
            ("indices", n_values, np.int32),
            ("data", n_values, dtype),
        )
        self._writers = [
            ArrayWriter(where / "X" / name, (n,), kind, max(1, min(n, _STORED_VALUES)), False)
            for name, n, kind in parts
        ]

    def write(self, start: int, before: int, X: Any) -> list[Fragments]:
        """Rows from `start`, `before` which there are so many values. Returns ends for `merge`."""
        skip = int(start > 0)
        parts = (start + skip, X.indptr[skip:] + before), (before, X.indices), (before, X.data)
        return [
            own.write(at, values) if len(values) else []
            for own, (at, values) in zip(self._writers, parts, strict=True)
        ]

    def merge(self, a: list[Fragments], b: list[Fragments]) -> list[Fragments]:
        return [own.merge(*ends) for own, *ends in zip(self._writers, a, b, strict=True)]

    def finish(self, names: list[str] | None) -> None:
        """With the columns' `names`. AnnData needs some for both axes, and takes numbers."""
        with writing(self.where):
            _write_frame(self.where / "obs", range(self._shape[0]))
            _write_frame(self.where / "var", names or range(self._shape[1]))
            _group(self.where / "X", "csr_matrix", "0.1.0", shape=list(self._shape))
            _group(self.where, "anndata", "0.1.0")


def _group(where: Location, kind: str, version: str, **attributes: Any) -> Any:
    store = zarr_store(where, read_only=False)
    return zarr.open_group(store, mode="a", attributes=_encoded(kind, version) | attributes)


def _write_frame(where: Location, names: Sequence[Any]) -> None:
    """A data frame that has only its index."""
    frame = _group(where, "dataframe", "0.2.0", **{"_index": "_index", "column-order": []})
    step, encoding = min(len(names), _STORED_VALUES), _encoded("string-array", "0.2.0")
    index = frame.create_array(
        "_index", shape=(len(names),), chunks=(step,), dtype=str, attributes=encoding
    )
    for start in range(0, len(names), step):
        index[start : start + step] = np.array(list(map(str, names[start : start + step])), object)
