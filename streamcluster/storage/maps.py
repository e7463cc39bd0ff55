"""A group of arrays on named dimensions, as xarray and GDAL read it.

It is in Zarr format 2. GDAL 3.10 opens no array of format 3, in which consolidated metadata and
text of a fixed width have no specification. Zstandard's own checksum guards each chunk.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numcodecs
import numpy as np
import zarr

from streamcluster.storage.arrays import zarr_store
from streamcluster.storage.location import Location, writing
from streamcluster.storage.slabs import Box, Slabs, moved

_AT_ONCE = 8  # chunks; each takes some 5 MB while it is changed


def _codec(dtype: np.dtype) -> Any:
    # Below 0 there is no entropy coding, which is slow and gains little on floats.
    return numcodecs.Zstd(level=-5 if dtype.kind == "f" else 1, checksum=True)


def create_array(
    where: Location,
    sizes: Mapping[str, int],
    chunks: Sequence[int],
    dtype: np.dtype,
    fill: Any,
    attrs: Mapping[str, Any],
) -> Any:
    """In place of any that this run wrote before. Readers take a `fill` for `_FillValue`."""
    with writing(where):
        return zarr.create_array(
            zarr_store(where, read_only=False),
            shape=tuple(sizes.values()),
            chunks=tuple(chunks),
            dtype=str if dtype.kind in "OT" else dtype,
            fill_value=fill,
            compressors=_codec(dtype),
            attributes={**plain(attrs), "_ARRAY_DIMENSIONS": list(sizes)},
            zarr_format=2,
            overwrite=True,
            config={"write_empty_chunks": True},
        )


class Chunks:
    """Those of an array from `create_array`, which are `slabs`. Boxes must be of whole ones.

    The calling thread encodes and stores them. Through Zarr's one event loop, with its copies,
    that takes two to four times as long.
    """

    def __init__(self, where: Location, slabs: Slabs, dtype: np.dtype) -> None:
        self._where, self._slabs, self._dtype = where, slabs, dtype

    def _file(self, box: Box) -> Location:
        place = (own.start // size for own, size in zip(box, self._slabs.chunks, strict=True))
        return self._where / ".".join(map(str, place))

    def _store(self, box: Box, values: np.ndarray) -> None:
        if values.size < self._slabs.size:  # one at the edge is stored at full size
            values = np.pad(values.ravel(), (0, self._slabs.size - values.size))
        content = _codec(self._dtype).encode(np.ascontiguousarray(values, self._dtype))
        self._file(box).write(content, flush=False)  # the run is flushed as a whole

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        for own in self._slabs._replace(shape=values.shape).boxes():
            self._store(moved(own, box), values[own])

    def renumber(self, numbers: np.ndarray) -> None:
        """Of labels. A row that was left out stays -1."""
        numbers = np.append(numbers, -1).astype(self._dtype)

        def change(box: Box) -> None:
            with writing(self._where):
                content = _codec(self._dtype).decode(self._file(box).read())
            self._store(box, numbers.take(np.frombuffer(content, self._dtype)))

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(change, self._slabs.boxes()))


def add_attributes(array: Location, attrs: Mapping[str, Any]) -> None:
    file = array / ".zattrs"
    file.write(json.dumps(json.loads(file.read()) | plain(attrs), indent=2).encode())


def close_group(where: Location, arrays: Iterable[str], attrs: Mapping[str, Any]) -> None:
    """Make a group of the arrays in a folder, with all their metadata in one file too."""
    own = {".zgroup": {"zarr_format": 2}, ".zattrs": plain(attrs)}
    names = [f"{array}/{file}" for array in arrays for file in (".zarray", ".zattrs")]
    found = where.together(lambda name: json.loads((where / name).read()), names)
    metadata = own | dict(zip(names, found, strict=True))
    own[".zmetadata"] = {"zarr_consolidated_format": 1, "metadata": metadata}
    where.together(lambda name: (where / name).write(json.dumps(own[name], indent=2).encode()), own)


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [plain(own) for own in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)
