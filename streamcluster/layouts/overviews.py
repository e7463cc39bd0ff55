"""A written map at the size of a picture, and the axes that say which way is up."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamcluster.layouts.georeferencing import coordinate_values, horizontal
from streamcluster.sources.cubes.cube import InMemory, Variable
from streamcluster.sources.cubes.grid import date_at
from streamcluster.storage.location import Location

_MOST_PIXELS = 900  # along a side: as wide as the report shows it

SHOWN_NOISE = -2  # in a picture, where -1 is a position without data


class Axis(NamedTuple):
    name: str
    values: np.ndarray  # the coordinate; without one, the positions
    attrs: Mapping[str, Any] = {}

    @property
    def is_number(self) -> bool:
        return self.values.dtype.kind in "iuf" and bool(np.isfinite(self.values).all())

    @property
    def is_time(self) -> bool:
        return " since " in str(self.attrs.get("units", ""))

    @property
    def title(self) -> str:
        units = self.attrs.get("units")
        return (
            f"{self.name} ({units})"
            if units and date_at(self.values, 0, self.attrs) is None
            else self.name
        )

    def word(self, at: int) -> str:
        value = self.values[at]
        if isinstance(value, np.floating):
            return (
                date_at(self.values, at, self.attrs) or f"{value:.{7 if abs(value) >= 1e5 else 5}g}"
            )
        return date_at(self.values, at, self.attrs) or str(value)

    def every(self, step: int) -> Axis:
        return self._replace(values=self.values[::step])


class Plane(NamedTuple):
    """Values as a picture has them: from the top down, and from left to right."""

    values: np.ndarray
    down: Axis | None  # a strip has none, and one row of values
    across: Axis
    fixed: list[Axis]  # the other dimensions, of which this is the first slice
    step: int  # one position in so many is here, along the longer side
    is_ground: bool  # whether the axes are north and east


def plane_dims(sizes: Mapping[str, int], attrs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """North and east, or else the last two that are longer than 1; or the only one."""
    ground = horizontal(tuple(sizes), attrs)
    if len(set(ground.values())) == 2:
        return [ground["Y"], ground["X"]]
    return [dim for dim, n in sizes.items() if n > 1][-2:] or [*sizes][-1:]


def plane_of(array: Any, axes: Mapping[str, Any], most: int) -> Plane:
    """With at most so many positions a side. The `values` of `axes` need only be sliceable."""
    sizes = dict(zip(axes, array.shape, strict=True))
    attrs = {dim: axis.attrs for dim, axis in axes.items()}
    dims = plane_dims(sizes, attrs)
    steps = {dim: -(-n // most) if dim in dims else n for dim, n in sizes.items()}
    axes = {dim: _unpacked(axis.every(steps[dim])) for dim, axis in axes.items()}
    values = array[tuple(slice(None, None, steps[dim]) if dim in dims else 0 for dim in sizes)]
    fixed, step = [axes[dim] for dim in sizes if dim not in dims], max(steps[dim] for dim in dims)
    if len(dims) == 1:
        return Plane(values[None], None, axes[dims[0]], fixed, step, False)
    if dims != [dim for dim in sizes if dim in dims]:
        values = values.T
    down, across = axes[dims[0]], axes[dims[1]]
    is_ground = len(horizontal(tuple(dims), attrs)) == 2 and down.is_number and across.is_number
    if is_ground and _rises(down) and not _counts_pixels(down, steps[down.name]):
        values, down = values[::-1], down.every(-1)
    if is_ground and _rises(across.every(-1)):
        values, across = values[:, ::-1], across.every(-1)
    return Plane(values, down, across, fixed, step, is_ground)


def _unpacked(axis: Axis) -> Axis:
    stored = Variable((axis.name,), InMemory(np.asarray(axis.values)), axis.attrs)
    return axis._replace(values=coordinate_values(stored))


def _rises(axis: Axis) -> bool:
    """By most steps, as longitudes may wrap around."""
    return bool(np.sign(np.diff(axis.values.astype(float))).sum() > 0)


def _counts_pixels(axis: Axis, step: int) -> bool:
    """As in an image with no place on the ground, whose first row is its top."""
    plain = axis.name.lower() == "y" and "units" not in axis.attrs
    return plain and axis.values[0] in (0, 0.5) and axis.values[1] - axis.values[0] == step


def overview(
    where: Location, sizes: Mapping[str, int], arrays: list[str], has_noise: bool = False
) -> Plane:
    """Of the labels in a map. They are read a few chunks at a time."""
    from streamcluster.storage.arrays import reopened

    def axis(dim: str) -> Axis:
        stored = reopened(where / dim) if dim in arrays else None
        if stored is None or stored.attrs["_ARRAY_DIMENSIONS"] != [dim]:
            return Axis(dim, range(sizes[dim]))  # type: ignore[arg-type]
        return Axis(dim, stored, dict(stored.attrs))

    axes = dict(zip(sizes, where.together(axis, sizes), strict=True))
    plane = plane_of(reopened(where / "label"), axes, _MOST_PIXELS)
    if has_noise:
        distances = plane_of(reopened(where / "distance"), axes, _MOST_PIXELS).values
        plane.values[(plane.values < 0) & ~np.isnan(distances)] = SHOWN_NOISE
    return plane
