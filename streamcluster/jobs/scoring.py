"""A scoring job's settings meet its model: each is applied, agrees with it, or is refused."""

from collections.abc import Iterator
from dataclasses import fields, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.settings import listed_names, validated
from streamcluster.jobs.config import JobConfig
from streamcluster.parameter_checks import algorithm_named, checked_value
from streamcluster.parameters import ALGORITHMS, estimator_name
from streamcluster.sources.base import Source
from streamcluster.table_options import TableOptions

_READING = {"missing_chunks", "missing_values", "gaps"}


def prepare(fit: Fit, settings: JobConfig) -> Fit:
    """The model, set to read the job's input as it read its own, but for what is given anew."""
    algorithms = {own: name for name, (own, _) in ALGORITHMS.items()}
    if (algorithm := algorithms.get(estimator := estimator_name(fit.settings))) is None:
        raise InputError(f"A {estimator} has no segments to score with.")
    for gate in ("max_drift", "max_splits"):
        if getattr(settings.gates, gate) is not None and fit.segments is None:
            raise InputError(f"{gate} needs the model of a job; this one was saved from Python.")
    fitted = TableOptions.parse(fit.settings.table, "The model's table")
    kind = algorithm_named(algorithm, settings.parameters)[1]
    given = {name: checked_value(kind, name, value) for name, value in settings.parameters.items()}
    free = {field.name for field in fields(kind) if not field.metadata["shapes_result"]}
    applied = {name: given.pop(name) for name in free | _READING if name in given}

    for name in {"feature_dims", "variables"} & set(given):
        given[name] = _cube_setting(fit, name, listed_names(SimpleNamespace(**given), name))
    compared = [(name, value, getattr(fit.settings, name)) for name, value in given.items()]
    for name, asked, found in [*compared, *_frozen_settings(fit, settings, algorithm, fitted)]:
        if not np.array_equal(np.array(asked, object), np.array(found, object)):
            raise InputError(
                f"mode: score cannot change {name}: the model has {found!r:.200}, and the settings "
                f"ask for {asked!r:.200}. Remove the setting, or retrain."
            )
    anew = settings.model_dump(include=settings.model_fields_set & set(TableOptions.model_fields))
    # These are both table settings and parameters: given anew as one, the other gives way.
    for name in _READING & set(TableOptions.model_fields):
        if name in anew:
            applied.setdefault(name, None)
        elif name in applied:
            anew[name] = TableOptions.model_fields[name].default
    anew["run_date"] = None  # the job gives its own when it reads, and the model keeps none
    if "rename" in anew:  # the model's other settings may rest on its own pairs
        anew["rename"] = fitted.rename | anew["rename"]
    if settings.describe:  # an array's model takes every column that is not excluded
        anew["exclude"] = [*anew.get("exclude", fitted.exclude), *settings.describe]
    merged = TableOptions.parse(fitted.model_dump() | anew, "table")
    table = merged.model_dump(exclude_defaults=True) or (fit.settings.table and {})
    changes = {"memory_limit": settings.memory_limit, "table": table, **applied}
    return replace(fit, settings=validated(kind, replace(fit.settings, **changes)))


def _cube_setting(fit: Fit, name: str, asked: list[Any] | None) -> Any:
    """As the model has it, if it only spells out what the fit found by itself."""
    if (cube := fit.preparation.cube) is None:
        return asked
    found = cube.grid.sizes if name == "feature_dims" else cube.grid.variables
    return getattr(fit.settings, name) if set(asked or ()) == set(found) else asked


def check_weights(fit: Fit, source: Source, settings: JobConfig) -> None:
    """The weights of rows are the input's own, but those of features are part of the model."""
    if (cube := source.cube()) is None or cube.feature_weights is None:
        return
    columns, step = fit.preparation.cube, fit.preparation.projection
    if columns is not None and step is not None and step.feature_weights is not None:
        asked = cube.feature_weights[columns.grid.positions_in(cube.grid)[columns.columns]]
        if np.allclose(asked, step.feature_weights):  # a coordinate may have passed through float32
            return
    raise InputError(
        f"mode: score cannot change weight: {settings.weight} weighs the features of {source.name} "
        "otherwise than the model does. Remove the setting, or retrain."
    )


def _frozen_settings(
    fit: Fit, settings: JobConfig, algorithm: str, fitted: TableOptions
) -> Iterator[tuple[str, Any, Any]]:
    """Those given that the fit has settled: the name, what is asked, and what the model has."""
    given, features = settings.model_fields_set, fit.preparation.features
    if "algorithm" in given:
        yield "algorithm", settings.algorithm, algorithm
    if settings.n_clusters not in (None, "auto"):
        yield "n_clusters", str(settings.n_clusters), str(len(fit.ids))
    if "seed" in given:
        yield "seed", settings.seed, fit.seed
    both = TableOptions.parse({"rename": fitted.rename | settings.rename}, "Settings")
    key = both.renaming.latest
    if "features" in given:
        asked, found = (
            {key(name): own.model_dump(exclude_defaults=True) for name, own in by_name.items()}
            for by_name in (settings.features, fitted.features)
        )
        yield "features", asked, found
    if features is None:  # an array's model takes a table's numbers as they are
        if "prepare" in given and settings.prepare:
            yield "prepare", True, False
        return
    if "prepare" in given:
        yield "prepare", settings.prepare, fitted.prepare
    used = {key(column.name) for column in features.columns}
    if settings.columns is not None:
        named = set(map(key, settings.columns)) - set(map(key, settings.exclude))
        if not used <= named <= set(map(key, [*features.given, *(fitted.columns or [])])):
            yield "columns", settings.columns, [column.name for column in features.columns]
    if used & set(map(key, settings.exclude)):
        yield "exclude", settings.exclude, fitted.exclude
