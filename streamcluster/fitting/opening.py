"""From the user's input to `Rows`, and the `Layout` that leads back."""

import logging
from typing import Any, NamedTuple

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import current_client
from streamcluster.errors import InputError
from streamcluster.fitting.settings import table_options
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.layouts.base import Layout
from streamcluster.preparation.step import Request
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import described
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import is_instance, open_source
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
    earlier: Any = None,
    cache: bool = False,
    labels: bool = False,
) -> Opened:
    """With a model's `preparation`, or else with one that is fitted now.

    `earlier` is as in `Request`, and `cache` and `labels` are as for `Rows`.
    """
    budget, options = (
        Budget(settings.memory_limit, current_client()),
        table_options(settings, preparation),
    )
    is_graph = settings.geometry == "graph"
    if is_graph:
        X = _as_graph(X, options, weights)
    source: Any = open_source(
        X, settings.missing_chunks, budget.band_bytes, options, lambda: budget.limit
    )
    if source.is_table and weights is not None:
        weights = source.in_order(weights)
    if log.isEnabledFor(logging.INFO):
        log.info("Reading %s", described(source))
    request = Request(settings, options, budget, earlier)
    if preparation is None:
        preparation, source = Preparation.fit(source, request)
    else:
        source = preparation.apply(source, request)
    if is_graph:
        source.set_gaps(Gaps("error"))
    if weights is not None:
        source = weighted(source, weights, settings.missing_chunks == "fill")
    rows = Rows(source, budget, cache, labels)
    if not source.featured():
        return Opened(rows, preparation, ArrayLayout(rows))
    from streamcluster.layouts.tables import TableLayout

    return Opened(rows, preparation, TableLayout(rows))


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
