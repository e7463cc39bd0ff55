"""The Zarr arrays that we write."""

from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from streamcluster.storage.location import Location, writing


def zarr_store(where: Location, read_only: bool) -> Any:
    if where.is_local:
        return zarr.storage.LocalStore(where.path, read_only=read_only)
    url = where.fs.unstrip_protocol(where.path)
    return zarr.storage.FsspecStore.from_url(url, where.fs.storage_options, read_only=read_only)


class ArrayWriter:
    """A new array that tasks fill, each writing whole chunks of `chunk_rows` rows.

    Every chunk is stored and checksummed, and the fill value is one that no result has, so a
    lost or damaged chunk cannot pass for data.
    """

    def __init__(
        self, where: Location, shape: tuple[int, ...], dtype: Any, chunk_rows: int
    ) -> None:
        self.where = where
        with writing(where):
            self._array = zarr.create_array(
                zarr_store(where, read_only=False),
                shape=shape,
                chunks=(chunk_rows, *shape[1:]),
                dtype=dtype,
                fill_value=np.nan if np.dtype(dtype).kind == "f" else -1,
                compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
                config={"write_empty_chunks": True},
            )

    def write(self, start: int, values: np.ndarray) -> None:
        stop, step = start + len(values), self._array.chunks[0]
        if start % step or (stop % step and stop != self._array.shape[0]):
            raise RuntimeError("Tasks that share a stored chunk would lose each other's rows.")
        with writing(self.where):
            self._array[start:stop] = values
