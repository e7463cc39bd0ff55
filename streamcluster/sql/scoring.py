"""The query that gives each row of a table its segment: that of the lowest cost."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamcluster.errors import InputError, require, suggestion
from streamcluster.features.encoding import Features
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.settings import table_options
from streamcluster.parameters import (
    AgglomerativeParameters,
    CenterParameters,
    KMedoidsParameters,
    MixtureParameters,
    estimator_name,
)
from streamcluster.sql.coefficients import Coefficients, Tabled, Written
from streamcluster.sql.query import NoSQLError, Query, double, name, number, total
from streamcluster.sql.rows import Row, featured

_MOST_COSTS = 1500  # each is a column, of which PostgreSQL allows 1,664
_MOST_NUMBERS = 250_000  # in the costs: some 7 MB of text, which takes seconds to plan
_MOST_TERMS = 400  # that are written out for PostgreSQL, which compiles them in a second or two
_TIE = 1e-13  # of a cost; more than rounding, so that of equal costs the first wins
_HEADING = """\
-- The segment of each row of the table "input", or -1 for a row that is left out.
-- Written by streamcluster. Define "input" as a view of the table to score.
"""


def score_query(fit: Fit, features: Features | None, dialect: str | None = None) -> str:
    """For DuckDB and PostgreSQL, or else transpiled. `NoSQLError` says why there is none."""
    if features is None:
        raise NoSQLError("The model was not fitted on a table.")
    most_terms = _MOST_TERMS if dialect in (None, "postgres") else math.inf
    query = Query(dialect not in (None, "duckdb", "postgres"), most_terms)
    points, ids = _points(fit)
    projection = fit.preparation.projection
    size = points.size * (points.shape[1] // 2 + 1 if _has_covariances(fit) else 1)
    if projection is not None and projection.pca_components is not None:
        size += projection.pca_components.size
    if len(points) > _MOST_COSTS or size > _MOST_NUMBERS:
        raise NoSQLError(
            f"The query would compare {len(points):,} points by {size:,} numbers; the limits are "
            f"{_MOST_COSTS:,} and {_MOST_NUMBERS:,}."
        )
    key = query.let(name(features.id) if features.id else "ROW_NUMBER() OVER () - 1")
    row, left_out = featured(query, features)
    left_out = query.let(f"CASE WHEN {left_out} THEN 1 ELSE 0 END")
    row = row.projected(projection) if projection else row
    if isinstance(fit.settings, MixtureParameters):
        nearest = _likeliest(row, fit.model.mixture, ids)
    else:
        nearest = _cheapest(row, _cost(fit, row, points), ids)
    segment = f"CASE WHEN {left_out} = 1 THEN -1 ELSE {nearest} END"
    if features.id == "segment":
        raise NoSQLError("The id is named 'segment', as the query's result is.")
    text = query.select({features.id or "row": key, "segment": segment})
    return _HEADING + (_transpiled(text, str(dialect)) if query.portable else text)


def model_query(fit: Fit, settings: Any, dialect: str | None) -> str:
    """For tables that are read with these settings of an estimator."""
    features, options = fit.preparation.features, table_options(settings, fit.preparation)
    if features is not None and options is not None:
        features = replace(features.read_with(options), id=features.id or options.id)
    return score_query(fit, features, dialect)


def _has_covariances(fit: Fit) -> bool:
    return isinstance(fit.settings, MixtureParameters) and fit.model.mixture.covariances.ndim == 3


def _points(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """What rows are compared with, and the segment of each."""
    model = fit.model
    if isinstance(fit.settings, AgglomerativeParameters):
        return np.asarray(model.leaves[0], np.float64), fit.ids[model.leaf_clusters]
    if not isinstance(fit.settings, CenterParameters | KMedoidsParameters | MixtureParameters):
        raise NoSQLError(f"{estimator_name(fit.settings)} does not label by nearest centres.")
    if callable(getattr(model, "metric", None)):
        raise NoSQLError("The metric is a Python function.")
    if getattr(model, "cells", None) is not None:
        raise NoSQLError("With assign='fast', a row may not get its nearest centre.")
    return np.asarray(model.cluster_centers, np.float64), fit.ids


def _least(query: Query, costs: list[str], ids: np.ndarray) -> str:
    costs = list(map(query.let, costs))
    cases = " ".join(f"WHEN {cost} THEN {own}" for cost, own in zip(costs, ids, strict=True))
    least = f"LEAST({', '.join(costs)})" if len(costs) > 1 else costs[0]
    return f"CASE {query.let(least)} {cases} ELSE -1 END"


def _least_among(query: Query, costs: str) -> str:
    """`costs` is a subquery that gives a `cost` and a `segment` for each point."""
    least = "(MIN(ARRAY[cost, segment]) FILTER (WHERE cost IS NOT NULL))[2]"
    found = query.let(f"(SELECT {least} FROM ({costs} OFFSET 0) AS costs)")
    return f"COALESCE(CAST({found} AS INTEGER), -1)"


def _cheapest(row: Row, cost: Callable[[Coefficients], str], ids: np.ndarray) -> str:
    query = row.query
    if not row.is_long(len(ids)):
        return _least(query, [cost(Written(query, i)) for i in range(len(ids))], ids)
    at = Tabled(query)
    return _least_among(
        query, f"SELECT {cost(at)} AS cost, {at.whole(ids)} AS segment FROM {at.table()}"
    )


def _cost(fit: Fit, row: Row, points: np.ndarray) -> Callable[[Coefficients], str]:
    metric, prices = getattr(fit.model, "metric", None), getattr(fit.model, "prices", None)
    ties, prices = np.arange(len(points)) * _TIE, 0 if prices is None else prices
    if metric == "manhattan":
        return lambda at: (
            f"{row.summed(at, points, 'ABS{}', np.abs)} * {at.number(1 + ties[at.points])}"
        )
    if metric == "cosine":
        origin = np.zeros((1, points.shape[1]))
        squares = row.summed(Written(row.query, 0), origin, "{0} * {0}", np.square)
        length = row.query.let(f"NULLIF(SQRT({squares}), 0)")  # no direction, so no segment
        if np.isscalar(prices):
            points = points / np.linalg.norm(points, axis=1, keepdims=True)
        starts, weights = np.square(points).sum(axis=1) / 2 + prices + ties, -points
        return lambda at: f"{row.dot(at, weights)} / {length} + {at.number(starts[at.points])}"
    # Squared distances, less the row's own square. About the middle, so that no digits are lost.
    middle = points.mean(axis=0)
    row, weights = row.rescaled(middle), -2 * (points - middle)
    starts = np.square(points - middle).sum(axis=1)
    starts += ties * starts.min() + prices
    return lambda at: row.dot(at, weights, starts)


def _likeliest(row: Row, mixture: Any, ids: np.ndarray) -> str:
    """The cost is minus twice the logarithm of a component's weighted density, less a constant."""
    query, middle, (k, d) = row.query, mixture.means.mean(axis=0), mixture.means.shape
    row, means, factors = row.rescaled(middle), mixture.means - middle, mixture.factors()
    factors = np.broadcast_to(factors, (k, *factors.shape[1:]))  # a tied one is shared
    diagonals = factors if factors.ndim == 2 else np.diagonal(factors, axis1=1, axis2=2)
    starts = -2 * (np.log(np.maximum(mixture.weights, 1e-300)) + np.log(diagonals).sum(axis=1))
    if factors.ndim == 2:
        return _cheapest(
            row,
            lambda at: f"{row.scaled_squares(at, means, factors)} + {at.number(starts[at.points])}",
            ids,
        )
    axes = factors.transpose(0, 2, 1).reshape(k * d, d)
    offsets = -np.einsum("ki,kij->kj", means, factors).ravel()
    if row.is_long(k * d // 2):  # half of a factor is zeros
        at = Tabled(query)
        start, segment = at.number(starts.repeat(d)), at.whole(ids.repeat(d))
        cost = f"SUM(POWER({row.dot(at, axes, offsets)}, 2)) + MIN({start})"
        return _least_among(
            query,
            f"SELECT {cost} AS cost, {segment} AS segment FROM {at.table()} GROUP BY {segment}",
        )
    squares = [f"POWER({row.dot(Written(query, i), axes, offsets)}, 2)" for i in range(k * d)]
    costs = [total([*squares[j * d : (j + 1) * d], double(number(starts[j]))]) for j in range(k)]
    return _least(query, costs, ids)


def _transpiled(text: str, dialect: str) -> str:
    require("dialects", f"the query for {dialect}", "sqlglot", doing="Writing")
    import sqlglot

    known = [own.value for own in sqlglot.Dialects if own.value]
    if dialect not in known:
        raise InputError(f"There is no SQL dialect {dialect!r}.{suggestion(dialect, known)}")
    try:
        strictly = sqlglot.ErrorLevel.RAISE
        (written,) = sqlglot.transpile(
            text, "duckdb", dialect, unsupported_level=strictly, pretty=True
        )
    except sqlglot.errors.UnsupportedError as error:
        raise NoSQLError(f"The query cannot be written for {dialect}: {error}") from None
    return written + "\n"
