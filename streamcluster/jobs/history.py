"""A run's place among the others: what it is compared with, and which numbers are free."""

from datetime import date
from typing import Any, NamedTuple

from streamcluster.errors import StorageError
from streamcluster.jobs import earlier
from streamcluster.storage.history import StoredRun, date_of
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder

_MOST_RUNS = 30  # a month of nights
_MOST_SIZES = 30_000  # in all, so that a summary of very many segments does not grow thirtyfold


class Standing(NamedTuple):
    """Where a run that is about to be made stands."""

    day: date
    runs: list[StoredRun]
    current: Location | None
    base: Location | None  # whose numbers it continues: the current run, but for a backfill
    last: dict[str, Any] | None  # the summary of `base`
    is_backfill: bool

    @classmethod
    def of(cls, folder: RunFolder, day: date) -> Standing:
        current = folder.current()
        last, runs = earlier.summary_of(current) if current else None, folder.stored()
        if not last or day >= date_of(last):
            return cls(day, runs, current, current, last, False)
        base = _nearest_run(runs, day).folder
        return cls(day, runs, current, base, earlier.summary_of(base), True)

    @property
    def is_compared(self) -> bool:
        """Not a backfill that comes before all other runs, whose `base` lies in its future."""
        return not (self.is_backfill and self.last and date_of(self.last) >= self.day)

    def repeated(self, request: str | None) -> dict[str, Any] | None:
        """The summary and `path` of a run that did this very job, if it is still whole."""
        same_day = [run for run in self.runs if run.run_date == self.day and run.state != "held"]
        current = [run for run in self.runs if run.state == "current"]
        for run in reversed(same_day if self.is_backfill else current):
            if request and run.request == request:
                summary = earlier.summary_of(run.folder)
                if earlier.is_whole(run.folder, summary):
                    return {**summary, "path": str(run.folder)}
        return None

    def comparable(self) -> dict[str, Any] | None:
        """`last`, whose `next_segment` no other run has used either."""
        if self.base is None or self.last is None:
            return None
        free = max(_first_free_number(self.runs), self.last["next_segment"])
        return earlier.comparable(self.base, self.last) | {"next_segment": free}

    def check_numbers(self, folder: RunFolder, summary: dict[str, Any]) -> None:
        """Object stores have no lock, so a run beside this one may have taken its new numbers."""
        free = _first_free_number(self.runs)
        if (
            self.last
            and summary["next_segment"] > free
            and _first_free_number(folder.stored()) > free
        ):
            raise StorageError(
                f"Another run finished first in {folder.root}; this one was dropped."
            )


def _nearest_run(runs: list[StoredRun], day: date) -> StoredRun:
    """For a backfill: the last run before its day, or else the first that there is.

    Among the runs of one day, those that led to the current one come before any other.
    """
    line = {name for run in runs if run.state == "current" for name in run.earlier_runs}
    usable = [run for run in runs if run.state != "held"]
    days = {run.run_date for run in usable}
    nearest = max((own for own in days if own < day), default=min(days))
    return max(
        (run for run in usable if run.run_date == nearest),
        key=lambda run: (run.state == "current", run.folder.name in line, run.folder.name),
    )


def _first_free_number(runs: list[StoredRun]) -> int:
    """Held runs and backfills count too, as either may be promoted."""
    return max((run.next_segment for run in runs), default=0)


def history_after(last: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The sizes of the segments in `last` and in the runs that led to it, oldest first."""
    if last is None:
        return []
    sizes = {str(item["segment"]): item["size"] for item in last["segments"]}
    latest = {"run": last["run"], "run_date": date_of(last).isoformat(), "sizes": sizes}
    count = max(1, min(_MOST_RUNS, _MOST_SIZES // len(sizes))) if sizes else _MOST_RUNS
    return [*last.get("history", []), latest][-count:]
