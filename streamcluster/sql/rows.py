"""A table's features in SQL, as `features.encoding` makes them, and sums over them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamcluster.features.encoding import LINEAR, Feature, Features
from streamcluster.preparation.projection import Projection
from streamcluster.sql import categories
from streamcluster.sql.coefficients import Coefficients, Tabled, Written
from streamcluster.sql.query import NoSQLError, Query, double, name, number, total
from streamcluster.sql.reading import Reader


class Part(NamedTuple):
    """One feature, or all those of a category."""

    value: str  # the feature, or the category's code from 1
    levels: np.ndarray | None = None  # (codes, width): the features for each code

    @property
    def width(self) -> int:
        return 1 if self.levels is None else self.levels.shape[1]


class Row(NamedTuple):
    """A category is looked up by its code, so it costs one term however wide it is."""

    query: Query
    parts: list[Part]

    def is_long(self, copies: int) -> bool:
        """Whether so many copies of a sum over the row are too many to write out."""
        return copies * len(self.parts) > self.query.most_terms

    def dot(
        self, at: Coefficients, weights: np.ndarray, constants: np.ndarray | None = None
    ) -> str:
        """`weights` has a row for each point, and `constants` a number to add."""
        terms = [
            f"{part.value} * {at.number(own[:, 0])}"
            if part.levels is None
            else at.looked_up(part.value, own @ part.levels.T)
            for part, own in self._along(weights[at.points])
            if own.any()
        ]
        if constants is not None:
            terms.append(double(at.number(constants[at.points])))
        return total(terms)

    def summed(
        self,
        at: Coefficients,
        points: np.ndarray,
        written: str,
        function: Callable[[np.ndarray], np.ndarray],
    ) -> str:
        """The sum of a function, given in SQL and NumPy, of the differences from a point."""
        return total(
            [
                written.format(f"({part.value} - {at.number(own[:, 0])})")
                if part.levels is None
                else at.looked_up(part.value, function(part.levels - own[:, None]).sum(axis=2))
                for part, own in self._along(points[at.points])
            ]
        )

    def scaled_squares(self, at: Coefficients, points: np.ndarray, scales: np.ndarray) -> str:
        """The squared distance from a point, which has a scale of its own for each feature."""
        terms = []
        for part, (own, scale) in self._along(np.stack([points[at.points], scales[at.points]])):
            if part.levels is None:
                away = f"({part.value} - {at.number(own[:, 0])}) * {at.number(scale[:, 0])}"
                terms.append(f"POWER({away}, 2)")
            else:
                squares = np.square((part.levels - own[:, None]) * scale[:, None])
                terms.append(at.looked_up(part.value, squares.sum(axis=2)))
        return total(terms)

    def rescaled(self, origin: np.ndarray, scaling: np.ndarray | float = 1.0) -> Row:
        parts = []
        for part, (start, factor) in self._along(np.stack(np.broadcast_arrays(origin, scaling))):
            if part.levels is None:
                moved = f"({part.value} - {number(start[0])}) * {number(factor[0])}"
                parts.append(Part(self.query.let(moved)))
            else:
                parts.append(Part(part.value, (part.levels - start) * factor))
        return Row(self.query, parts)

    def projected(self, step: Projection) -> Row:
        row = self.rescaled(step.origin, step.scaling)
        if step.pca_components is None:
            return row
        query, axes = self.query, step.pca_components
        if row.is_long(len(axes)):
            at = Tabled(query)
            ordered = f"{row.dot(at, axes)} ORDER BY {at.whole(np.arange(len(axes)))}"
            scores = query.let(f"(SELECT ARRAY_AGG({ordered}) FROM {at.table()})")
            values = [f"{scores}[{i + 1}]" for i in range(len(axes))]
        else:
            values = [row.dot(Written(query, i), axes) for i in range(len(axes))]
        return Row(query, [Part(query.let(own)) for own in values])

    def _along(self, values: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
        end = 0
        for part in self.parts:
            start, end = end, end + part.width
            yield part, values[..., start:end]


def featured(query: Query, features: Features) -> tuple[Row, str]:
    """The features, and the condition on which a row is left out."""
    reader, let = Reader(query, features.missing_values), query.let
    parts: list[Part] = []
    gaps, needed = [], []  # conditions for each cell, and for those that nothing fills
    for feature in features.columns:
        height = feature.weight / feature.scale
        if feature.kind == "category":
            code, is_gap = categories.codes(query, features, feature)
            heights = np.eye(feature.width + 1, feature.width, dtype=features.dtype) * height
            parts.append(Part(code, heights.astype(np.float64)))
            gaps.append(is_gap)
            continue
        if feature.kind == "vector":
            if feature.held_as != "list":
                raise NoSQLError(f"The vectors in {feature.name!r} are not stored as lists.")
            for i, fill in enumerate(feature.fill, 1):
                value = reader.number(f"{name(feature.name)}[{i}]", None)
                parts.append(Part(let(f"COALESCE({value}, {number(fill)}) * {number(height)}")))
                gaps.append(f"{value} IS NULL")
            continue
        value = reader.values(feature)
        gaps.append(f"{value} IS NULL")
        if feature.kind in LINEAR:
            parts.append(Part(_standardised(query, feature, value)))
            needed += gaps[-1:] * (feature.fill is None)
        elif feature.kind == "latitude":
            latitude = value  # its longitude is next
        else:
            angle = f"{value} * {number(math.tau / feature.period)}"
            points = [f"COS({angle})", f"SIN({angle})"]
            if feature.kind == "longitude":
                north = f"RADIANS({latitude})"
                points = [f"SIN({north}) + 0 * {value}", *(f"COS({north}) * {p}" for p in points)]
                points = [f"{p} - {number(m)}" for p, m in zip(points, feature.middle, strict=True)]
            parts += [Part(let(f"COALESCE({own}, 0) * {number(height)}")) for own in points]
    if features.gaps in ("skip", "error"):
        return Row(query, parts), " OR ".join(gaps)
    return Row(query, parts), " OR ".join([*needed, f"({' AND '.join(gaps)})"])


def _standardised(query: Query, feature: Feature, value: str) -> str:
    """As `kernels.assemble` does it."""
    if feature.knee:
        log = f"LN(1 + ABS({value}) / {number(feature.knee)})"
        value = f"CASE WHEN {value} < 0 THEN -LN(1 + {log}) ELSE {log} END"
    value = f"COALESCE({value}, {number(feature.fill or 0)})"
    value = f"({value} - {number(feature.center)}) / {number(feature.scale)}"
    if feature.limit:
        score, limit = query.let(value), number(feature.limit)
        softened = f"SIGN({score}) * ({limit} + LN(1 + ABS({score}) - {limit}))"
        value = f"CASE WHEN ABS({score}) > {limit} THEN {softened} ELSE {score} END"
    return query.let(value if feature.weight == 1 else f"{value} * {number(feature.weight)}")
