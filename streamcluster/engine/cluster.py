"""Join or start a Dask cluster, and check that it can do the work."""

import importlib
import logging
import math
import os
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dask.system import CPU_COUNT

from streamcluster.engine.memory import PAUSE, worker_needs
from streamcluster.engine.scheduling import WITHOUT_WORKERS, connect, patience, workers_of
from streamcluster.errors import ClusterError, InputError, redact
from streamcluster.private import is_adaptive
from streamcluster.storage.location import Location

_PACKAGES = {"streamcluster": None, "numpy": 1, "zarr": 2, "dask": 2}  # version parts that count


@contextmanager
def connected(
    scheduler: str | None = None,
    workers: int | None = None,
    tls_ca: str | None = None,
    tls_cert: str | None = None,
    tls_key: str | None = None,
) -> Iterator[None]:
    """Make a cluster current: the one at `scheduler`, or `workers` new processes on loopback."""
    if scheduler is None and workers is None:
        yield
        return
    with ExitStack() as stack:
        address: Any = scheduler
        if workers is not None:
            address = stack.enter_context(_local_cluster(workers))
        security = _security(tls_ca, tls_cert, tls_key) if tls_ca or tls_cert or tls_key else None
        client = connect(address, security)
        stack.callback(client.close)
        stack.enter_context(client.as_current())
        yield


def _unset_all_but(names: set[str]) -> None:
    for name in set(os.environ) - names:
        del os.environ[name]


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    with ExitStack() as stack:
        # Dask hands variables to its workers by setting them here, and leaves them set.
        stack.callback(_unset_all_but, set(os.environ))
        if threading.current_thread() is threading.main_thread():
            # Workers inherit this, so that Ctrl-C reaches only us, and we stop them in order.
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=max(1, CPU_COUNT // workers),
            memory_limit=1 / workers,  # a share of what this process may use
            # Without all three, Dask serves HTTP on every interface.
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        )


def _security(ca: str | None, cert: str | None, key: str | None) -> Any:
    from distributed import Security

    for name, path in {"tls_ca": ca, "tls_cert": cert, "tls_key": key or cert}.items():
        if not os.path.isfile(path or ""):
            raise InputError(f"{name} must name a file.")
    return Security(
        tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key, require_encryption=True
    )


def check_workers(client: Any, inputs: list[Location]) -> None:
    """There are workers, with enough memory, our versions and the input in sight."""
    # An adaptive cluster starts a worker for a waiting task, and keeps one that holds a result.
    demand = client.submit(int, key=f"streamcluster-{uuid.uuid4().hex}")
    try:
        _wait_for_a_worker(client)
        _check_memory(client)
        _check_versions(client)
        for where in inputs:
            _on_every_worker(client, _missing, where, f"reach the input {where}")
    finally:
        demand.release()


def _wait_for_a_worker(client: Any) -> None:
    adaptive = is_adaptive(client.cluster)  # it may have to queue for machines
    try:
        client.wait_for_workers(1, timeout=max(patience(), WITHOUT_WORKERS if adaptive else 0))
    except TimeoutError:
        what = (
            "only workers that are paused for lack of memory"
            if workers_of(client)
            else "no workers"
        )
        raise ClusterError(f"The cluster at {client.scheduler.address} has {what}.") from None


def _check_memory(client: Any) -> None:
    for worker in workers_of(client):
        limit, threads = worker["memory_limit"], worker["nthreads"]
        if limit and limit < (least := worker_needs(threads) / PAUSE):
            raise ClusterError(
                f"Worker {worker['name']} has a memory limit of {limit / 1e6:,.0f} MB, but with "
                f"{threads} thread(s) it needs {math.ceil(least / 1e6):,} MB. Give workers more "
                "memory, or start fewer workers or threads."
            )


def _check_versions(client: Any) -> None:
    # A local function is sent whole, so it runs even where streamcluster is missing.
    def versions(packages: tuple[str, ...] = tuple(_PACKAGES)) -> list[str]:
        found = []
        for name in packages:
            try:
                found.append(importlib.import_module(name).__version__)
            except ImportError:
                found.append("none")
        return found

    theirs = {f"Worker {address}": found for address, found in client.run(versions).items()}
    for who, found in ({"The scheduler": client.run_on_scheduler(versions)} | theirs).items():
        for name, own, other in zip(_PACKAGES, versions(), found, strict=True):
            parts = _PACKAGES[name]
            if own.split(".")[:parts] != other.split(".")[:parts]:
                raise ClusterError(
                    f"{who} has {name} {other}, but this process has {own}. Install the same "
                    "everywhere."
                )


def check_output(client: Any, folder: Location) -> None:
    """Workers write to the very folder that this process reads."""
    probe = folder / f".probe-{uuid.uuid4().hex}"
    (probe / "client").write(b"")
    try:
        _on_every_worker(client, _unwritable, probe, f"write to the output {folder}")
    finally:
        probe.remove()


def _on_every_worker(client: Any, problem: Any, where: Location, task: str) -> None:
    for address, found in client.run(problem, where, on_error="return").items():
        if found:
            raise ClusterError(
                redact(
                    f"Worker {address} cannot {task}: {found}. Use storage that all machines share."
                )
            )


def _missing(where: Location) -> str | None:
    return None if where.exists() else "it sees no such path"


def _unwritable(probe: Location) -> str | None:
    if not (problem := _missing(probe / "client")):
        (probe / uuid.uuid4().hex).write(b"")
    return problem
