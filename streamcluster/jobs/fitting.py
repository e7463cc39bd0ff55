"""Fit a job's model, and give its clusters the numbers that they had before."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.pieces import held
from streamcluster.engine.progress import listener
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments, fit_model, shortfall
from streamcluster.fitting.opening import Opened
from streamcluster.jobs import choosing, identity, splits
from streamcluster.jobs.drawn import drawn_rows
from streamcluster.jobs.noise import by_group, check_has_segments, group_ids
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.strata import Sample, by_size, rows_each, sample_segments
from streamcluster.jobs.views import EarlierView
from streamcluster.kernels.rowwise import uniform
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.parameters import CenterParameters, MiniBatchKMeansParameters, MixtureParameters
from streamcluster.sources.base import Chunk

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 0.98  # a fresh fit replaces the carried one below this share of its cost
# With a sample of so many rows a segment, a centre fitted to it costs 0.1% more than the exact one.
# A large cube's earlier centres are then refined there, which spares all the passes of that.
_AMPLE_ROWS = 1000
_FEWEST_DRAWN = 1000  # rows of a segment, which place its fence within a few hundredths
_SETTLED = 1e-5  # the `tol` on drawn rows, where steps are cheap
# The share by which the cost may exceed that of the drawn rows. Chance moves it by a few
# thousandths, and a far group that costs less would hardly be given a centre.
_UNFORESEEN = 0.006


class Segmentation(NamedTuple):
    """A fit with its `segments`, and how those came about."""

    fit: Fit
    start: str = "fresh"
    drifts: dict[int, float] | None = None  # None if there was nothing to compare with
    migration: list[dict[str, Any]] | None = None
    lost_columns: list[str] | None = None
    finish: Callable[[], Fit] | None = None  # if the fit's sizes and cost are left to the labelling
    choice: dict[str, Any] | None = None  # what `n_clusters: auto` saw
    splits: dict[int, dict[str, Any]] | None = None  # each `split_detail`, by position
    doubt: "Doubt | None" = None  # if it was fitted to a table's drawn rows alone


class Doubt(NamedTuple):
    """A cost on all rows above `most_cost` shows rows unlike any that were drawn."""

    most_cost: float
    thorough: Callable[[], Segmentation]


class _Before(NamedTuple):
    """What a run takes over from the earlier one."""

    fit: Fit | None
    view: EarlierView | None
    next_id: int
    room: choosing.Room | None


def fences_of(sample: Sample, k: int) -> np.ndarray:
    """Tukey's far-out fence on each segment's distances."""
    quartiles = np.tile([0, np.inf], (k + 1, 1))  # the last is for any noise
    for segments, rows in by_size(sample.labels):
        quartiles[segments] = np.quantile(sample.distances[rows], [0.25, 0.75], axis=1).T
    low, high = quartiles[:k].T
    return np.minimum(high * (1 + 1e-6) + 3 * (high - low), 1e300)


def _fitted(opened: Opened, settings: Any, caller_measures: bool = False, **changes: Any) -> Fit:
    fit = fit_model(opened, replace(settings, **changes), caller_measures)[0]
    if message := shortfall(settings, len(fit.ids)):
        raise InputError(message)
    check_has_segments(fit, opened.rows.origin.name)
    return replace(fit, settings=settings, segments=Segments(fit.ids))


def _can_carry(settings: Any) -> bool:
    """Whether a fit can start from the earlier centres, as the settings give it no other start."""
    if isinstance(settings, MixtureParameters):
        starts = settings.weights_init, settings.means_init, settings.precisions_init
        return all(own is None for own in starts)
    return isinstance(settings, CenterParameters) and isinstance(settings.init, str)


def _cost_of(fit: Fit) -> float:
    """A mixture's is the variance of a round Gaussian that is as likely, up to a factor."""
    model = fit.model
    if not isinstance(fit.settings, MixtureParameters):
        return model.inertia
    return float(np.exp(-2 * model.lower_bound / model.means.shape[1]))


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
    before = _Before(earlier, view, next_id, room)
    thorough = partial(_on_all_rows, opened, settings, before, saving, weighted)
    if (drawn := drawn_rows(opened.rows, settings)) is None:
        return thorough()
    return _on_drawn_rows(opened, settings, before, drawn, thorough) or thorough()


def _on_drawn_rows(
    opened: Opened,
    settings: Any,
    before: _Before,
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
    found = _numbered(opened, fit, before, sample, weights)
    last = _labelled(sample, found.fit.model)
    if np.bincount(last.labels, minlength=len(found.fit.ids)).min() < _FEWEST_DRAWN:
        return None
    most_cost = (1 + _UNFORESEEN) * float(weights @ last.distances**2)
    return found._replace(doubt=Doubt(most_cost, thorough))


def _on_all_rows(
    opened: Opened, settings: Any, before: _Before, saving: Saving, weighted: bool
) -> Segmentation:
    rows, is_table = opened.rows, opened.layout.features is not None
    earlier, view = before.fit, before.view
    fresh = partial(_fitted, opened, settings, checkpoint=saving.folder.checkpoint)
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
        return _fitted(opened, settings, checkpoint=saving.folder.carried, **given)

    if not np.isnan(fit.model.inertia):
        return _numbered(opened, fit, before, sample, weights, fitted_from)
    found = _numbered(opened, fit, before, sample, weights)
    if found.drifts is None:
        return Segmentation(fit, finish=fresh)
    finish = partial(fitted_from, found.fit.settings, found.fit.model.cluster_centers)
    return found._replace(finish=finish)


def _labelled(sample: Sample, model: Any) -> Sample:
    found = by_group(model, model.index(sample.X.dtype)).assign(Chunk(sample.X, None, 0))
    return sample._replace(labels=found.labels, distances=found.distances)


def _numbered(
    opened: Opened,
    fit: Fit,
    before: _Before,
    sample: Sample,
    weights: np.ndarray,
    fitted_from: Callable[[Any, np.ndarray], Fit] | None = None,
) -> Segmentation:
    """The fresh fit or one from the earlier centres, with its fences and lasting numbers.

    Without `fitted_from`, which fits all rows, those centres are refined on the sample.
    """
    earlier, view, next_id, asked = before
    k, settings, is_table = len(fit.ids), fit.settings, opened.layout.features is not None
    past, start = identity.look_back(earlier, sample, opened, view) if earlier else None, "fresh"
    if earlier is None or past is None:
        # After a table that was unlike this one, every segment is new. Else this is a first run.
        follows = is_table and earlier is not None
        segments = Segments(fit.ids + next_id * follows, fences_of(sample, k))
        return Segmentation(replace(fit, segments=segments), drifts={} if follows else None)

    seen = past.X if past.whole is None else past.whole
    groups = splits.arrivals(earlier, seen, past.labels, sample.draws, weights)
    added, room = None, []  # the groups that get a segment each
    if asked is not None:
        flagged = splits.still_apart(asked.boundaries, earlier, seen, past.labels, weights, groups)
        added, room = asked.added, (groups := groups + flagged)
    if room and k < len(past.ids) + len(room):
        k = len(past.ids) + len(room)
        log.info("Taking k=%s, so that a new group of rows has a segment of its own.", k)
        settings = replace(settings, **{settings.k_name: k})
        fit = _fitted(opened, settings, fitted_from is None, checkpoint=None)

    if _can_carry(settings):
        starts = choosing.with_segments_for(room, past)
        centers = identity.carried_centers(starts, sample, weights, fit.model.cluster_centers)
        if centers is not None:
            if fitted_from is None:
                carried, costs = _on_sample(opened, fit, centers, Chunk(sample.X, weights, 0))
            else:
                carried = fitted_from(settings, centers)
                costs = _cost_of(carried), _cost_of(fit)
            log.info("Cost %.6g from the earlier centres, %.6g afresh.", *costs)
            # Cutting a large segment in two often saves more than keeping a small group apart.
            loses_group = added and not choosing.keeps(added, past, sample.labels, weights)
            if room or loses_group or costs[1] >= _CLEARLY_BETTER * costs[0]:
                fit, start = replace(carried, resumed=carried.resumed or fit.resumed), "carried"

    ids, drifts = identity.match(past, _labelled(sample, fit.model).labels, weights, k, next_id)
    model, ids = fit.model.reordered(np.argsort(ids)), np.sort(ids).astype(np.int32)
    sample = _labelled(sample, model)
    segments = Segments(ids, fences_of(sample, k), names=identity.segments_of(earlier).names)
    fit = replace(fit, model=model, segments=segments)
    was, after = group_ids(earlier)[past.labels], group_ids(fit)[sample.labels]
    migration = identity.estimated_migration(was, after, weights)
    details = splits.after_retraining(groups, past, sample, weights, fit)
    choice = None if added is None else choosing.additions(added, groups, after, drifts)
    return Segmentation(fit, start, drifts, migration, choice=choice, splits=details)


def _on_sample(
    opened: Opened, fresh: Fit, centers: np.ndarray, sample: Chunk
) -> tuple[Fit, tuple[float, float]]:
    """An unmeasured fit from these centres; and estimates of its cost and the fresh one's."""
    init, rows = opened.preparation.in_input_units(centers), held(sample, len(centers))
    within = opened._replace(rows=rows, layout=ArrayLayout(rows))
    model = _fitted(within, fresh.settings, init=init, n_init=1, checkpoint=None).model
    found, other = (own.index(rows.dtype).assign(sample) for own in (model, fresh.model))
    sizes = np.bincount(found.labels, sample.weights, len(centers))
    model = replace(model, cluster_sizes=sizes, inertia=np.nan)
    return replace(fresh, model=model), (found.cost, other.cost)


def frozen(opened: Opened, fit: Fit, saving: Saving) -> Segmentation:
    check_has_segments(fit, "the model's input")
    segments = identity.segments_of(fit)
    if segments.fences is None and opened.layout.features is not None:  # saved from Python
        unfinished = saving.sampling(opened.rows, fit, None)
        sample = sample_segments(opened.rows, fit.model, False, unfinished)[0]
        segments = segments._replace(fences=fences_of(sample, len(fit.ids)))
    return Segmentation(replace(fit, segments=segments), "frozen")
