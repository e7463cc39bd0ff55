"""Fit a job's model, to all rows or to those that a table's survey drew, or take a frozen one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamcluster.engine.pieces import held
from streamcluster.engine.progress import listener
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments, fit_model
from streamcluster.fitting.opening import Opened
from streamcluster.jobs import choosing, identity
from streamcluster.jobs.drawn import drawn_rows
from streamcluster.jobs.noise import check_has_segments
from streamcluster.jobs.numbering import Before, numbered, relabelled
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.segmentation import Doubt, Segmentation, checked_fit, fences_of
from streamcluster.jobs.strata import Sample, rows_each, sample_segments
from streamcluster.kernels.rowwise import uniform
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.parameters import MiniBatchKMeansParameters, MixtureParameters
from streamcluster.sources.base import Chunk

# With a sample of so many rows a segment, a centre fitted to it costs 0.1% more than the exact one.
# A large cube's earlier centres are then refined there, which spares all the passes of that.
_AMPLE_ROWS = 1000
_FEWEST_DRAWN = 1000  # rows of a segment, which place its fence within a few hundredths
_SETTLED = 1e-5  # the `tol` on drawn rows, where steps are cheap
# The share by which the cost may exceed that of the drawn rows. Chance moves it by a few
# thousandths, and a far group that costs less would hardly be given a centre.
_UNFORESEEN = 0.006


def retrain(
    opened: Opened,
    settings: Any,
    earlier: Fit | None,
    next_id: int,
    saving: Saving,
    weighted: bool,
    room: choosing.Room | None = None,
) -> Segmentation:
    """With `n_clusters: auto`, `room` has the groups that earlier runs found new."""
    try:
        view = identity.view_for(earlier, opened) if earlier else None
    except InputError as error:
        identity.warn_of_break(opened, error)
        earlier = view = None
    before = Before(earlier, view, next_id, room)
    thorough = partial(_on_all_rows, opened, settings, before, saving, weighted)
    if (drawn := drawn_rows(opened.rows, settings)) is None:
        return thorough()
    return _on_drawn_rows(opened, settings, before, drawn, thorough) or thorough()


def _on_drawn_rows(
    opened: Opened,
    settings: Any,
    before: Before,
    drawn: Chunk,
    thorough: Callable[[], Segmentation],
) -> Segmentation | None:
    """Without a pass, and unmeasured. None if some segment has too few of these rows."""
    n, k = len(drawn.X), settings.n_clusters
    weights, rows = np.full(n, opened.rows.n_rows / n), held(Chunk(drawn.X, None, 0), k)
    within = opened._replace(rows=rows, layout=ArrayLayout(rows))
    fit = fit_model(within, replace(settings, tol=_SETTLED, checkpoint=None))[0]
    if len(fit.ids) < k or fit.model.cluster_sizes.min() < _FEWEST_DRAWN:
        return None
    sizes = fit.model.cluster_sizes * weights[0]
    model = replace(fit.model, cluster_sizes=sizes, inertia=np.nan, cost_history=np.empty(0))
    fit = replace(fit, settings=settings, model=model, segments=Segments(fit.ids))
    first = model.index(rows.dtype).assign(drawn)
    sample = Sample(uniform(1, 0, n), first.labels, first.distances, drawn.X, drawn.records.raw)
    found = numbered(opened, fit, before, sample, weights)
    last = relabelled(sample, found.fit.model)
    if np.bincount(last.labels, minlength=len(found.fit.ids)).min() < _FEWEST_DRAWN:
        return None
    most_cost = (1 + _UNFORESEEN) * float(weights @ last.distances**2)
    return found._replace(doubt=Doubt(most_cost, thorough))


def _on_all_rows(
    opened: Opened, settings: Any, before: Before, saving: Saving, weighted: bool
) -> Segmentation:
    rows, is_table = opened.rows, opened.layout.features is not None
    earlier, view = before.fit, before.view
    fresh = partial(checked_fit, opened, settings, checkpoint=saving.folder.checkpoint)
    if earlier is None and not is_table:
        # The labelling counts rows, but a mini-batch model keeps their weights.
        needs_masses = weighted and isinstance(settings, MiniBatchKMeansParameters)
        fit = fresh(caller_measures=not (rows.in_memory or needs_masses))
        return Segmentation(fit, finish=fresh if np.isnan(fit.model.inertia) else None)
    in_pass = view if opened.preparation.projection is not None else None
    width = rows.n_features + (0 if in_pass is None else in_pass.width)
    ample = rows_each(settings.clusters_wanted or rows.n_rows, width) >= _AMPLE_ROWS
    fit = fresh(caller_measures=ample and opened.preparation.cube is not None and not weighted)
    listener.get().stage("sampling segments")
    unfinished = saving.sampling(rows, fit, earlier)
    with_records = earlier is not None and (is_table or in_pass is not None)
    sample, weights = sample_segments(rows, fit.model, with_records, unfinished, in_pass)

    def fitted_from(settings: Any, centers: np.ndarray) -> Fit:
        name = "means_init" if isinstance(settings, MixtureParameters) else "init"
        given: dict[str, Any] = {name: opened.preparation.in_input_units(centers), "n_init": 1}
        return checked_fit(opened, settings, checkpoint=saving.folder.carried, **given)

    if not np.isnan(fit.model.inertia):
        return numbered(opened, fit, before, sample, weights, fitted_from)
    found = numbered(opened, fit, before, sample, weights)
    if found.drifts is None:
        return Segmentation(fit, finish=fresh)
    finish = partial(fitted_from, found.fit.settings, found.fit.model.cluster_centers)
    return found._replace(finish=finish)


def frozen(opened: Opened, fit: Fit, saving: Saving) -> Segmentation:
    check_has_segments(fit, "the model's input")
    segments = identity.segments_of(fit)
    if segments.fences is None and opened.layout.features is not None:  # saved from Python
        unfinished = saving.sampling(opened.rows, fit, None)
        sample = sample_segments(opened.rows, fit.model, False, unfinished)[0]
        segments = segments._replace(fences=fences_of(sample, len(fit.ids)))
    return Segmentation(replace(fit, segments=segments), "frozen")
