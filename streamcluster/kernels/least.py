"""The least few values under each label."""

import numpy as np

from streamcluster.kernels.jit import kernel


def least_by_label(labels: np.ndarray, values: np.ndarray, k: int, few: int) -> np.ndarray:
    """Their positions, by label and then by value. Among equals the earlier comes first."""
    labels, values = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(values, float)
    counts, limits = np.zeros(k, np.int64), np.full(k, np.inf)
    places = np.minimum(np.bincount(labels, minlength=k), few)
    out = np.empty(places.sum(), np.int64)
    _insert(labels, values, few, np.cumsum(places) - places, counts, limits, out)
    return out


@kernel("counts", "limits", "out")
def _insert(
    labels: np.ndarray,
    values: np.ndarray,
    few: int,
    starts: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(labels)):
        label, value = labels[i], values[i]
        if value >= limits[label] and counts[label] == few:
            continue
        counts[label] = min(few, counts[label] + 1)
        first = starts[label]
        place = last = first + counts[label] - 1
        while place > first and value < values[out[place - 1]]:
            out[place] = out[place - 1]
            place -= 1
        out[place] = i
        limits[label] = values[out[last]]
