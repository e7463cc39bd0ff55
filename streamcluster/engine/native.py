"""Settings of native libraries. They affect the whole process, so they last only while we work."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


class _Shared:
    """A context that threads share: the first to come enters it, and the last to go leaves it."""

    def __init__(self, context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context, self._stack, self._lock = context, ExitStack(), threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@_Shared
def one_blas_thread() -> Any:
    """Tasks already fill the cores; BLAS threads that spin beside them only steal time."""
    return _pools().limit(limits=1, user_api="blas")


@_Shared
@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Let a Dask worker reuse the memory of one chunk for the next.

    Dask starts workers with `MALLOC_TRIM_THRESHOLD_`. With it, glibc maps every chunk's buffers
    afresh, and the page faults double the time of a pass.
    """
    configured = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not configured.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, 64 << 20)  # the most that glibc would choose by itself
    mallopt(_MMAP_THRESHOLD, 32 << 20)
    yield
    mallopt(_TRIM_THRESHOLD, int(configured))
    mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 128 << 10)))
