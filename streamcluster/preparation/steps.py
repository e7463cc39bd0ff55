"""The steps that there are, in the order in which they apply."""

from typing import Any, NamedTuple, Self

from streamcluster.preparation.arrays import ArrayColumns
from streamcluster.preparation.step import Request, Step
from streamcluster.preparation.tables import TableColumns
from streamcluster.sources.base import Source
from streamcluster.sources.derived import Mapped, unit_rows
from streamcluster.storage.shapes import Shapes


class UnitLength(Step):
    """Among rows of length 1, the nearest by distance is the nearest by angle."""

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        step = cls.restore({}, request.settings, Shapes())
        return None if step is None else (step, step.apply(source, request))

    def apply(self, source: Source, request: Request) -> Source:
        return Mapped(source, unit_rows)

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        return cls() if settings.geometry == "sphere" else None


# One of the first two reads the columns. The others get rows of numbers.
STEPS: tuple[type[Step], ...] = (TableColumns, ArrayColumns, UnitLength)


class Preparation(NamedTuple):
    steps: tuple[Step, ...]

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple["Preparation", Source]:
        steps = []
        for kind in STEPS:
            if (fitted := kind.fit(source, request)) is not None:
                steps.append(fitted[0])
                source = fitted[1]
        return cls(tuple(steps)), source

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> "Preparation":
        return cls(tuple(filter(None, (kind.restore(content, settings, shapes) for kind in STEPS))))

    @property
    def features(self) -> Any:
        """Of a table; None for an array."""
        return self.steps[0].features if isinstance(self.steps[0], TableColumns) else None

    def apply(self, source: Source, request: Request) -> Source:
        for step in self.steps:
            source = step.apply(source, request)
        return source

    def after_columns(self) -> "Preparation":
        return Preparation(self.steps[1:])

    def stored(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.stored().items()}

    def attributes(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.attributes().items()}
