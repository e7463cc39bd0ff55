"""A `.npy` file, read a chunk at a time."""

import io
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from streamcluster.errors import InputError, reading
from streamcluster.sources.base import CHUNK_BYTES, Place, changed
from streamcluster.sources.stored import StoredArray
from streamcluster.storage.location import Location, version_of

_HEADER_BYTES = 1 << 14  # NumPy refuses headers above 10,000 bytes


class NpySource(StoredArray):
    """Reads byte ranges: a memory map would count against the process and needs a local file."""

    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where)
        self.place = Place.SHARED if where.is_local else Place.REMOTE
        with reading(where, False, self._failure, OSError):
            info = where.info()
            self._version, self._size = version_of(info), info["size"]
            head = io.BytesIO(where.read(0, min(self._size or _HEADER_BYTES, _HEADER_BYTES)))
        try:
            old = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, self._by_column, self._stored = read_header(head)
            self._offset = head.tell()
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise InputError(f"{where} is not a NumPy array file: {error}") from None
        self.describe(shape, self._stored)
        self.cut(CHUNK_BYTES)
        expected = self._offset + shape[0] * shape[1] * self._stored.itemsize
        if (info["size"] or expected) < expected:
            raise InputError(f"{where} is truncated: it has {info['size']} of {expected} bytes.")

    def _failure(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError):
            return f"The input {self.where} does not exist."
        return f"Cannot read {self.where}: {error}"

    def _run(self, first: int, count: int) -> np.ndarray:
        start, size = self._offset + first * self._stored.itemsize, count * self._stored.itemsize
        with reading(self.where, False, self._failure, OSError):
            content = self.where.read(start, start + size)
        if len(content) == self._size:  # from a server that ignores ranges
            content = content[start : start + size]
        if len(content) != size:
            raise InputError(f"{self.where} was truncated while it was being read.")
        return np.frombuffer(content, self._stored)

    def values(self, start: int, stop: int) -> np.ndarray:
        n, d = stop - start, self.n_features
        if self._by_column:
            return np.stack([self._run(f * self.n_rows + start, n) for f in range(d)], axis=1)
        return self._run(start * d, n * d).reshape(n, d)

    def locations(self) -> list[Location]:
        return [self.where]

    def provenance(self) -> dict[str, Any]:
        return {"format": "npy", "version": self._version}

    def stamp(self) -> str | None:
        return self._version

    def verify(self) -> None:
        if not self.where.exists() or version_of(self.where.info()) != self._version:
            raise changed(self.name)
