"""The profile of a cycle or a longitude, in which 23:00 and 01:00 average to midnight."""

import numpy as np

from streamcluster.algorithms.groups import members_of, weighted_quantile
from streamcluster.features import angles
from streamcluster.features.encoding import Feature
from streamcluster.report.traits import Trait


def angle_trait(
    column: Feature, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> Trait:
    """From the sample. A lift is the distance between mean points on the circle.

    It is positive if the segment lies less than half a turn ahead of the whole.
    """
    start, period, known = column.start, column.period, np.isfinite(values)
    values, labels, weights = values[known], labels[known], weights[known]
    rows = members_of(labels, k)
    means, medians = np.array(
        [angles.circular_middles(values[own], weights[own], start, period) for own in rows]
    ).T
    overall, median, lifts = np.nan, np.nan, np.zeros(k)
    if len(values):
        overall = angles.circular_middles(values, weights, start, period)[0]
        around = angles.wrapped(values, overall - period / 2, period)
        middle = weighted_quantile(around, weights, 0.5)
        median = angles.wrapped(middle, start, period).item()
        points = angles.on_circle(values, period)
        points -= np.average(points, axis=0, weights=weights)
        spread = np.sqrt(np.average((points**2).sum(axis=1), weights=weights))
        sums = np.array([np.bincount(labels, own, k) for own in points.T])
        far = np.hypot(*sums) / np.maximum(1, np.bincount(labels, minlength=k))
        lifts = np.where((means - overall) % period < period / 2, far, -far) / max(spread, 1e-9)
    unit = "degrees" if column.kind == "longitude" else column.unit or "cycle"
    if unit == "weekday" and not start:  # nothing says whether 0 is Sunday or Monday
        unit = "cycle"
    return Trait(column.name, "number", means, medians, overall, lifts, median, unit)
