"""The Zarr arrays that we write."""

import math
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from streamcluster.storage.location import Location, writing
from streamcluster.storage.slabs import Slabs, shape_of

Fragments = list[tuple[int, np.ndarray]]  # first row and values


def zarr_store(where: Location, read_only: bool) -> Any:
    if where.is_local:
        return zarr.storage.LocalStore(where.path, read_only=read_only)
    if "http" in where.fs.protocol:  # by its URL, Zarr would get a file system that never retries
        fs = type(where.fs)(**{**where.fs.storage_options, "asynchronous": True})
        return zarr.storage.FsspecStore(fs, read_only=read_only, path=where.path)
    url = where.fs.unstrip_protocol(where.path)
    return zarr.storage.FsspecStore.from_url(url, where.fs.storage_options, read_only=read_only)


def reopened(where: Location) -> Any:
    """An array that this run wrote, to write more."""
    with writing(where):
        array: Any = zarr.open_array(zarr_store(where, read_only=False), mode="r+")
    return array.with_config({"write_empty_chunks": True})


class SlabWriter:
    """Lets tasks fill an array whose chunks are `slabs` of its rows, which count in C order.

    One call writes each chunk: two that shared one would lose rows.
    """

    def __init__(self, where: Location, array: Any, slabs: Slabs) -> None:
        self.where, self._array, self._slabs = where, array, slabs

    def write(self, start: int, values: np.ndarray) -> Fragments:
        """Store the whole chunks among these rows, and return the ends for `merge`."""
        shape, axis, _ = slabs = self._slabs
        stretch, stop = math.prod(shape[axis:]), start + len(values)  # slabs start anew in each
        inside = start % stretch
        first = min(stop, start + min(-inside % slabs.size, stretch - inside))
        last = max(first, stop - stop % stretch % slabs.size)
        at = first
        while at < last:
            end = min(last, at - at % stretch + stretch)
            low, high = (np.unravel_index(row, shape) for row in (at, end - 1))
            box = tuple(slice(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))
            part = values[at - start : end - start].reshape(shape_of(box) + values.shape[1:])
            with writing(self.where):
                self._array[box] = part
            at = end
        ends = [(start, values[: first - start]), (last, values[last - start :])]
        return [(at, rows.copy()) for at, rows in ends if len(rows)]

    def merge(self, a: Fragments, b: Fragments) -> Fragments:
        """Join the ends where two neighbouring stretches meet. Nothing is left after the last."""
        if not (a and b and a[-1][0] + len(a[-1][1]) == b[0][0]):
            return a + b
        return a[:-1] + self.write(a[-1][0], np.concatenate([a[-1][1], b[0][1]])) + b[1:]


class ArrayWriter(SlabWriter):
    """A new array with a row for each row of the input.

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
        if resumed:  # with the chunks that it has, which depended on what was cached then
            array = reopened(where)
            super().__init__(where, array, Slabs(shape[:1], 0, array.chunks[0]))
            return
        lz4 = BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
        with writing(where):
            array = zarr.create_array(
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
        super().__init__(where, array, Slabs(shape[:1], 0, chunk_rows))


def renumber(where: Location, numbers: np.ndarray) -> None:
    """Change each label that we wrote, some million at a time. A row that was left out stays -1."""
    array, numbers = reopened(where), np.append(numbers, -1).astype(np.int32)
    with writing(where), zarr.config.set({"async.concurrency": 64}):  # as many as connections
        for box in Slabs.along(array.shape, array.chunks, 4 << 20).boxes():
            array[box] = numbers.take(array[box])
