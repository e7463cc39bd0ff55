"""A table's columns as features. Arrow is imported only once there is a table."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from streamcluster.errors import InputError
from streamcluster.preparation.step import Request, Step
from streamcluster.sources.base import Place, Source
from streamcluster.storage.shapes import Shapes, need
from streamcluster.table_options import PLACE_TYPES, TableOptions

_LONGITUDE = r"longitude|(?<![a-z])(lon|long|lng)(?![a-z])"


@dataclass(frozen=True)
class TableColumns(Step):
    features: Any

    @classmethod
    def fit(cls, source: Any, request: Request) -> tuple[Self, Source] | None:
        if not source.is_table:
            return None
        from streamcluster.features.fitting import fit_features
        from streamcluster.features.values import holds_numbers
        from streamcluster.sources.tables.frames import DaskTable, MemoryTable

        options = request.options or TableOptions()
        plain = request.settings.table is None and isinstance(source, MemoryTable | DaskTable)
        if plain := plain and all(map(holds_numbers, source.types.values())):  # as in scikit-learn
            options = options.model_copy(update={"prepare": False})
        if request.settings.geometry == "globe":
            options, plain = _as_angles(options), False  # a median latitude is no row's place
        featured = fit_features(source, options, request.budget, request.earlier, medians=plain)
        first = featured.features.columns[0].name
        if request.settings.geometry == "globe" and re.search(_LONGITUDE, first.lower()):
            raise InputError(
                f"metric='haversine' needs the latitude first, but {first!r} comes first. Name "
                "the two in order with columns (--columns)."
            )
        return cls(featured.features), featured

    def apply(self, source: Any, request: Request) -> Source:
        from streamcluster.features.fitting import apply_features
        from streamcluster.sources.tables.frames import MemoryTable

        features, options = self.features, request.options or TableOptions()
        if not source.is_table and [column.kind for column in features.columns] == ["vector"]:
            source = _as_vectors(source, features, options)
            options = options.model_copy(update={"id": None})
        elif not source.is_table:
            by_width = {len(names): names for names in (features.considered, features.given)}
            if source.place > Place.MEMORY or source.n_features not in by_width:
                raise InputError(
                    "This model was fitted on a table: give it one with the columns "
                    f"{', '.join((features.considered or features.given)[:20])}."
                )
            columns = np.asanyarray(source.array).T
            source = MemoryTable(dict(zip(by_width[source.n_features], columns, strict=True)))
            options = options.model_copy(update={"id": None})
        return apply_features(source, features, options, request.budget)

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        if "features" not in content:
            return None
        from streamcluster.features.encoding import Features

        features = Features.of(content["features"])
        _check(features)
        shapes["d"] = sum(column.width for column in features.columns)
        need(shapes["d"], "features")
        return cls(features)

    def titles(self) -> list[str]:
        return self.features.names()

    def undo(self, rows: np.ndarray, ids: np.ndarray) -> Any:
        return self.features.inverse_transform(rows).set_axis(ids)

    def stored(self) -> dict[str, Any]:
        return {"features": self.features.stored(), "n_features_in_": len(self.features.given)}

    def attributes(self) -> dict[str, Any]:
        names = np.array(self.features.given, object)
        return {
            "features_": self.features,
            "feature_names_in_": names,
            "n_features_in_": len(names),
        }


def _as_angles(options: TableOptions) -> TableOptions:
    if options.features or options.as_given().get("prepare"):
        raise InputError("metric='haversine' needs its angles as they are: no prepare or features.")
    return options.model_copy(update={"prepare": False})


def _as_vectors(array: Source, features: Any, options: TableOptions) -> Source:
    from streamcluster.sources.tables.arrays import VectorTable

    (column,) = features.columns
    if array.cube() or array.sparse_values is not None or array.n_features != column.width:
        kind = "a cube" if array.cube() else "sparse" if array.sparse_values is not None else None
        raise InputError(
            f"This model was fitted on a table's column {column.name!r}: give it a table with that "
            f"column, or a dense matrix of {column.width} columns. {array.name} "
            + (f"is {kind}." if kind else f"has {array.n_features}.")
        )
    marks = []
    for mark in [*features.missing_values, *options.missing_values]:
        with suppress(ValueError):  # text was for the table's other columns
            marks.append(float(mark))
    return VectorTable(array, column.name, tuple(marks))


_adapter: Any = cache(TypeAdapter)


def _check(features: Any) -> None:
    for holder in (features, *features.columns):
        for field in fields(holder):
            if field.name != "columns":
                _adapter(field.type).validate_python(getattr(holder, field.name), strict=True)
    need(features.dtype in ("f4", "f8"), "features")
    need(len({column.name for column in features.columns}) == len(features.columns), "features")
    latitudes, longitudes = (features.of_kind(kind) for kind in PLACE_TYPES)
    places = [column.place for column in latitudes]
    need([column.place for column in longitudes] == sorted(set(places)) == places, "features")
    for column in features.columns:
        numbers = [column.weight, column.knee, column.center, column.scale, column.limit or 0]
        numbers += [column.period, column.start, *column.middle]
        need((column.period > 0) == (column.kind in ("cycle", "longitude")), column.name)
        need(len(column.middle) == 3 * (column.kind in PLACE_TYPES), column.name)
        if column.kind == "vector":
            Shapes().check(column.name, column.fill, "f width")
        elif column.fill is not None:
            numbers.append(column.fill)
        need(all(map(math.isfinite, numbers)) and column.scale > 0 < column.weight, column.name)
