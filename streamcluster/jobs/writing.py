"""Fill a run's draft: open the input, fit, label every row, and write the results."""

from dataclasses import replace
from functools import partial
from typing import Any

from streamcluster.engine.cluster import check_output
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.opening import Opened, open_input
from streamcluster.jobs import earlier as last_run
from streamcluster.jobs import fitting, scoring
from streamcluster.jobs import summary as findings
from streamcluster.jobs.choosing import Room, settle_k
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.described import check_described, with_described
from streamcluster.jobs.destinations.delivery import check_columns
from streamcluster.jobs.extras import check_id, check_top, extras_of, mark_carried
from streamcluster.jobs.measuring import write_rows
from streamcluster.jobs.request import date_used
from streamcluster.jobs.results import write_results
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.segmentation import Segmentation
from streamcluster.layouts.base import Layout
from streamcluster.storage.location import Location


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


def write_run(
    settings: JobConfig,
    frozen: Fit | None,
    saving: Saving,
    draft: Location,
    last: dict[str, Any] | None,
    earlier: Fit | None,
    compared: bool,
) -> dict[str, Any]:
    """Unless `compared`, the `last` run and its model `earlier` only give the segments' numbers."""
    parameters, must_choose = (frozen.settings, False) if frozen else settings.estimator_settings()
    extras = extras_of(settings, parameters)
    opened = _open(settings, parameters, must_choose, extras, frozen, earlier)
    layout = opened.layout.with_extras(extras)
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
            fitted = _retrained(settings, opened, parameters, must_choose, earlier, last, saving)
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


def _open(
    settings: JobConfig,
    parameters: Any,
    must_choose: bool,
    extras: Any,
    frozen: Fit | None,
    earlier: Fit | None,
) -> Opened:
    features = earlier and earlier.preparation.features
    fitted_on = frozen and frozen.preparation.features

    def inspect(source: Any) -> None:
        check_described(settings, fitted_on, source)
        mark_carried(settings, extras, fitted_on.id if fitted_on else None, source)

    opening = partial(open_input, settings.input, inspect=inspect, weight=settings.weight)
    opening = partial(opening, run_date=date_used(settings, frozen))
    if frozen is None:
        check_top(settings.top, parameters, None if must_choose else parameters.clusters_wanted)
        return opening(parameters, earlier=features, cache=True)
    check_top(settings.top, parameters, len(frozen.ids))
    opened = opening(parameters, frozen.preparation)
    scoring.check_weights(frozen, opened.rows.origin, settings)
    return opened


def _retrained(
    settings: JobConfig,
    opened: Opened,
    parameters: Any,
    must_choose: bool,
    earlier: Fit | None,
    last: dict[str, Any] | None,
    saving: Saving,
) -> Segmentation:
    choice, room = None, None
    if must_choose:
        room = Room.after(last)
        k, choice = settle_k(opened, parameters, earlier, saving.folder.choosing)
        if room.added and earlier and k < len(earlier.ids):
            k, choice = len(earlier.ids), choice | {"kept_earlier_k": True}
        parameters = replace(parameters, **{parameters.k_name: k})
        check_top(settings.top, parameters, k)
    next_id, weighted = last["next_segment"] if last else 0, settings.weight is not None
    fitted = fitting.retrain(opened, parameters, earlier, next_id, saving, weighted, room)
    features = earlier and earlier.preparation.features
    lost = findings.lost_columns(features, opened.layout.features, settings)
    return fitted._replace(lost_columns=lost, choice=choice and choice | (fitted.choice or {}))
