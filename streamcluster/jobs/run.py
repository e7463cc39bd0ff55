"""One job, from its settings to a run that is published, held back or stored."""

import json
import logging
import os
import time
from datetime import date
from typing import Any

from streamcluster.errors import HeldBackError, InputError
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import load_fit
from streamcluster.jobs import earlier as last_run
from streamcluster.jobs import scoring
from streamcluster.jobs.config import JobConfig, load_config
from streamcluster.jobs.destinations.delivery import checked, deliver
from streamcluster.jobs.history import Standing
from streamcluster.jobs.request import request_of, stamp_for
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.writing import write_run
from streamcluster.storage.databases import database_at
from streamcluster.storage.history import RUN_NAME
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder

log = logging.getLogger(__name__)
_MOST_INDENTED = 1000  # segments


def run_job(config: Any, *, run_date: date | str | None = None) -> dict[str, Any]:
    """Run a job from a YAML file or a dict, and return its summary with its `path`.

    In a dict, `input` may also be an array or frame. An interrupted job resumes, and a finished
    one whose input and settings are unchanged does nothing (`skipped` is then true). A run that
    fails a gate raises `HeldBackError`, and the last good one stays current. A run whose
    `run_date` is before the current run's is a backfill: it is stored, and does not become current.
    """
    began, settings = time.monotonic(), load_config(config, run_date)
    given = None if settings.model is None else scoring.prepare(load_fit(settings.model), settings)
    folder = RunFolder(Location.of(settings.output))
    inputs = settings.input if isinstance(settings.input, list | tuple) else [settings.input]
    paths = (*(own for own in inputs if not database_at(own)), settings.model)
    in_use = [Location.of(p) for p in paths if isinstance(p, str | os.PathLike | Location)]
    with folder.draft() as draft:
        standing = Standing.of(folder, settings.run_date)
        backfill = standing.is_backfill
        if backfill:
            log.warning("%s is before the current run's date, so this is a backfill.", standing.day)
        destination = checked(settings, folder, inputs, connect=not backfill)
        model = given or _current_model(settings, standing.base)
        stamp = stamp_for(settings, model)
        request = request_of(settings, stamp, model)
        if repeated := standing.repeated(request):
            which = f"the run of {standing.day}" if backfill else "the current run"
            log.info("Nothing to do: the input and settings are those of %s.", which)
            folder.settle()
            if destination:
                deliver(destination, folder)
            folder.keep_newest(settings.keep_runs, in_use)
            return {**repeated, "skipped": True}
        last, earlier = standing.comparable(), None
        if standing.base and settings.mode == "retrain":
            earlier = last_run.model_of(standing.base, settings.parameters)

        folder.root.check_swapping()
        with settings.connected():
            saving, compared = Saving(folder, request), standing.is_compared
            summary = write_run(settings, model, saving, draft, last, earlier, compared)
        verified = summary["read"].get("version") == stamp  # which spares a server the questions
        if request and not verified and stamp_for(settings, model) != stamp:
            request = None  # it changed before it was opened
        if request and settings.rename and not backfill and _scores_with_current(settings, folder):
            # The same job will next find this run's model, which has the new names.
            request = request_of(settings, stamp, _current_model(settings, draft))
        if given and (named := RUN_NAME.findall(str(Location.of(settings.model)))):
            summary["model_run"] = named[-1]
        standing.check_numbers(folder, summary)
        summary["backfill"] = backfill
        summary |= {"request": request, "seconds": round(time.monotonic() - began, 3)}
        (draft / "summary.json").write(_as_json(summary))
        held = summary["held_back"]
        if held:
            run = folder.hold(draft)
        elif backfill:
            run = folder.store(draft)
        else:
            run = folder.publish(draft, after=standing.current)
            if destination:
                deliver(destination, folder)
        folder.keep_newest(settings.keep_runs, in_use)
    if held:
        raise HeldBackError({**summary, "path": str(run)})
    return {**summary, "path": str(run), "skipped": False}


def _current_model(settings: JobConfig, current: Location | None) -> Fit | None:
    """To score with."""
    if settings.mode == "retrain":
        return None
    if current is None:
        output = Location.of(settings.output)
        raise InputError(f"There is no model to score with: set model, as {output} has no run.")
    return scoring.prepare(last_run.model_of(current, settings.parameters), settings)


def _scores_with_current(settings: JobConfig, folder: RunFolder) -> bool:
    """Whether its model is that of whichever run is current in its own output."""
    if settings.model is None:
        return settings.mode == "score"
    latest = folder.root / "latest"
    return Location.of(settings.model) in (folder.root, latest, latest / "model.npz")


def _as_json(summary: dict[str, Any]) -> bytes:
    """Indented, unless it is too long for people: indenting makes Python's encoder slow."""
    indent = 2 if summary["n_clusters"] <= _MOST_INDENTED else None
    return json.dumps(summary, indent=indent, allow_nan=False).encode()
