"""Results in the shape of a cube's rows, with its coordinates if it came from xarray."""

import uuid
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from streamcluster.layouts.base import RowFunction
from streamcluster.layouts.maps import MapLayout
from streamcluster.sources.cut import BLOCK_BYTES
from streamcluster.sources.dask_array import OwnThreads
from streamcluster.storage.slabs import Slabs, shape_of


class CubeLayout(MapLayout):
    def map(self, function: RowFunction, dtype: Any, width: int = 0, dim: str = "cluster") -> Any:
        return self._shaped(super().map(function, dtype, width), dim)

    def known(self, values: np.ndarray, dim: str = "cluster") -> Any:
        return self._shaped(super().known(values), dim)

    def _shaped(self, flat: Any, dim: str) -> Any:
        cube = self.rows.origin.cube()
        if isinstance(flat, np.ndarray):
            values = flat.reshape(*cube.shape, *flat.shape[1:])
        else:
            row_bytes, slabs = flat.nbytes // len(flat), cube.slabs
            if flat.ndim > 1 and slabs.size * row_bytes > BLOCK_BYTES:
                slabs = Slabs.within(cube.shape, BLOCK_BYTES // row_bytes)
            values = _in_slabs(flat, slabs)
        if (original := cube.of.original) is None:
            return values
        import xarray as xr

        dims = set(cube.row_dims)
        coords = original.coords.to_dataset()
        coords = coords.drop_vars([n for n, own in coords.coords.items() if set(own.dims) - dims])
        dims_out = (*cube.row_dims, dim)[: values.ndim]
        result = xr.DataArray(values, coords.coords, dims_out).rename(
            dim if flat.ndim > 1 else "label"
        )
        mappings = (own.attrs.get("grid_mapping") for own in cube.of.variables.values())
        if mapping := next((name for name in mappings if name in result.coords), None):
            result.encoding["grid_mapping"] = mapping
        return result


def _in_slabs(flat: Any, slabs: Slabs) -> Any:
    """Dask's own `reshape` would join all the blocks of a time step."""
    import dask.array

    flat = flat.rechunk((tuple(np.diff(slabs.bounds()).tolist()), *flat.shape[1:]))
    name, graph, more = f"streamcluster-{uuid.uuid4().hex}", dict(flat.dask), (0,) * (flat.ndim - 1)
    for index, (place, box) in enumerate(zip(np.ndindex(slabs.grid), slabs.boxes(), strict=True)):
        key, shape = (name, *place, *more), (*shape_of(box), *flat.shape[1:])
        graph[key] = Task(key, np.reshape, TaskRef((flat.name, index, *more)), shape)
    shape = (*slabs.shape, *flat.shape[1:])
    chunks = dask.array.core.normalize_chunks((*slabs.chunks, *flat.shape[1:]), shape)
    array = dask.array.Array(graph, name, chunks, meta=np.empty((0,) * len(shape), flat.dtype))
    array.__dask_scheduler__ = OwnThreads()
    return array
