"""Tell whoever listens how far the work has come."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any


class Listener:
    """Ignores everything; subclass it to show progress."""

    def stage(self, name: str) -> None:
        """A stage of the work begins."""

    def step(self, note: str) -> None:
        """An iteration of the stage has ended."""

    def rows(self, done: int, total: int) -> None:
        """A pass has come this far."""


class Printer(Listener):
    """A line for each stage and iteration."""

    def __init__(self, write: Callable[[str], None] = print) -> None:
        self._write = write

    def stage(self, name: str) -> None:
        self._write(name.capitalize())

    def step(self, note: str) -> None:
        self._write(f"  {note}")


listener: ContextVar[Listener] = ContextVar("listener", default=Listener())  # noqa: B039


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


def listening_if(verbose: Any) -> AbstractContextManager[None]:
    return listening(Printer()) if verbose else nullcontext()
