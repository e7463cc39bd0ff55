"""What a segment's card says."""

from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from streamcluster.report.traits import Trait, amount, percent
from streamcluster.report.wording import telling_traits

_COLUMNS = 3  # of typical rows, which must fit a phone beside their ids
_FLAGS = ("new", "drifted", "split")


class Profiles(NamedTuple):
    traits: list[Trait]  # of the columns that were clustered on
    described: list[Trait]
    examples: Any  # each segment's first exemplars


class Figure(NamedTuple):
    """A described column on a card."""

    column: str
    value: str
    beside: str
    bar: float | None = None  # from 0 to 1


def flags_of(segment: dict[str, Any]) -> list[str]:
    return [flag for flag in _FLAGS if segment.get(flag)]


def _figure(traits: list[Trait], at: int) -> Figure:
    """From the traits of one column. A category shows its commonest value."""
    trait = max(traits, key=lambda own: own.means[at])
    name, mean = trait.column, trait.means[at]
    assert trait.totals is not None
    if np.isnan(mean):
        return Figure(name, "no values", "")
    own, overall = trait.briefly(mean), f"{trait.briefly(trait.overall)} overall"
    if trait.medians is None:
        return Figure(name, f"{own} {trait.level or 'missing'}", overall, mean)
    total, whole = trait.totals[at], trait.totals.sum()
    share = total / whole if (trait.totals >= 0).all() and whole > 0 else None
    if trait.is_share:
        of_all = "" if share is None else f" · {percent(share)} of all {amount(whole)} cases"
        return Figure(name, f"{own} yes", overall + of_all, mean)
    if trait.unit == "rate":
        return Figure(name, f"{own} on average", overall, mean)
    median = trait.briefly(trait.medians[at])
    if trait.kind == "date" or trait.unit == "year":
        return Figure(name, f"median {median}", f"{trait.briefly(trait.median)} overall")
    averages = f"mean {own} · median {median}"
    if share is None:  # gains and losses have no shares
        return Figure(name, f"{amount(total)} in total", averages)
    return Figure(name, f"{percent(share)} of the total", f"sum {amount(total)} · {averages}", share)


def _typical_rows(profiles: Profiles, at: int) -> dict[str, Any]:
    examples, traits = profiles.examples, profiles.traits
    rows, telling = examples.rows(at), []
    if rows and rows[0][2] is not None:
        lifts = np.array([trait.lifts[at] for trait in traits])
        # An average segment has no telling column, and its rows are still worth seeing.
        ranked = [*islice(telling_traits(traits, lifts, at), _COLUMNS), *traits]
        telling = list({trait.column: trait for trait in ranked}.values())[:_COLUMNS]
    names = [trait.column for trait in telling]
    texts = [(i, name) for i, name in enumerate(examples.text_columns) if name not in names]
    return {
        "columns": [examples.key, *names],
        "rows": [
            {
                "cells": [key, *(trait.in_a_row(values) for trait in telling)],
                "texts": [(name, own[i]) for i, name in texts[:_COLUMNS] if own[i]],
            }
            for key, own, values in rows
        ],
    }


def card_of(segment: dict[str, Any], profiles: Profiles) -> dict[str, Any]:
    """The segment's place among the profiles is its `at`."""
    at, by_column = segment["at"], groupby(profiles.described, lambda trait: trait.column)
    said = segment["sets_apart"]  # quotations of exemplars are not cut up
    return segment | {
        "flags": flags_of(segment),
        "phrases": [said] if said.startswith("like ") else said.split("; "),
        "figures": [_figure(list(traits), at) for _, traits in by_column],
        "typical": _typical_rows(profiles, at) if segment["segment"] >= 0 else None,
    }
