"""How far each segment reaches, so that a later run can tell which rows are beyond it.

A model keeps quantiles of each column, and no rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcluster.jobs.strata import Sample
from streamcluster.preparation.steps import Preparation

# The share of a segment's rows beyond each stored quantile, from the median outwards.
LEVELS = 0.5 ** np.arange(1, 12)
_USUAL = 3  # the level, a sixteenth, between whose two quantiles a column's usual range lies
_SLACK = 0.1  # of that range: a third of a deviation
_SLACK_BETWEEN = 0.25  # of the deviation of the segments' medians
_MOST_SEGMENTS, _MOST_COLUMNS = 200, 20_000  # columns of all segments: 3.5 MB of a model
_MOST_VALUES = 800_000  # that are looked at, of all segments: some 30 ms


class Tails(NamedTuple):
    """A segment's. The last column is the `remoteness` of rows."""

    quantiles: np.ndarray  # (2, levels, columns + 1): of the values, and of their negatives
    n_rows: int  # from which they come
    ranges: np.ndarray  # as `usual_ranges` gives them
    slack: np.ndarray  # likewise from `slacks`

    @property
    def medians(self) -> np.ndarray:
        return self.quantiles[0, 0, :-1]

    def sides(self, X: np.ndarray) -> np.ndarray:
        """(2, columns + 1, rows), to compare with the quantiles."""
        values = np.vstack([X.T, remoteness(X, self.medians, self.ranges[:-1])])
        return np.stack([values, -values])

    def bounds(self) -> np.ndarray:
        """A little beyond the quantiles: a price that rises by a cent brings no new group."""
        return self.quantiles + self.slack

    def share_beyond(self, side: int, column: int, value: float) -> float:
        """At most."""
        passed = LEVELS[self.bounds()[side, :, column] < value]
        return float(passed.min(initial=1))


def usual_ranges(tails: np.ndarray) -> np.ndarray:
    """By segment and column. Where a segment has nearly one value, the others' range counts."""
    ranges = tails[:, 0, _USUAL] + tails[:, 1, _USUAL]
    return np.maximum(ranges, np.sqrt(np.square(ranges).mean(axis=0)) / 2)


def slacks(tails: np.ndarray) -> np.ndarray:
    """Shifts too small to count: beside the segment's range, or the way to the other segments."""
    ranges, between = usual_ranges(tails), tails[:, 0, 0].std(axis=0)
    return np.clip(_SLACK_BETWEEN * between, _SLACK * ranges, ranges)


def remoteness(X: np.ndarray, medians: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """From the medians, in each column's usual range. It shows what no one column does."""
    scores = (X - medians) / np.where(ranges > 0, ranges, np.inf)
    return np.sqrt(np.einsum("ij,ij->i", scores, scores))


def measurements(preparation: Preparation, width: int) -> np.ndarray:
    """The features that are not categories, whose values are apart by their nature."""
    if preparation.features is None or preparation.projection is not None:
        return np.arange(width)
    columns = preparation.features.columns
    wanted = [column.kind != "category" for column in columns]
    return np.flatnonzero(np.repeat(wanted, [column.width for column in columns]))


def members(
    labels: np.ndarray, draws: np.ndarray, k: int, width: int
) -> Iterator[tuple[np.ndarray, float]]:
    """As many of each segment's sampled rows as there is time for, and how many each stands for."""
    most = _MOST_VALUES // (k * width)
    for segment in range(k):
        own = np.flatnonzero(labels == segment)
        if len(own) <= most:
            yield own, 1.0
        else:  # a draw's last digits do not depend on the rate at which its stratum was sampled
            first = np.argpartition(draws[own] * 2**24 % 1, most)[:most]
            yield own[np.sort(first)], len(own) / most


def tails_of(sample: Sample, k: int, preparation: Preparation) -> dict[str, Any]:
    """As fields of `Segments`; none for sparse rows or very many columns and segments."""
    columns = measurements(preparation, sample.X.shape[1])
    too_many = k > _MOST_SEGMENTS or k * len(columns) > _MOST_COLUMNS
    if too_many or not len(columns) or not isinstance(sample.X, np.ndarray):
        return {}
    chosen = members(sample.labels, sample.draws, k, len(columns))
    parts = [sample.X[rows][:, columns] for rows, _ in chosen]
    tails = np.array([_quantiles(X) for X in parts], np.float64)
    remote = [
        _quantiles(remoteness(X, medians, ranges)[:, None])
        for X, medians, ranges in zip(parts, tails[:, 0, 0], usual_ranges(tails), strict=True)
    ]
    counts = np.array([len(X) for X in parts])
    return {"tails": np.concatenate([tails, remote], axis=-1), "tail_rows": counts}


def _quantiles(X: np.ndarray) -> np.ndarray:
    if not len(X):
        return np.zeros((2, len(LEVELS), X.shape[1]))
    ordered, places = X.T.copy(), (LEVELS * len(X)).astype(int)
    ordered.sort()
    return np.stack([ordered[:, -1 - places].T, -ordered[:, places].T])
