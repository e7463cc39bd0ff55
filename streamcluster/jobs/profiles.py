"""What each segment is like, in the input's own units."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from streamcluster.indexes.tiled import spans
from streamcluster.jobs.described import figures_of
from streamcluster.jobs.labelling import Totals
from streamcluster.jobs.sparse import dense_part, telling_columns
from streamcluster.jobs.strata import Sample, by_size
from streamcluster.jobs.views import profiled
from streamcluster.preparation.steps import Preparation
from streamcluster.report.traits import Trait, unit_of
from streamcluster.sources.sparse.rows import SparseRows

_MOST_ARRAY_COLUMNS = 200  # the most telling are profiled
_NARROWEST_EMBEDDING = 50  # columns, as in the smallest word vectors in common use
_MOST_CELLS = 1_000_000  # segments times traits, which keeps profile.csv to some 30 MB


def _medians(values: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """(columns, segments), without missing values. `np.nanmedian` is several times slower."""
    medians = np.full((k, values.shape[1]), np.nan)
    for segments, rows in by_size(labels):
        for own in spans(len(rows), rows.shape[1] * values.shape[1]):
            ordered = values.take(rows[own], axis=0).transpose(0, 2, 1).copy()
            ordered.sort()  # NaN comes last
            present = rows.shape[1] - np.isnan(ordered).sum(axis=2)
            middle = np.take_along_axis(ordered, np.dstack([(present - 1) // 2, present // 2]), 2)
            medians[segments[own]] = middle.mean(axis=2, dtype=np.float64)
    return medians.T


def _evenly(sample: Sample, weights: np.ndarray) -> np.ndarray:
    """Rows of the sample that stand for the whole: each segment at the rate of the largest."""
    return np.flatnonzero(sample.draws * weights.max(initial=0) <= 1)


def _medians_of_all(values: np.ndarray) -> np.ndarray:
    return _medians(values, np.zeros(len(values), np.intp), 1)[:, 0]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _number_trait(
    column: Any, sums: np.ndarray, values: np.ndarray, sample: Sample, weights: np.ndarray
) -> Trait:
    """Of a table's number or date, from each segment's sum and count, and the sample's values."""
    means, overall = _ratio(*sums.T), float(_ratio(*sums.sum(axis=0)))
    medians = _medians(values[:, None], sample.labels, len(sums))[0]
    median = _medians_of_all(values[_evenly(sample, weights), None])[0]
    lifts, unit = _in_deviations(means - overall, values, weights), unit_of(column.name, values)
    kind = "date" if column.kind == "date" else "number"
    unit = {"days_ago": "days ago", "latitude": "degrees"}.get(column.kind, unit)
    return Trait(column.name, kind, means, medians, overall, lifts, median, unit)


def _share_trait(name: str, level: str, counts: np.ndarray, sizes: np.ndarray) -> Trait:
    shares, overall = _ratio(counts, sizes), counts.sum() / sizes.sum()
    lifts = np.nan_to_num(_ratio(shares - overall, np.sqrt(overall * (1 - overall))))
    return Trait(name, "share", shares, None, overall, lifts, level=level)


def _in_deviations(differences: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    present, spread = np.isfinite(values) & (weights > 0), 0.0
    if present.any():
        values, weights = values[present].astype(np.float64), weights[present]
        deviations = values - np.average(values, weights=weights)
        spread = np.sqrt(np.average(deviations**2, weights=weights))
    return np.nan_to_num(_ratio(differences, np.array(spread)))


def _lifts(
    totals: Totals, X: np.ndarray, weights: np.ndarray, slots: np.ndarray, most: int
) -> dict[int, np.ndarray]:
    """By feature, for the `most` telling among `slots`."""
    sums, sizes = totals.sums, totals.sizes[:, None]
    overall = sums.sum(axis=0) / sizes.sum()
    squares = (weights[own] @ np.square(X[own] - overall) for own in spans(*X.shape))
    spread = np.sqrt(sum(squares, np.zeros_like(overall)) / (weights.sum() or 1))

    def lifts(segments: slice, which: np.ndarray) -> np.ndarray:
        means = _ratio(sums[segments].take(which, axis=1), sizes[segments])
        return np.nan_to_num(_ratio(means - overall[which], spread[which]))

    largest = np.max([np.abs(lifts(own, slots)).max(axis=0) for own in spans(*sums.shape)], axis=0)
    telling = np.sort(slots[np.argsort(-largest, kind="stable")[:most]])
    return dict(zip(telling.tolist(), lifts(slice(None), telling).T, strict=True))


def _titles(preparation: Preparation | None, columns: list[int]) -> list[str]:
    """Of some of an array's `profiled` columns."""
    if preparation is None:
        return [f"x{column}" for column in columns]
    if (view := profiled(preparation)) is not None and view.positions is not None:
        columns = view.positions[columns].tolist()
    if (cube := preparation.cube) is not None:  # a whole field has too many to name them all
        return [cube.grid.title(column) for column in cube.columns[columns].tolist()]
    names = preparation.column_titles()
    return [names[column] if names else f"x{column}" for column in columns]


def traits_of(
    totals: Totals, sample: Sample, features: Any, preparation: Preparation | None = None
) -> list[Trait]:
    """Means and shares are exact; medians come from up to 20,000 rows a segment."""
    if totals.given is not None:
        totals, sample = totals._replace(sums=totals.given), sample._replace(X=sample.given)
    sizes, (k, d) = totals.sizes, totals.sums.shape
    weights, most = sample.weights(sizes), max(3, _MOST_CELLS // k)
    if features is None:
        columns, count = np.arange(d), min(most, _MOST_ARRAY_COLUMNS)
        if isinstance(sample.X, SparseRows):
            columns = telling_columns(totals.sums, sizes, min(most, max(count, 3 * k)))
            rows, X = dense_part(sample.X, sample.labels, columns)
            sample = sample._replace(X=X, labels=sample.labels[rows], draws=sample.draws[rows])
            count = len(columns)
            totals, weights = totals._replace(sums=totals.sums[:, columns]), sample.weights(sizes)
        lifts = _lifts(totals, sample.X, weights, np.arange(len(columns)), count)
        values = sample.X.take(list(lifts), axis=1)
        medians = _medians(values, sample.labels, k)
        middles = _medians_of_all(values[_evenly(sample, weights)])
        sums, titles = totals.sums.T, _titles(preparation, columns[list(lifts)].tolist())
        traits = []
        for i, (f, lift) in enumerate(lifts.items()):
            means, mean = _ratio(sums[f], sizes), sums[f].sum() / sizes.sum()
            trait = Trait(titles[i], "number", means, medians[i], mean, lift, middles[i], place=f)
            traits.append(trait)
        return traits
    starts = features.starts().tolist()
    slots = [
        start + code
        for column, start in zip(features.columns, starts, strict=False)
        if column.kind != "vector"
        for code in range(len(column.levels) if column.kind == "category" else 1)
    ]
    traits, lifts = [], _lifts(totals, sample.X, weights, np.array(slots, np.intp), most)
    for number, (column, sums) in enumerate(zip(features.columns, totals.columns, strict=True)):
        slot = starts[number]
        if column.kind == "category":
            for code, level in enumerate(column.levels):
                if slot + code in lifts:
                    trait = _share_trait(column.name, level, sums[:, code + 2], sizes)
                    traits.append(trait._replace(place=number, levels=column.levels))
        elif slot in lifts and column.period:
            from streamcluster.jobs.angle_profiles import angle_trait

            trait = angle_trait(column, sample.extra[:, number], sample.labels, weights, k)
            traits.append(trait._replace(place=number))
        elif slot in lifts:
            trait = _number_trait(column, sums, sample.extra[:, number], sample, weights)
            # After a logarithm, or with gaps filled, a feature's mean can be above the whole's
            # while the column's is below. The lift is then that of the column as it is.
            agree = np.sign(lifts[slot]) == np.sign(trait.lifts)
            own = np.where(agree, lifts[slot], trait.lifts)
            traits.append(trait._replace(lifts=own, place=number))
    return traits


def described_traits(totals: Totals, sample: Sample, described: Any) -> list[Trait]:
    """Of the columns in `describe`. Exemplars keep their values last."""
    if described is None:
        return []
    traits, sizes, weights = [], totals.sizes, sample.weights(totals.sizes)
    for number, (column, sums) in enumerate(zip(described.columns, totals.described, strict=True)):
        place = number - len(described.columns)
        if column.kind == "category":
            levels = [*column.levels, "(other)"]
            for level, counts in zip(levels, sums.T, strict=True):
                if counts.any():
                    trait = _share_trait(column.name, level, counts, sizes)
                    traits.append(trait._replace(place=place, levels=levels, totals=counts))
            continue
        trait = _number_trait(column, sums[:, :2], sample.described[:, number], sample, weights)
        if sums[:, 2].any():  # which the sample may have missed
            trait = trait._replace(unit="amount" if trait.unit == "yes/no" else trait.unit)
        elif sums[:, 1].any():
            trait = trait._replace(unit="yes/no")
        traits.append(trait._replace(place=place, totals=sums[:, 0], counts=sums[:, 1]))
    return traits


def is_embedding(preparation: Preparation, width: int) -> bool:
    """Whether the rows have features that mean nothing one by one. `width` is after preparing."""
    if preparation.features is not None:
        return bool(preparation.features.of_kind("vector"))
    if preparation.cube is not None or preparation.column_titles():
        return False
    return preparation.attributes().get("n_features_in_", width) >= _NARROWEST_EMBEDDING


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in tuple("\t\r") else text


def profile_csv(segments: list[dict[str, Any]], traits: list[Trait]) -> bytes:
    """A row for each segment."""
    columns: dict[str, Iterable[Any]] = {
        key: [segment[key] for segment in segments]
        for key in ("segment", "name", "size", "share", "sets_apart")
    }
    for trait in traits:
        if trait.counts is not None:
            columns |= {f"{trait.name}_{key}": own[:-1] for key, own in figures_of(trait)}
            continue
        kinds = (
            {"share": trait.means}
            if trait.medians is None
            else {"mean": trait.means, "median": trait.medians}
        )
        columns |= {
            f"{trait.name}_{kind}": map(trait.exactly, values) for kind, values in kinds.items()
        }
    out = io.StringIO()
    table = chain([columns], zip(*columns.values(), strict=True))
    csv.writer(out).writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in table
    )
    return out.getvalue().encode()
