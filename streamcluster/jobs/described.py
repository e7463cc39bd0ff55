"""`describe`: columns such as revenue or churn, which are totalled by segment and shape none."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.jobs.config import JobConfig
from streamcluster.layouts.base import Layout
from streamcluster.report.traits import Trait
from streamcluster.table_options import TableOptions, name_key


def check_described(settings: JobConfig, model: Any, source: Any) -> None:
    """Before any row is read. `model` has the features of a model that is scored with."""
    if not settings.describe:
        return
    if not source.is_table:
        raise InputError(f"{source.name} is an array: describe (--describe) is for tables.")
    from streamcluster.features.described import check_describable

    def keys(names: Any) -> set[str]:
        return {name_key(source.renaming.among(name, source.types)) for name in names if name}

    clashes = {
        "the id": keys([settings.id or (model and model.id)]),
        "named in columns": keys(settings.columns or ()),
        "given settings in features": keys(settings.features),
        "one that the model clusters on": keys(c.name for c in (model.columns if model else ())),
    }
    for name in map(source.find, settings.describe):
        check_describable(source, name)
        for clash in (clash for clash, names in clashes.items() if name_key(name) in names):
            raise InputError(
                f"{source.name}: column {name!r} is {clash}, so it cannot be in describe "
                "(--describe), which is for columns that take no part in the clustering."
            )


def with_described(layout: Layout, settings: JobConfig, parameters: Any) -> Layout:
    """A layout whose labelling reads those columns too."""
    if not settings.describe:
        return layout
    from streamcluster.features.described import find_described

    table, options = layout.rows.origin.featured().table, TableOptions.parse(parameters.table, "")
    found = find_described(table, settings.describe, layout.features, options, layout.rows.budget)
    return layout.with_extras(layout.extras._replace(described=found))


def _number(value: float) -> float | None:
    """Sums differ in their last bits with the chunking."""
    return float(f"{value:.14g}") if np.isfinite(value) else None


def figures_of(trait: Trait) -> Iterator[tuple[str, list[Any]]]:
    """What is published of a described number or date: for each segment, and last for all."""
    if trait.totals is None or trait.counts is None or trait.medians is None:
        return
    means = [*map(trait.exactly, [*trait.means, trait.overall])]
    if trait.kind == "number":
        totals = np.append(trait.totals, trait.totals.sum())
        yield "total", [*map(_number, totals)]
        yield "share_of_total", [*map(_number, totals / (totals[-1] or np.nan))]
    if trait.is_share:
        yield "rate", means
    yield "mean", means
    yield "median", [*map(trait.exactly, [*trait.medians, trait.median])]
    yield "count", [*map(int, [*trait.counts, trait.counts.sum()])]


def for_summary(traits: list[Trait], n_groups: int) -> list[dict[str, Any]]:
    """By column, for each segment and last for all rows."""
    found: list[dict[str, Any]] = [{} for _ in range(n_groups + 1)]
    for trait in traits:
        columns = [group.setdefault(trait.column, {}) for group in found]
        columns[-1]["kind"] = {"share": "category"}.get(trait.kind) or (
            "yes/no" if trait.is_share else trait.kind
        )
        if trait.kind != "share":
            for key, values in figures_of(trait):
                for own, value in zip(columns, values, strict=True):
                    own[key] = value
            continue
        assert trait.totals is not None
        counts, shares = [*trait.totals, trait.totals.sum()], [*trait.means, trait.overall]
        for own, count, share in zip(columns, counts, shares, strict=True):
            own.setdefault("counts", {})[trait.level or "(missing)"] = int(count)
            own.setdefault("shares", {})[trait.level or "(missing)"] = trait.exactly(share)
    return found
