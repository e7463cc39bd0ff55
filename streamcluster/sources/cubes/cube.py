"""A cube, whatever library or format it comes from: variables on named dimensions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from streamcluster.sources.base import Place
from streamcluster.sources.packing import Packing
from streamcluster.storage.location import Location
from streamcluster.storage.slabs import Box


class Values(ABC):
    """An N-D array, read a box at a time. It travels to workers, unless its `place` is near."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]  # the shape of what is decoded at once; ones if any box is cheap
    place = Place.SHARED

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """As stored, or masked. Threads call it at once. An error names the place."""

    def locations(self) -> list[Location]:
        return []

    def stamp(self) -> str | None:
        """As for a `Source`: of the values as they were when opened."""
        return None

    def verify(self) -> None:  # noqa: B027
        """Raise if they have changed since."""


class InMemory(Values):
    place = Place.MEMORY

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks = (1,) * array.ndim

    def read(self, box: Box) -> np.ndarray:
        return np.asanyarray(self.array[box])


class Variable(NamedTuple):
    """Its `attrs` are as a file would hold them: times are numbers with `units`."""

    dims: tuple[str, ...]
    values: Values
    attrs: Mapping[str, Any] = {}
    packing: Packing = Packing()
    scales: Variable | None = None  # a factor for each position; one that is not finite is a gap

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.values.shape, strict=True))

    def load(self) -> np.ndarray:
        return self.values.read(tuple(slice(0, n) for n in self.values.shape))


def unnamed_dims(ndim: int) -> tuple[str, ...]:
    return tuple(f"dim_{axis}" for axis in range(ndim))


class Wanted(NamedTuple):
    """What the user's settings say of a cube."""

    feature_dims: tuple[str | int, ...] | None = None
    variables: tuple[str, ...] | None = None
    weight: str | None = None  # a variable or coordinate, which is then no feature; or cos(NAME)
    marks: tuple[float, ...] = ()  # `missing_values`
    allow_missing: bool = False  # `missing_chunks="fill"`
    fitted_dims: tuple[str, ...] | None = None  # all those of the cube that a model was fitted on
    fitted_features: tuple[str, ...] = ()  # those among them that were features
    fitted_variables: tuple[str, ...] = ()

    @property
    def is_given(self) -> bool:
        return self.feature_dims is not None or self.variables is not None

    @property
    def weight_name(self) -> str | None:
        angle = self.weight and self.weight.startswith("cos(") and self.weight.endswith(")")
        return self.weight[4:-1].strip() if self.weight and angle else self.weight


@dataclass(frozen=True)
class Cube:
    name: str  # for messages, without credentials
    format: str  # for the summary: zarr, netcdf, hdf5, geotiff, xarray, dask, numpy
    variables: dict[str, Variable]  # those that are features, in their order
    # Dimension and auxiliary coordinates, their bounds, grid mappings, and the `Wanted.weight`.
    coords: dict[str, Variable] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)  # of the group or dataset
    form: Literal["array", "DataArray", "Dataset"] = "array"  # of results in Python
    ignored: tuple[str, ...] = ()  # other variables, such as masks, for the log
    version: str | None = None  # changes with the attributes and coordinates, if that can be told
    original: Any = None  # the xarray object, whose coordinates results in Python take
