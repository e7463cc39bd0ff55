"""Files as they were when a cube was opened, and the values in them.

No handle is kept: each read opens its file. So values can be pickled, shared by threads and
inherited by forks, a library's caches end with the read, and the user may rewrite the file.
"""

import io
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from streamcluster.errors import InputError, reading
from streamcluster.sources.base import Place, changed
from streamcluster.sources.cubes.cube import Values, Variable
from streamcluster.sources.listing import info_of, without_query
from streamcluster.storage.location import Location, digest, version_of

_PAGE_BYTES = 1 << 19  # a request for less takes hardly less time
_PAGES = 64  # 32 MB hold the headers of many files, which every read needs again

_turn = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a library in the middle of a call
    os.register_at_fork(
        before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
    )


@contextmanager
def alone() -> Iterator[None]:
    """Without a library's remarks on a file. Threads take turns, as they share the filters."""
    with _turn, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class File:
    def __init__(self, where: Location) -> None:
        self.where = where
        with reading(where, not where.is_local, self._failure, OSError):
            info = info_of(where) if where.is_local else where.info()
        self.version, self.size = version_of(info), info["size"]
        if self.size is None:
            raise InputError(f"The server does not tell the size of {where}. Download the file.")

    def _failure(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return f"The input {self.where} does not exist."
        return f"Cannot read {self.where}: {error}"

    def verify(self) -> None:
        if not self.where.exists() or File(self.where).version != self.version:
            raise changed(str(self.where))

    def read(self, start: int, stop: int) -> bytes:
        with reading(self.where, not self.where.is_local, self._failure, OSError):
            content = self.where.read(start, stop)
        if len(content) != stop - start:
            raise InputError(f"{self.where} was truncated while it was being read.")
        return content

    @contextmanager
    def opened(self, kind: str) -> Iterator[Any]:
        """A path or a stream for a library, whose failures become one error."""
        stream = None if self.where.is_local else Stream(self)
        try:
            yield stream or self.where.path
        except InputError, MemoryError:
            raise
        except Exception as error:  # each library and each codec has its own kind
            if not (stream and stream.failures):
                self.verify()
                reason = getattr(error, "strerror", None) or error.__cause__ or error
                raise InputError(
                    f"{self.where} cannot be read as {kind}; it may be damaged or truncated: "
                    + str(reason).replace(self.where.path, str(self.where))
                ) from None
        if stream and stream.failures:
            raise stream.failures[0]


@lru_cache(_PAGES)
def _page(file: File, index: int) -> bytes:
    return file.read(index * _PAGE_BYTES, min(file.size, (index + 1) * _PAGE_BYTES))


class Stream(io.RawIOBase):
    """A remote file. It keeps its `failures`, since C libraries lose or garble exceptions."""

    def __init__(self, file: File, failures: list[Exception] | None = None) -> None:
        self.file, self._at = file, 0
        self.failures = [] if failures is None else failures

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self.file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        start, stop = self._at, min(self.file.size, self._at + len(buffer))
        if start >= stop or self.failures:
            return 0
        try:
            if stop - start > _PAGE_BYTES:
                content = self.file.read(start, stop)
            else:
                first, skip = divmod(start, _PAGE_BYTES)
                pages = [_page(self.file, i) for i in range(first, (stop - 1) // _PAGE_BYTES + 1)]
                content = b"".join(pages)[skip : skip + stop - start]
        except (OSError, InputError) as error:
            self.failures.append(error)
            return 0
        memoryview(buffer).cast("B")[: len(content)] = content
        self._at = stop
        return len(content)


def stamp_of(files: Sequence[File], *more: Any) -> str | None:
    versions = [file.version for file in files]
    paths = [without_query(file.where) for file in files]
    return digest(paths, versions, *more) if all(versions) else None


class Group(NamedTuple):
    """What a NetCDF or HDF5 file holds at some path."""

    arrays: dict[str, Variable]
    attrs: dict[str, Any]
    named: str | None = None  # the array at which the path ends, if it does


class FileValues(Values):
    def __init__(self, files: Sequence[File], part: Any) -> None:
        """`part` tells these values from others in the same files."""
        self.files, self.part = files, part
        self.place = Place.SHARED if all(f.where.is_local for f in files) else Place.REMOTE

    def locations(self) -> list[Location]:
        return [file.where for file in self.files]

    def stamp(self) -> str | None:
        return stamp_of(self.files, self.part)

    def verify(self) -> None:
        self.files[0].where.together(File.verify, self.files)
