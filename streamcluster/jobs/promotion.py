"""List the runs of an output folder, and choose which is current."""

import os
from datetime import date
from typing import Any

from streamcluster.errors import InputError
from streamcluster.jobs import earlier
from streamcluster.jobs.destinations.delivery import (
    check_apart,
    check_run,
    check_writable,
    deliver,
    destination_at,
    remembered,
)
from streamcluster.storage.history import StoredRun, own_summary
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder


def list_runs(output: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The runs of an output folder, by date.

    Each is a dict of `run` (its name), `run_date`, `state` (current, past, backfill or held),
    `n_rows`, `n_clusters` and `path`.
    """
    runs = _runs_in(RunFolder(Location.of(output)))
    return [_described(run) for run in sorted(runs, key=lambda run: run.run_date)]


def promote(
    output: str | os.PathLike[str],
    run: str | date,
    *,
    write_to: str | os.PathLike[str] | None = None,
    write_table: str | None = None,
) -> dict[str, Any]:
    """Make a held or older run current, and return it as `list_runs` would.

    `run` is its name, or a date that only one run has. Its assignments also go to the table that
    was last written from this folder, or to `write_to`. After a kill, the same call finishes.
    """
    folder = RunFolder(Location.of(output))
    _runs_in(folder)  # before the lock, which would create a mistyped folder
    with folder.draft() as draft:
        current = folder.current()
        chosen = _named(_runs_in(folder), str(run), folder.root)
        summary = own_summary(chosen.folder)
        if summary is None or not earlier.is_whole(chosen.folder, summary):
            raise InputError(f"{chosen.folder} has lost some of its files, so it is not promoted.")
        given = write_to is not None or write_table is not None
        if destination := destination_at(write_to, write_table) if given else remembered(folder):
            check_run(destination, chosen.folder, summary)
            check_apart(destination, folder)
            check_writable(destination, folder)
        folder.root.check_swapping()
        promoted = folder.promote(chosen.folder, summary, draft, after=current)
        if destination:
            deliver(destination, folder)
    return _described(chosen._replace(folder=promoted, state="current"))


def _runs_in(folder: RunFolder) -> list[StoredRun]:
    if runs := folder.stored():
        return runs
    raise InputError(f"{folder.root} holds no runs.")


def _named(runs: list[StoredRun], name: str, root: Location) -> StoredRun:
    found = [run for run in runs if name in (run.folder.name, run.run_date.isoformat())]
    if not found:
        raise InputError(f"{root} has no run {name!r}. `streamcluster runs` lists them.")
    if len(found) > 1:
        choices = ", ".join(f"{run.folder.name} ({run.state})" for run in found[-10:])
        raise InputError(f"{len(found)} runs are dated {name}. Name one, such as: {choices}.")
    return found[0]


def _described(run: StoredRun) -> dict[str, Any]:
    return {
        "run": run.folder.name,
        "run_date": run.run_date.isoformat(),
        "state": run.state,
        "n_rows": run.n_rows,
        "n_clusters": run.n_clusters,
        "path": str(run.folder),
    }
