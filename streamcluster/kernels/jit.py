"""Compile kernels on first use, into a cache that stays valid."""

import gc
import hashlib
import inspect
import logging
import pickle
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from streamcluster.private import load_compiled, njit_uncounted, numba_target

log = logging.getLogger(__name__)
_compiling = threading.Lock()
target_cpu = cache(numba_target)


def inline(function: Callable[..., Any]) -> Any:
    """Mark a helper that is compiled into the kernels that call it. It may not allocate.

    Counting references to its arrays at every call would cost more than a row.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit_uncounted(function, error_model="numpy", **options)


def kernel(*overwrites: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function of C-contiguous arrays and scalars, once for each mix of dtypes.

    Arrays not named in `overwrites` are typed read-only, so that writable and read-only input
    share one compilation.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled: dict[tuple[Any, ...], Any] = {}

        @wraps(function)
        def call(*args: Any) -> Any:
            key = tuple([a.dtype for a in args if isinstance(a, np.ndarray)])
            if key not in compiled:
                with _compiling, _collecting_seldom():
                    if key not in compiled:
                        compiled[key] = _compile(function, overwrites, args)
            return compiled[key](*args)

        return call

    return decorate


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The compiler makes millions of objects, and at the usual pace collecting takes a tenth."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 50_000))  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*before)


@cache
def _sources_digest(module: str) -> str:
    """Of a module of kernels, and of those that it imports."""
    text = Path(__file__).with_name(f"{module.rpartition('.')[2]}.py").read_bytes()
    imported = re.findall(rb"^from streamcluster\.kernels\.(\w+) import", text, re.MULTILINE)
    digests = "".join(_sources_digest(name.decode()) for name in imported)
    return hashlib.sha256(text + digests.encode()).hexdigest()


def _compile(function: Any, overwrites: tuple[str, ...], args: tuple[Any, ...]) -> Any:
    signature = tuple(
        numba.types.Array(numba.from_dtype(a.dtype), a.ndim, "C", readonly=name not in overwrites)
        if isinstance(a, np.ndarray)
        else numba.typeof(a)
        for name, a in zip(inspect.signature(function).parameters, args, strict=True)
    )
    # Numba names cache files after the function. A name for each signature, processor and state
    # of its sources keeps two processes from mixing up their entries, and notices edited helpers.
    sources = _sources_digest(function.__module__)
    identity = repr((signature, target_cpu(), sources, numba.__version__))
    twin = FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ += "_" + hashlib.sha256(identity.encode()).hexdigest()[:16]
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with numba.core.event.install_listener("numba:run_pass", _Announcer()):
        try:
            if load_compiled(cached := numba.njit(cache=True, **options)(twin), signature):
                return cached
            return numba.njit([signature], cache=True, **options)(twin)
        except RuntimeError, OSError, EOFError, pickle.UnpicklingError:
            # No folder is writable, or the cache is damaged.
            return numba.njit([signature], **options)(twin)


@cache
def _announce() -> None:
    # Python shows only warnings until logging is set up, and the wait must be explained.
    level = logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING
    log.log(level, "Compiling kernels for this processor; later runs reuse them.")


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: Any) -> None:
        _announce()

    def on_end(self, event: Any) -> None:
        """Only the start is worth a message."""
