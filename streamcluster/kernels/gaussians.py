"""The E step: each row's responsibilities under Gaussian components, a row in each lane.

The *table* of responsibilities has a line for each component. Its columns, like every result for
each row, are padded to whole strips.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import BLOCK, aligned, build_tile, locate_rows
from streamcluster.kernels.vectors import (
    broadcast,
    call_llvm,
    fma,
    full_like,
    if_less,
    lanes,
    load,
    store,
)

STRIP = 128  # rows that meet a component while its factors are in the cache: whole tiles anywhere
_NO_ROWS = np.empty(0, np.int64)


@intrinsic
def _exp(typer: Any, vector: Any) -> Any:
    """For lanes from the logarithm of the least normal number up to 0, as 2^n times a series."""
    single = vector.dtype.bitwidth == 32
    # The degree is the least whose first omitted term, at ln(2) / 2, is below one rounding.
    degree, mantissa, bias = (7, 23, 127) if single else (13, 52, 1023)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = args[0].type
        integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)

        def each(value: float, kind: Any = floats) -> Any:
            return ir.Constant(kind, [value] * vector.count)

        n = call_llvm(builder, "rint", builder.fmul(args[0], each(1 / math.log(2))))
        rest = call_llvm(builder, "fmuladd", n, each(-math.log(2)), args[0])
        series = each(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = call_llvm(builder, "fmuladd", series, rest, each(1 / math.factorial(power)))
        # The sum has n + bias in its lowest bits, from where they move into the exponent.
        biased = builder.bitcast(builder.fadd(n, each(2.0**mantissa + bias)), integers)
        scale = builder.bitcast(builder.shl(biased, each(mantissa, integers)), floats)
        return builder.fmul(series, scale)

    return vector(vector), build


def in_blocks(triangles: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Lay out (k, d, d) upper triangles as (k, blocks, 1 + d, BLOCK), after their (k, d) starts.

    The padding comes first, where a block has the fewest terms.
    """
    k, d = starts.shape
    padded = np.zeros((k, 1 + d, d + -d % BLOCK))
    padded[:, 0, -d:], padded[:, 1:, -d:] = starts, triangles
    return padded.reshape(k, 1 + d, -1, BLOCK).transpose(0, 2, 1, 3)


@inline
def _whiten_six(
    tiles: np.ndarray, tile: int, means: np.ndarray, blocks: np.ndarray, j: int, block: int
) -> Any:
    """Six whitened columns of a tile's differences from mean j."""
    n_blocks, d, width = blocks.shape[1], means.shape[1], lanes(tiles)
    place = (j * n_blocks + block) * (1 + d) * BLOCK
    a, b, c = broadcast(blocks, place), broadcast(blocks, place + 1), broadcast(blocks, place + 2)
    e, g = broadcast(blocks, place + 3), broadcast(blocks, place + 4)
    h = broadcast(blocks, place + 5)
    for f in range(d - (n_blocks - 1 - block) * BLOCK):
        x, place = load(tiles, tile + f * width) - broadcast(means, j * d + f), place + BLOCK
        a = fma(x, broadcast(blocks, place), a)
        b = fma(x, broadcast(blocks, place + 1), b)
        c = fma(x, broadcast(blocks, place + 2), c)
        e = fma(x, broadcast(blocks, place + 3), e)
        g = fma(x, broadcast(blocks, place + 4), g)
        h = fma(x, broadcast(blocks, place + 5), h)
    return a, b, c, e, g, h


@kernel("table")
def full_squares(X: np.ndarray, means: np.ndarray, blocks: np.ndarray, table: np.ndarray) -> None:
    """Overwrite the table with squared Mahalanobis distances. All arrays have one dtype."""
    (n, d), width = X.shape, lanes(X)
    tiles, offsets, origin = aligned(STRIP * d, X), np.empty(STRIP, np.int64), np.zeros(d, X.dtype)
    for start in range(0, n, STRIP):
        _transpose(X, start, offsets, origin, tiles)
        for j in range(len(means)):
            for first in range(0, STRIP, width):
                square = full_like(load(tiles, 0), 0)
                for block in range(blocks.shape[1]):
                    a, b, c, e, g, h = _whiten_six(tiles, first * d, means, blocks, j, block)
                    square = square + (fma(a, a, fma(b, b, c * c)) + fma(e, e, fma(g, g, h * h)))
                store(table, j * table.shape[1] + start + first, square)


@kernel("table")
def tied_squares(
    X: np.ndarray, center: np.ndarray, blocks: np.ndarray, means: np.ndarray, table: np.ndarray
) -> None:
    """Likewise, whitening rows just once, about a (1, d) `center`. So were the `means`."""
    (n, d), width, padded = X.shape, lanes(X), blocks.shape[1] * BLOCK
    tiles, offsets, origin = aligned(STRIP * d, X), np.empty(STRIP, np.int64), np.zeros(d, X.dtype)
    white = aligned(padded * width, X)
    for start in range(0, n, STRIP):
        _transpose(X, start, offsets, origin, tiles)
        for first in range(0, STRIP, width):
            for block in range(blocks.shape[1]):
                for slot, z in enumerate(_whiten_six(tiles, first * d, center, blocks, 0, block)):
                    store(white, (block * BLOCK + slot) * width, z)
            for j in range(len(means)):
                square = full_like(load(tiles, 0), 0)
                for f in range(d):
                    z = load(white, (padded - d + f) * width) - broadcast(means, j * d + f)
                    square = fma(z, z, square)
                store(table, j * table.shape[1] + start + first, square)


@kernel("table")
def diagonal_squares(X: np.ndarray, terms: np.ndarray, table: np.ndarray) -> None:
    """Likewise, for (k, d, 3) `terms`: each column's mean, factor and start."""
    (n, d), width = X.shape, lanes(X)
    tiles, offsets, origin = aligned(STRIP * d, X), np.empty(STRIP, np.int64), np.zeros(d, X.dtype)
    for start in range(0, n, STRIP):
        _transpose(X, start, offsets, origin, tiles)
        for first in range(0, STRIP, 2 * width):  # two tiles, whose sums do not wait for each other
            for j in range(len(terms)):
                one = other = full_like(load(tiles, 0), 0)
                for f in range(d):
                    term, place = 3 * (j * d + f), first * d + f * width
                    mean, factor = broadcast(terms, term), broadcast(terms, term + 1)
                    rest = broadcast(terms, term + 2)
                    a = fma(load(tiles, place) - mean, factor, rest)
                    b = fma(load(tiles, place + d * width) - mean, factor, rest)
                    one, other = fma(a, a, one), fma(b, b, other)
                store(table, j * table.shape[1] + start + first, one)
                store(table, j * table.shape[1] + start + first + width, other)


@inline
def _transpose(
    X: np.ndarray, start: int, offsets: np.ndarray, origin: np.ndarray, tiles: np.ndarray
) -> None:
    locate_rows(_NO_ROWS, start, min(STRIP, len(X) - start), X.shape[1], offsets)
    for first in range(0, STRIP, lanes(X)):
        build_tile(X, offsets, first, origin, tiles, True)


@kernel("table", "labels", "squares", "sums")
def normalize(
    heights: np.ndarray,
    table: np.ndarray,
    labels: np.ndarray,
    squares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Turn a table of squares into responsibilities, given the log density at each mean.

    Overwrites each row's likeliest component, its square there, and the sum of all densities over
    that one's. A square that overflowed counts as the largest number.
    """
    k, stride = table.shape
    zero = full_like(load(table, 0), 0)
    one, half = full_like(zero, 1), full_like(zero, -0.5)
    largest = full_like(zero, np.finfo(table.dtype).max)
    # Smaller densities count as 0, before they become the subnormal numbers that are slow.
    least = full_like(zero, -75 if table.itemsize == 4 else -690)
    for first in range(0, len(labels), lanes(table)):
        best, label, own, total = zero - largest, zero, zero, zero
        for j in range(k):
            square = load(table, j * stride + first)
            square = if_less(square, largest, square, largest)
            log = fma(square, half, broadcast(heights, j))
            store(table, j * stride + first, log)
            label = if_less(best, log, full_like(zero, j), label)
            own, best = if_less(best, log, square, own), if_less(best, log, log, best)
        for j in range(k):
            log = load(table, j * stride + first) - best
            density = if_less(least, log, _exp(if_less(least, log, log, least)), zero)
            store(table, j * stride + first, density)
            total = total + density
        share = one / total
        for j in range(k):
            store(table, j * stride + first, load(table, j * stride + first) * share)
        store(labels, first, label)
        store(squares, first, own)
        store(sums, first, total)
