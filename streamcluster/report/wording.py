"""What sets each segment apart, in plain words and in the input's units."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date
from itertools import islice

import numpy as np

from streamcluster.report.traits import CYCLES, Trait, percent

TELLING = 0.25  # deviations of the whole; a smaller departure is not worth a reader's time
_PHRASES, _CANDIDATES = 3, 40  # in a description; and the traits that they are chosen from
_MULTIPLE = 1.5  # of the median, from which a ratio says more than the two numbers
_NEAR_ZERO = 0.02  # of the mean: a median below it would make any ratio huge
_IN_THE_MEDIANS = 0.2  # of the difference in means; medians that show less would hide it
_FEW_ROWS = 0.05  # a category's share that differs by less describes hardly anyone
_NOTHING = ("none", "nil", "-", "--")  # answers that say that there is no such thing
_GAPS = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".")
_PLACES = ("hour", "weekday", "month", "cycle", "degrees")  # on a circle or a map
_YEAR = 365.2425


def _from_today(days: float) -> str:
    """As in "11 months ago" or "in 3 days"."""
    span = abs(days)
    if span < 1:
        return "today"
    unit, length = ("day", 1) if span < 60 else ("month", _YEAR / 12)
    unit, length = ("year", _YEAR) if span >= 2 * _YEAR else (unit, length)
    count = round(span / length)
    said = f"{count} {unit}{'s' * (count != 1)}"
    return f"{said} ago" if days < 0 else f"in {said}"


def _share_phrase(trait: Trait, share: float) -> str:
    own, whole, level = percent(share), f"({percent(trait.overall)} overall)", trait.level
    if trait.kind != "share":
        level = "yes"
    elif level.casefold() in _NOTHING:
        return f"{own} have no {trait.column} {whole}"
    elif level.casefold() in _GAPS:
        level = "missing"
    return f"{trait.column} is {level} for {own} {whole}"


def _relative_dates(trait: Trait, median: float, today: date) -> str | None:
    """None where the dates themselves say more."""
    days = -np.array([median, trait.median])
    if trait.kind == "date":
        days = np.floor([median, trait.median]) - (today - date(1970, 1, 1)).days
    # Long ago, two dates read much the same; and the year 9999 only stands for "no end".
    furthest, apart = np.abs(days).max(), np.ptp(days)
    if (apart >= furthest / 5 or apart > 2 * _YEAR) and furthest < 150 * _YEAR:
        verb = "was" if days[0] < 0 else "is"
        return f"{trait.column} {verb} {_from_today(days[0])} (overall {_from_today(days[1])})"
    return None


def phrase(trait: Trait, label: int, today: date) -> str:
    """What one trait is like in one segment, beside the whole."""
    name, mean = trait.column, trait.means[label]
    if np.isnan(mean):
        return f"{name} is missing"
    if trait.is_share or trait.medians is None:
        return _share_phrase(trait, mean)
    median, whole = trait.medians[label], trait.median
    own, usual = trait.briefly(median), trait.briefly(whole)
    if trait.unit in CYCLES:  # the middle of a whole that goes all round would mean nothing
        return f"{name} is around {own}"
    averages = f"{name} averages {trait.briefly(mean)} ({trait.briefly(trait.overall)} overall)"
    if own and trait.unit in _PLACES:  # the middle of a whole day or map says little
        return f"{name} is around {own}"
    if own == usual or not own or not usual:  # as where most values are 0
        return averages
    if trait.kind == "date" or trait.unit == "days ago":
        if said := _relative_dates(trait, median, today):
            return said
    elif trait.unit == "amount" and median / _MULTIPLE >= whole > _NEAR_ZERO * abs(trait.overall):
        times = f"{ratio:.2g}" if (ratio := median / whole) < 10 else f"{ratio:,.0f}"
        return f"{name} is {times} times the median ({own} against {usual})"
    elif trait.unit != "amount" or median * _MULTIPLE > whole:  # else the medians are far apart
        shown = (median - whole) / (mean - trait.overall or np.inf)
        if shown < _IN_THE_MEDIANS:
            return averages
    return f"{name} is typically {own} ({usual} overall)"


def telling_traits(traits: list[Trait], lifts: np.ndarray, label: int) -> Iterator[Trait]:
    """Those in which a segment departs from the whole, the furthest first, and one a column.

    `lifts` are the segment's. Of a category, the value that the segment does have is given.
    """
    columns, shares = set(), set()
    for i in np.argsort(-np.abs(lifts).round(5), kind="stable")[:_CANDIDATES].tolist():
        trait = traits[i]
        if abs(lifts[i]) < TELLING:
            return
        if trait.column in columns:
            continue
        columns.add(trait.column)
        if trait.kind == "share":
            if lifts[i] < 0:
                others = (own for own in traits if own.column == trait.column)
                commoner = max(others, key=lambda own: own.means[label] - own.overall)
                trait = commoner if commoner.lifts[label] > 0 else trait
            if abs(trait.means[label] - trait.overall) < _FEW_ROWS:
                continue
            # Columns can repeat one fact, such as "No internet service" for each of its extras.
            if (fact := (trait.means[label], trait.overall)) in shares:
                continue
            shares.add(fact)
        yield trait


def what_sets_apart(
    traits: list[Trait], k: int, today: date, otherwise: Callable[[int], str] | None = None
) -> list[str]:
    """For each segment, its three largest departures from the whole. No two read the same.

    `otherwise` describes a segment that has none.
    """
    lifts, found = np.array([trait.lifts for trait in traits]).reshape(-1, k).T, []
    for label, own in enumerate(lifts):
        chosen = list(islice(telling_traits(traits, own, label), _PHRASES + 1))
        on_a_map = sum(trait.unit == "degrees" for trait in chosen) > 1  # two that count as one
        said = [
            f"{'high' if trait.lifts[label] > 0 else 'low'} {trait.name}"
            if trait.kind == "number" and trait.unit == "bare"
            else phrase(trait, label, today)
            for trait in chosen[: _PHRASES + on_a_map]
        ]
        found.append("; ".join(said) or (otherwise(label) if otherwise else "close to the average"))
    for _ in range(_PHRASES if traits else 0):
        for alike in _alike(found):
            trait = traits[np.ptp(lifts[alike], axis=0).argmax()]
            said = [phrase(trait, label, today) for label in alike]
            if len(set(said)) > 1:
                for label, more in zip(alike, said, strict=True):
                    found[label] += f"; {more}"
    for alike in _alike(found):
        for rank, label in enumerate(alike, 1):
            found[label] += f" ({rank} of {len(alike)} that are alike)"
    return found


def _alike(descriptions: list[str]) -> list[list[int]]:
    labels = defaultdict(list)
    for label, own in enumerate(descriptions):
        labels[own].append(label)
    return [own for own in labels.values() if len(own) > 1]
