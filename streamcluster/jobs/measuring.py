"""Label a job's rows, which may finish its fit by serving as that fit's last pass."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamcluster.algorithms.groups import largest_first
from streamcluster.fitting.fits import Fit
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.identity import segments_of
from streamcluster.jobs.labelling import Totals, label_rows
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.segmentation import Segmentation
from streamcluster.jobs.strata import Sample
from streamcluster.layouts.base import Layout
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)


def write_rows(
    settings: JobConfig, fitted: Segmentation, layout: Layout, draft: Location, saving: Saving
) -> tuple[Segmentation, Totals, Sample]:
    """Name the segments and label the rows, which may finish the fit."""
    fit, known = fitted.fit, segments_of(fitted.fit)
    named, present = [*known.names, *settings.names.items()], set(fit.ids.tolist())
    names = {segment: name for segment, name in named if segment in present}
    for unknown in sorted(set(settings.names) - set(names)):
        log.warning("There is no segment %s to name %r.", unknown, settings.names[unknown])
    fit = replace(fit, segments=known._replace(names=list(names.items())))
    if doubt := fitted.doubt:
        numbered = fitted.drifts is not None
        if not (found := _label_table(layout, fit, doubt.most_cost, draft, saving, numbered)):
            log.info("Some rows are unlike any that were drawn, so all rows are fitted.")
            again = doubt.thorough()
            choice = fitted.choice and fitted.choice | (again.choice or {})
            again = again._replace(lost_columns=fitted.lost_columns, choice=choice)
            return write_rows(settings, again, layout, draft, saving)
        fit, totals, sample = found
    elif fitted.finish is None:
        totals, sample = label_rows(layout, fit, draft, saving, fitted.start == "frozen")
    else:
        fit, totals, sample = _label_and_measure(
            layout, fit, fitted.finish, draft, saving, fitted.drifts is not None
        )
    return fitted._replace(fit=fit, finish=None), totals, sample


def _label_and_measure(
    layout: Layout,
    fit: Fit,
    finish: Callable[[], Fit],
    folder: Location,
    saving: Saving,
    numbered: bool,
) -> tuple[Fit, Totals, Sample]:
    """The result is that of labelling with `finish()`, which only rare inputs need to call.

    Segments that are `numbered` after an earlier run's keep their order.
    """
    totals, sample = label_rows(layout, fit, folder, saving)
    order = largest_first(totals.sizes)
    if numbered or not isinstance(fit.settings.init, str):  # given centres keep their order
        order = np.arange(len(order))
    renumbered = (np.diff(order) < 0).any()
    # An empty cluster must restart, and a tie goes to the lower number, which is about to change.
    if not totals.sizes.all() or (totals.ties and renumbered):
        fit = replace(fit, model=finish().model)
        return fit, *label_rows(layout, fit, folder, saving)
    return _measured(layout, fit, totals, sample, order, folder)


def _label_table(
    layout: Layout, fit: Fit, most_cost: float, folder: Location, saving: Saving, numbered: bool
) -> tuple[Fit, Totals, Sample] | None:
    """For a fit to a table's drawn rows. None if the other rows do not bear it out."""
    totals, sample = label_rows(layout, fit, folder, saving)
    if totals.cost > most_cost or totals.left_out[1:].any():
        return None
    same, segments = np.arange(len(totals.sizes)), segments_of(fit)
    order = same if numbered else largest_first(totals.sizes)
    fit = replace(fit, segments=segments._replace(fences=np.asarray(segments.fences)[order]))
    if (order != same).any() and (totals.ties or segments.names):  # which go by the numbers
        fit, order = replace(fit, model=fit.model.reordered(order)), same
        totals, sample = label_rows(layout, fit, folder, saving)
    return _measured(layout, fit, totals, sample, order, folder)


def _measured(
    layout: Layout, fit: Fit, totals: Totals, sample: Sample, order: np.ndarray, folder: Location
) -> tuple[Fit, Totals, Sample]:
    """With the segments in this order, in the written results too."""
    numbers = np.argsort(order).astype(np.int32)
    if (np.diff(order) < 0).any():
        layout.renumber(folder, numbers)
    model = fit.model.measured(totals.sizes, totals.cost).reordered(order)
    totals = totals.reordered(order)
    fit = replace(fit, model=model, n_passes=layout.rows.budget.passes)
    return fit, totals, sample._replace(labels=numbers[sample.labels])
