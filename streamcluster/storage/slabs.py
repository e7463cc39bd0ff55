"""Cut an N-D grid into boxes that are also stretches of its positions, counted in C order."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

Box = tuple[slice, ...]


class Slabs(NamedTuple):
    """A slab has one index of each axis before `axis`, `step` of that, and all of those after."""

    shape: tuple[int, ...]
    axis: int
    step: int

    @classmethod
    def within(cls, shape: Sequence[int], most: int) -> Slabs:
        """The largest that have at most so many positions."""
        axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= max(1, most))
        step = max(1, most // math.prod(shape[axis + 1 :]))
        return cls(tuple(shape), axis, -(-shape[axis] // -(-shape[axis] // step)))

    @classmethod
    def along(cls, shape: Sequence[int], chunks: Sequence[int], wanted: int) -> Slabs:
        """Of about `wanted` positions, or as many more as it takes to split no stored chunk."""
        near = cls.within(shape, wanted)
        thick = (i for i, n in enumerate(shape) if min(n, chunks[i]) > 1)
        axis = min(near.axis, next(thick, near.axis))
        whole = max(1, wanted // math.prod(shape[axis + 1 :]) // chunks[axis])
        return cls(near.shape, axis, min(shape[axis], whole * chunks[axis]))

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a full slab."""
        return (*[1] * self.axis, self.step, *self.shape[self.axis + 1 :])

    @property
    def size(self) -> int:
        return math.prod(self.chunks)

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of slabs along each axis."""
        return tuple(-(-n // size) for n, size in zip(self.shape, self.chunks, strict=True))

    def bounds(self) -> np.ndarray:
        """Slab i holds the positions from `bounds[i]` to `bounds[i + 1]`."""
        stretch, n = math.prod(self.shape[self.axis :]), math.prod(self.shape)
        starts = np.arange(0, n, stretch)[:, None] + np.arange(0, stretch, self.size)
        return np.append(starts, n)

    def box(self, index: int) -> Box:
        return box_at([*map(int, np.unravel_index(index, self.grid))], self.chunks, self.shape)

    def boxes(self) -> Iterator[Box]:
        return map(self.box, range(math.prod(self.grid)))


def box_at(place: Sequence[int], chunks: Sequence[int], shape: Sequence[int]) -> Box:
    """Of the chunk at a place in a regular grid."""
    axes = zip(map(int, place), chunks, shape, strict=True)
    return tuple(slice(i * size, min(n, (i + 1) * size)) for i, size, n in axes)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(own.stop - own.start for own in box)


def overlap(a: Box, b: Box) -> Box | None:
    both = [slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b, strict=True)]
    return tuple(both) if all(own.start < own.stop for own in both) else None


def moved(box: Box, origin: Box, sign: int = 1) -> Box:
    """A box inside `origin`, as one of the whole; or, with a `sign` of -1, the other way."""
    pairs = zip(box, (sign * own.start for own in origin), strict=True)
    return tuple(slice(own.start + by, own.stop + by) for own, by in pairs)
