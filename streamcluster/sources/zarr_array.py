"""A Zarr array as a source."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.private import base_store, on_zarrs
from streamcluster.sources import zarr_listing, zarr_opening
from streamcluster.sources.base import CHUNK_BYTES, Chunk, Given, Place, changed
from streamcluster.sources.names import MOST_ROW_NAMES
from streamcluster.sources.packing import Packing
from streamcluster.sources.stored import StoredArray
from streamcluster.storage.location import Location, digest


class ZarrSource(StoredArray):
    """Formats 2 and 3, with xarray's packing undone. A chunk is a band of whole stored chunks.

    A band above `band_bytes` is read in slices, which decodes its stored chunks more than once.
    """

    def __init__(self, node: Any, allow_missing: bool, band_bytes: int) -> None:
        store, self.name = base_store(node), zarr_opening.name_of(node)
        self._remote = isinstance(store, FsspecStore)
        self.place = Place.REMOTE if self._remote else Place.SHARED
        if not isinstance(store, LocalStore | FsspecStore) or "memory://" in self.name:
            self.place = Place.PROCESS
        with zarr_opening.opening(self.name, self._remote):
            array = zarr_opening.array_in(node) if isinstance(node, zarr.Group) else node
            self.array = array = zarr_opening.current(array)
            self.name = zarr_opening.name_of(array)
            self.packing = packing_of(array, self.name)
            self.describe(array.shape, array.dtype)
            self._stamp = zarr_listing.check_complete(array, self.name, allow_missing)
            self.column_names = zarr_opening.names_along(array, 1)
            if array.shape[0] <= MOST_ROW_NAMES:
                self.row_names = zarr_opening.names_along(array, 0)

        # Each request has its delay: more of them go at once in a wide band, if there is room for
        # enough such bands that some are worked on while the others wait.
        wanted = 2 * CHUNK_BYTES if self._remote and band_bytes > 8 * CHUNK_BYTES else CHUNK_BYTES
        self.cut(wanted, array.chunks[0], band_bytes)
        self.scratch_bytes = 2 * array.chunks[0] * array.chunks[1] * array.dtype.itemsize
        self._readers: dict[int, Any] = {}  # by process

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": {}}

    def read_into(self, out: np.ndarray, index: int, given: Given) -> Chunk:
        if self.packing or self.array.dtype != out.dtype:
            return super().read_into(out, index, given)
        start, stop = map(int, self.bounds[index : index + 2])
        buffer = default_buffer_prototype().nd_buffer.from_numpy_array(out)
        chunk = self.packing.chunk(self.values(start, stop, buffer), self, start)
        if not np.may_share_memory(chunk.X, out):  # gaps were mended in a copy
            out[:] = chunk.X
        return chunk

    def values(self, start: int, stop: int, out: Any = None, attempt: int = 0) -> np.ndarray:
        if os.getpid() not in self._readers:
            self._readers[os.getpid()] = _fastest_reader(self.array)
        try:
            return self._readers[os.getpid()].get_basic_selection(slice(start, stop), out=out)
        except Exception as error:  # each codec has its own kind
            if self._remote and attempt < 2:  # a connection may break after the answer has begun
                time.sleep(0.2 * 4**attempt)
                return self.values(start, stop, out, attempt + 1)
            if self._remote:
                raise_if_outage(error, f"rows {start} to {stop - 1} of {self.name}")
            self.verify()
            raise InputError(self._describe_failure(start, stop, error)) from None

    def _describe_failure(self, start: int, stop: int, error: Exception) -> str:
        rows, columns = self.array.shards or self.array.chunks
        place = f"rows {start} to {stop - 1}"
        for key, (i, j) in zarr_listing.stored_objects(self.array).items():
            first, last = max(start, i * rows), min(stop, (i + 1) * rows)
            try:
                if first < last:
                    self._readers[os.getpid()][first:last, j * columns : (j + 1) * columns]
            except Exception:
                place = f"chunk {key} (from row {i * rows})"
                break
        cause = "cannot be read" if getattr(error, "errno", None) else "is truncated or damaged"
        return redact(f"{self.name}: {place} {cause} ({error}).")

    def locations(self) -> list[Location]:
        return zarr_listing.locations_of(self.array)

    def provenance(self) -> dict[str, Any]:
        return {"format": "zarr", "array": self.array.path or self.name, "version": self.stamp()}

    def stamp(self) -> str | None:
        if self._stamp is None or self.column_names is None:
            return self._stamp
        return digest(self._stamp, self.column_names)

    def verify(self) -> None:
        if self._stamp is not None and zarr_listing.stamp_of(self.array) != self._stamp:
            raise changed(self.name)


@cache
def _process_of_zarrs() -> int:
    """Its threads start once, so in a process forked from that one it would hang."""
    return os.getpid()


def _fastest_reader(array: Any) -> Any:
    """The array on the zarrs pipeline where that applies: it decodes small chunks several times
    faster, and frees the GIL."""
    plain = array.metadata.zarr_format == 3 or (array.order == "C" and not array.filters)
    if type(array.store) is not LocalStore or not array.dtype.isnative or not plain:
        return array
    if _process_of_zarrs() != os.getpid():
        return array
    with suppress(Exception):  # a codec that zarrs lacks
        return on_zarrs(array)
    return array


def packing_of(array: Any, name: str) -> Packing:
    packing = Packing.of(array.attrs, array.dtype, name)
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs
    fill = array.metadata.fill_value  # where format 2 keeps `_FillValue`
    if by_xarray and fill is not None and array.dtype.kind in "iuf" and not np.isnan(fill):
        return replace(packing, nodata=(*packing.nodata, float(fill)))
    return packing
