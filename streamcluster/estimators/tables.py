"""Bring a source to the columns that an estimator was, or is being, fitted on."""

from typing import Any

from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError
from streamcluster.sources.base import Source
from streamcluster.table_options import ScoringOptions, TableOptions


def table_options(model: Any, fitting: bool) -> TableOptions | None:
    """A fitted model looks for its id column, but can do without it."""
    known = None if fitting or not hasattr(model, "features_") else model.features_.id
    if model.table is None and known is None:
        return None
    options = (TableOptions if fitting else ScoringOptions).parse(model.table, "table")
    return options if options.id else options.model_copy(update={"id": known})


def as_features(
    source: Any,
    model: Any,
    fitting: bool,
    options: TableOptions | None,
    budget: Budget,
    earlier: Any,
) -> Source:
    """Tables get features, fitted now or taken from the model; arrays stay as they are."""
    features = None if fitting else getattr(model, "features_", None)
    if not source.is_table and features is None:
        names = options and (options.id or options.columns or options.exclude or options.features)
        if fitting and names:
            raise InputError(
                f"{source.name} is an array: id, columns, exclude and features are for tables."
            )
        return source
    from streamcluster.features.fitting import apply_features, fit_features
    from streamcluster.sources.tables.frames import MemoryTable

    options = options or TableOptions()
    if fitting:
        return fit_features(source, options, budget, earlier)
    if features is None:  # fitted on an array, so there are no names to match
        return fit_features(source, options.model_copy(update={"prepare": False}), budget)
    if not source.is_table:
        names = list(model.feature_names_in_)
        if not source.given_in_memory or source.n_features != len(names):
            raise InputError(
                "This model was fitted on a table: give it one with the columns "
                f"{', '.join(names[:20])}."
            )
        source = MemoryTable(dict(zip(names, source.array.T, strict=True)))
        options = TableOptions()
    return apply_features(source, features, options, budget)
