"""A `.npy` file, read a chunk at a time."""

import io
import math
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from streamcluster.errors import InputError, reading
from streamcluster.sources.base import CHUNK_BYTES, Place, changed
from streamcluster.sources.stored import StoredArray
from streamcluster.storage.location import Location, version_of

_HEADER_BYTES = 1 << 14  # NumPy refuses headers above 10,000 bytes


def _reading(where: Location) -> Any:
    def failure(error: OSError) -> str:
        if isinstance(error, FileNotFoundError):
            return f"The input {where} does not exist."
        return f"Cannot read {where}: {error}"

    return reading(where, False, failure, OSError)


class Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    offset: int  # of the values
    size: int | None  # of the file
    version: str | None

    @classmethod
    def at(cls, where: Location) -> Header:
        with _reading(where):
            info = where.info()
            head = io.BytesIO(where.read(0, min(info["size"] or _HEADER_BYTES, _HEADER_BYTES)))
        try:
            old = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            return cls(*read_header(head), head.tell(), info["size"], version_of(info))
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise InputError(f"{where} is not a NumPy array file: {error}") from None

    def check_size(self, where: Location) -> None:
        expected = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if (self.size or expected) < expected:
            raise InputError(f"{where} is truncated: it has {self.size} of {expected} bytes.")

    def rows(self, where: Location, start: int, stop: int) -> np.ndarray:
        """Of a matrix, as they are stored."""
        n, (length, d) = stop - start, self.shape
        if self.by_column:
            return np.stack([self._run(where, f * length + start, n) for f in range(d)], axis=1)
        return self._run(where, start * d, n * d).reshape(n, d)

    def _run(self, where: Location, first: int, count: int) -> np.ndarray:
        start, size = self.offset + first * self.dtype.itemsize, count * self.dtype.itemsize
        with _reading(where):
            content = where.read(start, start + size)
        if len(content) != size:
            raise InputError(f"{where} was truncated while it was being read.")
        return np.frombuffer(content, self.dtype)


class NpySource(StoredArray):
    """Reads byte ranges: a memory map would count against the process and needs a local file."""

    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where)
        self.place = Place.SHARED if where.is_local else Place.REMOTE
        self._header = header = Header.at(where)
        self._version = header.version
        self.describe(header.shape, header.dtype)
        self.cut(CHUNK_BYTES)
        header.check_size(where)

    def values(self, start: int, stop: int) -> np.ndarray:
        return self._header.rows(self.where, start, stop)

    def locations(self) -> list[Location]:
        return [self.where]

    def provenance(self) -> dict[str, Any]:
        return {"format": "npy", "version": self._version}

    def stamp(self) -> str | None:
        return self._version

    def verify(self) -> None:
        if not self.where.exists() or version_of(self.where.info()) != self._version:
            raise changed(self.name)
