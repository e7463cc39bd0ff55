"""What a segment's card says."""

from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from streamcluster.report.traits import Trait, amount, percent
from streamcluster.report.wording import telling_traits

_COLUMNS = 4  # of typical rows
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
    of_all = f"{percent(share, finely=True)} of the total"
    return Figure(name, of_all, f"sum {amount(total)} · {averages}", share)


def _typical_rows(profiles: Profiles, at: int) -> dict[str, Any] | None:
    """A line for each column, as long names would not fit side by side; and any carried text."""
    examples, traits = profiles.examples, profiles.traits
    if not (rows := examples.rows(at)):
        return None
    keys, texts, values = zip(*rows, strict=True)
    telling: dict[str, Trait] = {}
    if values[0] is not None:
        lifts = np.array([trait.lifts[at] for trait in traits])
        # An average segment has no telling column, and its rows are still worth seeing.
        for trait in chain(telling_traits(traits, lifts, at), traits):
            if len(telling) < _COLUMNS:
                telling.setdefault(trait.column, trait)
    lines = [(name, [*map(trait.in_a_row, values)]) for name, trait in telling.items()]
    quotes = [(key, [*filter(None, own)][:_COLUMNS]) for key, own in zip(keys, texts, strict=True)]
    return {"lines": [(examples.key, keys), *lines], "quotes": [own for own in quotes if own[1]]}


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
