"""Finish a fit from a job's labelling, which thus serves as the fit's own last pass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamcluster.algorithms.groups import largest_first
from streamcluster.fitting.fits import Fit
from streamcluster.jobs.identity import segments_of
from streamcluster.jobs.labelling import Totals, label_rows
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.strata import Sample
from streamcluster.layouts.base import Layout
from streamcluster.storage.location import Location


def label_and_measure(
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


def label_table(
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
