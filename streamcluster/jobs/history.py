"""A run's place among the others: what it is compared with, and which numbers are free."""

from datetime import date
from typing import Any

from streamcluster.storage.history import StoredRun, date_of

_MOST_RUNS = 30  # a month of nights
_MOST_SIZES = 30_000  # in all, so that a summary of very many segments does not grow thirtyfold


def nearest_run(runs: list[StoredRun], day: date) -> StoredRun:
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


def first_free_number(runs: list[StoredRun]) -> int:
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
