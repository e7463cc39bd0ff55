"""The query that gives each row of a table its segment: that of the lowest cost."""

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
from streamcluster.sql.query import NoSQLError, Query, double, name, number, total
from streamcluster.sql.rows import Row, featured

_MOST_COSTS = 1500  # each is a column, of which PostgreSQL allows 1,664
_MOST_NUMBERS = 250_000  # in the costs: some 7 MB of text, which takes seconds to plan
_TIE = 1e-13  # of a cost; more than rounding, so that of equal costs the first wins
_HEADING = """\
-- The segment of each row of the table "input", or -1 for a row that is left out.
-- Written by streamcluster. Define "input" as a view of the table to score.
-- In PostgreSQL, run SET jit = off first: compiling a large query can take minutes.
"""


def score_query(fit: Fit, features: Features | None, dialect: str | None = None) -> str:
    """For DuckDB and PostgreSQL, or else transpiled. `NoSQLError` says why there is none."""
    if features is None:
        raise NoSQLError("The model was not fitted on a table.")
    query = Query(portable=dialect not in (None, "duckdb", "postgres"))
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
    costs = list(
        map(query.let, _costs(fit, row.projected(projection) if projection else row, points))
    )
    cases = " ".join(f"WHEN {cost} THEN {own}" for cost, own in zip(costs, ids, strict=True))
    least = f"LEAST({', '.join(costs)})" if len(costs) > 1 else costs[0]
    nearest = f"CASE {query.let(least)} {cases} ELSE -1 END"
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


def _costs(fit: Fit, row: Row, points: np.ndarray) -> list[str]:
    if isinstance(fit.settings, MixtureParameters):
        return _unlikelihoods(row, fit.model.mixture)
    metric, prices = getattr(fit.model, "metric", None), getattr(fit.model, "prices", None)
    if metric == "manhattan":
        return [
            f"{row.summed(point, 'ABS{}', np.abs)} * {number(1 + i * _TIE)}"
            for i, point in enumerate(points)
        ]
    if metric == "cosine":
        squares = row.summed(np.zeros(points.shape[1]), "{0} * {0}", np.square)
        length = row.query.let(f"NULLIF(SQRT({squares}), 0)")  # no direction, so no segment
        if prices is None:
            points = points / np.linalg.norm(points, axis=1, keepdims=True)
        starts = np.square(points).sum(axis=1) / 2 + (0 if prices is None else prices)
        return [
            f"{row.dot(-point)} / {length} + {number(start + i * _TIE)}"
            for i, (point, start) in enumerate(zip(points, starts, strict=True))
        ]
    # Squared distances, less the row's own square. About the middle, so that no digits are lost.
    middle = points.mean(axis=0)
    row, points = row.rescaled(middle), points - middle
    starts = np.square(points).sum(axis=1)
    starts += np.arange(len(points)) * _TIE * starts.min() + (0 if prices is None else prices)
    return [row.dot(-2 * point, start) for point, start in zip(points, starts, strict=True)]


def _unlikelihoods(row: Row, mixture: Any) -> list[str]:
    """Minus twice the logarithm of each component's weighted density, up to a constant."""
    middle, factors, costs = mixture.means.mean(axis=0), mixture.factors(), []
    row = row.rescaled(middle)
    for j, (weight, mean) in enumerate(zip(mixture.weights, mixture.means - middle, strict=True)):
        factor = factors[j % len(factors)]  # a tied one is shared
        factor = np.diag(factor) if factor.ndim == 1 else factor
        squares = [f"POWER({row.dot(axis, -mean @ axis)}, 2)" for axis in factor.T]
        height = np.log(max(weight, 1e-300)) + np.log(np.diagonal(factor)).sum()
        costs.append(total([*squares, double(number(-2 * height))]))
    return costs


def _transpiled(text: str, dialect: str) -> str:
    require("dialects", f"the query for {dialect}", "sqlglot")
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
