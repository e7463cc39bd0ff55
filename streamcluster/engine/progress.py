"""Tell whoever listens how far the work has come."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

LINE_SECONDS = 10.0  # between a log's lines on the time left
_SETTLED = 0.5  # seconds of work before its pace says anything


class Listener:
    """Ignores everything; subclass it to show progress."""

    def stage(self, name: str) -> None:
        """A stage of the work begins."""

    def step(self, note: str) -> None:
        """An iteration of the stage has ended."""

    def rows(self, done: int, total: int) -> None:
        """A pass, or a stage of `total` steps, has come this far. Any thread may say so."""


class Pace:
    """Estimates the time left. A stage and the passes inside it differ by their totals."""

    def __init__(self) -> None:
        self._runs: dict[int, tuple[float, int, int]] = {}  # when it began, where, and where it is

    def left(self, done: int, total: int, now: float, settled: float = _SETTLED) -> float | None:
        """In seconds, once the work has lasted so long."""
        began, first, last = self._runs.pop(total, (now, done, done))
        if done < last:
            began, first = now, done
        if done >= total:
            return None
        self._runs[total] = began, first, done
        if done == first or now - began < settled:
            return None
        return (now - began) * (total - done) / (done - first)


def time_left(seconds: float) -> str:
    if seconds < 100:
        return f"about {max(1, round(seconds))} s left"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left"


class Printer(Listener):
    """A line for each stage and iteration, and now and then for the time left."""

    def __init__(self, write: Callable[[str], None] = print) -> None:
        self._write, self._pace, self._told = write, Pace(), time.monotonic()

    def stage(self, name: str) -> None:
        self._write(name.capitalize())
        self._pace = Pace()

    def step(self, note: str) -> None:
        self._write(f"  {note}")

    def rows(self, done: int, total: int) -> None:
        now = time.monotonic()
        left = self._pace.left(done, total, now, LINE_SECONDS / 2)
        if left is not None and now - self._told >= LINE_SECONDS:
            self._told = now
            self._write(f"  {100 * done // total}%, {time_left(left)}")


listener: ContextVar[Listener] = ContextVar("listener", default=Listener())  # noqa: B039


class Counter:
    """Tells the listener of the rows that a pass's threads finish."""

    def __init__(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        self._tell, self._lock = listener.get().rows, threading.Lock()
        self._tell(done, total)

    def add(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            self._tell(self._done, self._total)


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


def listening_if(verbose: Any) -> AbstractContextManager[None]:
    return listening(Printer()) if verbose else nullcontext()
