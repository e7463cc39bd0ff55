"""Give a fit's clusters the numbers that they had in the earlier run."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.pieces import held
from streamcluster.fitting.fits import Fit, Segments
from streamcluster.fitting.opening import Opened
from streamcluster.jobs import choosing, identity, splits
from streamcluster.jobs.noise import by_group, group_ids
from streamcluster.jobs.segmentation import Segmentation, checked_fit, fences_of
from streamcluster.jobs.strata import Sample
from streamcluster.jobs.views import EarlierView
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.parameters import CenterParameters, MixtureParameters
from streamcluster.sources.base import Chunk

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 0.98  # a fresh fit replaces the carried one below this share of its cost
Refit = Callable[[Any, np.ndarray], Fit]  # to all rows, with these settings and starting centres


class Before(NamedTuple):
    """What a run takes over from the earlier one."""

    fit: Fit | None
    view: EarlierView | None
    next_id: int
    room: choosing.Room | None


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


def relabelled(sample: Sample, model: Any) -> Sample:
    found = by_group(model, model.index(sample.X.dtype)).assign(Chunk(sample.X, None, 0))
    return sample._replace(labels=found.labels, distances=found.distances)


def numbered(
    opened: Opened,
    fit: Fit,
    before: Before,
    sample: Sample,
    weights: np.ndarray,
    fitted_from: Refit | None = None,
) -> Segmentation:
    """The fresh fit or one from the earlier centres, with its fences and lasting numbers.

    Without `fitted_from`, which fits all rows, those centres are refined on the sample.
    """
    earlier, view, next_id, asked = before
    k, start = len(fit.ids), "fresh"
    past = identity.look_back(earlier, sample, opened, view) if earlier else None
    if earlier is None or past is None:
        # After a table that was unlike this one, every segment is new. Else this is a first run.
        follows = opened.layout.features is not None and earlier is not None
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
        settings = replace(fit.settings, **{fit.settings.k_name: k})
        fit = checked_fit(opened, settings, fitted_from is None, checkpoint=None)

    starts = choosing.with_segments_for(room, past)
    if found := _carried(opened, fit, starts, sample, weights, fitted_from):
        carried, is_as_good = found
        # Cutting a large segment in two often saves more than keeping a small group apart.
        loses_group = added and not choosing.keeps(added, past, sample.labels, weights)
        if room or loses_group or is_as_good:
            fit, start = replace(carried, resumed=carried.resumed or fit.resumed), "carried"

    ids, drifts = identity.match(past, relabelled(sample, fit.model).labels, weights, k, next_id)
    model, ids = fit.model.reordered(np.argsort(ids)), np.sort(ids).astype(np.int32)
    sample = relabelled(sample, model)
    segments = Segments(ids, fences_of(sample, k), names=identity.segments_of(earlier).names)
    fit = replace(fit, model=model, segments=segments)
    was, after = group_ids(earlier)[past.labels], group_ids(fit)[sample.labels]
    migration = identity.estimated_migration(was, after, weights)
    details = splits.after_retraining(groups, past, sample, weights, fit)
    choice = None if added is None else choosing.additions(added, groups, after, drifts)
    return Segmentation(fit, start, drifts, migration, choice=choice, splits=details)


def _carried(
    opened: Opened,
    fresh: Fit,
    past: identity.Past,
    sample: Sample,
    weights: np.ndarray,
    fitted_from: Refit | None,
) -> tuple[Fit, bool] | None:
    """A fit from the earlier centres, and whether the fresh one fails to beat it clearly."""
    if not _can_carry(fresh.settings):
        return None
    centers = identity.carried_centers(past, sample, weights, fresh.model.cluster_centers)
    if centers is None:
        return None
    if fitted_from is None:
        carried, costs = _on_sample(opened, fresh, centers, Chunk(sample.X, weights, 0))
    else:
        carried = fitted_from(fresh.settings, centers)
        costs = _cost_of(carried), _cost_of(fresh)
    log.info("Cost %.6g from the earlier centres, %.6g afresh.", *costs)
    return carried, costs[1] >= _CLEARLY_BETTER * costs[0]


def _on_sample(
    opened: Opened, fresh: Fit, centers: np.ndarray, sample: Chunk
) -> tuple[Fit, tuple[float, float]]:
    """An unmeasured fit from these centres; and estimates of its cost and the fresh one's."""
    init, rows = opened.preparation.in_input_units(centers), held(sample, len(centers))
    within = opened._replace(rows=rows, layout=ArrayLayout(rows))
    model = checked_fit(within, fresh.settings, init=init, n_init=1, checkpoint=None).model
    found, other = (own.index(rows.dtype).assign(sample) for own in (model, fresh.model))
    sizes = np.bincount(found.labels, sample.weights, len(centers))
    model = replace(model, cluster_sizes=sizes, inertia=np.nan)
    return replace(fresh, model=model), (found.cost, other.cost)
