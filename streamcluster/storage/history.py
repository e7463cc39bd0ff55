"""The runs that an output folder holds, each with its date and state."""

import json
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from streamcluster.storage.location import Location

RUN_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}")
State = Literal["current", "past", "backfill", "held"]


class StoredRun(NamedTuple):
    """A few facts of a run, as the summaries of years of runs would fill the memory."""

    folder: Location
    run_date: date
    state: State
    n_rows: int
    n_clusters: int
    next_segment: int
    request: str | None
    model_run: str | None
    earlier_runs: tuple[str, ...]  # its history


def date_of(summary: dict[str, Any]) -> date:
    """A run of format 1 has only the time in its name. That is in UTC, while "today" is local."""
    if "run_date" in summary:
        return date.fromisoformat(summary["run_date"])
    return datetime.fromisoformat(summary["run"].partition("-")[0]).astimezone().date()


def own_summary(run: Location) -> dict[str, Any] | None:
    """None unless the folder is a finished run of ours."""
    if not RUN_NAME.fullmatch(run.name) or run.is_link():
        return None
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        summary = json.loads((run / "summary.json").read())
        if isinstance(summary, dict) and summary.get("run") == run.name:
            return summary if str(summary.get("written_by")).startswith("streamcluster ") else None
    return None


def _read(folder: Location) -> StoredRun | None:
    if summary := own_summary(folder):
        with suppress(LookupError, TypeError, ValueError):  # it was edited by hand
            return StoredRun(
                folder,
                date_of(summary),
                "backfill" if summary.get("backfill") else "past",
                int(summary["n_rows"]),
                int(summary["n_clusters"]),
                int(summary["next_segment"]),
                summary.get("request"),
                summary.get("model_run"),
                tuple(str(item["run"]) for item in summary.get("history", [])),
            )
    return None


def stored_runs(root: Location, current: Location | None) -> list[StoredRun]:
    """In the order in which they were made."""
    places = [parent / name for parent in (root / "runs", root / "held") for name in parent.names()]
    found = list(filter(None, root.together(_read, places)))
    held = {run.folder.name for run in found if run.folder == root / "held" / run.folder.name}
    # A run that is in both places was being promoted, and is held unless that came to an end.
    by_name = {run.folder.name: run for run in sorted(found, key=lambda run: run.folder == current)}
    runs = [by_name[name] for name in sorted(by_name)]
    line = {name for run in runs if run.folder == current for name in run.earlier_runs}

    def state_of(run: StoredRun) -> State:
        if run.folder == current:
            return "current"
        if run.folder.name in held:
            return "held"
        return "past" if run.folder.name in line else run.state  # a backfill may have been promoted

    return [run._replace(state=state_of(run)) for run in runs]
