"""What each segment is like, in the table's own units."""

import csv
import io
from typing import Any

import numpy as np

from streamcluster.jobs.labelling import Totals
from streamcluster.jobs.strata import Sample
from streamcluster.report.page import Trait

_MOST_ARRAY_COLUMNS = 200  # the most telling are profiled


def _medians(values: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """(segments, columns), without missing values. `np.nanmedian` is several times slower."""
    medians = np.full((len(members), values.shape[1]), np.nan)
    for j, own in enumerate(members):
        if len(own):
            ordered = np.sort(values.take(own, axis=0).T.copy(), axis=1)  # NaN comes last
            present = len(own) - np.isnan(ordered).sum(axis=1)
            middle = np.take_along_axis(ordered, np.c_[(present - 1) // 2, present // 2], axis=1)
            medians[j] = middle.mean(axis=1, dtype=np.float64)
    return medians


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _agreeing(
    lifts: np.ndarray, differences: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Lifts on the side of the whole that the means shown are on.

    After a logarithm, or with gaps filled, a feature's mean can be above the whole's while the
    column's is below. The lift is then that of the column as it is.
    """
    present, spread = np.isfinite(values) & (weights > 0), 0.0
    if present.any():
        values, weights = values[present].astype(np.float64), weights[present]
        deviations = values - np.average(values, weights=weights)
        spread = np.sqrt(np.average(deviations**2, weights=weights))
    plain = np.nan_to_num(_ratio(differences, np.array(spread)))
    return np.where(np.sign(lifts) == np.sign(differences), lifts, plain)


def traits_of(totals: Totals, sample: Sample, features: Any) -> list[Trait]:
    """Means and shares are exact; medians come from up to 20,000 rows a segment."""
    sizes, members = totals.sizes, sample.by_label(len(totals.sizes))
    means = _ratio(totals.sums, sizes[:, None])
    overall = totals.sums.sum(axis=0) / sizes.sum()
    weights = sample.weights(sizes)
    spread = np.sqrt(weights @ np.square(sample.X - overall) / (weights.sum() or 1))
    lifts = np.nan_to_num(_ratio(means - overall, spread))
    if features is None:
        telling = np.sort(
            np.argsort(-np.abs(lifts).max(axis=0), kind="stable")[:_MOST_ARRAY_COLUMNS]
        )
        medians = _medians(sample.X.take(telling, axis=1), members).T
        return [
            Trait(f"x{f}", "number", means[:, f], own, overall[f], lifts[:, f])
            for f, own in zip(telling, medians, strict=True)
        ]
    traits, slot, medians = [], 0, _medians(sample.extra, members).T
    for number, (column, sums) in enumerate(zip(features.columns, totals.columns, strict=True)):
        if column.kind == "category":
            for code, level in enumerate(column.levels):
                counts, name = sums[:, code + 2], f"{column.name}={level or '(missing)'}"
                traits.append(
                    Trait(
                        name,
                        "share",
                        _ratio(counts, sizes),
                        None,
                        counts.sum() / sizes.sum(),
                        lifts[:, slot + code],
                    )
                )
        elif column.kind != "vector":
            mean = float(_ratio(*sums.sum(axis=0)))
            own = _ratio(*sums.T)
            lift = _agreeing(lifts[:, slot], own - mean, sample.extra[:, number], weights)
            traits.append(Trait(column.name, column.kind, own, medians[number], mean, lift))
        slot += column.width
    return traits


def what_sets_apart(traits: list[Trait], k: int) -> list[str]:
    """For each segment, its three largest departures from the whole, one a column."""
    words = {"number": ("low", "high"), "date": ("early", "late"), "share": ("seldom", "often")}
    lifts, found = np.array([trait.lifts for trait in traits]).reshape(-1, k), []
    for own in lifts.T:
        phrases: dict[str, str] = {}
        for i in np.argsort(-np.abs(own) - 1e-6 * (own > 0))[:12]:
            trait = traits[i]
            if abs(own[i]) >= 0.25:
                column = trait.name.partition("=")[0] if trait.kind == "share" else trait.name
                phrases.setdefault(column, f"{words[trait.kind][int(own[i] > 0)]} {trait.name}")
        found.append("; ".join(list(phrases.values())[:3]) or "close to the average")
    return found


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in tuple("\t\r") else text


def profile_csv(segments: list[dict[str, Any]], traits: list[Trait]) -> bytes:
    """A row for each segment."""
    columns = {
        key: [segment[key] for segment in segments]
        for key in ("segment", "name", "size", "share", "sets_apart")
    }
    for trait in traits:
        kinds = (
            {"share": trait.means}
            if trait.medians is None
            else {"mean": trait.means, "median": trait.medians}
        )
        columns |= {
            f"{trait.name}_{kind}": [trait.exactly(value) for value in values]
            for kind, values in kinds.items()
        }
    out = io.StringIO()
    table = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(out).writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in table
    )
    return out.getvalue().encode()
