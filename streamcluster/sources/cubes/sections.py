"""Read the variables of a slab, decoding each stored chunk once.

Rows need all their features, so a slab of whole stored chunks can be any size: with one time a
chunk and time as the features, it is the cube. A slab that is too large to hold waits in a
temporary file, cut into *sections* that are not.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamcluster.sources.base import Given
from streamcluster.sources.cubes.cube import Values, Variable
from streamcluster.sources.cubes.dask_values import DaskValues, assembled
from streamcluster.storage.scratch import Scratch
from streamcluster.storage.slabs import Box, Slabs, moved, overlap, shape_of

STAGED_BYTES = 32 << 20  # of a tile and of a section: their pieces then stay long enough to read


class Layer(NamedTuple):
    """A variable that is read with the rows: features, their scales, or weights."""

    variable: Variable
    row_dims: tuple[str, ...]

    @property
    def row_bytes(self) -> int:
        """Or an upper bound, for weights that lack some of the rows' dimensions."""
        own = self.variable.sizes
        return self.variable.values.dtype.itemsize * math.prod(
            n for dim, n in own.items() if dim not in self.row_dims
        )

    def box(self, rows: Box) -> Box:
        """Of all its values for a box of rows."""
        spans = dict(zip(self.row_dims, rows, strict=True))
        return tuple(spans.get(dim, slice(0, n)) for dim, n in self.variable.sizes.items())

    def needs(self, rows: Box) -> list[Any]:
        values = self.variable.values
        blocks = values.boxes(self.box(rows)) if isinstance(values, DaskValues) else ()
        return [key for key, _ in blocks]

    def read(self, rows: Box, given: Given) -> np.ndarray:
        values, box = self.variable.values, self.box(rows)
        if isinstance(values, DaskValues) and given:
            return assembled(box, [(own, given[key]) for key, own in values.boxes(box)])
        return values.read(box)


def _tiles(values: Values, box: Box) -> Iterator[Box]:
    """Whole stored chunks, a few at a time."""
    room, steps = STAGED_BYTES // (math.prod(values.chunks) * values.dtype.itemsize), list[int]()
    for size, n in zip(values.chunks[::-1], shape_of(box)[::-1], strict=True):
        count = max(1, min(room, -(-n // size)))
        steps.insert(0, count * size)
        room //= count
    return product(
        *(
            [slice(at, min(at + step, own.stop)) for at in range(own.start, own.stop, step)]
            for own, step in zip(box, steps, strict=True)
        )
    )


class _Staged:
    """One layer of a slab, in a temporary file."""

    def __init__(self, layer: Layer, slab: Box, sections: Sequence[Box], scratch: Scratch) -> None:
        self._boxes, self._scratch = list(map(layer.box, sections)), scratch
        self._starts, self._stops = np.array(
            [[(own.start, own.stop) for own in box] for box in self._boxes]
        ).transpose(2, 0, 1)
        self._pieces: list[list[Any]] = [[] for _ in sections]
        values = layer.variable.values
        if isinstance(values, DaskValues):
            values.visit(layer.box(slab), self._keep)
        else:
            for tile in _tiles(values, layer.box(slab)):
                self._keep(tile, values.read(tile))

    def _keep(self, tile: Box, values: np.ndarray) -> None:
        starts, stops = np.array([(own.start, own.stop) for own in tile]).T
        for i in np.flatnonzero(((self._starts < stops) & (self._stops > starts)).all(axis=1)):
            both = overlap(tile, self._boxes[i]) or ()
            piece = values[moved(both, tile, -1)]
            parts = [piece] if not np.ma.is_masked(piece) else [piece, np.ma.getmask(piece)]
            places = [self._scratch.append(np.asarray(own).ravel().view("u1")) for own in parts]
            self._pieces[i].append((both, piece.dtype, places))

    def section(self, index: int) -> np.ndarray:
        blocks = []
        for box, dtype, places in self._pieces[index]:
            values, *mask = map(self._scratch.read, places)
            values = values.view(dtype)
            own = np.ma.masked_array(values, mask[0].view(bool)) if mask else values
            blocks.append((box, own.reshape(shape_of(box))))
        return assembled(self._boxes[index], blocks)


def staged(layers: Sequence[Layer], slab: Box) -> Iterator[tuple[Box, list[np.ndarray]]]:
    """Each section's box of rows, and each layer's values there."""
    most, scratch = STAGED_BYTES // sum(layer.row_bytes for layer in layers), Scratch()
    sections = [moved(box, slab) for box in Slabs.within(shape_of(slab), most).boxes()]
    kept = [_Staged(layer, slab, sections, scratch) for layer in layers]
    for index, box in enumerate(sections):
        yield box, [own.section(index) for own in kept]
