"""Where each feature of a cube comes from: its variable, and its place in that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamcluster.sources.cubes.framing import Framing
from streamcluster.sources.names import names_in

MOST_NAMES = 4096  # features that are named one by one; a whole field goes by its coordinates
_MOST_DAYS_WITH_HOURS = 30
_KEPT_ATTRS = ("units", "calendar", "long_name", "standard_name")


@dataclass(frozen=True)
class FeatureGrid:
    variables: dict[str, tuple[str, ...]]  # each one's feature dimensions
    sizes: dict[str, int]
    coords: dict[str, tuple[np.ndarray, dict[str, str]]]  # values and attributes, by dimension
    dims: tuple[str, ...]  # all those of the input, if it has one variable
    form: str

    @classmethod
    def of(cls, framing: Framing) -> Self:
        cube, coords = framing.cube, {}
        for dim in framing.feature_dims:
            if (own := cube.coords.get(dim)) is not None and own.dims == (dim,):
                values = own.packing.floats(own.load()) if own.packing.scales else own.load()
                attrs = {key: str(own.attrs[key]) for key in _KEPT_ATTRS if key in own.attrs}
                coords[dim] = _plain(np.ma.getdata(values)), attrs
        variables = {
            name: tuple(dim for dim in framing.feature_dims if dim in own.dims)
            for name, own in cube.variables.items()
        }
        first, *others = cube.variables.values()
        sizes = {dim: framing.sizes[dim] for dim in framing.feature_dims}
        return cls(variables, sizes, coords, () if others else first.dims, cube.form)

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        sizes = {str(dim): int(n) for dim, n in stored["sizes"]}
        coords = {
            dim: (np.reshape(own, sizes[dim]), dict(attrs)) for dim, own, attrs in stored["coords"]
        }
        variables = {str(name): tuple(dims) for name, dims in stored["variables"]}
        return cls(variables, sizes, coords, tuple(stored["dims"]), stored["form"])

    def stored(self) -> dict[str, Any]:
        return {
            "variables": list(self.variables.items()),
            "sizes": list(self.sizes.items()),
            "coords": [(dim, *own) for dim, own in self.coords.items()],
            "dims": self.dims,
            "form": self.form,
        }

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.variables[name])

    def spans(self) -> Iterator[tuple[str, slice]]:
        """Each variable's features."""
        start = 0
        for name in self.variables:
            yield name, slice(start, start := start + math.prod(self.shape(name)))

    @property
    def width(self) -> int:
        return sum(math.prod(self.shape(name)) for name in self.variables)

    def spread(self, dims: tuple[str, ...], values: np.ndarray) -> np.ndarray:
        """Values along some dimensions, for each feature; 1 for a variable that lacks those."""
        out = np.ones(self.width)
        for name, span in self.spans():
            if set(dims) <= set(own := self.variables[name]):
                turned = values.transpose([dims.index(dim) for dim in own if dim in dims])
                index = tuple(slice(None) if dim in dims else None for dim in own)
                out[span].reshape(self.shape(name))[...] = turned[index]
        return out

    def _holds_times(self, dim: str) -> bool:
        return dim in self.coords and " since " in self.coords[dim][1].get("units", "")

    def _names_along(self, dim: str) -> list[str] | None:
        """Times are no names: next year's follow this year's."""
        is_named = dim in self.coords and not self._holds_times(dim)
        return names_in(self.coords[dim][0]) if is_named else None

    def names(self) -> list[str] | None:
        """As a matrix would name its columns: after the variables, or along one dimension."""
        first, *others = self.variables.values()
        if self.width == len(self.variables):
            return list(self.variables) if others else None
        return self._names_along(first[0]) if len(first) == 1 and not others else None

    def title(self, column: int) -> str:
        """For people."""
        name, span = next((name, span) for name, span in self.spans() if column < span.stop)
        places = np.unravel_index(column - span.start, self.shape(name))
        words = [
            self._word(dim, int(at))
            for dim, at in zip(self.variables[name], places, strict=True)
            if self.sizes[dim] > 1
        ]
        return " ".join([name] * (len(self.variables) > 1 or not words) + words)

    def _word(self, dim: str, at: int) -> str:
        if dim not in self.coords:
            return f"{dim} {at}"
        values, attrs = self.coords[dim]
        if values.dtype.kind == "U":
            return str(values[at])
        # Rounded to the coordinate's extent, so that a latitude of 7.6e-06 reads 0.
        value = round(float(values[at]), 4) + 0 if np.ptp(values.astype(float)) > 1 else values[at]
        return date_at(values, at, attrs) or f"{dim} {value:.7g}"

    def positions_in(self, other: FeatureGrid) -> np.ndarray:
        """Where another cube has each of these features; -1 where it does not.

        They match by name, and by position where either side has no names.
        """
        own, theirs = self.names(), other.names()
        if own is not None and theirs is not None:
            return positions_of(own, theirs)
        found, spans = np.full(self.width, -1), dict(other.spans())
        alone = len(self.variables) == len(spans) == 1
        for name, span in self.spans():
            twin = next(iter(spans)) if alone else name
            dims, their_dims = self.variables[name], other.variables.get(twin)
            if their_dims is None or len(dims) != len(their_dims):
                continue
            numbers = np.arange(spans[twin].start, spans[twin].stop).reshape(other.shape(twin))
            if set(dims) == set(their_dims):
                numbers, their_dims = numbers.transpose([*map(their_dims.index, dims)]), dims
            for axis, pair in enumerate(zip(dims, their_dims, strict=True)):
                padded = np.insert(numbers, numbers.shape[axis], -1, axis)
                numbers = padded.take(self._along(other, *pair), axis)
            found[span] = numbers.ravel()
        stacked = any(len(grid.variables) == 1 and not grid.coords for grid in (self, other))
        return (
            np.arange(self.width)
            if stacked and self.width == other.width and found.max() < 0
            else found
        )

    def _along(self, other: FeatureGrid, dim: str, their_dim: str) -> np.ndarray:
        own, theirs, n = self._names_along(dim), other._names_along(their_dim), self.sizes[dim]
        if own is not None and theirs is not None:
            return positions_of(own, theirs)
        if n != other.sizes[their_dim]:
            return np.full(n, -1)
        if self._holds_times(dim) and other._holds_times(their_dim):
            return _in_step(self.coords[dim][0], other.coords[their_dim][0])
        return np.arange(n)

    def __str__(self) -> str:
        sizes = ", ".join(f"{dim}: {n}" for dim, n in self.sizes.items())
        return ", ".join([*self.variables][:10]) + (f" along {sizes}" if sizes else "")


def date_at(values: np.ndarray, at: int, attrs: Mapping[str, Any]) -> str | None:
    """For people, if a coordinate holds CF times."""
    if " since " in str(attrs.get("units")) and values.dtype.kind in "iuf":
        with suppress(ImportError, ValueError, OverflowError):
            from cftime import num2date  # model calendars too, such as that of 360 days

            calendar = attrs.get("calendar", "standard")
            when, *ends = num2date(values[[at, 0, -1]], attrs["units"], calendar)
            is_long = abs(ends[1] - ends[0]).days > _MOST_DAYS_WITH_HOURS
            return str(when)[: 10 if is_long else 16].removesuffix(" 00:00")
    return None


def _in_step(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Where the `others` have each time: the earliest meets the earliest, and so on."""
    return others.argsort(kind="stable")[times.argsort(kind="stable").argsort()]


def positions_of(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    places = {name: place for place, name in enumerate(among)}
    return np.array([places.get(name, -1) for name in names])


def _plain(values: np.ndarray) -> np.ndarray:
    """Numbers or text, which a model file can hold."""
    if values.dtype.kind in "biuf":
        return values
    words = (
        v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()
    )
    return np.array(list(words))
