"""Segments keep their numbers from run to run.

Features are refitted every run, so two runs share only the table's own units. Today's rows are
therefore put through the earlier model's features, and all comparing happens in that space, less
the columns that the two runs do not share.
"""

import logging
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.groups import weighted_means
from streamcluster.algorithms.kmeans.lloyd import on_sphere
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments
from streamcluster.fitting.opening import Opened
from streamcluster.indexes.euclidean import distances_between, search
from streamcluster.jobs.strata import Sample
from streamcluster.preparation.step import Request
from streamcluster.sources.base import Chunk
from streamcluster.sources.opening import open_source

log = logging.getLogger(__name__)
DRIFT_FLAG = 1.0  # deviations
_SAME_WITHIN = 6.0  # deviations, or this share of the way to the nearest other segment:
_SAME_SHARE = 0.7


class Past(NamedTuple):
    """The earlier model's view of today's sample."""

    ids: np.ndarray
    means: np.ndarray  # of its segments, when it was fitted
    X: np.ndarray  # today's sample in its features
    labels: np.ndarray  # positions among `ids`


def segments_of(fit: Fit) -> Segments:
    return fit.segments or Segments(fit.ids)


def look_back(earlier: Fit, sample: Sample, opened: Opened) -> Past | None:
    """None if the earlier model has too little to do with these columns."""
    given: Any = sample.X
    means = fitted_means = segments_of(earlier).means
    features, later_steps = earlier.preparation.features, earlier.preparation.after_columns()
    try:
        if (sample.extra is None) != (features is None):
            raise InputError("one run is on a table and the other on an array")
        if features is not None:
            from streamcluster.features.fitting import through_earlier

            given, shared = through_earlier(features, opened.layout.features, sample.extra)
            means = np.ascontiguousarray(means[:, shared])
        elif given.shape[1] != means.shape[1]:
            raise InputError(f"it had {means.shape[1]} columns")
        request = Request(earlier.settings, None, Budget(None))
        X = Rows(later_steps.apply(open_source(given), request), request.budget).whole().X
    except InputError as error:
        name = opened.rows.origin.name
        log.warning("No segment continues: the earlier run does not fit %s (%s).", name, error)
        return None
    if means.shape == fitted_means.shape:
        return Past(earlier.ids, means, X, earlier.model.index(X.dtype).labels(Chunk(X, None, 0)))
    if not later_steps.steps:
        return Past(earlier.ids, means, X, search(X, means).labels)
    # Unit rows of fewer columns: only the directions of the means still hold.
    directions = on_sphere(means, means)
    labels = search(X, directions).labels
    today = weighted_means(X, labels, np.ones(len(X)), len(means))[0]
    return Past(earlier.ids, directions * np.linalg.norm(today, axis=1, keepdims=True), X, labels)


def carried_centers(
    past: Past, sample: Sample, weights: np.ndarray, fresh: np.ndarray
) -> np.ndarray | None:
    """The earlier segments' centres in today's features, made up to number from the fresh fit."""
    means, masses = weighted_means(sample.X, past.labels, weights, len(past.ids))
    centers = means[masses > 0]
    while len(centers) < len(fresh):
        centers = np.r_[centers, fresh[[search(fresh, centers, distances=1).first.argmax()]]]
    return centers if len(centers) == len(fresh) else None


def drift_of(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, means: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """How far each segment's mean is from its origin, in its own deviations along the way."""
    moves = means - origins
    lengths = np.linalg.norm(moves, axis=1)
    along = np.einsum(
        "ij,ij->i", X - means[labels], (moves / np.maximum(lengths, 1e-300)[:, None])[labels]
    )
    deviations = np.sqrt(weighted_means(along[:, None] ** 2, labels, weights, len(means))[0][:, 0])
    # A segment of identical rows has no deviation of its own.
    floor = 0.02 * np.sqrt(X.var(axis=0, dtype=np.float64).mean()) + 1e-300
    return lengths / np.maximum(deviations, floor)


def match(
    past: Past, labels: np.ndarray, weights: np.ndarray, k: int, next_id: int
) -> tuple[np.ndarray, dict[int, float]]:
    """Each cluster's number, and the drift of those that continue an earlier segment."""
    from scipy.optimize import linear_sum_assignment

    means, masses = weighted_means(past.X, labels, weights, k)
    distances = distances_between(means, past.means)
    apart = np.sqrt(np.maximum(search(past.means, past.means, distances=2).second, 0))
    # The root favours leaving most segments where they are over shifting them all along a chain.
    new, old = linear_sum_assignment(
        np.sqrt(np.minimum(distances, 2 * apart)) + 1e-3 * np.sqrt(distances)
    )
    origins = means.copy()
    origins[new] = past.means[old]
    drifts = drift_of(past.X, labels, weights, means, origins)
    near = (distances[new, old] <= _SAME_SHARE * apart[old]) | (drifts[new] <= _SAME_WITHIN)
    same, ids = near & (masses[new] > 0), np.full(k, -1)
    ids[new[same]] = past.ids[old[same]]
    ids[ids < 0] = next_id + np.arange((ids < 0).sum())
    return ids, {int(ids[j]): float(drifts[j]) for j in new[same]}


def estimated_migration(
    before: np.ndarray, after: np.ndarray, weights: np.ndarray
) -> list[dict[str, Any]]:
    """For rows without ids: where the earlier model would put today's."""
    pairs, which = np.unique(np.c_[before, after], axis=0, return_inverse=True)
    counts = np.bincount(which.ravel(), weights).round().astype(int).tolist()
    return [
        {"from": a, "to": b, "rows": n} for (a, b), n in zip(pairs.tolist(), counts, strict=True)
    ]
