"""For each segment of a table, a short rule in the table's own units."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.features.angles import NAMES
from streamcluster.features.encoding import NUMERIC, Feature, Featured
from streamcluster.features.values import is_time
from streamcluster.jobs.rules_cuts import Column, Cuts
from streamcluster.jobs.rules_tree import Search, lone_rule
from streamcluster.jobs.rules_wording import Box, Subject, box_of, conditions_of, in_words
from streamcluster.jobs.strata import Sample, by_size
from streamcluster.report.traits import unit_of
from streamcluster.sources.tables.base import value_type

_MOST_COLUMNS = 40  # that are searched; of more, those in which the segments differ most
_MOST_ROWS, _MOST_CELLS = 30_000, 200_000  # that are searched: about 0.1 s
_MOST_IN_TREE = 24  # segments, the largest; it has only 16 leaves
_MOST_RULES = 100  # segments, the largest; nobody reads more, and each takes a millisecond or two
_LONE_ROWS = 150, 1500  # of a segment and of the others, from which a lone rule is found
_WHOLE = 64  # a row's least weight, so that rounding weights to whole numbers changes little


def rules_of(
    table: Featured, sample: Sample, sizes: np.ndarray, k: int
) -> tuple[list[dict[str, Any] | None], float | None]:
    """Each segment's rule, and the share of rows that the tree puts in their own segment.

    `sizes` are those of the segments, and then of any noise.
    """
    rules: list[dict[str, Any] | None] = [None] * k
    subjects, columns = _columns(table, sample)
    if not columns:
        return rules, None
    labels, weights = sample.labels.astype(np.intp), sample.weights(sizes)
    by_rank = np.argsort(-sizes[:k], kind="stable")[:_MOST_RULES]
    by_rank = by_rank[np.isin(by_rank, labels)]
    if not len(by_rank):
        return rules, None
    rows, masses = _searched(sample, sizes, min(_MOST_ROWS, _MOST_CELLS // len(columns)))
    in_tree = by_rank[:_MOST_IN_TREE]
    classes = np.full(len(sizes), len(in_tree))  # the rest, and noise, are no leaf's
    classes[in_tree] = np.arange(len(in_tree))
    own = classes[labels[rows]]
    cuts = Cuts([column.take(rows) for column in columns], own, len(in_tree) + 1)
    search = Search(cuts, own % len(in_tree), masses * (own < len(in_tree)), len(in_tree))
    boxes: dict[int, list[Box]] = {}
    for label, path in search.tree(sampled=len(rows) < sizes.sum()).leaves():
        boxes.setdefault(int(in_tree[label]), []).append(box_of(path, subjects))

    def described(box: Box, segment: int) -> dict[str, Any]:
        box, caught = _essential(box, columns, len(labels))
        conditions = [
            condition
            for j, limit in box.items()
            for condition in conditions_of(limit, subjects[j], columns[j])
        ]
        inside = np.count_nonzero(labels[caught] == segment)
        mass = inside * weights[np.argmax(labels == segment)]
        return {
            "text": in_words(conditions, {own.name: own.unit for own in subjects}),
            "conditions": conditions,
            "coverage": min(1.0, float(mass / sizes[segment])),
            "purity": min(1.0, float(mass / weights[caught].sum())) if inside else 0.0,
        }

    agreeing = 0.0
    for segment in by_rank.tolist():
        if not (found := boxes.get(segment)):
            few, inside, own_masses = _around(labels[rows] == segment, masses)
            if inside.any() and (path := lone_rule(cuts, few, inside, own_masses)):
                rule = described(box_of(path, subjects), segment)
                rules[segment] = rule | {"alternatives": [], "overlaps": True}
            continue
        parts = [described(box, segment) for box in _merged(found)]
        main, *others = sorted(parts, key=lambda part: -part["coverage"])
        rules[segment] = main | {"alternatives": others, "overlaps": False}
        agreeing += sizes[segment] * sum(part["coverage"] for part in parts)
    return rules, min(1.0, float(agreeing / sizes.sum()))


def _columns(table: Featured, sample: Sample) -> tuple[list[Subject], list[Column]]:
    """The sample's `extra` has a table's numbers and dates, and then its categories' codes."""
    features = table.features.of_kind(*NUMERIC, "category")
    places = np.arange(len(features))
    if len(features) > _MOST_COLUMNS:
        places = np.sort(np.argsort(-_telling(sample, features), kind="stable")[:_MOST_COLUMNS])
    subjects, columns = [], []
    for j in places.tolist():
        feature, values = features[j], np.ascontiguousarray(sample.extra[:, j])
        stored = value_type(table.type_of(feature))
        if feature.kind == "category":
            subjects.append(Subject(feature.name, [_typed(own, stored) for own in feature.levels]))
            values = np.maximum(values + 1, 0).astype(np.intp)
        else:
            subjects.append(
                Subject(feature.name, None, _measure(feature, stored), _unit(feature, values))
            )
            if pa.types.is_float32(stored):  # whose 0.7 is below that of a float64
                values = values.astype(np.float32)
        kind = feature.kind if feature.kind in ("date", "category") else "number"
        columns.append(Column(kind, values))
    return subjects, columns


def _measure(feature: Feature, stored: pa.DataType) -> str | None:
    if feature.kind == "days_ago":
        return "days ago"
    is_derived = feature.spelling == NAMES or is_time(stored, feature.spelling)
    return feature.unit if feature.kind == "cycle" and is_derived else None


def _unit(feature: Feature, values: np.ndarray) -> str | None:
    if feature.kind in ("latitude", "longitude"):
        return "degrees"
    return unit_of(feature.name, values) if feature.kind == "number" else feature.unit


def _typed(level: str, stored: pa.DataType) -> Any:
    """As the input has it, where that is not text."""
    if pa.types.is_boolean(stored) and level in ("true", "false"):
        return level == "true"
    is_number = pa.types.is_integer(stored) or pa.types.is_floating(stored)
    return int(level) if is_number and level.removeprefix("-").isdecimal() else level


def _telling(sample: Sample, features: list[Feature]) -> np.ndarray:
    """The variance between segments of each column's ranks, or of its commonest level."""
    step = -(-sample.extra.size // (4 * _MOST_CELLS))
    values, labels = sample.extra[::step], sample.labels[::step]
    middles = np.sort(values, axis=0)[
        (np.isfinite(values).sum(axis=0) - 1) // 2, range(len(features))
    ]
    above, scores = values > middles, np.zeros(len(features))
    overall = above.mean(axis=0)
    for _, rows in by_size(labels):
        scores += rows.shape[1] * np.square(above[rows].mean(axis=1) - overall).sum(axis=0)
    return scores / np.maximum(overall * (1 - overall), 0.05)


def _searched(sample: Sample, sizes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, by the size of their segments but with some of each; and their weights."""
    counts = np.bincount(sample.labels, minlength=len(sizes))
    wanted = most * (0.8 * sizes / sizes.sum() + 0.2 / min(len(sizes), _MOST_RULES))
    rates = np.ones(len(sizes)) if counts.sum() <= most else wanted / np.maximum(counts, 1)
    rows = np.flatnonzero(sample.draws * 2**24 % 1 < rates[sample.labels])
    labels = sample.labels[rows]
    weights = (sizes / np.maximum(np.bincount(labels, minlength=len(sizes)), 1))[labels]
    return rows, np.round(weights * (_WHOLE / weights.min()))


def _around(inside: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A few rows of a segment and of the rest: their positions, which are inside, and weights."""
    rows, weights = [], []
    for own, most in zip(map(np.flatnonzero, (inside, ~inside)), _LONE_ROWS, strict=True):
        step = max(1, -(-len(own) // most))
        rows.append(own[::step])
        weights.append(masses[own[::step]] * step)
    return (few := np.concatenate(rows)), inside[few], np.concatenate(weights)


def _essential(box: Box, columns: list[Column], n_rows: int) -> tuple[Box, np.ndarray]:
    """Without the limits that the others imply; and the rows that it catches."""
    holds = {j: limit.holds(columns[j].values) for j, limit in box.items()}

    def caught(without: int = -1) -> np.ndarray:
        others = (own for j, own in holds.items() if j != without)
        return np.logical_and.reduce([np.ones(n_rows, bool), *others])

    everything = caught()
    for j in box:
        if np.array_equal(caught(j), everything):
            del holds[j]
    return {j: box[j] for j in holds}, np.flatnonzero(everything)


def _merged(boxes: list[Box]) -> list[Box]:
    """Two that differ only in the levels of one category are one."""
    for i, first in enumerate(boxes):
        for second in boxes[:i]:
            differing = [j for j in first | second if first.get(j) != second.get(j)]
            if len(differing) == 1 and first.keys() == second.keys():
                a, b = first[j := differing[0]], second[j]
                if a.levels is not None and b.levels is not None:
                    rest = [box for box in boxes if box is not first and box is not second]
                    return _merged([*rest, first | {j: a._replace(levels=a.levels | b.levels)}])
    return boxes
