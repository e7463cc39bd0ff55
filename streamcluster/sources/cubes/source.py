"""A cube as rows. They are numbered in C order over the dimensions that are not features."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.kernels.planes import interleave
from streamcluster.sources.base import (
    CHUNK_BYTES,
    Chunk,
    Given,
    Place,
    Source,
    changed,
    rows_within,
)
from streamcluster.sources.cubes.cube import Variable, Wanted
from streamcluster.sources.cubes.dask_values import DaskValues
from streamcluster.sources.cubes.framing import Framing
from streamcluster.sources.cubes.grid import FeatureGrid
from streamcluster.sources.cubes.sections import STAGED_BYTES, Layer, staged
from streamcluster.sources.cubes.weights import weights_for
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.weighted import checked_weights
from streamcluster.storage.location import digest
from streamcluster.storage.scratch import scratch_can_hold
from streamcluster.storage.slabs import Box, Slabs, moved, shape_of

# Each part meets every centre or component once. For very wide rows that costs as much as the part.
_LEAST_ROWS, _MOST_PART_BYTES = 16, 4 * CHUNK_BYTES
_KERNEL_TYPES = set(map(np.dtype, ("u1", "i1", "u2", "i2", "i4", "f4", "f8")))


class CubeSource(Source):
    """Its chunks are slabs of whole stored chunks. Their gaps are still NaN: see `Complete`."""

    def __init__(self, framing: Framing, wanted: Wanted, band_bytes: int, weights: Any) -> None:
        self.of, self.row_dims, self.feature_dims, sizes = framing
        self.name, self.shape = self.of.name, tuple(sizes[dim] for dim in self.row_dims)
        self.grid, self._marks = FeatureGrid.of(framing), wanted.marks
        self.n_features, self.column_names = self.grid.width, self.grid.names()
        self.variable_names = list(self.of.variables)
        self._features = list(self.of.variables.values())
        self.dtype = np.result_type(*map(self._dtype_of, self.of.variables))
        weights = weights_for(framing, wanted, weights)
        by_row = weights is None or set(weights.dims) <= set(self.row_dims)
        self.feature_weights = None if by_row else self._spread(weights)
        self._weights = weights if by_row else None
        scales = [own.scales for own in self._features if own.scales is not None]
        read = [*self._features, *scales, *([] if self._weights is None else [self._weights])]
        self._layers = [Layer(variable, self.row_dims) for variable in read]
        places = [own.values.place for own in read]
        near = min(own.values.place for own in self._features) < Place.SHARED
        self.place = min(max(places), Place.PROCESS) if near else max(places)
        self._plan(2 * band_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "of": None}  # tasks need no coordinates

    def _dtype_of(self, name: str) -> np.dtype:
        own = self.of.variables[name]
        which = self.name if len(self.of.variables) == 1 else f"{name} in {self.name}"
        dtype = own.packing.dtype(own.values.dtype, which)
        return dtype if own.scales is None else np.result_type(dtype, own.scales.values.dtype)

    def _spread(self, weights: Variable) -> np.ndarray:
        values = self.grid.spread(weights.dims, weights.packing.floats(weights.load()))
        if (values < 0).any() or np.isinf(values).any() or not (values > 0).any():
            raise InputError(
                "The weights of the features must be finite, and not negative or all 0."
            )
        return values

    def _plan(self, most_bytes: int) -> None:
        """Choose the slabs, and whether they are held or staged."""
        row_bytes = self.n_features * self.dtype.itemsize
        least = min(_LEAST_ROWS, _MOST_PART_BYTES // row_bytes)
        part_rows = max(least, rows_within(CHUNK_BYTES, row_bytes))
        values = [layer.variable.values for layer in self._layers]
        stored = [dict(zip(own.dims, own.values.chunks, strict=True)) for own in self._features]
        chunks = [max(own[dim] for own in stored) for dim in self.row_dims]
        self.slabs = Slabs.along(self.shape, chunks, part_rows)
        lazy = [own for own in values if isinstance(own, DaskValues)]
        # Blocks are there beside the slab that is made of them.
        stored_bytes = sum(layer.row_bytes for layer in self._layers) * (2 if lazy else 1)
        nbytes = self.slabs.size * stored_bytes
        too_large = nbytes > most_bytes and self.slabs.size > part_rows
        self._as_inputs = not (too_large and all(own.carry_graph() for own in lazy))
        self._staged = not self._as_inputs and scratch_can_hold(nbytes)
        if too_large and not self._staged:  # then stored chunks are decoded more than once
            self.slabs = Slabs.within(self.shape, most_bytes // stored_bytes)
        self.bounds, self.group = self.slabs.bounds(), int(bool(lazy))
        self.part_rows = part_rows if self.slabs.size > part_rows else 0
        held = 3 * STAGED_BYTES if self._staged else self.slabs.size * stored_bytes
        self.scratch_bytes = held + 2 * max(math.prod(v.chunks) * v.dtype.itemsize for v in values)

    def cube(self) -> CubeSource:
        return self

    @property
    def may_have_gaps(self) -> bool:
        def is_plain(own: Variable) -> bool:
            whole = own.values.dtype.kind in "biu" and own.scales is None and not own.packing
            return whole and not np.ma.isMaskedArray(getattr(own.values, "array", None))

        return bool(self._marks) or not all(map(is_plain, self._features))

    def parts(self, index: int, given: Given) -> Iterator[Chunk]:
        slab, start = self.slabs.box(index), int(self.bounds[index])
        given = given if self._as_inputs else {}
        sections: Any = (
            staged(self._layers, slab)
            if self._staged
            else [(slab, [layer.read(slab, given) for layer in self._layers])]
        )
        for section, arrays in sections:
            for layer, array in zip(self._layers, arrays, strict=True):
                if array.shape != shape_of(layer.box(section)):
                    raise changed(self.name)
            for box in Slabs.within(shape_of(section), self.part_rows or self.slabs.size).boxes():
                own = [
                    array[moved(layer.box(moved(box, section)), layer.box(section), -1)]
                    for layer, array in zip(self._layers, arrays, strict=True)
                ]
                yield self._chunk(box, own, start)
                start += math.prod(shape_of(box))

    def _chunk(self, box: Box, arrays: list[np.ndarray], start: int) -> Chunk:
        shape, column = shape_of(box), 0
        X = np.empty((*shape, self.n_features), self.dtype)
        others = iter(arrays[len(self._features) :])
        for variable, array in zip(self._features, arrays, strict=False):
            dims = (*self.row_dims, *(dim for dim in self.feature_dims if dim in variable.dims))
            values = _along(dims, variable, array)
            width = math.prod(values.shape[len(shape) :])
            target = X[..., column : column + width].reshape(values.shape, copy=False)
            # Features that are not stored side by side are turned in tiles, many times faster.
            by_plane = width == 1 or variable.dims[-1] in self.row_dims
            marks = variable.packing.marks_alone(array, self._marks)
            if marks is None or not (by_plane and array.dtype in _KERNEL_TYPES):
                filled = variable.packing.filled(array, self.dtype, self._marks)
                values, marks = _along(dims, variable, filled), np.empty(0, filled.dtype)
            if by_plane and values.dtype in _KERNEL_TYPES:
                planes = np.moveaxis(values, range(len(shape)), range(-len(shape), 0))
                planes = np.ascontiguousarray(planes).reshape(width, -1)
                interleave(planes, marks, column, X.reshape(-1, self.n_features))
            else:
                target[...] = values
            if (own := variable.scales) is not None:
                scales = _along(dims, own, own.packing.filled(next(others), self.dtype))
                target *= np.where(np.isfinite(scales), scales, np.nan)
            column += width
        X = X.reshape(-1, self.n_features)
        if self._marks:
            X[Gaps(marks=self._marks).marked(X)] = np.nan
        chunk = Chunk(X, None, start)
        if (own := self._weights) is None:
            return chunk
        weights = _along(self.row_dims, own, own.packing.floats(next(others)))
        weights = np.broadcast_to(weights, shape).flatten()
        return chunk._replace(weights=checked_weights(weights, chunk))

    def position(self, row: int) -> str:
        places = np.unravel_index(row, self.shape)
        return ", ".join(f"{dim} {at}" for dim, at in zip(self.row_dims, places, strict=True))

    def graph(self) -> dict[Any, Any]:
        values = (layer.variable.values for layer in self._layers if self._as_inputs)
        graphs = (own.blocks.graph for own in values if isinstance(own, DaskValues))
        return {key: task for graph in graphs for key, task in graph.items()}

    def needs(self, index: int) -> list[Any]:
        if not (self.group and self._as_inputs):
            return []
        return [key for layer in self._layers for key in layer.needs(self.slabs.box(index))]

    def locations(self) -> list[Any]:
        return [where for layer in self._layers for where in layer.variable.values.locations()]

    def provenance(self) -> dict[str, Any]:
        return {
            "format": self.of.format,
            "variables": self.variable_names,
            "ignored": sorted(self.of.ignored) or None,
            "row_dims": dict(zip(self.row_dims, self.shape, strict=True)),
            "feature_dims": list(self.feature_dims),
            "version": self.stamp(),
        }

    def stamp(self) -> str | None:
        stamps = [layer.variable.values.stamp() for layer in self._layers]
        if self._weights is not None and math.prod(self._weights.values.shape) <= CHUNK_BYTES:
            stamps[-1] = stamps[-1] or digest(self._weights.load().tobytes())
        if None in stamps:
            return None
        own = None if self.feature_weights is None else self.feature_weights.tobytes()
        return digest(stamps, self.of.version, self.variable_names, self.feature_dims, own)

    def verify(self) -> None:
        for layer in self._layers:
            layer.variable.values.verify()


def _along(dims: tuple[str, ...], variable: Variable, values: np.ndarray) -> np.ndarray:
    """A view with these dimensions, of length 1 where the variable lacks one."""
    values = np.asarray(values).transpose(
        [variable.dims.index(d) for d in dims if d in variable.dims]
    )
    return values[tuple(slice(None) if dim in variable.dims else None for dim in dims)]
