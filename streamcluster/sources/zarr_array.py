"""A Zarr array as a source."""

import base64
import os
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.sources import zarr_listing
from streamcluster.sources.base import (
    CHUNK_BYTES,
    Chunk,
    Given,
    Source,
    changed,
    check_shape,
    checked_chunk,
    regular_bounds,
    rows_within,
    working_dtype,
)
from streamcluster.storage.arrays import zarr_store
from streamcluster.storage.location import Location

_configuring = threading.Lock()


def open_zarr(where: Location) -> Any:
    """The array or group at a location."""
    try:
        return zarr.open(zarr_store(where, read_only=True), mode="r")
    except FileNotFoundError:
        if not where.exists():
            raise InputError(f"The input {where} does not exist.") from None
        raise InputError(f"{where} is not a Zarr store or a file type that we read.") from None
    except (OSError, ValueError, TypeError, KeyError) as error:
        if not where.is_local:
            raise_if_outage(error, where)
        raise InputError(redact(f"Cannot open the Zarr store {where}: {error}")) from None


def _only_matrix(group: Any, name: str) -> Any:
    members = {path: node for path, node in group.members(None) if isinstance(node, zarr.Array)}
    matrices = [array for array in members.values() if array.ndim == 2]
    if len(matrices) != 1:
        listed = ", ".join(f"{path} {members[path].shape}" for path in sorted(members)[:20])
        advice = "Add an array's name to the path."
        if not matrices and members:
            advice = "To use 1-D arrays as columns, pass xarray.open_zarr(path) in Python."
        raise InputError(
            f"{name} is a group with {len(matrices)} 2-D arrays. {advice} It holds: "
            f"{listed or 'nothing that can be listed'}."
        )
    return matrices[0]


class ZarrSource(Source):
    """Formats 2 and 3, with xarray's packing undone. A chunk is a band of whole stored chunks.

    A band above `band_bytes` is read in slices, which decodes its stored chunks more than once.
    """

    def __init__(self, node: Any, allow_missing: bool, band_bytes: int) -> None:
        store = node.store
        url = (
            f"{store.fs.unstrip_protocol(store.path)}/{node.path}".rstrip("/")
            if isinstance(store, FsspecStore)
            else str(node.store_path)
        )
        self.name = redact(url.removeprefix("file://"))
        array = _only_matrix(node, self.name) if isinstance(node, zarr.Group) else node
        self.array = array = zarr_listing.anchored(array)
        check_shape(array.shape, self.name)
        self.n_features = array.shape[1]
        self.dtype = working_dtype(array.dtype, self.name)
        self._packing = _packing(array)
        if {"scale_factor", "add_offset"} & set(self._packing):
            self.dtype = np.dtype("f8")
        self.local = not isinstance(zarr_listing.base_store(array), LocalStore | FsspecStore)
        self.local |= "memory://" in self.name
        self.remote = isinstance(zarr_listing.base_store(array), FsspecStore)
        self._stamp = zarr_listing.check_complete(array, self.name, allow_missing)

        stored, row_bytes = array.chunks[0], self.n_features * self.dtype.itemsize
        wanted = 2 * CHUNK_BYTES if self.remote else CHUNK_BYTES
        step = stored * max(1, rows_within(wanted, row_bytes) // stored)
        slices = -(-min(step, array.shape[0]) * row_bytes // band_bytes)
        self.bounds = regular_bounds(array.shape[0], -(-min(step, array.shape[0]) // slices))
        self.scratch_bytes = 2 * stored * array.chunks[1] * array.dtype.itemsize
        self._readers: dict[int, Any] = {}  # by process

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": {}}

    def read_into(self, out: np.ndarray, index: int, given: Given) -> Chunk:
        if self._packing or self.array.dtype != out.dtype:
            return super().read_into(out, index, given)
        return self._decode(index, default_buffer_prototype().nd_buffer.from_numpy_array(out))

    def parts(self, index: int, given: Given) -> list[Chunk]:
        return [self._decode(index, None)]

    def _decode(self, index: int, out: Any, attempt: int = 0) -> Chunk:
        start, stop = map(int, self.bounds[index : index + 2])
        with _configuring:
            if os.getpid() not in self._readers:
                self._readers[os.getpid()] = _fastest_reader(self.array)
        try:
            values = self._readers[os.getpid()].get_basic_selection(slice(start, stop), out=out)
        except Exception as error:  # each codec has its own kind
            if self.remote and attempt < 2:  # a connection may break after the answer has begun
                time.sleep(0.2 * 4**attempt)
                return self._decode(index, out, attempt + 1)
            if self.remote:
                raise_if_outage(error, f"rows {start} to {stop - 1} of {self.name}")
            self.verify()
            raise InputError(self._describe_failure(start, stop, error)) from None
        return checked_chunk(_unpack(values, self._packing), self, start)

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

    def stamp(self) -> str | None:
        return self._stamp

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
    settings = {
        "codec_pipeline.path": "zarrs.ZarrsCodecPipeline",
        "codec_pipeline.strict": True,
        "codec_pipeline.chunk_concurrent_maximum": 1,  # tasks are the parallelism
        "codec_pipeline.chunk_concurrent_minimum": 1,
    }
    with zarr.config.set(settings), suppress(Exception):  # a codec that zarrs lacks
        return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path))
    return array


def _packing(array: Any) -> dict[str, Any]:
    """The CF attributes by which xarray stores floats as integers and marks gaps."""
    names = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
    packing = {name: array.attrs[name] for name in names if array.attrs.get(name) is not None}
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.fill_value is not None:
        packing.setdefault("_FillValue", array.fill_value)  # where format 2 keeps it
    if isinstance(packing.get("_FillValue"), str):  # format 3 keeps floats in base64
        packing["_FillValue"] = np.frombuffer(base64.b64decode(packing["_FillValue"]), "<f8")[0]
    return packing


def _unpack(values: np.ndarray, packing: dict[str, Any]) -> np.ndarray:
    if not packing:
        return values
    marks = np.hstack([packing.get(name, []) for name in ("_FillValue", "missing_value")])
    marks = marks[~np.isnan(marks)].astype(values.dtype)
    gaps = np.isin(values, marks) if len(marks) else np.ma.nomask
    if packing.get("_Unsigned") == "true":
        values = values.view(values.dtype.str.replace("i", "u"))
    if "scale_factor" in packing or "add_offset" in packing:
        values = values * np.float64(packing.get("scale_factor", 1)) + packing.get("add_offset", 0)
    return np.ma.masked_array(values, gaps)
