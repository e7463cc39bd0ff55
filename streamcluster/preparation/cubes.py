"""A cube's features: where each comes from, which never have a value, and what fills their gaps."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamcluster.errors import InputError, require
from streamcluster.preparation.arrays import ArrayColumns, marks_in, medians
from streamcluster.preparation.step import Request, Step
from streamcluster.preparation.survey import surveyed_cube
from streamcluster.sources.base import Source
from streamcluster.sources.cubes.complete import Complete
from streamcluster.sources.cubes.grid import MOST_NAMES, FeatureGrid
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.names import matched
from streamcluster.storage.shapes import Shapes, need

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CubeColumns(Step):
    grid: FeatureGrid
    columns: np.ndarray  # the features of the grid that are used
    fills: np.ndarray | None

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        if (cube := source.cube()) is None:
            return None
        if request.options:
            request.options.check_for_array(source.name)
        policy = request.options.gaps if request.options else None
        columns, fills = np.arange(source.n_features), None
        if policy == "fill":
            fills, seen = medians(Complete(source, None, Gaps("fill")), request.budget)
            columns = columns[seen] if seen.any() else columns
            fills = fills[columns]
        elif policy != "error" and cube.may_have_gaps:
            source, columns = surveyed_cube(source, request)
        if dropped := source.n_features - len(columns):
            log.info("%s features are missing throughout, and are dropped.", f"{dropped:,}")
        return cls(cube.grid, columns, fills), Complete(source, columns, Gaps(policy, (), fills))

    def apply(self, source: Source, request: Request) -> Source:
        options, cube = request.options, source.cube()
        if cube is None and (source.is_table or source.n_features != self.grid.width):
            return ArrayColumns(len(self.columns), self.names, self.fills).apply(source, request)
        policy = options.gaps if options else None
        if policy == "fill" and self.fills is None:
            raise InputError("gaps='fill' needs a model that was fitted with it.")
        gaps = Gaps(policy, (), self.fills if policy == "fill" else None)
        if cube is None:  # the cube, stacked by hand
            source = matched(source, self.grid.names())
            source.set_gaps(Gaps("fill", marks_in(options, source.name)))  # which leaves gaps NaN
            return Complete(source, self.columns, gaps)
        found = self.grid.positions_in(cube.grid)
        if cube.grid.width == len(self.columns) != self.grid.width and not cube.grid.coords:
            return Complete(source, None, gaps)
        if (found[self.columns] < 0).any() or (found >= 0).sum() < cube.grid.width:
            lacking = self.columns[found[self.columns] < 0][:10].tolist()
            extra = np.setdiff1d(np.arange(cube.grid.width), found)[:10].tolist()
            raise InputError(
                f"The features of {source.name} ({cube.grid}) are not those of the fit "
                f"({self.grid}). Missing: {', '.join(map(self.grid.title, lacking)) or 'none'}. "
                f"Unknown: {', '.join(map(cube.grid.title, extra)) or 'none'}. Select or rename "
                "them, or pass an array without coordinates to match them by position."
            )
        return Complete(source, found[self.columns], gaps)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str] | None:
        names = self.grid.names()
        return names and [names[i] for i in self.columns]

    def titles(self) -> list[str] | None:
        return None if self.width > MOST_NAMES else [*map(self.grid.title, self.columns.tolist())]

    def positions_in(self, other: CubeColumns) -> np.ndarray:
        """Where the other has each of these columns; -1 where it does not."""
        places = np.full(other.grid.width + 1, -1)
        places[other.columns] = np.arange(other.width)
        return places[self.grid.positions_in(other.grid)[self.columns]]

    def fields(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """By variable, in the shape of its feature dimensions. Dropped features are NaN."""
        full = np.full((len(rows), self.grid.width), np.nan)
        full[:, self.columns] = rows
        spans = self.grid.spans()
        return {
            name: full[:, own].reshape(len(rows), *self.grid.shape(name)) for name, own in spans
        }

    def undo(self, rows: np.ndarray, ids: np.ndarray) -> Any:
        fields, grid = self.fields(rows), self.grid
        first, *others = fields
        if grid.form == "array":
            flat = (own.reshape(len(rows), -1) for own in fields.values())
            return np.concatenate(list(flat), axis=1) if others else fields[first]
        require("netcdf", "centres with coordinates", "xarray", doing="Showing")
        import xarray as xr

        variables = {
            name: (("cluster", *grid.variables[name]), own) for name, own in fields.items()
        }
        coords = {dim: (dim, *own) for dim, own in grid.coords.items()}
        dataset = xr.Dataset(variables, {"cluster": ids, **coords})
        if any("calendar" in attrs for _, attrs in grid.coords.values()):
            dataset = xr.decode_cf(dataset, decode_timedelta=False)
        return dataset if grid.form == "Dataset" else dataset[first]

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        if "cube" not in content:
            return None
        stored = content["cube"]
        step = cls(FeatureGrid.restore(stored), stored["columns"], stored["fills"])
        shapes.check("cube", (step.columns, step.fills), ("i d", "?f d"))
        need(step.width and 0 <= step.columns.min() <= step.columns.max() < step.grid.width, "cube")
        return step

    def stored(self) -> dict[str, Any]:
        own = {"columns": self.columns.astype(np.int32), "fills": self.fills}
        return {"cube": self.grid.stored() | own, "n_features_in_": self.grid.width}

    def attributes(self) -> dict[str, Any]:
        own = {"column_names_": self.grid.names(), "gap_fills_": self.fills}
        own = {name: value for name, value in own.items() if value is not None}
        return {"n_features_in_": self.grid.width, "used_features_": self.columns, **own}
