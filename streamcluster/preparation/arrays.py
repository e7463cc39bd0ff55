"""An array's columns: their number, their names, and what fills their gaps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.kernels.rowwise import uniform
from streamcluster.parameters import estimator_name
from streamcluster.preparation.step import Request, Step
from streamcluster.sources.base import Chunk, Source
from streamcluster.sources.cubes.complete import Complete
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.names import matched
from streamcluster.sources.sparse.unit import WithoutEmpty
from streamcluster.storage.shapes import Shapes, need
from streamcluster.table_options import TableOptions

_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 5_000_000  # as for the medians of a table


@dataclass(frozen=True)
class ArrayColumns(Step):
    width: int
    names: list[str] | None
    fills: np.ndarray | None

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        if source.is_table or source.featured() or source.cube():
            return None
        if request.options:
            request.options.check_for_array(source.name)
            _apply_gaps(source, request.options, request.budget)
        return cls(source.n_features, source.column_names, source.gaps.fills), _kept(
            source, request
        )

    def apply(self, source: Any, request: Request) -> Source:
        options, budget = request.options, request.budget
        if options and options.gaps == "fill" and self.fills is None:
            raise InputError("gaps='fill' needs a model that was fitted with it.")
        if source.is_table:
            from streamcluster.features.fitting import as_array

            own = options or TableOptions()
            source = as_array(source, own, budget, self.width, self.names, self.fills)
        else:
            source = Complete(source, None, Gaps()) if source.cube() else source
            source = matched(source, self.names)
        if source.n_features != self.width:
            raise InputError(
                f"X has {source.n_features} features, but {estimator_name(request.settings)} is "
                f"expecting {self.width} features as input."
            )
        if options and not source.featured():
            _apply_gaps(source, options, budget, self.fills)
        return _kept(source, request)

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        if "features" in content or "cube" in content:
            return None
        width = content["n_features_in_"]
        step = cls(width, content.get("column_names_"), content.get("gap_fills_"))
        shapes.check("n_features_in_", width, "count")
        shapes["d"] = width
        shapes.check("column_names_", step.names, "?list d")
        shapes.check("gap_fills_", step.fills, "?f d")
        need(step.width and all(isinstance(name, str) for name in step.names or ()), "its columns")
        return step

    def titles(self) -> list[str] | None:
        return self.names

    def stored(self) -> dict[str, Any]:
        parts = {
            "n_features_in_": self.width,
            "column_names_": self.names,
            "gap_fills_": self.fills,
        }
        return {name: value for name, value in parts.items() if value is not None}


def _kept(source: Source, request: Request) -> Source:
    by_angle = source.is_sparse and request.settings.geometry == "sphere"
    return WithoutEmpty(source) if by_angle else source


def marks_in(options: TableOptions | None, name: str) -> tuple[float, ...]:
    """Its `missing_values`, for an array."""
    given = options.missing_values if options else ()
    try:
        return tuple(map(float, given))
    except ValueError:
        raise InputError(
            f"{name} is an array, so missing_values must be numbers; got {given}."
        ) from None


def _apply_gaps(
    array: Source, options: TableOptions, budget: Budget, fills: np.ndarray | None = None
) -> None:
    """Filling gaps without given `fills` takes a pass to find them."""
    marks = marks_in(options, array.name)
    array.set_gaps(Gaps(options.gaps, marks))
    if options.gaps == "fill":
        array.set_gaps(Gaps("fill", marks, medians(array, budget)[0] if fills is None else fills))


def _sample(rate: float, chunk: Chunk) -> tuple[list[np.ndarray], np.ndarray]:
    picked = uniform(0, chunk.start, len(chunk.X)) < rate
    if chunk.left_out is not None:
        picked &= chunk.left_out == 0
    return [chunk.X[picked]], np.fmin.reduce(chunk.kept().X, axis=0, initial=np.inf)


def _merge(a: Any, b: Any) -> tuple[list[np.ndarray], np.ndarray]:
    return a[0] + b[0], np.fmin(a[1], b[1])


def medians(source: Source, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """One pass: each column's median in a sample, and whether it has a value at all."""
    rate = min(_SAMPLE_ROWS, _SAMPLE_VALUES / source.n_features) / source.n_rows
    parts, least = Rows(source, budget, cache=False).reduce_input(partial(_sample, rate), _merge)
    sample = np.concatenate(parts).astype(np.float64)
    seen = ~np.isnan(sample).all(axis=0)
    fills = np.where(np.isfinite(least), least, 0.0).astype(np.float64)  # if the sample has none
    fills[seen] = np.nanmedian(sample[:, seen], axis=0) if seen.any() else 0
    return fills, np.isfinite(least)
