"""Run a task graph on Dask's threads or on the current distributed client."""

import contextvars
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.task_spec import Task

from streamcluster.errors import ClusterError, redact
from streamcluster.private import run_graph
from streamcluster.sources.base import imported

WITHOUT_WORKERS = 300  # seconds to wait for workers to be started or replaced
_inside = threading.local()
_joined: dict[tuple[int, str], Any] = {}  # clients by process and address


def on_worker() -> bool:
    """Whether this is a task of a distributed worker."""
    if distributed := imported("distributed"):
        with suppress(ValueError):
            return distributed.get_worker() is not None
    return False


def patience() -> float:
    """Seconds to wait for a scheduler or a first worker: Dask's connect timeout."""
    return dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect", "30s"))


def connect(address: Any, security: Any = None) -> Any:
    from distributed import Client

    try:
        # Not the default: a client that fails to connect would stay so.
        return Client(address, security=security, timeout=patience(), set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(redact(f"Cannot reach the scheduler at {address}: {error}")) from None


def current_client() -> Any:
    """The client that Dask's `scheduler` setting names, unless we are inside a worker's task."""
    if on_worker():
        return None
    chosen = dask.config.get("scheduler", None)
    if isinstance(chosen, str) and "://" in chosen:
        key = os.getpid(), chosen
        if key not in _joined or _joined[key].status != "running":
            _joined[key] = connect(chosen)
        return _joined[key]
    if not (distributed := imported("distributed")):
        return None
    if isinstance(chosen, str) and chosen.lower() in ("dask.distributed", "distributed"):
        with suppress(ValueError):  # the setting can outlive its client
            return distributed.Client.current()
    client = getattr(chosen, "__self__", chosen)  # for `client.get`
    if not isinstance(client, distributed.Client):
        return None
    if client.status != "running":
        raise ClusterError(f"The client in Dask's scheduler setting is {client.status}.")
    return client


def workers_of(client: Any) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def local_threads() -> int:
    """How many tasks may run at once in this process; one inside a task."""
    if getattr(_inside, "task", False):
        return 1
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


def as_task[T](function: Callable[..., T], *args: Any) -> T:
    """Call a function so that any passes it makes stay on its own thread."""
    before, _inside.task = getattr(_inside, "task", False), True
    try:
        return function(*args)
    finally:
        _inside.task = before


def _pool(threads: int) -> ThreadPoolExecutor:
    """Each calling thread has its own. So has a forked child, which inherits no threads."""
    pools, key = vars(_inside).setdefault("pools", {}), (os.getpid(), threads)
    if key not in pools:
        pools[key] = ThreadPoolExecutor(threads, "streamcluster")
    return pools[key]


def on_threads(graph: dict[Any, Any], keys: Any, threads: int, width: int | None = None) -> Any:
    """`width` is how many tasks start the graph. If they can all start at once, the caller runs
    the last one and what follows, since waking a thread can take as long as a task."""
    pool, submitted = _pool(threads), itertools.count(1)

    def submit[T](function: Callable[..., T], *args: Any) -> Future[T]:
        if width is None or width > min(threads, next(submitted)):
            with suppress(RuntimeError):  # pools close when the main thread ends
                return pool.submit(contextvars.copy_context().run, function, *args)
        done: Future[T] = Future()
        done.set_result(function(*args))
        return done

    return run_graph(submit, threads, graph, keys)


def _unfinished(futures: list[Any], finished: Callable[[Any], None]) -> list[Any]:
    """Finished futures are dropped, so that workers can free each partial result once merged."""
    waiting = []
    for future in futures:
        if future.status == "finished":
            finished(future.key)
        else:
            waiting.append(future)
    return waiting


def on_cluster(
    client: Any,
    graph: dict[Any, Any],
    key: Any,
    watched: list[Any],
    finished: Callable[[Any], None],
    sent: Iterable[Any] = (),
) -> Any:
    """`sent` are futures of values that cannot be computed again if they are lost."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    result, *pending = client.get(graph, [key, *watched], sync=False)
    attended = time.monotonic()
    try:
        while not result.done() or result.status == "lost":
            with suppress(TimeoutError):
                result.exception(timeout=0.25)  # `wait` would need a default client
            pending = _unfinished(pending, finished)
            if client.status != "running" or any(own.status != "finished" for own in sent):
                raise CancelledError
            if not result.done() and time.monotonic() - attended > 5:
                if any(worker["status"] == "running" for worker in workers_of(client)):
                    attended = time.monotonic()
                elif time.monotonic() - attended > WITHOUT_WORKERS:
                    raise ClusterError(
                        "The cluster's workers are all lost, or paused for lack of memory."
                    )
        return result.result()
    except CancelledError, CommClosedError:
        raise ClusterError(
            "The connection to the scheduler was lost, or the work was cancelled."
        ) from None
    except KilledWorker:
        raise ClusterError(
            "Workers keep dying on the same chunk. They may have too little memory."
        ) from None
    finally:
        for future in (result, *pending):
            future.release()


def in_parallel[T](
    function: Callable[[Any], T], items: Iterable[Any], worthwhile: bool = True
) -> list[T]:
    """Map over things in this process's memory, on its threads."""
    items, threads = list(items), local_threads()
    if len(items) == 1 or threads == 1 or not worthwhile:
        return [function(item) for item in items]
    calls = {("item", i): partial(as_task, function, item) for i, item in enumerate(items)}
    graph = {key: Task(key, call) for key, call in calls.items()}
    return list(on_threads(graph, list(graph), threads, width=len(items)))
