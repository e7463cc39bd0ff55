"""The Zarr arrays that we write."""

from collections.abc import Callable
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from streamcluster.storage.location import Location, writing

Fragments = list[tuple[int, np.ndarray]]  # first row and values


def zarr_store(where: Location, read_only: bool) -> Any:
    if where.is_local:
        return zarr.storage.LocalStore(where.path, read_only=read_only)
    if "http" in where.fs.protocol:  # by its URL, Zarr would get a file system that never retries
        fs = type(where.fs)(**{**where.fs.storage_options, "asynchronous": True})
        return zarr.storage.FsspecStore(fs, read_only=read_only, path=where.path)
    url = where.fs.unstrip_protocol(where.path)
    return zarr.storage.FsspecStore.from_url(url, where.fs.storage_options, read_only=read_only)


class ArrayWriter:
    """A new array that tasks fill. One call writes each chunk: two that shared one would lose rows.

    Every chunk is stored and checksummed, and the fill value is one that no result has, so a
    lost or damaged chunk cannot pass for data.
    """

    def __init__(
        self,
        where: Location,
        shape: tuple[int, ...],
        dtype: Any,
        chunk_rows: int,
        compress: bool = True,
        attributes: dict[str, Any] | None = None,
        again: bool = False,  # whether this run may have written it before
        resumed: bool = False,  # whether it is there, and partly filled
    ) -> None:
        self.where = where
        if resumed:
            with writing(where):
                array: Any = zarr.open_array(zarr_store(where, False), mode="r+", zarr_format=3)
            self._array = array.with_config({"write_empty_chunks": True})
            return
        lz4 = BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
        with writing(where):
            self._array = zarr.create_array(
                zarr_store(where, read_only=False),
                shape=shape,
                chunks=(chunk_rows, *shape[1:]),
                dtype=dtype,
                fill_value=np.nan if np.dtype(dtype).kind == "f" else -1,
                compressors=[lz4, Crc32cCodec()] if compress else [Crc32cCodec()],
                attributes=attributes,
                overwrite=again,
                config={"write_empty_chunks": True},
            )

    def write(self, start: int, values: np.ndarray) -> Fragments:
        """Store the whole chunks among these rows, and return the ends for `merge`."""
        stop, step = start + len(values), self._array.chunks[0]
        first = min(stop, start + -start % step)
        last = max(first, stop if stop == self._array.shape[0] else stop - stop % step)
        if first < last:
            with writing(self.where):
                self._array[first:last] = values[first - start : last - start]
        ends = [(start, values[: first - start]), (last, values[last - start :])]
        return [(at, rows.copy()) for at, rows in ends if len(rows)]

    def merge(self, a: Fragments, b: Fragments) -> Fragments:
        """Join the ends where two neighbouring stretches meet. Nothing is left after the last."""
        if not (a and b and a[-1][0] + len(a[-1][1]) == b[0][0]):
            return a + b
        return a[:-1] + self.write(a[-1][0], np.concatenate([a[-1][1], b[0][1]])) + b[1:]


def rewrite(where: Location, function: Callable[[np.ndarray], np.ndarray]) -> None:
    """Change each value of a column that we wrote, some million at a time."""
    settings = {"array.write_empty_chunks": True, "async.concurrency": 64}  # as many as connections
    with writing(where), zarr.config.set(settings):
        array: Any = zarr.open_array(zarr_store(where, read_only=False), mode="r+")
        step = array.chunks[0] * max(1, (4 << 20) // array.chunks[0])
        for start in range(0, array.shape[0], step):
            array[start : start + step] = function(array[start : start + step])
