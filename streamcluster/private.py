"""What we need of other packages beyond their public APIs. Each function has a test of its own.

Imports are inside the functions, so that nobody pays for a package that they do not use.
"""

import json
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import Any


def run_graph(submit: Any, threads: int, graph: Any, keys: Any) -> Any:
    """Dask's local scheduler, with a function in place of a pool."""
    from dask.local import get_async

    # Given None, Dask would call the host's progress bars and profilers for each of our stages.
    return get_async(submit, threads, graph, keys, callbacks=[])


def as_tasks(graph: dict[Any, Any]) -> dict[Any, Any]:
    """A Dask graph with `Task` objects in place of tuples."""
    from dask._task_spec import convert_legacy_graph

    return convert_legacy_graph(graph)


def zarr_arrays_behind(array: Any) -> Iterator[Any]:
    """Those that `from_zarr` or xarray put in a Dask array's graph."""
    wrapped = ("value", "array", "_array")  # where their wrappers keep what they wrap
    for name, layer in getattr(array.dask, "layers", {}).items():
        for held in layer.values() if str(name).startswith("original-") else ():
            while held is not None and not hasattr(held, "store_path"):
                held = next((getattr(held, n) for n in wrapped if hasattr(held, n)), None)
            if held is not None:
                yield held


def is_adaptive(cluster: Any) -> bool:
    """Whether a Dask cluster starts workers on demand."""
    return getattr(cluster, "_adaptive", None) is not None


def is_loaded(array: Any) -> bool:
    """Whether a DataArray's values are in memory. Asking for them would load them."""
    return array.variable._in_memory


def base_store(node: Any) -> Any:
    """A Zarr array's or group's store, without the wrappers that log or count."""
    store = node.store
    while hasattr(store, "_store"):
        store = store._store
    return store


def on_zarr_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """Wait for a coroutine on Zarr's event loop, to which its stores' connections belong."""
    from zarr.core.sync import sync

    return sync(work)


def on_zarrs(array: Any) -> Any:
    """A twin of a Zarr array that zarrs decodes. The public way is a setting of the process."""
    import zarr
    from zarrs import ZarrsCodecPipeline
    from zarrs._internal import CodecPipelineImpl

    decoder = CodecPipelineImpl(
        json.dumps(array.metadata.to_dict()),
        store_config=array.store,
        validate_checksums=True,
        chunk_concurrent_minimum=1,  # tasks are the parallelism
        chunk_concurrent_maximum=1,
        num_threads=zarr.config.get("threading.max_workers", None),
    )
    twin = zarr.AsyncArray(array.metadata, array.store_path)
    pipeline = ZarrsCodecPipeline(array.metadata, array.store, decoder, python_impl=None)
    object.__setattr__(twin, "codec_pipeline", pipeline)
    return zarr.Array(twin)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def arrow_without_pandas() -> None:
    """Have Arrow work as it does where pandas is not installed, until `arrow_with_pandas`.

    Its first conversion of any kind imports pandas, which is a fifth of a small job. It tries only
    once. So this is for a process of our own, before it has threads, that is given no frames.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([""])
    finally:
        sys.meta_path.remove(_NoPandas)


def arrow_with_pandas() -> None:
    """Only pandas has Python values for nanoseconds. Asking for a frame makes Arrow try again."""
    import pyarrow as pa

    pa.nulls(0).to_pandas()


def numba_target() -> tuple[str, str, str]:
    """The triple, name and features of the processor that Numba compiles for."""
    from numba.core.registry import cpu_target

    return cpu_target.target_context.codegen().magic_tuple()


def njit_uncounted(function: Callable[..., Any], **options: Any) -> Any:
    """Compile without counting references to arrays. The function may not allocate."""
    import numba

    return numba.njit(_nrt=False, **options)(function)


def load_compiled(dispatcher: Any, signature: Any) -> bool:
    """Give a cached Numba function its machine code for a signature, if the cache has that.

    The public way first imports the whole compiler and SciPy's LAPACK, which takes half a second.
    """
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.runtime import rtsys

    with global_compiler_lock:
        rtsys.initialize(dispatcher.targetctx)
        found = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
        if found is not None:
            dispatcher.add_overload(found)
            dispatcher.disable_compile()
    return found is not None
