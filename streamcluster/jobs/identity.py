"""Segments keep their numbers from run to run.

Features and projections are refitted every run, so two runs share only the input's own units.
Today's rows are therefore put through the earlier model's, and all comparing happens in that space,
less the columns that the two runs do not share.
"""

import logging
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import on_sphere
from streamcluster.algorithms.model import CenterModel
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments
from streamcluster.fitting.opening import Opened
from streamcluster.indexes.base import Index
from streamcluster.indexes.euclidean import distances_between, nearest_few, search
from streamcluster.indexes.tiled import spans
from streamcluster.jobs.noise import by_group
from streamcluster.jobs.overlap import overlapping, shared_rows
from streamcluster.jobs.sparse import deviations_along, nearest, weighted_means
from streamcluster.jobs.strata import Sample
from streamcluster.jobs.views import EarlierView
from streamcluster.preparation.step import Request
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import Chunk
from streamcluster.sources.derived import Derived
from streamcluster.sources.opening import open_source
from streamcluster.sources.sparse.rows import SparseRows

log = logging.getLogger(__name__)
DRIFT_FLAG = 1.0  # deviations
_SAME_WITHIN = 6.0  # deviations, or this share of the way to the nearest other segment:
_SAME_SHARE = 0.7
_MOST_PAIRS = 4_000_000  # of segments, up to which all are compared: 32 MB a matrix
_CANDIDATES = 8  # beyond that: the nearest earlier segments that a new one may continue
_ONE_BY_ONE = 100  # centres that are made up singly, each at the cost of a sweep over all


class Past(NamedTuple):
    """The earlier model's view of today's sample."""

    ids: np.ndarray
    means: np.ndarray  # of its segments, when it was fitted
    X: np.ndarray  # today's sample in its features
    labels: np.ndarray  # positions among `ids`; noise comes after them
    shapes: Index | None = None  # what gave the labels, if segments are more than their centres
    whole: Any = None  # `X` with NaN for the features that today lacks, if it lacks any


def segments_of(fit: Fit) -> Segments:
    return fit.segments or Segments(fit.ids)


def view_for(earlier: Fit, opened: Opened) -> EarlierView | None:
    """From an array's or a cube's rows before their projection to the earlier model's.

    None for a table, whose view comes from its records. `InputError` if most columns differ.
    """
    if (earlier.preparation.features is None) != (opened.layout.features is None):
        raise InputError("one run is on a table and the other on an array")
    if opened.layout.features is not None:
        return None
    today = opened.preparation.shared_columns(earlier.preparation)
    if today is None:  # by position
        own, theirs = (fit.steps[0].width for fit in (opened.preparation, earlier.preparation))  # type: ignore[attr-defined]
        today = np.arange(theirs) if own == theirs else np.full(theirs, -1)
    if 2 * len(shared := np.flatnonzero(today >= 0)) < len(today):
        raise InputError(f"it had {len(today)} columns, of which {len(shared)} are matched")
    source: Any = opened.rows.origin
    while not source.is_sparse and isinstance(source, Derived):  # back to before `pca`
        source = source.parent
    return EarlierView(
        earlier.preparation, shared, today[shared], opened.rows.dtype, source.is_sparse
    )


def warn_of_break(opened: Opened, error: InputError) -> None:
    name = opened.rows.origin.name
    log.warning("No segment continues: the earlier run does not fit %s (%s).", name, error)


def _decoded(source: Any) -> np.ndarray:
    return Rows(source, Budget(None)).whole().X


def look_back(
    earlier: Fit, sample: Sample, opened: Opened, view: EarlierView | None
) -> Past | None:
    """None if the earlier model has too little to do with these columns."""
    before, means = earlier.preparation, segments_of(earlier).means
    steps = before.after_columns().steps
    later_steps = Preparation(tuple(step for step in steps if step is not before.projection))
    try:
        if view is None:
            from streamcluster.features.fitting import through_earlier

            source, shared = through_earlier(before.features, opened.layout.features, sample.extra)
            view = EarlierView(before, np.array(shared), None, source.dtype)
            X = view(_decoded(source))
        else:
            X = view(sample.X) if sample.given is None else sample.given
        request = Request(earlier.settings, None, Budget(None))
        X = _decoded(later_steps.apply(open_source(X), request))
    except InputError as error:
        warn_of_break(opened, error)
        return None
    if view.has_all(means.shape[1]):
        if isinstance(X, SparseRows) and not earlier.settings.takes_sparse:
            return Past(earlier.ids, means, X, nearest(X, means))
        index = by_group(earlier.model, earlier.model.index(X.dtype))
        shapes = None if isinstance(earlier.model, CenterModel) else index
        return Past(earlier.ids, means, X, index.labels(Chunk(X, None, 0)), shapes)
    whole, means = view.with_the_rest(X, means.shape[1]), view.without_the_rest(means)
    if earlier.settings.geometry != "sphere":
        return Past(earlier.ids, means, X, nearest(X, means), whole=whole)
    # Unit rows of fewer columns: only the directions of the means still hold.
    directions = on_sphere(means, means)
    labels = nearest(X, directions)
    today = weighted_means(X, labels, np.ones(len(X)), len(means))[0]
    return Past(earlier.ids, directions * np.linalg.norm(today, axis=1, keepdims=True), X, labels)


def carried_centers(
    past: Past, sample: Sample, weights: np.ndarray, fresh: np.ndarray
) -> np.ndarray | None:
    """The earlier segments' centres in today's features, made up to number from the fresh fit."""
    centers, masses = weighted_means(sample.X, past.labels, weights, len(past.ids) + 1)
    centers, taken = centers[:-1][masses[:-1] > 0], list[int]()  # the last is noise
    if not len(centers):
        return None
    gaps, latest = np.full(len(fresh), np.inf), centers
    while (missing := len(fresh) - len(centers) - len(taken)) > 0:
        gaps = np.minimum(gaps, search(fresh, latest, distances=1).first)
        farthest = np.argsort(-gaps, kind="stable")[: max(1, missing - _ONE_BY_ONE)]
        latest, taken = fresh[farthest], taken + farthest.tolist()
    centers = np.r_[centers, fresh[taken]]
    return centers if len(centers) == len(fresh) else None


def drift_of(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, means: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """How far each segment's mean is from its origin, in its own deviations along the way."""
    lengths, along = _lengths(means, origins), np.empty(len(X))
    if isinstance(X, SparseRows):
        along, scatter = deviations_along(X, labels, means, origins)
        along /= np.maximum(lengths[labels], 1e-300)
    else:
        middle, scatter = X.mean(axis=0, dtype=np.float64), 0.0
        for rows in spans(*X.shape):
            own = labels[rows]
            ways = (means[own] - origins[own]) / np.maximum(lengths[own], 1e-300)[:, None]
            along[rows] = np.einsum("ij,ij->i", X[rows] - means[own], ways)
            scatter += np.square(X[rows] - middle).sum()
    deviations = np.sqrt(weighted_means(along[:, None] ** 2, labels, weights, len(means))[0][:, 0])
    # A segment of identical rows has no deviation of its own.
    floor = 0.02 * np.sqrt(scatter / (len(X) * X.shape[1])) + 1e-300
    return lengths / np.maximum(deviations, floor)


def _lengths(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return np.concatenate([np.linalg.norm(A[own] - B[own], axis=1) for own in spans(*A.shape)])


def _pairs(means: np.ndarray, earlier: np.ndarray, apart: np.ndarray) -> Any:
    """The positions of new segments, and of the earlier ones that they may continue."""

    def costs(distances: np.ndarray, apart: np.ndarray) -> np.ndarray:
        # The root favours leaving most segments where they are over shifting all along a chain.
        return np.sqrt(np.minimum(distances, 2 * apart)) + 1e-3 * np.sqrt(distances)

    if len(means) * len(earlier) <= _MOST_PAIRS:
        table = costs(distances_between(means, earlier), apart)
        if len(set(cheapest := table.argmin(axis=1))) == len(means):  # spares a slow import
            return np.arange(len(means)), cheapest
        from scipy.optimize import linear_sum_assignment

        return linear_sum_assignment(table)
    # Under such a cost, taking the cheapest pairs first is close to the best assignment.
    near, squares = nearest_few(means, earlier, min(_CANDIDATES, len(earlier)))
    order = np.argsort(costs(np.sqrt(squares), apart[near]), axis=None, kind="stable")
    pairs, continued = dict[int, int](), set[int]()
    for new, old in zip(map(int, order // near.shape[1]), map(int, near.flat[order]), strict=True):
        if new not in pairs and old not in continued:
            pairs[new] = old
            continued.add(old)
    return np.array(sorted(pairs.items())).T


def match(
    past: Past, labels: np.ndarray, weights: np.ndarray, k: int, next_id: int
) -> tuple[np.ndarray, dict[int, float]]:
    """Each cluster's number, and the drift of those that continue an earlier segment."""
    if not (own := labels < k).all():  # noise continues nothing
        past = past._replace(X=past.X[np.flatnonzero(own)], labels=past.labels[own])
        labels, weights = labels[own], weights[own]
    apart = np.sqrt(np.maximum(search(past.means, past.means, distances=2).second, 0))
    means, masses = weighted_means(past.X, labels, weights, k)
    if past.shapes is None:
        new, old = _pairs(means, past.means, apart)
    else:
        sample = Chunk(past.X, weights, 0)
        new, old = overlapping(sample, labels, means, past.labels, past.means, past.shapes)
    partners = np.zeros(k, np.intp)  # the drift of a cluster that has none is not used
    partners[new] = old
    origins = past.means[partners]
    drifts = drift_of(past.X, labels, weights, means, origins)
    near = _lengths(means, origins)[new] <= _SAME_SHARE * apart[old]
    near |= drifts[new] <= _SAME_WITHIN
    same, ids = near & (masses[new] > 0), np.full(k, -1)
    ids[new[same]] = past.ids[old[same]]
    ids[ids < 0] = next_id + np.arange((ids < 0).sum())
    return ids, {int(ids[j]): float(drifts[j]) for j in new[same]}


def estimated_migration(
    before: np.ndarray, after: np.ndarray, weights: np.ndarray
) -> list[dict[str, Any]]:
    """For rows without ids: where the earlier model would put today's."""
    shared = shared_rows(before, after, weights)
    return [{"from": a, "to": b, "rows": round(rows)} for (a, b), rows in shared.items()]
