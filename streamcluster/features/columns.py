"""What to do with one column. Each function gives its feature, or the reason to drop it."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcluster.features.dates import days_before
from streamcluster.features.encoding import Feature, level_key
from streamcluster.features.tallies import CODE_NAME, Tally
from streamcluster.features.values import vectors_in
from streamcluster.features.vectors import as_lists
from streamcluster.kernels.assemble import SOFT_LIMIT, signed_log1p
from streamcluster.table_options import ColumnOptions

_MOST_LEVELS = 50  # of a category that get a feature each, and so widen every row
# Two rows in different categories are then one unit apart, where a standardised number has them
# 1.4 apart on average. So splitting on a category never gains more than splitting on a number.
_CATEGORY_SCALE = 2**0.5
_ALIKE = 0.9  # the share of lists that have one length, from which the others are mistakes
_BAND = 256  # entries of the sample's vectors at a time, as masked arrays make many copies
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|uuid|no|nr)$|[a-z](ID|Id)$|^Unnamed: |^column 1$")


@dataclass
class Column:
    """All that is known of it."""

    name: str
    tally: Tally
    sample: Any  # some of its values, in Arrow
    n_rows: int
    options: ColumnOptions
    chosen: bool  # the user named it, so it is no id
    earlier: Feature | None  # in the last run


def as_number(
    column: Column, feature: Feature, values: np.ndarray, run_date: str | None = None
) -> Feature | str:
    """Complete the `feature` of a number or date, from the finite `values` of the sample."""
    tally, options = column.tally, column.options
    distinct, gaps = np.unique(values), column.n_rows - tally.present
    if len(distinct) < 2:  # the sample may have missed a few other values
        ends = np.array([tally.low, tally.high])
        ends = days_before(run_date, ends) if feature.kind == "days_ago" else ends
        values = distinct = np.unique([*distinct, *filter(np.isfinite, ends)])
        varies = len(distinct) > 1 or (gaps and options.fill is not None)
        feature.constant = not varies and bool(np.isfinite(tally.high - tally.low))
        if not len(distinct) or (feature.constant and not column.chosen):
            return "constant"
    if feature.kind == "number" and not column.chosen and _is_serial(column, values, distinct):
        return "it looks like an id"

    steps = [
        {"date": "date in days", "days_ago": "days before the run date"}.get(feature.kind, "number")
    ]
    feature.fill = float(np.median(values)) if options.fill is None else options.fill
    if gaps:
        filler = "the median" if options.fill is None else f"{options.fill:g}"
        steps.append(f"{gaps:,} missing set to {filler}")
    if options.transform == "none":
        steps.append("used as it is")
    elif len(distinct) <= 2 and options.transform is None:
        feature.center = distinct[0]
        feature.scale = float(np.ptp([*distinct, feature.fill])) or 1.0
        steps.append("constant" if feature.constant else "two values, one unit apart")
    else:
        feature.knee = _knee(column, values, may_log=feature.kind != "date")
        if feature.knee:
            values = signed_log1p(values, feature.knee)
            feature.fill = signed_log1p(np.array([feature.fill]), feature.knee).item()
            steps.append("logarithm")
        feature.center, feature.scale = float(values.mean()), float(values.std()) or 1.0
        feature.limit = SOFT_LIMIT
        steps.append("standardised")
    feature.note = ", ".join(steps)
    return feature


def _is_serial(column: Column, values: np.ndarray, distinct: np.ndarray) -> bool:
    if not (len(distinct) == len(values) > 2 and (values % 1 == 0).all()):
        return False
    tally = column.tally  # serial numbers fill their range, once each
    dense = tally.present >= 50 and 0.9 < (tally.high - tally.low + 1) / tally.present < 1.05
    return bool(dense or _ID_NAME.search(column.name))


def is_code(column: Column, values: np.ndarray) -> bool:
    """Whether numbers are labels, such as postcodes. What the user or the last run says stands."""
    own, earlier = column.options, column.earlier
    if own.type or own.transform or own.fill is not None or (earlier and earlier.kind == "number"):
        return False
    if not CODE_NAME.search(column.name) or (values % 1).any() or (values < -1).any():
        return False
    distinct = np.unique(values)
    if column.chosen and _ID_NAME.search(column.name) and len(distinct) > _MOST_LEVELS:
        return False  # naming an id keeps it, and no category could hold it
    return len(distinct) > 2 and (column.chosen or not _is_serial(column, values, distinct))


def _skew(values: np.ndarray) -> float:
    scores = (values - values.mean()) / (values.std() or 1)
    return float(np.mean(scores * scores * scores))


def _knee(column: Column, values: np.ndarray, may_log: bool) -> float:
    """Where a logarithm should set in, or 0 for none."""
    positive = values[values > 0]
    low, high, top = np.quantile(positive if len(positive) else [3.0], [0.1, 0.9, 0.995])
    knee = float(low) / 3
    if column.options.transform is not None:
        return knee if column.options.transform == "log" else 0.0
    bar = 1.5 if column.earlier is None else 1.0 if column.earlier.knee else 2.0
    # Segments that differ by factors hide the skew, but span decades and end in a long tail.
    if high > 8 * low and top > 1.4 * high:
        bar /= 3
    skew = _skew(values)
    skewed = may_log and (values < 0).mean() < 0.25 and skew > bar
    return knee if skewed and abs(_skew(signed_log1p(values, knee))) < 0.9 * skew else 0.0


def as_category(column: Column, missing: list[str], with_gaps: bool) -> Feature | str:
    if column.tally.levels is None:
        return "too many distinct values for a category"
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    blank = set(map(level_key, missing))
    for value, count in sorted(column.tally.levels.items(), key=lambda item: (-item[1], item[0])):
        value = "" if level_key(value) in blank else value
        counts[spellings.setdefault(level_key(value), value)] += count
    if not with_gaps:
        del counts[""]
    levels = sorted(counts, key=lambda level: (-counts[level], level_key(level)))
    common, rare = levels[:_MOST_LEVELS], levels[_MOST_LEVELS:]
    if len(levels) < 2 and not column.chosen:
        return "constant"
    if not column.chosen and len(levels) > max(9, counts.total() / 2):
        return "it looks like an id or free text"
    if not column.chosen and sum(counts[level] for level in common) < 0.25 * counts.total():
        return "too many distinct values for a category"
    note = f"category of {len(levels)} values"
    if rare:
        note += f", the rarest {len(rare)} as one"
    feature = Feature(column.name, "category", note, levels=common, rare=rare)
    feature.scale, feature.constant = _CATEGORY_SCALE, len(levels) < 2
    return feature


def holds_vectors(column: Column) -> bool:
    """Text does if most of it is lists, unless a few lists recur as the values of a category."""
    tally = column.tally
    if tally.kind != "text":
        return tally.kind == "vector"
    recurring = tally.levels is not None and len(tally.levels) <= min(20, tally.present / 5)
    return 2 * tally.lists > tally.present and not recurring


def as_vector(column: Column, missing: list[str]) -> Feature | str:
    """Its geometry is kept. Its `scale` is its spread, until `weigh_vectors` has seen it."""
    lists, lengths = as_lists(column.sample, missing)
    if not (lengths > 0).any():
        return "too few of its rows hold a vector" if column.tally.present else "empty"
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    if (lengths[lengths >= 0] == width).mean() < _ALIKE:
        return "its lists differ in length"
    vectors = vectors_in(lists.filter(lengths == width), width, missing)
    fill, variances = np.empty(width), np.empty(width)
    for start in range(0, width, _BAND):
        band = slice(start, start + _BAND)
        values = np.ma.masked_invalid(vectors[:, band].astype(np.float64))
        fill[band], variances[band] = values.mean(axis=0).filled(0), values.var(axis=0).filled(0)
    spread = float(np.sqrt(variances.sum()))
    return Feature(column.name, "vector", f"vector of {width}", fill=fill, scale=spread)


def weigh_vectors(features: list[Feature], prepare: bool) -> None:
    """Beside other columns that are used, a vector counts as much as all of them."""
    others = sum(not feature.constant for feature in features) - 1 if prepare else 0
    for feature in features:
        if feature.kind == "vector":
            feature.scale = (feature.scale / others**0.5 or 1.0) if others > 0 else 1.0
            feature.note += ", scaled as a whole" if others > 0 else ", used as it is"
