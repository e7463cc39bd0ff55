"""One job: fit or load a model, label every row, and publish the run."""

import json
import logging
import os
import time
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from streamcluster import __version__
from streamcluster.engine.cluster import check_output
from streamcluster.errors import HeldBackError, InputError
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.opening import open_input
from streamcluster.fitting.saving import content_of, load_fit
from streamcluster.fitting.wanted import input_stamp
from streamcluster.jobs import earlier as last_run
from streamcluster.jobs import fitting, identity, scoring
from streamcluster.jobs import summary as findings
from streamcluster.jobs.choosing import Room, settle_k
from streamcluster.jobs.config import ClusterOptions, JobConfig, load_config
from streamcluster.jobs.described import check_described, with_described
from streamcluster.jobs.destinations.delivery import check_columns, checked, deliver
from streamcluster.jobs.extras import check_id, check_top, extras_of, mark_carried
from streamcluster.jobs.history import Standing
from streamcluster.jobs.results import write_results, write_rows
from streamcluster.jobs.saving import Saving
from streamcluster.layouts.base import Layout
from streamcluster.storage.databases import database_at
from streamcluster.storage.history import RUN_NAME
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from streamcluster.storage.unfinished import content_digest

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
        stamp = _stamp(settings, model)
        request = _request(settings, stamp, model)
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
            summary = _write_run(settings, model, saving, draft, last, earlier, compared)
        verified = summary["read"].get("version") == stamp  # which spares a server the questions
        if request and not verified and _stamp(settings, model) != stamp:
            request = None  # it changed before it was opened
        if request and model and not (given or backfill) and settings.rename:
            # The same job will next find this run's model, which has the new names.
            request = _request(settings, stamp, _current_model(settings, draft))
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


def _stamp(settings: JobConfig, model: Fit | None) -> str | None:
    """A cube's depends on the variables and weights that are read."""
    if model is None:
        return input_stamp(settings.input, settings.estimator_settings()[0], None, settings.weight)
    return input_stamp(settings.input, model.settings, model.preparation, settings.weight)


def _date_used(settings: JobConfig, model: Fit | None) -> date | None:
    """The run's date, if some column is measured back from it."""
    features = model and model.preparation.features
    asked = any(own.type == "days_ago" for own in settings.features.values())
    return settings.run_date if asked or (features and features.of_kind("days_ago")) else None


def _request(settings: JobConfig, stamp: str | None, model: Fit | None) -> str | None:
    """Identifies all that shapes the result; None where that cannot be known."""
    if stamp is None or any(map(callable, settings.parameters.values())):
        return None
    places = {"input", "output", "model", "write_to", "write_table", *ClusterOptions.model_fields}
    shaping = settings.model_dump(exclude={*places, "memory_limit", "keep_runs", "run_date"})
    shaping["run_date"] = str(_date_used(settings, model))
    fitted = None
    if model is not None:  # all but what differs between two saves of one model
        same = replace(model.settings, memory_limit=None, random_state=model.seed)
        fitted = content_of(replace(model, settings=same, segments=identity.segments_of(model)))
    return content_digest(shaping, stamp, fitted, __version__)


def _as_json(summary: dict[str, Any]) -> bytes:
    """Indented, unless it is too long for people: indenting makes Python's encoder slow."""
    indent = 2 if summary["n_clusters"] <= _MOST_INDENTED else None
    return json.dumps(summary, indent=indent, allow_nan=False).encode()


def _check_reading(settings: JobConfig, layout: Layout) -> None:
    """A model may carry settings that this input has no use for, but the job's own must apply."""
    source = layout.rows.origin
    if layout.features is None:
        settings.check_for_array(source.name)
    else:
        settings.check_for_format(source.name, source.provenance().get("format"))
    if settings.partition and source.cube():
        raise InputError(f"{source.name} is a cube, whose result is a map: leave out partition.")
    if settings.id and not layout.id_column:
        raise InputError(f"{source.name} has no column {settings.id!r}.")
    check_id(layout.id_column, layout.extras)
    if settings.write_to is not None:
        check_columns(layout)


def _write_run(
    settings: JobConfig,
    frozen: Fit | None,
    saving: Saving,
    draft: Location,
    last: dict[str, Any] | None,
    earlier: Fit | None,
    compared: bool,
) -> dict[str, Any]:
    """Unless `compared`, the `last` run and its model `earlier` only give the segments' numbers."""
    features = earlier and earlier.preparation.features
    fitted_on = frozen and frozen.preparation.features
    parameters, must_choose = (frozen.settings, False) if frozen else settings.estimator_settings()
    extras = extras_of(settings, parameters)

    def inspect(source: Any) -> None:
        check_described(settings, fitted_on, source)
        mark_carried(settings, extras, fitted_on.id if fitted_on else None, source)

    opening = partial(open_input, settings.input, inspect=inspect, weight=settings.weight)
    opening = partial(opening, run_date=_date_used(settings, frozen))
    if frozen is None:
        k = None if must_choose else parameters.clusters_wanted
        check_top(settings.top, parameters, k)
        opened = opening(parameters, earlier=features, cache=True)
    else:
        check_top(settings.top, frozen.settings, len(frozen.ids))
        opened = opening(frozen.settings, frozen.preparation)
        scoring.check_weights(frozen, opened.rows.origin, settings)
    choice, layout = None, opened.layout.with_extras(extras)
    earlier = earlier and last_run.renamed(earlier, settings.renaming, layout.features)
    if frozen is not None and layout.features is not None:
        frozen = last_run.renamed(
            frozen, opened.rows.origin.featured().table.renaming, layout.features
        )
    with opened.rows as rows:
        _check_reading(settings, layout)
        layout = with_described(layout, settings, parameters)
        if rows.client is not None:
            check_output(rows.client, draft)
        if frozen is not None:
            fitted = fitting.frozen(opened, frozen, saving)
        else:
            room = Room.after(last) if must_choose else None
            if must_choose:
                k, choice = settle_k(opened, parameters, earlier, saving.folder.choosing)
                if room and room.added and earlier and k < len(earlier.ids):
                    k, choice = len(earlier.ids), choice | {"kept_earlier_k": True}
                parameters = replace(parameters, **{parameters.k_name: k})
                check_top(settings.top, parameters, k)
            next_id = last["next_segment"] if last else 0
            weighted = settings.weight is not None
            fitted = fitting.retrain(opened, parameters, earlier, next_id, saving, weighted, room)
            choice = choice and choice | (fitted.choice or {})
            lost = findings.lost_columns(
                earlier and earlier.preparation.features, layout.features, settings
            )
            fitted = fitted._replace(lost_columns=lost, choice=choice)
        # Under the same name, so that centres which the labelling reorders are not held twice.
        fitted, totals, sample = write_rows(settings, fitted, layout, draft, saving)
        numbered = last["next_segment"] if last else 0
        if not compared:
            fitted = fitted._replace(drifts=None, migration=None, lost_columns=None, splits=None)
            last = None
        summary = write_results(settings, fitted, totals, sample, layout, draft, last)
        summary["next_segment"] = max(summary["next_segment"], numbered)
        del totals, sample  # partitioning needs the room
        rows.origin.verify()
        if settings.partition:
            from streamcluster.jobs.partition import partition

            summary["partition_files"] = partition(layout, draft)
    return summary
