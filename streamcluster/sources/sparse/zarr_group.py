"""A CSR matrix in Zarr, as AnnData writes it: a group of `indptr`, `indices` and `data`."""

from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore

from streamcluster.errors import InputError
from streamcluster.private import base_store
from streamcluster.sources import zarr_opening
from streamcluster.sources.annotations import ENCODING, stored_variable_names
from streamcluster.sources.sparse.checking import check_parts
from streamcluster.sources.sparse.compressed import Compressed
from streamcluster.sources.zarr_array import ZarrValues
from streamcluster.storage.location import Location, digest


def sparse_in(group: Any, allow_missing: bool) -> SparseStore | None:
    """If the group is a sparse matrix, or an AnnData store whose `X` is."""
    name = zarr_opening.name_of(group)
    with zarr_opening.opening(name, isinstance(base_store(group), FsspecStore)):
        if group.attrs.get(ENCODING) in ("anndata", "raw") and "X" in group:
            group = group["X"]
        if (encoding := group.attrs.get(ENCODING)) == "csc_matrix":
            raise InputError(
                f"{zarr_opening.name_of(group)} is a CSC matrix, which cannot be read by rows. "
                "Write it as CSR: adata.X = adata.X.tocsr()."
            )
        if encoding != "csr_matrix":
            return None
        return SparseStore(zarr_opening.group_at(group.store_path, group) or group, allow_missing)


class SparseStore(Compressed):
    def __init__(self, group: Any, allow_missing: bool) -> None:
        self.name, self._path = zarr_opening.name_of(group), group.path
        shape, self._parts = group.attrs.get("shape"), dict[str, ZarrValues]()
        if not isinstance(shape, list | tuple) or not all(type(n) is int and n >= 0 for n in shape):
            raise InputError(f"{self.name} is not a valid sparse matrix: its shape is {shape!r}.")
        for part in ("indptr", "indices", "data"):
            if not isinstance(array := group.get(part), zarr.Array):
                raise InputError(f"{self.name} is not a valid sparse matrix: it has no {part}.")
            self._parts[part] = ZarrValues(zarr_opening.current(array))
        indptr, indices, data = parts = self._parts.values()
        self.describe(tuple(shape), data.dtype)
        check_parts(indptr, indices, data, shape[0], self.name)
        for own in parts:
            own.check(allow_missing)
        self.place, self.column_names = data.place, stored_variable_names(group, self.n_features)
        self.scratch_bytes = 2 * max(own.chunks[0] * own.dtype.itemsize for own in parts)
        self.cut(shape[0], data.shape[0])
        if (end := self.read("indptr", shape[0], shape[0] + 1)[0]) != data.shape[0]:
            raise InputError(
                f"{self.name} is not a valid sparse matrix: its indptr ends at {end}, but it has "
                f"{data.shape[0]} values."
            )
        stamps = [own.stamp() for own in parts]
        self._stamp = digest(stamps, shape, self.column_names) if all(stamps) else None

    def read(self, part: str, start: int, stop: int) -> np.ndarray:
        values = self._parts[part]
        return values.read((slice(start, stop),)) if stop > start else np.empty(0, values.dtype)

    def locations(self) -> list[Location]:
        return self._parts["data"].locations()

    def provenance(self) -> dict[str, Any]:
        return {"format": "zarr", "array": self._path or self.name, "version": self._stamp}

    def stamp(self) -> str | None:
        return self._stamp

    def verify(self) -> None:
        for own in self._parts.values():
            own.verify()
