"""A sparse row's products with all centres, which lie term by term in a (d, k) table.

Each stored value is multiplied with one contiguous line of the table, and the sums stay in
registers until the row ends.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamcluster.kernels.jit import inline
from streamcluster.kernels.vectors import (
    Vector,
    address_of,
    at,
    fma,
    full_like,
    prefetch,
    shuffled,
    splat,
    store,
)

LANES = 16  # a cache line of float32; tables are padded to a whole number of them
_AHEAD = 12  # stored values, whose lines are fetched early: a rare term's are far from the cache


def aligned_zeros(d: int, k: int, dtype: Any) -> np.ndarray:
    """A table for k centres whose lines start on cache lines."""
    width = k + -k % LANES
    flat = np.zeros(d * width + LANES, dtype)
    skip = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skip : skip + d * width].reshape(d, width)


def _loader(count: int) -> Any:
    @intrinsic
    def load(typer: Any, array: Any, position: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(signature.return_type)
            address = builder.bitcast(address_of(context, builder, array, *args), kind.as_pointer())
            return builder.load(address, align=1, typ=kind)

        return Vector(array.dtype, count)(array, types.intp), build

    return load


load_lanes = _loader(LANES)


@intrinsic
def least(typer: Any, vector: Any) -> Any:
    """The lowest lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        while (half := value.type.count // 2) > 0:
            low = shuffled(builder, value, value, range(half))
            high = shuffled(builder, value, value, range(half, 2 * half))
            value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), build


@intrinsic
def not_above(typer: Any, vector: Any, bar: Any) -> Any:
    """A bit for each lane that is at most `bar`, or cannot be compared with it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.fcmp_unordered("<=", args[0], splat(builder, args[1], vector.count))
        return builder.zext(builder.bitcast(mask, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(vector, vector.dtype), build


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


def _strip(count: int) -> Any:
    load = _loader(count)

    @inline
    def strip(
        indices: Any, data: Any, span: Any, scale: float, table: Any, first: int, out: Any
    ) -> None:
        width, last = table.shape[1], len(indices) - 1
        sums = full_like(load(out, first), 0)
        for p in range(span[0], span[1]):
            coming = at(indices, min(p + _AHEAD, last)) * width + first
            for line in range(0, count, LANES):
                prefetch(table, coming + line)
            values = load(table, at(indices, p) * width + first)
            sums = fma(full_like(sums, at(data, p) * scale), values, sums)
        store(out, first, sums)

    return strip


_one, _two, _four = _strip(LANES), _strip(2 * LANES), _strip(4 * LANES)


@inline
def products(indices: Any, data: Any, span: Any, scale: float, table: Any, out: Any) -> None:
    """Of the stored values in a `span`, times `scale`, with every column of the table."""
    first, width = 0, table.shape[1]
    while first + 4 * LANES <= width:
        _four(indices, data, span, scale, table, first, out)
        first += 4 * LANES
    if first + 2 * LANES <= width:
        _two(indices, data, span, scale, table, first, out)
        first += 2 * LANES
    if first < width:
        _one(indices, data, span, scale, table, first, out)
