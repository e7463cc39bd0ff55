"""Let a Dask worker reuse the memory of one chunk for the next.

Dask starts workers with `MALLOC_TRIM_THRESHOLD_`. With it, glibc maps every chunk's buffers afresh,
and the page faults double the time of a pass.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_lock = threading.Lock()
_users = 0


def _set_thresholds(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, trim)
    libc.mallopt(_MMAP_THRESHOLD, mmap)


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Raise the thresholds to glibc's own upper values, until the last of our tasks ends."""
    global _users
    configured = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not configured.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _users += 1
        _set_thresholds(64 << 20, 32 << 20)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _set_thresholds(
                    int(configured), int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 128 << 10))
                )
