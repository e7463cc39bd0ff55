"""A path through the tree as conditions that anyone can apply to the input, and as words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcluster.jobs.rules_cuts import Column
from streamcluster.jobs.rules_tree import Path

_WORDS = {
    "number": {">=": "is at least", "<": "is under", "==": "is"},
    "date": {">=": "is on or after", "<": "is before"},
}
_FEW_VALUES = 12  # of a count or rating, of which a rule may name one
_MOST_NAMED = 6  # levels in a text; the conditions have all


class Subject(NamedTuple):
    """What a rule says of a `Column`."""

    name: str
    levels: list[Any] | None = None  # of a category, from position 1 on; "" is a gap
    measure: str | None = None  # if the values are not the column's own, but this of them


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


def in_words(conditions: list[dict[str, Any]]) -> str:
    """Both bounds on one column make one phrase."""
    phrases: dict[str, list[dict[str, Any]]] = {}
    for condition in conditions:
        phrases.setdefault(condition["column"], []).append(condition)
    return " and ".join(map(_phrase, phrases.values())) or "any row"


def _phrase(conditions: list[dict[str, Any]]) -> str:
    name, operator, value, gaps = (
        conditions[0][key] for key in ("column", "operator", "value", "gaps")
    )
    measure, unit = conditions[0].get("measure"), ""
    if value is None:
        return f"{name} {'is missing' if gaps else 'is not missing'}"
    if measure == "days ago":
        unit = " days ago"
    elif measure:
        name = f"the {measure} of {name}{' (Monday is 1)' * (measure == 'weekday')}"
    if operator == "in":
        return f"{name} is {_listed(value, ['missing'] * gaps)}"
    if operator == "not in":
        return f"{name} is not {_listed(value, [])}{' (or is missing)' * gaps}"
    words = _WORDS["date" if isinstance(value, str) else "number"]
    said = " but ".join(f"{words[own['operator']]} {_shown(own['value'])}" for own in conditions)
    return f"{name} {said.replace('but is', 'but')}{unit}{' (or is missing)' * gaps}"


def _listed(levels: list[Any], more: list[str]) -> str:
    names = [f'"{level}"' if isinstance(level, str) else str(level) for level in levels]
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} others"]
    *first, last = names + more
    return f"{', '.join(first)} or {last}" if first else last


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("T", " ")
    return f"{value:,}" if abs(value) >= 10_000 else str(value)  # a year has no comma
