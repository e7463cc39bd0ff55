"""From any input that is a cube to its source."""

from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Source, is_instance
from streamcluster.sources.cubes.complete import Matrix
from streamcluster.sources.cubes.cube import Cube, InMemory, Values, Variable, Wanted, unnamed_dims
from streamcluster.sources.cubes.dask_values import DaskValues
from streamcluster.sources.cubes.framing import framed, is_matrix
from streamcluster.sources.cubes.source import CubeSource
from streamcluster.sources.cubes.weights import is_by_dimension
from streamcluster.sources.packing import Packing
from streamcluster.sources.sliced import can_be_sliced, sliced, stored_chunks
from streamcluster.storage.slabs import Box


class _Sliced(Values):
    """As `SlicedSource`."""

    place = InMemory.place

    def __init__(self, array: Any) -> None:
        self._array, self.chunks = array, stored_chunks(array)
        self.shape, self.dtype = tuple(array.shape), array.dtype

    def read(self, box: Box) -> np.ndarray:
        return sliced(self._array, box)


def cube_in(X: Any, wanted: Wanted) -> Cube | None:
    """None for a matrix, a table or a path."""
    has_variables = is_instance(X, "xarray", "Dataset") or is_instance(X, "zarr", "Group")
    if wanted.fitted_dims is not None and not has_variables:  # they are stacked already
        wanted = wanted._replace(variables=None)
    if is_instance(X, "xarray", "Dataset") or is_instance(X, "xarray", "DataArray"):
        from streamcluster.sources.cubes.from_xarray import xarray_cube

        return xarray_cube(X, wanted)
    if has_variables or is_instance(X, "zarr", "Array"):
        from streamcluster.sources.cubes.from_zarr import zarr_cube

        return zarr_cube(X, wanted)
    if not (wanted.is_given or len(getattr(X, "shape", ())) > 2):
        return None
    values: Values
    if isinstance(X, np.ndarray):
        values = InMemory(X)
    elif is_instance(X, "dask.array", "Array"):
        values = DaskValues(X, "X")
    elif can_be_sliced(X):
        values = _Sliced(X)
    else:
        return None
    if wanted.variables is not None:
        raise InputError(
            "X is one array, so variables does not apply: it is for datasets and groups."
        )
    packing = Packing.of(getattr(X, "attrs", {}), X.dtype, "X")
    variable = Variable(unnamed_dims(len(X.shape)), values, packing=packing)
    return Cube("X", type(X).__module__.partition(".")[0], {"X": variable})


def cube_source(cube: Cube, wanted: Wanted, band_bytes: int, weights: Any) -> Source:
    """It takes the `weights` only if they are `is_by_dimension`."""
    framing = framed(cube, wanted)
    for own in framing.cube.variables.values():
        if isinstance(own.values, DaskValues) and not wanted.allow_missing:
            own.values.blocks.check_written(wanted.marks)
    if is_matrix(framing.cube, wanted):
        return Matrix(CubeSource(framing, wanted, band_bytes, None))
    return CubeSource(framing, wanted, band_bytes, weights if is_by_dimension(weights) else None)
