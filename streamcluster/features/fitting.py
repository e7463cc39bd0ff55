"""Decide what to do with each column of a table."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.engine.memory import Budget
from streamcluster.engine.progress import listener
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.encoding import Feature, Featured, Features, level_key
from streamcluster.features.survey import Tally, spelling_of, survey
from streamcluster.features.values import (
    is_numeric,
    kind_of,
    numbers_in,
    vector_lengths,
    vectors_in,
)
from streamcluster.kernels.assemble import SOFT_LIMIT, tamed
from streamcluster.sources.tables.base import Table
from streamcluster.table_options import ColumnOptions, TableOptions

log = logging.getLogger(__name__)
_SAMPLE_ROWS = 100_000
_MOST_LEVELS = 50  # of a category that get a feature each
# Two rows in different categories are then one unit apart, where a standardised number has them
# 1.4 apart on average. So splitting on a category never gains more than splitting on a number.
_CATEGORY_SCALE = 2**0.5
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|index|uuid|no|nr)$|[a-z](ID|Id)$|^Unnamed: |^column 1$")


def fit_features(
    table: Table, options: TableOptions, budget: Budget, earlier: Features | None = None
) -> Featured:
    """One pass. Counts and ranges are exact; medians and scales come from a sample of large tables.

    Borderline choices follow the `earlier` features, so that they do not flip from day to day.
    """
    listener.get().stage("surveying columns")
    id_column = options.id and table.find(options.id)
    excluded = {id_column, *map(table.find, options.exclude)}
    named = list(dict.fromkeys(map(table.find, options.columns or [])))
    overrides = {table.find(name): own for name, own in options.features.items()}
    table.wanted = [name for name in named or table.types if name not in excluded]
    if not table.wanted:
        raise InputError(f"{table.name} has no columns to cluster on.")
    if (
        not options.prepare
        and not overrides
        and all(is_numeric(table.types[name]) for name in table.wanted)
    ):
        columns = [Feature(name, "number", "used as it is") for name in table.wanted]
        return _fitted(
            table, Features(columns, {}, table.wanted, id_column, options.missing_values, "f8")
        )
    categories = {name for name, own in overrides.items() if own.type == "category"}
    vectors = sum(kind_of(table.types[name]) == "vector" for name in table.wanted)
    size = max(2000, min(_SAMPLE_ROWS, 5_000_000 // (len(table.wanted) + 1000 * vectors)))
    size = size if options.prepare or vectors else 0
    tallies, sample = survey(table, budget, categories, options.missing_values, size)
    before = {column.name: column for column in earlier.columns} if earlier else {}

    columns, dropped = [], {}
    for name, tally in tallies.items():
        own, old = overrides.get(name, ColumnOptions()), before.get(name)
        kind, spelling = own.type or tally.kind, None
        if tally.kind == "text" and tally.present:
            spelling = spelling_of(
                name, tallies, table, options, own.type, getattr(old, "spelling", None)
            )
            kind = (
                "category"
                if spelling is None
                else "number"
                if spelling in text.NUMBER_SPELLINGS
                else "date"
            )
        chosen = name in named or name in overrides
        found: Feature | str
        if not options.prepare and kind not in ("number", "date", "vector"):
            raise InputError(
                f"{table.name}: column {name!r} holds no numbers. Exclude it, or let it be "
                f"prepared."
            )
        if not tally.present or kind == "other":
            found = (
                "empty" if not tally.present else f"its type, {table.types[name]}, is not supported"
            )
        elif kind == "category":
            found = _category(name, tally, options.missing_values, chosen)
        elif kind == "vector":
            found = _vector(name, sample[name], len(tallies) - 1 if options.prepare else 0)
        else:
            found = Feature(name, kind, "used as it is", spelling=spelling)
            if options.prepare:
                values = numbers_in(sample[name], spelling, options.missing_values)
                found = _number(
                    found, values[np.isfinite(values)], tally, table.n_rows, own, old, chosen
                )
        if isinstance(found, str):
            dropped[name] = found
        else:
            found.weight = own.weight
            found.note = found.note + f", weight {own.weight:g}" * (own.weight != 1)
            columns.append(found)
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(dropped.items())[:10])
        raise InputError(
            f"{table.name} (n_samples={table.n_rows}) has no column to cluster on. {reasons}."
        )
    exact = not options.prepare or any(own.transform == "none" for own in overrides.values())
    features = Features(
        columns, dropped, list(tallies), id_column, options.missing_values, "f8" if exact else "f4"
    )
    return _fitted(table, features)


def _fitted(table: Table, features: Features) -> Featured:
    for name, note in features.notes().items():
        log.info("  %s: %s", name, note)
    return _bound(table, features, [(c.name, c.spelling) for c in features.columns], features.id)


def apply_features(
    table: Table, features: Features, options: TableOptions, budget: Budget
) -> Featured:
    """Match columns by name. Numbers and dates that arrive as text cost a pass to check."""
    names = [table.find(column.name) for column in features.columns]
    id_column = options.id and table.find(options.id)
    if not id_column and features.id:
        id_column = next(
            (name for name in table.types if name.casefold() == features.id.casefold()), None
        )
    table.wanted, tallies = [], {}
    for column, name in zip(features.columns, names, strict=True):
        kind = kind_of(table.types[name])
        if column.kind in ("number", "date"):
            if kind == "text":
                table.wanted.append(name)
            elif (
                kind != column.kind
                and kind != "category"
                and not pa.types.is_null(table.types[name])
            ):
                raise InputError(
                    f"{table.name}: column {name!r} holds {table.types[name]}, but was fitted "
                    f"as a {column.kind}."
                )
    if table.wanted:
        tallies = survey(table, budget, set(), features.missing_values, 0)[0]
    found = [
        (
            name,
            spelling_of(name, tallies, table, options, c.kind, c.spelling)
            if name in tallies
            else None,
        )
        for c, name in zip(features.columns, names, strict=True)
    ]
    return _bound(table, features, found, id_column)


def _bound(table: Table, features: Features, found: list[Any], id_column: str | None) -> Featured:
    table.wanted = list(dict.fromkeys([name for name, _ in found] + [id_column] * bool(id_column)))
    return Featured(table, features, found, id_column)


def _skew(values: np.ndarray) -> float:
    scores = (values - values.mean()) / (values.std() or 1)
    return float(np.mean(scores * scores * scores))


def _number(
    feature: Feature,
    values: np.ndarray,
    tally: Tally,
    n_rows: int,
    own: ColumnOptions,
    old: Feature | None,
    chosen: bool,
) -> Feature | str:
    distinct, gaps = np.unique(values), n_rows - tally.present
    if len(distinct) < 2:  # the sample may have missed a few other values
        values = distinct = np.unique([*distinct, *filter(np.isfinite, (tally.low, tally.high))])
        if not len(distinct) or (
            len(distinct) < 2
            and (own.fill is None or not gaps)
            and np.isfinite(tally.high - tally.low)
        ):
            return "constant"
    serial = len(distinct) == len(values) > 2 and (values % 1 == 0).all()
    dense = n_rows >= 50 and np.ptp(values) < 1.05 * n_rows
    if (
        feature.kind == "number"
        and not chosen
        and serial
        and (dense or _ID_NAME.search(feature.name))
    ):
        return "it looks like an id"
    steps, fill = [], float(np.median(values)) if own.fill is None else own.fill
    if gaps:
        steps.append(
            f"{gaps:,} missing set to " + ("the median" if own.fill is None else f"{fill:g}")
        )
    if own.transform == "none":
        steps.append("used as it is")
    elif len(distinct) <= 2 and own.transform is None:
        feature.center = distinct[0]
        feature.scale = float(np.ptp([*distinct, fill])) or 1.0
        steps.append("two values, one unit apart")
    else:
        positive = values[values > 0]
        low, high, top = np.quantile(positive if len(positive) else [3.0], [0.1, 0.9, 0.995])
        knee, bar = float(low) / 3, 1.5 if old is None else 1.0 if old.knee else 2.0
        # Segments that differ by factors hide the skew, but span decades and end in a long tail.
        bar /= 3 if high > 8 * low and top > 1.4 * high else 1
        skewed = feature.kind == "number" and (values < 0).mean() < 0.25 and _skew(values) > bar
        if own.transform == "log" or (
            own.transform is None
            and skewed
            and abs(_skew(tamed(values, knee))) < 0.9 * _skew(values)
        ):
            feature.knee = knee
            values = tamed(values, knee)
            fill = float(tamed(np.array([fill]), knee)[0])
            steps.append("logarithm")
        feature.center = float(values.mean())
        feature.scale = float(values.std()) or 1.0
        feature.limit = SOFT_LIMIT
        steps.append("standardised")
    feature.fill = fill
    feature.note = ", ".join(["date in days" if feature.kind == "date" else "number", *steps])
    return feature


def _category(name: str, tally: Tally, missing: list[str], chosen: bool) -> Feature | str:
    if tally.levels is None:
        return "too many distinct values for a category"
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    blank = set(map(level_key, missing))
    for value, count in sorted(tally.levels.items(), key=lambda item: (-item[1], item[0])):
        value = "" if level_key(value) in blank else value
        counts[spellings.setdefault(level_key(value), value)] += count
    levels = sorted(counts, key=lambda level: (-counts[level], level_key(level)))
    common, rare = levels[:_MOST_LEVELS], levels[_MOST_LEVELS:]
    if len(levels) < 2:
        return "constant"
    if not chosen and len(levels) > max(9, counts.total() / 2):
        return "it looks like an id or free text"
    if not chosen and sum(map(counts.__getitem__, common)) < 0.25 * counts.total():
        return "too many distinct values for a category"
    note = f"category of {len(levels)} values" + f", the rarest {len(rare)} as one" * bool(rare)
    return Feature(name, "category", note, scale=_CATEGORY_SCALE, levels=common, rare=rare)


def _vector(name: str, column: Any, others: int) -> Feature | str:
    """Its geometry is kept. Beside `others` columns it counts as much as all of them."""
    lengths = vector_lengths(column)
    if not (lengths > 0).any():
        return "empty"
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    vectors = vectors_in(column.filter(lengths == width), width).astype(np.float64)
    vectors = np.ma.masked_invalid(vectors)
    scale = float(np.sqrt(vectors.var(axis=0).sum() / others)) if others else 1.0
    note = f"vector of {width}" + (", scaled as a whole" if others else ", used as it is")
    return Feature(name, "vector", note, fill=vectors.mean(axis=0).filled(0), scale=scale or 1.0)
