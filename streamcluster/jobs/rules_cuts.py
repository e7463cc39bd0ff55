"""The questions that a rule may ask of a table, and the totals on both sides of each."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

# The thresholds that the search tries: of all columns, and the limits for one. The chosen one is
# then moved freely.
_KNOTS, _FEWEST_KNOTS, _MOST_KNOTS = 600, 24, 256
_ALL_SUBSETS = 6  # levels, up to which every way to part a category is tried: 31
_MOST_ORDERS = 8  # segments by whose shares the levels of a larger category are ordered
_PLACES = 9  # decimal places that are tried below a column's largest value
_DATE_UNITS = "YMDhms"


class Column(NamedTuple):
    """A category's `values` are positions among its levels; a date's are days since 1970."""

    kind: str  # number, date or category
    values: np.ndarray

    def take(self, rows: np.ndarray) -> Column:
        return Column(self.kind, self.values[rows])


class Cut(NamedTuple):
    """Whether a number is below a threshold, or a category is among some levels."""

    column: int
    value: Any  # the threshold, or a tuple of levels
    gaps: bool = False  # whether a missing number counts as below

    def holds(self, values: np.ndarray) -> np.ndarray:
        if isinstance(self.value, tuple):
            return np.isin(values, self.value, kind="table")
        return ~(values >= self.value) if self.gaps else values < self.value


def roundings(values: np.ndarray, kind: str) -> np.ndarray:
    """(steps, values): each value rounded down, to ever finer steps."""
    values = values.astype(np.float64)
    if kind == "date":
        moments = (values * 86_400).round().astype("datetime64[s]")
        floors = [
            moments.astype(f"datetime64[{unit}]").astype(moments.dtype) for unit in _DATE_UNITS
        ]
        return np.array(floors).astype(np.int64) / 86_400
    top = np.floor(np.log10(np.maximum(np.abs(values), 1e-200)))
    powers = top + 1 - np.repeat(np.arange(_PLACES), 2)[:, None]
    halves = np.tile([1, 2], _PLACES)[:, None]
    # Only whole powers of ten are exact, and the nudge keeps 0.3 from becoming 0.2.
    up, down = 10.0 ** np.maximum(-powers, 0) * halves, 10.0 ** np.maximum(powers, 0)
    return np.floor(values * up / down + 1e-9) * down / up + 0.0


def roundest(low: np.ndarray, high: np.ndarray, kind: str) -> np.ndarray:
    """The roundest thresholds that are above `low` and not above `high`."""
    options = np.vstack([roundings(high, kind), high])
    as_stored = options.astype(high.dtype)
    return options[((as_stored > low) & (as_stored <= high)).argmax(axis=0), np.arange(len(high))]


def _thresholds(column: Column, most: int) -> np.ndarray:
    ordered = np.sort(column.values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    knots = ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]
    if len(knots) > most:
        # Denser in the tails, where small segments are.
        shares = (1 - np.cos(np.linspace(0, np.pi, most))) / 2
        places = knots.searchsorted(ordered[(shares * (len(ordered) - 1)).astype(int)])
        repeated = places[1:][np.diff(places) == 0]  # such as zeros, which get a bin to themselves
        knots = knots[np.unique(np.r_[places, np.minimum(repeated + 1, len(knots) - 1)])]
    return roundest(knots[:-1], knots[1:], column.kind)


def _subsets(codes: np.ndarray, labels: np.ndarray, k: int) -> Iterator[tuple[int, ...]]:
    """Of the levels from 1 on. Level 0 is all those without a name, so it is in none."""
    counts = np.bincount(codes * k + labels, minlength=(codes.max() + 1) * k).reshape(-1, k)
    named = np.flatnonzero(counts[1:].any(axis=1)) + 1
    if len(named) <= _ALL_SUBSETS:
        free = named.tolist() if counts[0].any() else named[1:].tolist()
        for size in range(1, len(free) + 1):
            yield from combinations(free, size)
        return
    yield from zip(named.tolist())
    shares = counts[named] / counts[named].sum(axis=1, keepdims=True)
    for own in shares.T[:_MOST_ORDERS]:  # the best for two classes is among these (Breiman 1984)
        order = named[np.argsort(-own, kind="stable")].tolist()
        yield from (tuple(sorted(order[:size])) for size in range(2, len(order)))


class Cuts:
    """All that the search tries. Rows are put in bins once, so that totals are histograms."""

    def __init__(self, columns: list[Column], labels: np.ndarray, k: int) -> None:
        self.columns, self.cuts = columns, list[Cut]()
        self.bins = np.empty((len(labels), len(columns)), np.intp)
        spans, levels, self.n_bins = [], [], 1  # bin 0 stays empty
        n_numbers = sum(column.kind != "category" for column in columns)
        most = min(max(_KNOTS // max(n_numbers, 1), _FEWEST_KNOTS), _MOST_KNOTS)
        for j, column in enumerate(columns):
            start, values = self.n_bins, column.values
            if column.kind == "category":
                self.bins[:, j], self.n_bins = start + values, start + int(values.max()) + 1
                subsets = dict.fromkeys(_subsets(values, labels, k))
                levels.append((start, self.n_bins, [Cut(j, subset) for subset in subsets]))
                continue
            edges, gaps = _thresholds(column, most), np.isnan(values)
            gap_bin = start + len(edges) + 1
            own = start + edges.astype(values.dtype).searchsorted(values, "right")
            self.bins[:, j], self.n_bins = np.where(gaps, gap_bin, own), gap_bin + 1
            thresholds = edges.tolist()
            for with_gaps in (False, True) if gaps.any() else (False,):
                only_gaps = [np.inf] if gaps.any() and not with_gaps else []
                for i, threshold in enumerate(thresholds + only_gaps):
                    self.cuts.append(Cut(j, threshold, with_gaps))
                    spans.append((start - 1, start + i, gap_bin * with_gaps))
        self._spans = np.array(spans, np.intp).reshape(-1, 3).T
        self._levels = []
        for start, end, cuts in levels:
            members = np.zeros((end - start, len(cuts)))
            for i, cut in enumerate(cuts):
                members[cut.value, i] = 1
            self._levels.append((slice(start, end), members))
            self.cuts += cuts
        self.column_of = np.array([cut.column for cut in self.cuts], np.intp)

    def histogram(
        self, rows: np.ndarray, classes: np.ndarray, weights: np.ndarray, k: int
    ) -> np.ndarray:
        """(k, bins), of rows with these classes and weights."""
        places = self.bins[rows]
        places += (classes * self.n_bins)[:, None]
        spread = np.repeat(weights, places.shape[1])
        return np.bincount(places.ravel(), spread, k * self.n_bins).reshape(k, -1)

    def holding(self, histogram: np.ndarray) -> np.ndarray:
        """(k, cuts): the weight of each class for which each cut holds."""
        running, (before, last, gaps) = histogram.cumsum(axis=1), self._spans
        below = running.take(last, 1) - running.take(before, 1) + histogram.take(gaps, 1)
        return np.hstack([below, *(histogram[:, own] @ members for own, members in self._levels)])

    def holds(self, cut: Cut, rows: np.ndarray) -> np.ndarray:
        return cut.holds(self.columns[cut.column].values[rows])
