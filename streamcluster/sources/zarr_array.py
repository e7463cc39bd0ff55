"""A Zarr array as a source."""

import os
import time
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.private import base_store, on_zarrs
from streamcluster.sources import zarr_listing, zarr_opening
from streamcluster.sources.annotations import ENCODING, stored_variable_names
from streamcluster.sources.base import CHUNK_BYTES, Chunk, Given, Place, changed
from streamcluster.sources.cubes.cube import Values
from streamcluster.sources.names import MOST_ROW_NAMES
from streamcluster.sources.packing import QUANTIZATION, Packing
from streamcluster.sources.stored import StoredArray
from streamcluster.storage.location import Location, digest
from streamcluster.storage.slabs import Box, overlap


class ZarrValues(Values):
    """An array of any shape, in format 2 or 3. It has a stamp only after `check`."""

    def __init__(self, array: Any) -> None:
        self.array, self.name = array, zarr_opening.name_of(array)
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        store = base_store(array)
        self.remote = isinstance(store, FsspecStore)
        self.place = Place.REMOTE if self.remote else Place.SHARED
        if not isinstance(store, LocalStore | FsspecStore) or "memory://" in self.name:
            self.place = Place.PROCESS
        self._stamp: str | None = None
        self._readers: dict[int, Any] = {}  # by process

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": {}}

    def check(self, allow_missing: bool) -> None:
        self._stamp = zarr_listing.check_complete(self.array, self.name, allow_missing)

    def read(self, box: Box, out: Any = None, attempt: int = 0) -> np.ndarray:
        if os.getpid() not in self._readers:
            self._readers[os.getpid()] = _fastest_reader(self.array)
        try:
            return np.asarray(self._readers[os.getpid()].get_basic_selection(box, out=out))
        except Exception as error:  # each codec has its own kind
            if self.remote and attempt < 2:  # a connection may break after the answer has begun
                time.sleep(0.2 * 4**attempt)
                return self.read(box, out, attempt + 1)
            if self.remote:
                raise_if_outage(error, f"{_span(box)} of {self.name}")
            self.verify()
            raise InputError(self._describe_failure(box, error)) from None

    def _describe_failure(self, box: Box, error: Exception) -> str:
        place, sizes = _span(box), self.array.shards or self.array.chunks
        for key, at in zarr_listing.stored_objects(self.array).items():
            own = tuple(slice(i * n, (i + 1) * n) for i, n in zip(at, sizes, strict=True))
            try:
                if (both := overlap(box, own)) is not None:
                    self._readers[os.getpid()][both]
            except Exception:
                place = f"chunk {key} (from {zarr_listing.corner_of(self.array, at)})"
                break
        cause = "cannot be read" if getattr(error, "errno", None) else "is truncated or damaged"
        return redact(f"{self.name}: {place} {cause} ({error}).")

    def locations(self) -> list[Location]:
        return zarr_listing.locations_of(self.array)

    def stamp(self) -> str | None:
        return self._stamp

    def verify(self) -> None:
        if self._stamp is not None and zarr_listing.stamp_of(self.array) != self._stamp:
            raise changed(self.name)


def _span(box: Box) -> str:
    if len(box) == 2:
        return f"rows {box[0].start} to {box[0].stop - 1}"
    return f"the part [{', '.join(f'{own.start}:{own.stop}' for own in box)}]"


class ZarrSource(StoredArray):
    """A matrix, with xarray's packing undone. A chunk is a band of whole stored chunks.

    A band above `band_bytes` is read in slices, which decodes its stored chunks more than once.
    """

    def __init__(self, node: Any, allow_missing: bool, band_bytes: int) -> None:
        remote = isinstance(base_store(node), FsspecStore)
        with zarr_opening.opening(zarr_opening.name_of(node), remote):
            if isinstance(node, zarr.Group):
                node = zarr_opening.array_in(node, zarr_opening.arrays_in(node))
            self.array = array = zarr_opening.current(node)
            self._values = ZarrValues(array)
            self.name, self.place = self._values.name, self._values.place
            attrs = declared_for(array)
            self.packing = packing_of(array, self.name).quantized(attrs, array.dtype, self.name)
            self._scheme = attrs.get(QUANTIZATION)
            self.describe(array.shape, array.dtype)
            self._values.check(allow_missing)
            self.column_names = zarr_opening.names_along(array, 1)
            if ENCODING in array.attrs:
                self.column_names = stored_variable_names(array, self.n_features)
            if array.shape[0] <= MOST_ROW_NAMES:
                self.row_names = zarr_opening.names_along(array, 0)

        # Each request has its delay: more of them go at once in a wide band, if there is room for
        # enough such bands that some are worked on while the others wait.
        wanted = 2 * CHUNK_BYTES if remote and band_bytes > 8 * CHUNK_BYTES else CHUNK_BYTES
        self.cut(wanted, array.chunks[0], band_bytes)
        self.scratch_bytes = 2 * array.chunks[0] * array.chunks[1] * array.dtype.itemsize

    def read_into(self, out: np.ndarray, index: int, given: Given) -> Chunk:
        if self.packing or self.array.dtype != out.dtype:
            return super().read_into(out, index, given)
        start, stop = map(int, self.bounds[index : index + 2])
        buffer = default_buffer_prototype().nd_buffer.from_numpy_array(out)
        chunk = self.packing.chunk(self.values(start, stop, buffer), self, start)
        if not np.may_share_memory(chunk.X, out):  # gaps were mended in a copy
            out[:] = chunk.X
        return chunk

    def values(self, start: int, stop: int, out: Any = None) -> np.ndarray:
        return self._values.read((slice(start, stop), slice(0, self.n_features)), out)

    def locations(self) -> list[Location]:
        return self._values.locations()

    def provenance(self) -> dict[str, Any]:
        return {"format": "zarr", "array": self.array.path or self.name, "version": self.stamp()}

    def stamp(self) -> str | None:
        stamp = self._values.stamp()
        more = [own for own in (self.column_names, self._scheme) if own is not None]
        return digest(stamp, *more) if stamp and more else stamp

    def verify(self) -> None:
        self._values.verify()


@cache
def _process_of_zarrs() -> int:
    """Its threads start once, so in a process forked from that one it would hang."""
    return os.getpid()


def _fastest_reader(array: Any) -> Any:
    """The array on the zarrs pipeline where that applies: it decodes small chunks several times
    faster, and frees the GIL."""
    plain = array.metadata.zarr_format == 3 or (array.order == "C" and not array.filters)
    plain = plain and array.ndim and array.dtype.kind in "biuf"
    if type(array.store) is not LocalStore or not array.dtype.isnative or not plain:
        return array
    if _process_of_zarrs() != os.getpid():
        return array
    with suppress(Exception):  # a codec that zarrs lacks
        return on_zarrs(array)
    return array


def declared_for(array: Any) -> dict[str, Any]:
    """Its attributes and, if it may hold the codes of embeddings, those of its groups."""
    return (zarr_opening.attrs_around(array) if array.dtype.kind in "iu" else {}) | dict(
        array.attrs
    )


def check_behind(array: Any, marks: tuple[float, ...]) -> None:
    """For one that Dask or xarray reads: a missing chunk must not pass for data."""
    own = ZarrValues(zarr_opening.current(array))
    if own.dtype.kind in "iuf":  # a mask's chunks are often all False
        fill = np.array(own.array.fill_value or 0, own.dtype)
        if not np.isnan(packing_of(own.array, own.name).filled(fill, np.float64, marks)):
            own.check(allow_missing=False)


def packing_of(array: Any, name: str) -> Packing:
    packing = Packing.of(array.attrs, array.dtype, name)
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs
    fill = array.metadata.fill_value  # where format 2 keeps `_FillValue`
    if by_xarray and fill is not None and array.dtype.kind in "iuf" and not np.isnan(fill):
        return packing.with_nodata(float(fill))
    return packing
