"""Settings of native libraries. They affect the whole process, so they last only while we work."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_limiting, _counting = threading.Lock(), threading.Lock()
_tasks = 0


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Tasks already fill the cores; BLAS threads that spin beside them only steal time.

    Of overlapping fits only the first sets the limit: a second would restore the first's for good.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_pools().limit(limits=1, user_api="blas"))
        yield


def _count_task(change: int) -> None:
    global _tasks
    with _counting:
        _tasks += change
        trim, mmap = 64 << 20, 32 << 20  # the most that glibc would choose by itself
        if not _tasks:
            trim = int(os.environ["MALLOC_TRIM_THRESHOLD_"])
            mmap = int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 128 << 10))
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, trim)
        mallopt(_MMAP_THRESHOLD, mmap)


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Let a Dask worker reuse the memory of one chunk for the next.

    Dask starts workers with `MALLOC_TRIM_THRESHOLD_`. With it, glibc maps every chunk's buffers
    afresh, and the page faults double the time of a pass.
    """
    trimmed = os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdecimal()
    with ExitStack() as stack:
        if trimmed and platform.libc_ver()[0] == "glibc":
            _count_task(1)
            stack.callback(_count_task, -1)
        yield
