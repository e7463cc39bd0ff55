"""A job's fit, whose clusters are its segments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments, fit_model, shortfall
from streamcluster.fitting.opening import Opened
from streamcluster.jobs.noise import check_has_segments
from streamcluster.jobs.strata import Sample, by_size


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
    doubt: Doubt | None = None  # if it was fitted to a table's drawn rows alone


class Doubt(NamedTuple):
    """A cost on all rows above `most_cost` shows rows unlike any that were drawn."""

    most_cost: float
    thorough: Callable[[], Segmentation]


def fences_of(sample: Sample, k: int) -> np.ndarray:
    """Tukey's far-out fence on each segment's distances."""
    quartiles = np.tile([0, np.inf], (k + 1, 1))  # the last is for any noise
    for segments, rows in by_size(sample.labels):
        quartiles[segments] = np.quantile(sample.distances[rows], [0.25, 0.75], axis=1).T
    low, high = quartiles[:k].T
    return np.minimum(high * (1 + 1e-6) + 3 * (high - low), 1e300)


def checked_fit(
    opened: Opened, settings: Any, caller_measures: bool = False, **changes: Any
) -> Fit:
    fit = fit_model(opened, replace(settings, **changes), caller_measures)[0]
    if message := shortfall(settings, len(fit.ids)):
        raise InputError(message)
    check_has_segments(fit, opened.rows.origin.name)
    return replace(fit, settings=settings, segments=Segments(fit.ids))
