"""Which segments have come to hold two distinct groups.

Skew, ratings and zeros give most segments of a real table several modes, so a test for modes alone
would flag every night. A group counts only if it is both new and distinct: far more rows lie beyond
one of the segment's stored `Tails` than did, and a valley parts them from the other rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamcluster.fitting.fits import Fit
from streamcluster.jobs.identity import Past
from streamcluster.jobs.strata import Sample
from streamcluster.jobs.tails import LEVELS, Tails, measurements, members, slacks, usual_ranges
from streamcluster.report.traits import amount, percent, unit_of

_SEED_LEVELS = (4, 7, 10)  # beyond which a 32nd, a 256th and a 2,048th of the rows lay
_MOST_SEEDS = 4  # tails of a segment that are followed up
_SURGE = 3.0  # times the earlier share of rows, which mild drift does not reach
_EVIDENCE = 12.0  # a log-likelihood ratio that chance gives about once in a million tails
_FEWEST_ROWS, _LEAST_SHARE = 10, 0.001  # fewer are outliers, which a run counts as such
_APART = 3.0  # deviations; two equal Gaussians have a valley from 2 on
_VALLEY = 0.5  # of the height of the lower peak
_ALONE = 0.9  # the share of a segment from which a group has it to itself
_MOST_WHITENED = 50  # columns; of more, the sample is too small to tell the correlations
_MOST_NAMED = 3  # columns that set a group apart


class Split(NamedTuple):
    """Two groups of a sample's rows."""

    cause: str  # arrival or merger
    smaller: np.ndarray
    larger: np.ndarray


def _is_comparable(earlier: Fit, X: Any) -> bool:
    """Sparse rows are not, nor unit rows that lack a column, as that changes all the others."""
    known = earlier.segments
    return known is not None and isinstance(X, np.ndarray) and X.shape[1] == known.means.shape[1]


def arrivals(
    earlier: Fit, X: np.ndarray, labels: np.ndarray, draws: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """The rows of each new group. `X` and `labels` are as the earlier model sees today's sample.

    A feature that today lacks is NaN.
    """
    known = earlier.segments
    if known is None or known.tails is None or not _is_comparable(earlier, X):
        return []
    columns, groups = measurements(earlier.preparation, X.shape[1]), list[np.ndarray]()
    if known.tails.shape[-1] != len(columns) + 1:
        return []
    fills, k = _fills(earlier, X.shape[1])[columns], len(known.ids)
    parts = list(members(labels, draws, k, len(columns)))
    masses = [weights[rows] * thinning for rows, thinning in parts]
    medians, ranges = known.tails[:, 0, 0, :-1], usual_ranges(known.tails)
    slack = slacks(known.tails)

    def values(rows: np.ndarray, segment: int) -> np.ndarray:
        own = X[rows][:, columns].astype(np.float64)
        return np.where(np.isnan(own), medians[segment], own)

    for segment, (rows, _) in enumerate(parts):
        tails = Tails(
            known.tails[segment], int(known.tail_rows[segment]), ranges[segment], slack[segment]
        )
        if min(len(rows), tails.n_rows) < 2 * _FEWEST_ROWS:
            continue
        own, mass = values(rows, segment), masses[segment]
        if (found := _new_group(own, mass, tails, fills)) is None:
            continue
        group, cut = found
        # A large neighbour that moves a little spills over the border, far from this segment.
        gaps = np.linalg.norm(medians - own[group].mean(axis=0), axis=1)
        gaps[[segment, *(j for j in range(k) if len(parts[j][0]) < _FEWEST_ROWS)]] = np.inf
        if np.isfinite(gaps[other := int(gaps.argmin())]):
            both = np.r_[own[group], values(parts[other][0], other)]
            inside = np.arange(len(both)) < group.sum()
            if not _are_distinct(both, np.r_[mass[group], masses[other]], inside):
                continue
        everyone = np.flatnonzero(labels == segment)
        groups.append(everyone[values(everyone, segment) @ cut[0] > cut[1]])
    return _joined(groups, X)


def still_apart(
    boundaries: dict[int, list[float]],
    earlier: Fit,
    X: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    known: list[np.ndarray],
) -> list[np.ndarray]:
    """The groups that the earlier run flagged, and which its tails therefore take for usual."""
    groups = []
    for position, segment in enumerate(earlier.ids.tolist()):
        if segment not in boundaries or not _is_comparable(earlier, X):
            continue
        *direction, middle = boundaries[segment]
        rows = np.flatnonzero(labels == position)
        rows = np.setdiff1d(rows, np.concatenate([rows[:0], *known]))
        own = np.nan_to_num(X[rows][:, measurements(earlier.preparation, X.shape[1])])
        group = own @ direction > middle
        is_large = min(group.sum(), (~group).sum()) >= _FEWEST_ROWS
        if is_large and _are_distinct(own, weights[rows], group):
            groups.append(rows[group])
    return groups


def _boundary(split: Split, X: np.ndarray, fit: Fit) -> list[float]:
    """The direction, and then the offset, of the plane beyond which the smaller group lies."""
    both = X[np.r_[split.smaller, split.larger]][:, measurements(fit.preparation, X.shape[1])]
    group = np.arange(len(both)) < len(split.smaller)
    direction = _direction(both.astype(np.float64), group)
    return [*direction.tolist(), _middle(both @ direction, group)]


def _fills(fit: Fit, width: int) -> np.ndarray:
    """What a gap becomes in each feature, or NaN."""
    fills, features = np.full(width, np.nan), fit.preparation.features
    if features is not None and fit.preparation.projection is None:
        starts = features.starts()
        for start, column in zip(starts, features.columns, strict=False):
            if column.kind in ("number", "date", "days_ago") and column.fill is not None:
                fills[start] = (column.fill - column.center) / column.scale * column.weight
    return fills


def _new_group(
    X: np.ndarray, weights: np.ndarray, tails: Tails, fills: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, float]] | None:
    """Its rows, and the plane beyond which they lie."""
    sides = tails.sides(X)
    for side, column, seed in _surges(sides, weights, tails):
        group = seed
        for _ in range(4):  # it settles in two or three
            if min(group.sum(), (~group).sum()) < _FEWEST_ROWS:
                break
            along = X @ (direction := _direction(X, group))
            group = along > (middle := _middle(along, group))
        share = weights[group].sum() / weights.sum()
        if min(group.sum(), (~group).sum()) < _FEWEST_ROWS or share < _LEAST_SHARE:
            continue
        # A change of prices or units moves the other rows too, and the groups among them.
        shifts = np.stack([np.median(own, axis=0) for own in (X, X[~group])]) - tails.medians
        shared = np.clip(0, shifts.min(axis=0), shifts.max(axis=0))
        is_new = all(
            _has_surged(
                own[side, column], weights, group, partial(tails.share_beyond, side, column)
            )
            for own in (sides, tails.sides(X - shared))
        )
        telling = int(np.abs(direction * (X[group].mean(axis=0) - X.mean(axis=0))).argmax())
        are_gaps = np.isclose(X[group, telling], fills[telling], atol=1e-5).mean() > 0.5
        if is_new and not are_gaps and _are_distinct(X, weights, group):
            return group, (direction, middle)
    return None


def _has_surged(
    values: np.ndarray, weights: np.ndarray, group: np.ndarray, before: Callable[[float], float]
) -> bool:
    """`before` gives the share of the earlier rows that lay beyond a value."""
    far, near = np.median(values[group]), np.median(values[~group])
    # A group that was there before, and has only moved a little, was beyond this edge too.
    edge = far - max(_spread(values[group]), _spread(values[~group]) / 2, (far - near) / 5)
    now = weights[group & (values >= edge)].sum() / weights.sum()
    return bool(edge > near and now >= _SURGE * before(edge))


def _middle(along: np.ndarray, group: np.ndarray) -> float:
    """Half way to a group, or nearer a tight one, which would else take in the others' tail."""
    low, high = np.median(along[~group]), np.median(along[group])
    return float(np.clip(high - 4 * _spread(along[group]), (low + high) / 2, (low + 3 * high) / 4))


def _surges(
    sides: np.ndarray, weights: np.ndarray, tails: Tails
) -> Iterator[tuple[int, int, np.ndarray]]:
    """The tails that hold far more rows than they did, by a G-test: side, column and rows."""
    found, total = [], weights.sum()
    n_before, n_now = tails.n_rows, total**2 / (weights @ weights)
    for level in _SEED_LEVELS:
        beyond = sides > tails.bounds()[:, level, :, None]
        before = max(LEVELS[level], 0.5 / n_before)
        counts = np.count_nonzero(beyond, axis=2)
        for side, column in np.argwhere(np.minimum(counts, len(weights) - counts) >= _FEWEST_ROWS):
            own = weights[beyond[side, column]]
            if (now := own.sum() / total) < _SURGE * before:
                continue
            n = min(n_now, own.sum() ** 2 / (own @ own) / now)  # a few heavy rows prove little
            pooled = (n * now + n_before * before) / (n + n_before)
            evidence = n * _divergence(now, pooled) + n_before * _divergence(before, pooled)
            if evidence >= _EVIDENCE:
                found.append((evidence, side, column, beyond[side, column]))
    seeds: dict[tuple[int, int], np.ndarray] = {}
    for _, side, column, rows in sorted(found, key=lambda surge: -surge[0]):
        seeds.setdefault((side, column), rows)
    return ((*tail, rows) for tail, rows in islice(seeds.items(), _MOST_SEEDS))


def _divergence(p: float, q: float) -> float:
    return sum(a * np.log(a / b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0)


def _spread(values: np.ndarray) -> float:
    """A Gaussian's deviation, whatever the tails."""
    low, high = np.quantile(values, [0.16, 0.84])
    return float(high - low) / 2


def _direction(X: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Fisher's, towards the group, with correlations shrunk so that few rows cannot mislead it."""
    means = np.stack([X[~group].mean(axis=0), X[group].mean(axis=0)])
    residuals, way = X - means[group.astype(int)], means[1] - means[0]
    variances = np.square(residuals).mean(axis=0)
    variances += 0.01 * variances.mean() + 1e-6 * (way @ way) + 1e-300
    if X.shape[1] > _MOST_WHITENED:
        return way / variances
    shrinkage = 0.05 + 10 * X.shape[1] / len(X)
    return np.linalg.solve(residuals.T @ residuals / len(X) + shrinkage * np.diag(variances), way)


def _are_distinct(X: np.ndarray, weights: np.ndarray, group: np.ndarray) -> bool:
    """Whether they are far apart for their spread, with a valley between them."""
    direction = _direction(X, group)
    along = X @ direction
    low, high = np.median(along[~group]), np.median(along[group])
    # Neighbouring values of a rating or a count have an empty valley between them.
    levels = 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)
    grain = np.linalg.norm(direction * np.ptp(X, axis=0) / np.maximum(levels - 1, 1))
    spread = np.hypot(_spread(along[group]), _spread(along[~group])) / 2**0.5
    if high - low <= _APART * max(spread, grain / 2.5):
        return False
    reach = max((high - low) / 10, min(_spread(along[group]), (high - low) / 5))
    near = np.abs(along - np.linspace(low, high, 13)[:, None]) <= reach
    heights, variances = near @ weights, near @ weights**2
    valley, peak = heights.argmin(), 0 if heights[0] < heights[-1] else -1
    noise = np.sqrt(variances[valley] + variances[peak])
    return bool(heights[valley] <= min(_VALLEY * heights[peak], heights[peak] - 2.5 * noise))


def _joined(groups: list[np.ndarray], X: np.ndarray) -> list[np.ndarray]:
    """A group that lies across a border is found on both sides of it."""
    whole: list[np.ndarray] = []
    for rows in groups:
        for j, other in enumerate(whole):
            both = np.nan_to_num(X[np.r_[rows, other]].astype(np.float64))
            if not _are_distinct(both, np.ones(len(both)), np.arange(len(both)) < len(rows)):
                whole[j] = np.r_[other, rows]
                break
        else:
            whole.append(rows)
    return whole


def _has_own_segment(group: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> bool:
    home = np.bincount(labels[group], weights[group])
    return bool(home.max() >= _ALONE * weights[labels == home.argmax()].sum())


def _holding(
    groups: list[np.ndarray], labels: np.ndarray, weights: np.ndarray, k: int
) -> dict[int, Split]:
    """By position, today's segments that share their rows with a new group."""
    found = {}
    for group in groups:
        for segment in np.flatnonzero(np.bincount(labels[group])[:k] >= _FEWEST_ROWS).tolist():
            inside = group[labels[group] == segment]
            rest = np.setdiff1d(np.flatnonzero(labels == segment), inside, assume_unique=True)
            share = weights[inside].sum() / (weights[inside].sum() + weights[rest].sum())
            if _LEAST_SHARE <= share < _ALONE:
                found[segment] = Split(
                    "arrival", *((inside, rest) if share < 0.5 else (rest, inside))
                )
    return found


def _mergers(
    before: np.ndarray, labels: np.ndarray, weights: np.ndarray, sizes: tuple[int, int]
) -> dict[int, Split]:
    """Today's segments that each took the most of two earlier ones. `sizes` are both runs' k."""
    shape = sizes[0] + 1, sizes[1] + 1  # with noise
    shared = np.bincount(np.ravel_multi_index((before, labels), shape), weights, np.prod(shape))
    shared = shared.reshape(shape)[:-1]
    homes, found = np.where(shared.any(axis=1), shared.argmax(axis=1), sizes[1]), {}
    for segment in np.flatnonzero(np.bincount(homes)[: sizes[1]] > 1).tolist():
        second = np.argsort(shared[:, segment] * (homes == segment), kind="stable")[-2]
        own = labels == segment
        parts = np.flatnonzero(own & (before == second)), np.flatnonzero(own & (before != second))
        found[segment] = Split("merger", *parts)
    return found


def when_scoring(fit: Fit, sample: Sample, weights: np.ndarray) -> dict[int, dict[str, Any]]:
    """The `split_detail` of each segment that has one, by position."""
    groups = arrivals(fit, sample.X, sample.labels, sample.draws, weights)
    found = _holding(groups, sample.labels, weights, len(fit.ids))
    return {segment: _detail(split, sample, weights, fit) for segment, split in found.items()}


def after_retraining(
    groups: list[np.ndarray], past: Past, sample: Sample, weights: np.ndarray, fit: Fit
) -> dict[int, dict[str, Any]]:
    """Likewise. A new group may have taken a segment, for which two earlier ones became one."""
    k, labels, found = len(fit.ids), sample.labels, {}
    if any(_has_own_segment(group, labels, weights) for group in groups):
        stayed = weights.copy()
        stayed[np.concatenate(groups)] = 0
        found = _mergers(past.labels, labels, stayed, (len(past.ids), k))
    found |= _holding(groups, labels, weights, k)
    return {
        segment: _detail(split, sample, weights, fit)
        | {"boundary": _boundary(split, sample.X, fit)}
        for segment, split in found.items()
    }


def in_words(segment: dict[str, Any]) -> str:
    """Of a summary's segment that is `split`."""
    detail = segment["split_detail"]
    return (
        f"segment {segment['segment']} has come to hold two groups, the smaller of about "
        f"{detail['rows']:,} rows ({detail['sets_apart']})"
    )


def _detail(split: Split, sample: Sample, weights: np.ndarray, fit: Fit) -> dict[str, Any]:
    rows, others = weights[split.smaller].sum(), weights[split.larger].sum()
    return {
        "cause": split.cause,
        "rows": round(rows),
        "share": float(rows / (rows + others)),
        "sets_apart": "; ".join(_differences(split, sample.X, fit)),
    }


def _differences(split: Split, X: np.ndarray, fit: Fit) -> Iterator[str]:
    """The medians of both groups in the input's units, where they differ most."""
    medians = np.stack([np.median(X[rows], axis=0) for rows in split[1:]]).astype(np.float64)
    step, features = fit.preparation.projection, fit.preparation.features
    if step is not None:
        medians = step.backward(medians)
    gaps = np.abs(medians[0] - medians[1]) / (
        1 if step is None or step.scale is None else step.scale
    )
    if features is None:
        names = fit.preparation.column_titles() or [f"x{j}" for j in range(len(gaps))]
        found = list(zip(gaps, names, medians.T, strict=False))
    else:
        starts = features.starts()
        values = features.undo(medians)
        found = [
            (gaps[start:end].max(), _title(column), values[column.name])
            for start, end, column in zip(starts, starts[1:], features.columns, strict=False)
            if column.kind not in ("category", "vector")
        ]
    found.sort(key=lambda item: -item[0])
    for gap, name, (own, other) in found[:_MOST_NAMED]:
        if gap >= found[0][0] / 3 and own != other:
            is_number = features is not None and not isinstance(own, np.datetime64)
            unit = unit_of(name, np.array([own, other])) if is_number else ""
            shown: Any = {"year": "{:.0f}".format, "rate": percent}.get(unit, _shown)
            yield f"{name} {shown(own)} against {shown(other)}"


def _title(column: Any) -> str:
    return f"{column.name} (days ago)" if column.kind == "days_ago" else column.name


def _shown(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[D]"))
    return amount(round(value, 6))
