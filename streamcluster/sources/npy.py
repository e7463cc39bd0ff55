"""A `.npy` file, read a chunk at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from streamcluster.errors import InputError, StorageError, redact
from streamcluster.sources.base import (
    CHUNK_BYTES,
    Chunk,
    Given,
    Place,
    Source,
    changed,
    check_shape,
    checked_chunk,
    regular_bounds,
    rows_within,
    working_dtype,
)
from streamcluster.storage.location import Location, version_of

_HEADER_BYTES = 1 << 14  # NumPy refuses headers above 10,000 bytes


class NpySource(Source):
    """Reads byte ranges: a memory map would count against the process and needs a local file."""

    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where)
        self.place = Place.SHARED if where.is_local else Place.REMOTE
        with self._reading():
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
        self.dtype = working_dtype(self._stored, self.name)
        check_shape(shape, self.name)
        self.n_features = shape[1]
        step = rows_within(CHUNK_BYTES, shape[1] * self.dtype.itemsize)
        self.bounds = regular_bounds(shape[0], step)
        expected = self._offset + shape[0] * shape[1] * self._stored.itemsize
        if (info["size"] or expected) < expected:
            raise InputError(f"{where} is truncated: it has {info['size']} of {expected} bytes.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except FileNotFoundError:
            raise InputError(f"The input {self.where} does not exist.") from None
        except OSError as error:
            raise InputError(redact(f"Cannot read {self.where}: {error}")) from None

    def _values(self, first: int, count: int) -> np.ndarray:
        start, size = self._offset + first * self._stored.itemsize, count * self._stored.itemsize
        with self._reading():
            content = self.where.read(start, start + size)
        if len(content) == self._size:  # from a server that ignores ranges
            content = content[start : start + size]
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

    def provenance(self) -> dict[str, Any]:
        return {"format": "npy", "version": self._version}

    def stamp(self) -> str | None:
        return self._version

    def verify(self) -> None:
        if not self.where.exists() or version_of(self.where.info()) != self._version:
            raise changed(self.name)
