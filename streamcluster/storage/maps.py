"""A group of arrays on named dimensions, as xarray and GDAL read it.

It is in Zarr format 2. GDAL 3.10 opens no array of format 3, in which consolidated metadata and
text of a fixed width have no specification. Zstandard's own checksum guards each chunk.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numcodecs
import numpy as np
import zarr

from streamcluster.storage.arrays import zarr_store
from streamcluster.storage.location import Location, writing


def create_array(
    where: Location,
    sizes: Mapping[str, int],
    chunks: Sequence[int],
    dtype: np.dtype,
    fill: Any,
    attrs: Mapping[str, Any],
) -> Any:
    """In place of any that this run wrote before. Readers take a `fill` for `_FillValue`."""
    # Below 0 there is no entropy coding, which is slow and gains little on floats.
    codec = numcodecs.Zstd(level=-5 if dtype.kind == "f" else 1, checksum=True)
    with writing(where):
        return zarr.create_array(
            zarr_store(where, read_only=False),
            shape=tuple(sizes.values()),
            chunks=tuple(chunks),
            dtype=str if dtype.kind in "OT" else dtype,
            fill_value=fill,
            compressors=codec,
            attributes={**plain(attrs), "_ARRAY_DIMENSIONS": list(sizes)},
            zarr_format=2,
            overwrite=True,
            config={"write_empty_chunks": True},
        )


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
