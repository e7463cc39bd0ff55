"""Bring a source to the columns that an estimator was, or is being, fitted on."""

from typing import Any

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.sources.base import Place, Source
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
        if fitting and options:
            options.check_for_array(source.name)
        return source
    from streamcluster.features.fitting import apply_features, by_position, fit_features
    from streamcluster.features.values import holds_numbers
    from streamcluster.sources.tables.frames import DaskTable, MemoryTable

    options = options or TableOptions()
    if fitting:
        is_frame = isinstance(source, MemoryTable | DaskTable)
        if model.table is None and is_frame and all(map(holds_numbers, source.types.values())):
            as_they_are = options.model_copy(update={"prepare": False})
            return fit_features(source, as_they_are, budget, medians=True)  # as in scikit-learn
        return fit_features(source, options, budget, earlier)
    if features is None:
        return by_position(source, options, budget, getattr(model, "gap_fills_", None))
    if not source.is_table:
        by_width = {len(names): names for names in (features.considered, features.given)}
        if source.place > Place.MEMORY or source.n_features not in by_width:
            raise InputError(
                "This model was fitted on a table: give it one with the columns "
                f"{', '.join((features.considered or features.given)[:20])}."
            )
        source = MemoryTable(dict(zip(by_width[source.n_features], source.array.T, strict=True)))
        options = options.model_copy(update={"id": None})
    return apply_features(source, features, options, budget)


def check_more_rows(model: Any, rows: Rows) -> None:
    """For `partial_fit` after its first call: refuse a column that the model has no feature for."""
    if hasattr(model, "features_"):
        from streamcluster.features.fitting import check_no_late_columns

        table: Any = rows.origin
        while not table.is_table:
            table = table.parent
        options = table_options(model, fitting=False) or TableOptions()
        check_no_late_columns(table, model.features_, options, rows.budget)
