"""Progress bars, for a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from streamcluster.engine.progress import Listener, Pace, listening, time_left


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


@contextmanager
def progress_bars() -> Iterator[None]:
    text = TextColumn("{task.description}", markup=False)
    left = TextColumn("{task.fields[left]}")
    columns = (text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), left)
    bars = Progress(*columns, console=Console(stderr=True), transient=True)
    with bars, listening(_Bars(bars)):
        yield
