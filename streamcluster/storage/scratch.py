"""Temporary bytes on the local disk."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from streamcluster.errors import InputError, StorageError

_GIB = 1 << 30  # one read returns under 2 GiB
_LARGE_FILES = "/var/tmp"  # which systems that keep /tmp in memory provide for large files


@cache
def _is_memory(folder: str) -> bool:
    path = Path(folder).resolve()
    mounts = [p for p in psutil.disk_partitions(all=True) if path.is_relative_to(p.mountpoint)]
    # The deepest mount holds it, and of several at one place, the last.
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype in ("tmpfs", "ramfs", "devtmpfs")


def _folder() -> str:
    """The temporary folder, unless that is memory and the one for large files is a disk."""
    usual = tempfile.gettempdir()
    if _is_memory(usual) and os.access(_LARGE_FILES, os.W_OK) and not _is_memory(_LARGE_FILES):
        return _LARGE_FILES
    return usual


def scratch_folder() -> tuple[str, bool]:
    """For temporary files that need a name, and whether it is memory."""
    return _folder(), _is_memory(_folder())


def scratch_can_hold(nbytes: int) -> bool:
    """Whether a `Scratch` would be on a disk, with room to spare."""
    folder = _folder()
    return not _is_memory(folder) and 2 * nbytes < psutil.disk_usage(folder).free


class Scratch:
    """A nameless file in the temporary folder: even a kill leaves nothing behind.

    If there is only memory for it, it may take the bytes that `limit` returns.
    """

    def __init__(self, limit: Callable[[], int] | None = None) -> None:
        self._folder = _folder()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._lock, self.size = threading.Lock(), 0
        self._limit = limit() if limit and _is_memory(self._folder) else None
        weakref.finalize(self, self._file.close)

    @property
    def held_bytes(self) -> int:
        """Those that count against the limit."""
        return 0 if self._limit is None else self.size

    def append(self, content: Any) -> tuple[int, int]:
        """Store a buffer, and return the place that `read` takes."""
        view = memoryview(content).cast("B")
        with self._lock:
            place, self.size = (self.size, len(view)), self.size + len(view)
            if self._limit is not None and self.size > self._limit:
                raise InputError(
                    f"The table needs a temporary file of at least {-(-self.size >> 20)} MiB, but "
                    f"{self._folder} is memory, and memory_limit is {self._limit >> 20} MiB. Point "
                    "TMPDIR at a disk, raise the limit, or keep the table as Parquet."
                )
        self.write(place[0], view)
        return place

    def write(self, start: int, content: Any) -> None:
        with self._lock:
            try:
                self._file.seek(start)
                self._file.write(content)
                self._file.flush()
            except OSError as error:
                raise StorageError(
                    f"Cannot write a temporary file in {self._folder}: {error.strerror}. "
                    "Point TMPDIR at a disk with more room."
                ) from None

    def mapped(self, start: int, size: int) -> np.ndarray:
        """As `read`, without a copy. It counts as the process's memory only while it is used."""
        skip = start % mmap.ALLOCATIONGRANULARITY
        area = mmap.mmap(
            self._file.fileno(), skip + size, access=mmap.ACCESS_READ, offset=start - skip
        )
        return np.frombuffer(area, np.uint8, size, skip)

    def read(self, place: tuple[int, int]) -> np.ndarray:
        content = np.empty(place[1], np.uint8)
        if hasattr(os, "preadv"):  # forked processes share the file's position
            for start in range(0, place[1], _GIB):
                os.preadv(self._file.fileno(), [content[start:][:_GIB].data], place[0] + start)
        else:
            with self._lock:
                self._file.seek(place[0])
                self._file.readinto(content.data)
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        """Lazy results carry the content to other processes."""
        if self.size > _GIB:
            raise TypeError(
                "Lazy results of so large a text file cannot be pickled. Compute them first, or "
                "keep a model with its `save`."
            )
        return Scratch, (), self.read((0, self.size))

    def __setstate__(self, content: np.ndarray) -> None:
        self.append(content)
