"""Progress and logs on stderr, and failures as exit codes."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from streamcluster.engine.progress import Listener, Pace, Printer, listening, time_left
from streamcluster.errors import HeldBackError, InputError, is_from_storage_client, redact

log = logging.getLogger("streamcluster")


class _Bars(Listener):
    """For a terminal: a bar a stage, which fills once a pass."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.name, self._pace = progress, "", Pace()

    def stage(self, name: str) -> None:
        for task in self.progress.task_ids[-1:]:
            self.progress.update(task, total=1, completed=1, left="")
        self.name, self._pace = name.capitalize(), Pace()
        self.progress.add_task(self.name, total=None, left="")

    def step(self, note: str) -> None:
        for task in self.progress.task_ids[-1:]:
            self.progress.update(task, description=f"{self.name}: {note}")

    def rows(self, done: int, total: int) -> None:
        left = self._pace.left(done, total, time.monotonic())
        if left is not None:  # so that brief passes inside a stage leave its bar alone
            for task in self.progress.task_ids[-1:]:
                self.progress.update(task, total=total, completed=done, left=time_left(left))


class _Stderr(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        line = redact(self.format(record))
        if self.as_json:
            when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            entry = {"time": when, "level": record.levelname.lower(), "message": line.strip()}
            line = json.dumps(entry)
        print(line, file=sys.stderr, flush=True)  # looked up each time, as the bars redirect it


@contextmanager
def _progress(plain: bool) -> Iterator[None]:
    if plain:
        with listening(Printer(log.info)):
            yield
        return
    text = TextColumn("{task.description}", markup=False)
    left = TextColumn("{task.fields[left]}")
    columns = (text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), left)
    bars = Progress(*columns, console=Console(stderr=True), transient=True)
    with bars, listening(_Bars(bars)):
        yield


@contextmanager
def reporting(log_format: str) -> Iterator[None]:
    """Show the work's progress, and end an expected failure with one message."""
    handler = _Stderr(log_format == "json")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _progress(plain=handler.as_json or not sys.stderr.isatty()):
            yield
    except KeyboardInterrupt:
        log.error("Interrupted. The same command resumes a fit from its checkpoint.")
        raise SystemExit(1) from None
    except Exception as error:
        from_storage = is_from_storage_client(error)
        expected = from_storage or isinstance(error, InputError | OSError | HeldBackError)
        log.error("Error: %s", error, exc_info=not expected)
        code = 2 if isinstance(error, InputError) else 3 if isinstance(error, HeldBackError) else 1
        raise SystemExit(code) from None
    finally:
        log.removeHandler(handler)
