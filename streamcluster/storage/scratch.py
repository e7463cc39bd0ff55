"""Temporary bytes on the local disk."""

import os
import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from streamcluster.errors import StorageError

_GIB = 1 << 30  # one read returns under 2 GiB


class Scratch:
    """A nameless file in the temporary folder: even a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock, self.size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def append(self, content: Any) -> tuple[int, int]:
        """Store a buffer, and return the place that `read` takes."""
        view = memoryview(content).cast("B")
        with self._lock:
            place, self.size = (self.size, len(view)), self.size + len(view)
            try:
                self._file.seek(place[0])
                self._file.write(view)
                self._file.flush()
            except OSError as error:
                raise StorageError(
                    f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                    "Point TMPDIR at a disk with more room."
                ) from None
        return place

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
