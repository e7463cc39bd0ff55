"""Progress and logs on stderr, and failures as exit codes."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from streamcluster.engine.progress import Listener, listening
from streamcluster.errors import HeldBackError, InputError, redact

log = logging.getLogger("streamcluster")


class _Lines(Listener):
    """For a log file."""

    def stage(self, name: str) -> None:
        log.info("%s", name.capitalize())

    def step(self, note: str) -> None:
        log.info("  %s", note)


class _Bars(Listener):
    """For a terminal: a bar a stage, which fills once a pass."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.name = progress, ""

    def stage(self, name: str) -> None:
        for task in self.progress.task_ids[-1:]:
            self.progress.update(task, total=1, completed=1)
        self.name = name.capitalize()
        self.progress.add_task(self.name, total=None)

    def step(self, note: str) -> None:
        for task in self.progress.task_ids[-1:]:
            self.progress.update(task, description=f"{self.name}: {note}")

    def rows(self, done: int, total: int) -> None:
        for task in self.progress.task_ids[-1:]:
            self.progress.update(task, total=total + 1, completed=done)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the bars redirect it.
        print(redact(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the work's progress, and end an expected failure with one message."""
    handler = _Stderr()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        if sys.stderr.isatty():
            text = TextColumn("{task.description}", markup=False)
            columns = (text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
            with (
                Progress(*columns, console=Console(stderr=True), transient=True) as progress,
                listening(_Bars(progress)),
            ):
                yield
        else:
            with listening(_Lines()):
                yield
    except (InputError, OSError, HeldBackError) as error:
        log.error("Error: %s", error)
        raise SystemExit({InputError: 2, HeldBackError: 3}.get(type(error), 1)) from None
    finally:
        log.removeHandler(handler)
