"""How much memory a fit may use, and what it spends it on."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from dask.utils import parse_bytes

from streamcluster.engine.scheduling import workers_of
from streamcluster.errors import InputError
from streamcluster.sources.base import Place, Source

IN_FLIGHT = 128 << 20  # for chunks being read, granted whatever the limit
_SCRATCH = 96 << 20  # for mini-batches, kept rows and labels, likewise
_PROCESS = 300 << 20
PAUSE = 0.8  # of its limit, above which a Dask worker starts no task
_SMALL = 64 << 20  # data that any process can hold: not worth asking the system


def _process_limit() -> int:
    """The least of the machine's memory, a container's limits (cgroups 2 and 1) and `ulimit -m`."""
    limits = [psutil.virtual_memory().total]
    for name in ("max", "high", "limit_in_bytes", "soft_limit_in_bytes"):
        folder = "/sys/fs/cgroup/memory" if name.endswith("bytes") else "/sys/fs/cgroup"
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(folder, f"memory.{name}").read_text()))
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


def default_limit() -> int:
    """Half of what this process may use, or of what is free if that is less."""
    left = _process_limit() - psutil.Process().memory_info().rss
    return max(_SMALL // 2, min(left, psutil.virtual_memory().available) // 2)


def _bytes(limit: int | str) -> int:
    with suppress(ValueError, OverflowError):
        if any(map(str.isdigit, str(limit))) and (size := parse_bytes(limit)) > 0:
            return size
    raise InputError(f"memory_limit must be a size such as '2GB' or '500MiB'; got {limit!r}.")


def worker_needs(threads: int) -> int:
    """Beside cached rows. After a few jobs, 590 MB was measured at one thread and 980 at four."""
    return 450_000_000 + 150_000_000 * threads


def _in_flight(source: Source) -> int:
    """What one task needs: its chunk, a copy, and results for each row."""
    rows = min(source.part_rows or source.n_rows, int(np.diff(source.bounds).max()))
    return rows * (2 * source.row_bytes + 32) + source.scratch_bytes


class Budget:
    """The bytes of rows that may be held, here or on a cluster's workers."""

    def __init__(self, limit: int | str | None, client: Any = None) -> None:
        self._limit = None if limit is None else _bytes(limit)
        self.client, self.held = client, 0
        self.passes = 0  # reads of the input, by all that share this budget
        self.checked = False  # whether the workers were found fit

    @cached_property
    def limit(self) -> int:
        """For this process."""
        return self._limit or default_limit()

    @property
    def band_bytes(self) -> int:
        """The largest chunk that a task should hold."""
        return max(IN_FLIGHT // 4, (self._limit or 1 << 30) // 4)

    def reserve(self, source: Source, on_cluster: bool = False) -> bool:
        """Set bytes aside for decoded rows if they fit."""
        nbytes = source.nbytes
        if on_cluster:
            room = sum(map(self._room_on, workers_of(self.client)))
            fits = self.held + nbytes <= min(room, self._limit or room)
        else:
            needed = self.held + nbytes + max(0, 2 * _in_flight(source) - IN_FLIGHT)
            fits = needed <= min(_SMALL, self._limit or _SMALL) or needed <= self.limit
        if fits:
            self.held += nbytes
        return fits

    def reserve_twice(self, source: Source) -> bool:
        """As `reserve`, for rows that leave room for a prepared copy."""
        return self.held + 2 * source.nbytes <= self.limit and self.reserve(source)

    def _room_on(self, worker: dict[str, Any]) -> float:
        limit = worker["memory_limit"] or self.limit
        # Dask spills at 60% of a worker's limit, and the process itself counts too.
        unpaused = (
            PAUSE * limit - worker_needs(worker["nthreads"]) if worker["memory_limit"] else limit
        )
        return max(0, min(0.4 * limit, 0.6 * limit - _PROCESS, unpaused))

    def spare(self, wanted: int) -> int:
        """How much of `wanted` this process may use for a while, beside what it holds."""
        return wanted if wanted <= _SCRATCH else min(wanted, max(_SCRATCH, self.limit - self.held))

    def threads(self, source: Source, available: int) -> int:
        """How many chunks may be in flight at once."""
        if source.place is Place.DECODED:
            return available
        each = _in_flight(source)
        if each * available <= IN_FLIGHT:
            return available
        if source.scratch_bytes > self.limit + IN_FLIGHT:
            raise InputError(
                f"{source.name} has stored chunks that take {source.scratch_bytes >> 20} MiB to "
                f"decode, but memory_limit is {self.limit >> 20} MiB. Raise it, or rewrite the "
                "store with smaller chunks."
            )
        return max(1, min(available, (IN_FLIGHT + self.limit - self.held) // each))
