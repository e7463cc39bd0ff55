"""The steps that there are, in the order in which they apply."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.preparation.arrays import ArrayColumns
from streamcluster.preparation.cubes import CubeColumns
from streamcluster.preparation.projection import Projection
from streamcluster.preparation.step import Request, Step
from streamcluster.preparation.tables import TableColumns
from streamcluster.sources.base import Source
from streamcluster.sources.cubes.grid import positions_of
from streamcluster.sources.derived import Mapped, WithoutZeros, unit_rows
from streamcluster.sources.sparse.unit import UnitRows
from streamcluster.storage.shapes import Shapes


@dataclass(frozen=True)
class Directions(Step):
    """For the cosine metric. Among rows of length 1, the nearest by distance is that by angle."""

    unit_length: bool  # not for medoids, which stay rows of the input

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        step = cls.restore({}, request.settings, Shapes())
        return None if step is None else (step, step.apply(source, request))

    def apply(self, source: Source, request: Request) -> Source:
        if source.is_sparse:
            return UnitRows(source) if self.unit_length else source
        # A survey has counted the rows that stay, and could not know which lie on the mean.
        is_settled = source.surveyed() and request.centers_rows
        if request.skips_zeros and not is_settled:
            source = WithoutZeros(source)
        return Mapped(source, unit_rows) if self.unit_length else source

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        by_angle = vars(settings).get("metric") == "cosine"
        return cls(settings.geometry == "sphere") if by_angle else None


# One of the first three reads the columns. The others get rows of numbers.
STEPS: tuple[type[Step], ...] = (TableColumns, CubeColumns, ArrayColumns, Projection, Directions)


def _weighed(source: Source, step: Step, request: Request) -> tuple[Source, Request]:
    """Once there are columns: rows and features get their weights, which later steps heed."""
    if isinstance(step, CubeColumns) and (cube := source.cube()):
        weights = cube.feature_weights
        if weights is not None and len(weights) == step.grid.width:
            request = request._replace(feature_weights=weights[step.columns])
    return request.weigh(source) if request.weigh else source, request._replace(weigh=None)


class Preparation(NamedTuple):
    steps: tuple[Step, ...]

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Preparation, Source]:
        steps = []
        for kind in STEPS:
            if (fitted := kind.fit(source, request)) is not None:
                steps.append(fitted[0])
                source, request = _weighed(fitted[1], fitted[0], request)
        return cls(tuple(steps)), source

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Preparation:
        return cls(tuple(filter(None, (kind.restore(content, settings, shapes) for kind in STEPS))))

    @property
    def features(self) -> Any:
        """Of a table; None for an array."""
        return self.steps[0].features if isinstance(self.steps[0], TableColumns) else None

    @property
    def cube(self) -> CubeColumns | None:
        return self.steps[0] if isinstance(self.steps[0], CubeColumns) else None

    @property
    def projection(self) -> Projection | None:
        return next((step for step in self.steps if isinstance(step, Projection)), None)

    def apply(self, source: Source, request: Request) -> Source:
        for step in self.steps:
            source, request = _weighed(step.apply(source, request), step, request)
        return source

    def in_input_units(self, centers: np.ndarray) -> np.ndarray:
        """As the first step's columns, in float64."""
        step = self.projection
        return np.array(centers, np.float64) if step is None else step.backward(centers)

    def original(self, centers: np.ndarray, ids: np.ndarray) -> Any:
        """In the input's units and form."""
        return self.steps[0].undo(self.in_input_units(centers), ids)

    def column_titles(self) -> list[str] | None:
        return self.steps[0].titles()

    def shared_columns(self, earlier: Preparation) -> np.ndarray | None:
        """For arrays and cubes: where these rows have each of the earlier columns, or -1.

        None if they can only be matched by position.
        """
        if self.cube and earlier.cube:
            return earlier.cube.positions_in(self.cube)
        own, theirs = self.column_titles(), earlier.column_titles()
        return None if own is None or theirs is None else positions_of(theirs, own)

    def with_features(self, features: Any) -> Preparation:
        return Preparation((TableColumns(features), *self.steps[1:]))

    def after_columns(self) -> Preparation:
        return Preparation(self.steps[1:])

    def stored(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.stored().items()}

    def attributes(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.attributes().items()}
