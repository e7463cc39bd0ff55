"""Give the system back the memory that allocators keep for reuse."""

import ctypes
import platform
import sys


def release_freed() -> None:
    """glibc keeps what each thread has freed for that thread: 150 MB after a fit of wide rows.

    Arrow's allocator keeps a second's worth. Both save time, so call this where memory is short.
    """
    if sys.modules.get("pyarrow"):
        import pyarrow as pa

        pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
