"""From the user's input to `Rows`, and the `Layout` that leads back."""

import logging
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import current_client
from streamcluster.errors import InputError
from streamcluster.fitting.settings import table_options
from streamcluster.fitting.wanted import check_applied, wanted_by, weight_column
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.layouts.base import Layout
from streamcluster.layouts.cubes import CubeLayout
from streamcluster.parameters import Parameters
from streamcluster.preparation.step import Request
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import described, is_instance
from streamcluster.sources.cubes.weights import is_by_dimension
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import open_source
from streamcluster.sources.weighted import weighted
from streamcluster.table_options import TableOptions

log = logging.getLogger(__name__)


class Opened(NamedTuple):
    rows: Rows
    preparation: Preparation
    layout: Layout


def open_input(
    X: Any,
    settings: Any,
    preparation: Preparation | None = None,
    *,
    weights: Any = None,
    weight: str | None = None,
    earlier: Any = None,
    run_date: date | None = None,
    inspect: Callable[[Any], None] | None = None,
    cache: bool = False,
    labels: bool = False,
) -> Opened:
    """With a model's `preparation`, or else with one that is fitted now.

    `weight` is as in `Wanted`, `earlier` as in `Request`, and `cache` and `labels` as for `Rows`.
    A `run_date` comes before that of the table settings.
    `inspect` meets the source before any preparation does.
    """
    budget, options = (
        Budget(settings.memory_limit, current_client()),
        table_options(settings, preparation),
    )
    if run_date is not None:
        options = (options or TableOptions()).model_copy(update={"run_date": run_date})
    is_graph = settings.geometry == "graph"
    if is_graph:
        X = _as_graph(X, options, weights)
    wanted = wanted_by(settings, preparation, weight)
    source: Any = open_source(
        X,
        settings.missing_chunks,
        budget.band_bytes,
        options,
        lambda: budget.limit,
        wanted,
        weights,
    )
    if source.is_table and options:
        source.renaming = options.renaming
    check_applied(wanted, source, preparation)
    if inspect is not None:
        inspect(source)
    if log.isEnabledFor(logging.INFO):
        log.info("Reading %s", described(source))
    weigh: Any = None
    if column := weight_column(wanted, source, preparation):
        from streamcluster.features.weights import weighing

        options, weigh = weighing(source, column, options or TableOptions(), budget)
    elif weights is not None and not (source.cube() and is_by_dimension(weights)):
        weights = source.in_order(weights) if source.is_table else weights
        weigh = partial(weighted, weights=weights, allow_missing=wanted.allow_missing)
        if source.cube():  # whose columns are found in a pass that takes the moments too
            source, weigh = weigh(source), None
    request = Request(settings, options, budget, earlier, cache, weigh=weigh)
    if preparation is None:
        preparation, source = Preparation.fit(source, request)
    else:
        source = preparation.apply(source, request)
    if is_graph:
        source.set_gaps(Gaps("error"))
    if source.is_sparse and not settings.takes_sparse and type(settings) is not Parameters:
        raise InputError(
            f"{source.name} is sparse, which only KMeans and MiniBatchKMeans cluster as it is. "
            "Pass pca, as in pca=50 (--pca 50), to fit on its principal components."
        )
    rows = Rows(source, budget, cache, labels)
    return Opened(rows, preparation, layout_of(rows))


def layout_of(rows: Rows) -> Layout:
    if rows.origin.featured():
        from streamcluster.layouts.tables import TableLayout

        return TableLayout(rows)
    return CubeLayout(rows) if rows.origin.cube() else ArrayLayout(rows)


def _as_graph(X: Any, options: TableOptions | None, weights: Any) -> Any:
    from scipy import sparse

    from streamcluster.sources.graph import SparseGraph

    if weights is not None:
        raise InputError("A precomputed affinity takes no sample_weight: weight its links.")
    if options and (options.gaps in ("skip", "fill") or options.missing_values):
        raise InputError("A precomputed affinity can have no gaps: 0 is a missing link.")
    if is_instance(X, "pandas", "DataFrame"):
        return X.to_numpy()
    return SparseGraph(X) if sparse.issparse(X) else X
