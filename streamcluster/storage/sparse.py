"""A CSR matrix in Zarr, as AnnData reads it."""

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
        def group(where: Location, attributes: dict[str, Any]) -> Any:
            return zarr.open_group(zarr_store(where, False), mode="a", attributes=attributes)

        with writing(self.where):
            if names is not None:
                frame = _encoded("dataframe", "0.2.0") | {"_index": "_index", "column-order": []}
                index = group(self.where / "var", frame).create_array(
                    "_index",
                    shape=(len(names),),
                    dtype=str,
                    attributes=_encoded("string-array", "0.2.0"),
                )
                index[:] = np.array(names, object)
            group(self.where / "X", _encoded("csr_matrix", "0.1.0") | {"shape": list(self._shape)})
            group(self.where, _encoded("anndata", "0.1.0"))
