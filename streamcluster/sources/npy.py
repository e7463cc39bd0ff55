"""A `.npy` file, read a chunk at a time."""

import numpy as np
from numpy.lib import format as npy

from streamcluster.errors import InputError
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
from streamcluster.storage.location import Location, version_of


class NpySource(Source):
    """Reads byte ranges: a memory map would count against the process and needs a local file."""

    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where)
        self.remote = not where.is_local
        if not where.exists():
            raise InputError(f"The input {where} does not exist.")
        info = where.fs.info(where.path)
        self._version = version_of(info)
        try:
            with where.fs.open(where.path, "rb") as file:
                old = npy.read_magic(file) == (1, 0)
                read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                shape, self._by_column, self._stored = read_header(file)
                self._offset = file.tell()
        except ValueError as error:
            raise InputError(f"{where} is not a NumPy array file: {error}") from None
        self.dtype = working_dtype(self._stored, self.name)
        check_shape(shape, self.name)
        self.n_features = shape[1]
        step = rows_within(CHUNK_BYTES, shape[1] * self.dtype.itemsize)
        self.bounds = regular_bounds(shape[0], step)
        expected = self._offset + shape[0] * shape[1] * self._stored.itemsize
        if (info["size"] or expected) < expected:
            raise InputError(f"{where} is truncated: it has {info['size']} of {expected} bytes.")

    def _values(self, first: int, count: int) -> np.ndarray:
        start, size = self._offset + first * self._stored.itemsize, count * self._stored.itemsize
        content = self.where.fs.cat_file(self.where.path, start=start, end=start + size)
        if len(content) != size:
            raise InputError(f"{self.where} was truncated while it was being read.")
        return np.frombuffer(content, self._stored)

    def parts(self, index: int, given: Given) -> list[Chunk]:
        start, stop = map(int, self.bounds[index : index + 2])
        n, d = stop - start, self.n_features
        if self._by_column:
            values = np.stack([self._values(f * self.n_rows + start, n) for f in range(d)], axis=1)
        else:
            values = self._values(start * d, n * d).reshape(n, d)
        return [checked_chunk(values, self, start)]

    def locations(self) -> list[Location]:
        return [self.where]

    def stamp(self) -> str | None:
        return self._version

    def verify(self) -> None:
        if (
            not self.where.exists()
            or version_of(self.where.fs.info(self.where.path)) != self._version
        ):
            raise changed(self.name)
