"""A path through the tree as conditions that anyone can apply to the input, and as words."""

import calendar
from collections.abc import Iterator
from decimal import Decimal
from operator import eq, ge, lt
from typing import Any, NamedTuple

import numpy as np

from streamcluster.jobs.rules_cuts import Column
from streamcluster.jobs.rules_tree import Path

_WORDS = {
    "number": {">=": "is at least", "<": "is under", "==": "is"},
    "date": {">=": "is on or after", "<": "is before"},
    "hour": {">=": "is at or after", "<": "is before", "==": "is"},
}
_NAMES = {"weekday": list(calendar.day_name), "month": list(calendar.month_name)[1:]}
_FEW_VALUES = 12  # of a count or rating, of which a rule may name one
_MOST_NAMED = 6  # levels in a text; the conditions have all


class Subject(NamedTuple):
    """What a rule says of a `Column`."""

    name: str
    levels: list[Any] | None = None  # of a category, from position 1 on; "" is a gap
    measure: str | None = None  # if the values are not the column's own, but this of them
    unit: str | None = None  # such as "rate", "degrees" or "hour"


class Limit(NamedTuple):
    """All that a path asks of one column."""

    low: float = -np.inf
    high: float = np.inf
    gaps: bool = True
    levels: frozenset[int] | None = None  # that are let through

    def holds(self, values: np.ndarray) -> np.ndarray:
        if self.levels is not None:
            return np.isin(values, list(self.levels))
        within = (values >= self.low) & (values < self.high)
        return within | np.isnan(values) if self.gaps else within


Box = dict[int, Limit]  # by column


def box_of(path: Path, subjects: list[Subject]) -> Box:
    box: Box = {}
    for cut, holds in path:
        limit = box.get(cut.column, Limit())
        if (names := subjects[cut.column].levels) is not None:
            levels = frozenset(range(len(names) + 1)) if limit.levels is None else limit.levels
            limit = Limit(levels=levels & {*cut.value} if holds else levels - {*cut.value})
        elif holds:
            limit = Limit(limit.low, min(limit.high, cut.value), limit.gaps and cut.gaps)
        else:
            limit = Limit(max(limit.low, cut.value), limit.high, limit.gaps and not cut.gaps)
        box[cut.column] = limit
    return box


def conditions_of(limit: Limit, subject: Subject, column: Column) -> Iterator[dict[str, Any]]:
    """They catch the same rows of the column as the limit does."""
    if subject.levels is not None:
        found, gaps = _on_levels(limit.levels or frozenset(), subject.levels, column.values)
    else:
        gaps = limit.gaps and bool(np.isnan(column.values).any())
        found = _on_numbers(limit, column)
    for operator, value in found:
        measure = {"measure": subject.measure} if subject.measure else {}
        own = operator == "is missing" or gaps
        yield {"column": subject.name, **measure, "operator": operator, "value": value, "gaps": own}


def _on_levels(
    allowed: frozenset[int], levels: list[Any], codes: np.ndarray
) -> tuple[list[tuple[str, Any]], bool]:
    named = {code: level for code, level in enumerate(levels, 1) if level != ""}
    inside = [level for code, level in named.items() if code in allowed]
    outside = [level for code, level in named.items() if code not in allowed]
    has_gaps, has_unnamed = "" in levels, not codes.all()
    gaps = levels.index("") + 1 in allowed if has_gaps else has_unnamed and 0 in allowed
    if 0 in allowed if has_unnamed else max(len(outside), 1) < len(inside):
        return [("not in", outside) if outside else ("is present", None)], gaps
    return [("in", inside) if inside else ("is missing", None)], gaps


def _on_numbers(limit: Limit, column: Column) -> list[tuple[str, Any]]:
    if limit.low >= limit.high:
        return [("is missing", None)]
    bounds = [(">=", limit.low), ("<", limit.high)]
    found = [(sign, _as_value(bound, column.kind)) for sign, bound in bounds if np.isfinite(bound)]
    if found and column.kind == "number" and len(np.unique(column.values[:500])) <= _FEW_VALUES:
        inside = column.values[limit._replace(gaps=False).holds(column.values)]
        if len(inside) and inside.min() == inside.max() and inside[0] % 1 == 0:
            return [("==", int(inside[0]))]
    return found or [("is present", None)]


def _as_value(bound: float, kind: str) -> Any:
    if kind == "date":
        return str(np.datetime64(round(bound * 86_400), "s")).removesuffix("T00:00:00")
    return int(bound) if bound % 1 == 0 and abs(bound) < 2**53 else bound


def in_words(conditions: list[dict[str, Any]], units: dict[str, str | None]) -> str:
    """Both bounds on one column make one phrase."""
    phrases: dict[str, list[dict[str, Any]]] = {}
    for condition in conditions:
        phrases.setdefault(condition["column"], []).append(condition)
    return " and ".join(_phrase(own, units[name]) for name, own in phrases.items()) or "any row"


def _phrase(conditions: list[dict[str, Any]], unit: str | None) -> str:
    name, operator, value, gaps = (
        conditions[0][key] for key in ("column", "operator", "value", "gaps")
    )
    measure, ago = conditions[0].get("measure"), ""
    if value is None:
        return f"{name} {'is missing' if gaps else 'is not missing'}"
    if measure == "days ago":
        ago = " days ago"
    elif measure:
        name = f"the {measure} of {name}"
    if operator == "in":
        return f"{name} is {_listed(value, ['missing'] * gaps)}"
    if operator == "not in":
        return f"{name} is not {_listed(value, [])}{' (or is missing)' * gaps}"
    if measure in _NAMES:  # where the column has numbers, they may count from another day
        return f"{name} is {_named(conditions, _NAMES[measure])}{' (or is missing)' * gaps}"
    words = _WORDS["date" if isinstance(value, str) else "hour" if unit == "hour" else "number"]
    said = " but ".join(f"{words[c['operator']]} {_shown(c['value'], unit)}" for c in conditions)
    return f"{name} {said.replace('but is', 'but')}{ago}{' (or is missing)' * gaps}"


def _named(conditions: list[dict[str, Any]], names: list[str]) -> str:
    """The weekdays or months, numbered from 1, that pass."""
    tests = {">=": ge, "<": lt, "==": eq}
    passing = [
        name
        for number, name in enumerate(names, 1)
        if all(tests[own["operator"]](number, own["value"]) for own in conditions)
    ]
    return f"{passing[0]} to {passing[-1]}" if len(passing) > 2 else " or ".join(passing)


def _listed(levels: list[Any], more: list[str]) -> str:
    names = [f'"{level}"' if isinstance(level, str) else str(level) for level in levels]
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} others"]
    *first, last = names + more
    return f"{', '.join(first)} or {last}" if first else last


def _shown(value: Any, unit: str | None) -> str:
    """With every digit, so that the words catch the same rows as the conditions."""
    if isinstance(value, str):
        return value.replace("T", " ")
    if unit == "rate":
        return f"{(Decimal(str(value)) * 100).normalize():f}%"
    if unit == "hour":
        seconds = round(value * 3600)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}" + f":{seconds % 60:02}" * bool(
            seconds % 60
        )
    digits = f"{value:,}" if abs(value) >= 10_000 else str(value)  # a year has no comma
    return digits + "°" * (unit == "degrees")
