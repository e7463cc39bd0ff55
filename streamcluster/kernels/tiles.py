"""Score a tile of rows against centres: the arithmetic under every distance search.

Rows are shifted by a common offset and transposed, so that a wide vector holds one column of a
tile. A *score* is |c|^2 - 2 x.c, the squared distance less |x|^2.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.vectors import (
    FAST_PAIRS,
    at,
    broadcast,
    column,
    fma,
    four_columns,
    full_like,
    if_less,
    lanes,
    load,
    load_quad,
    load_tail,
    prefetch,
    quad,
    store,
    total,
)

BLOCK = 6  # centres scored at once: their accumulators fill three quarters of the registers
STEPS = 32_000  # the length of a row or centre in 16 bits: products cannot overflow 32


class Panel(NamedTuple):
    """Centres laid out for rows of one dtype."""

    centers: np.ndarray  # (k, d rounded up to a multiple of 4) float64, padded with zeros
    shift: np.ndarray  # (d,) subtracted from rows and centres
    factors: np.ndarray  # (blocks, d, BLOCK): -2 times the shifted centres
    norms: np.ndarray  # (blocks * BLOCK,) their squared lengths; huge in the padding
    # For a first look in 16 bits, where that pays; else both are empty.
    pairs: np.ndarray  # (blocks, d / 2, BLOCK) int32: the factors in steps, two columns to a value
    steps: np.ndarray  # (blocks * BLOCK,) each centre's step
    longest: float  # the largest squared length


def padded_for_quads(points: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """A copy whose width is a multiple of four, for direct differences."""
    k, d = points.shape
    padded = np.zeros((k, d + -d % 4), dtype)
    padded[:, :d] = points
    return padded


def pack(centers: np.ndarray, dtype: Any) -> Panel:
    """Lay out (k, d) centres for rows of `dtype`, float32 or float64."""
    k, d = centers.shape
    blocks = -(-k // BLOCK)
    shift, norms = np.empty(d, dtype), np.full(blocks * BLOCK, np.finfo(dtype).max / 2, dtype)
    factors = np.zeros((blocks, d, BLOCK), dtype)
    padded = padded_for_quads(centers)
    coarse = blocks * (FAST_PAIRS and d >= 16 and k * shift.itemsize >= 160)
    pairs = np.zeros((coarse, (d + 1) // 2, BLOCK), np.int32)
    steps = np.zeros(coarse * BLOCK, dtype)
    arrays = padded, shift, factors, norms, pairs, steps
    return Panel(*arrays, _pack(_voters(k), *arrays))


@lru_cache(256)
def _voters(k: int) -> np.ndarray:
    """The few centres whose median is the shift: unlike a mean, no outlier can drag it away."""
    return scattered(k, 7)


@kernel("shift", "factors", "norms", "pairs", "steps")
def _pack(
    voters: np.ndarray,
    centers: np.ndarray,
    shift: np.ndarray,
    factors: np.ndarray,
    norms: np.ndarray,
    pairs: np.ndarray,
    steps: np.ndarray,
) -> float:
    k, d = len(centers), len(shift)
    count = len(voters)
    few = np.empty(count)
    for f in range(d):
        for i in range(count):
            value, place = centers[voters[i], f], i
            while place and few[place - 1] > value:
                few[place] = few[place - 1]
                place -= 1
            few[place] = value
        shift[f] = few[count // 2]
    longest = 0.0
    for j in range(k):
        norm = 0.0
        block, slot = j // BLOCK, j % BLOCK
        for f in range(d):
            value = centers[j, f] - shift[f]
            factors[block, f, slot] = -2 * value
            norm += value * value
        norms[j] = norm
        if len(pairs) and norm > 0:
            steps[j] = -2 * np.sqrt(norm) / STEPS
            scale = STEPS / np.sqrt(norm)
            for f in range(d):
                rounded = np.int32(np.rint((centers[j, f] - shift[f]) * scale)) & 0xFFFF
                pairs[block, f >> 1, slot] |= rounded << 16 * (f & 1)
        longest = norm if norm > longest else longest
    return longest


@numba.njit
def aligned(size: int, like: np.ndarray) -> np.ndarray:
    """Scratch space that starts on a cache line."""
    space = np.empty(size + 16, like.dtype)
    return space[(-np.intp(space.ctypes.data) % 64) // space.itemsize :]


@inline
def locate_rows(rows: np.ndarray, start: int, count: int, d: int, offsets: np.ndarray) -> None:
    """Overwrite `offsets` with those of `count` rows, repeating the last to fill whole tiles."""
    if len(rows):
        for r in range(count):
            offsets[r] = d * at(rows, start + r)
    else:
        offset = d * start
        for r in range(count):
            offsets[r] = offset
            offset += d
    for r in range(count, len(offsets)):
        offsets[r] = offsets[count - 1]


@inline
def _add_product(a: Any, b: Any, c: Any, fused: bool) -> Any:
    """Unless `fused`, it rounds alike on processors with and without that instruction."""
    return fma(a, b, c) if fused else a * b + c


@inline
def build_tile(
    X: np.ndarray,
    offsets: np.ndarray,
    first: int,
    shift: np.ndarray,
    tiles: np.ndarray,
    fused: bool,
) -> Any:
    """Overwrite `tiles` from `first * d` on with one tile; return its rows' squared lengths."""
    d, width = X.shape[1], lanes(X)
    place = first * d
    even = odd = full_like(broadcast(shift, 0), 0)
    f = 0
    while f + 4 <= d:
        a, b, c, e = four_columns(X, offsets, first, f)
        a, b = a - broadcast(shift, f), b - broadcast(shift, f + 1)
        c, e = c - broadcast(shift, f + 2), e - broadcast(shift, f + 3)
        store(tiles, place, a)
        store(tiles, place + width, b)
        store(tiles, place + 2 * width, c)
        store(tiles, place + 3 * width, e)
        even = _add_product(c, c, _add_product(a, a, even, fused), fused)
        odd = _add_product(e, e, _add_product(b, b, odd, fused), fused)
        f, place = f + 4, place + 4 * width
    while f < d:
        a = column(X, offsets, first, f) - broadcast(shift, f)
        store(tiles, place, a)
        even = _add_product(a, a, even, fused)
        f, place = f + 1, place + width
    return even + odd


@inline
def score_six(
    tiles: np.ndarray,
    first: int,
    factors: np.ndarray,
    norms: np.ndarray,
    j: int,
    X: np.ndarray,
    ahead: int,
    stride: int,
    fused: bool,
) -> Any:
    """One tile's scores for the block of centres that starts at j.

    While the arithmetic runs, `d * stride` values of X from `ahead` on are fetched.
    """
    d, width = factors.shape[1], lanes(tiles)
    a, b, c = broadcast(norms, j), broadcast(norms, j + 1), broadcast(norms, j + 2)
    e, g, h = broadcast(norms, j + 3), broadcast(norms, j + 4), broadcast(norms, j + 5)
    for f in range(d):
        x, place = load(tiles, first * d + f * width), j * d + f * BLOCK
        prefetch(X, ahead + f * stride)
        a = _add_product(x, broadcast(factors, place), a, fused)
        b = _add_product(x, broadcast(factors, place + 1), b, fused)
        c = _add_product(x, broadcast(factors, place + 2), c, fused)
        e = _add_product(x, broadcast(factors, place + 3), e, fused)
        g = _add_product(x, broadcast(factors, place + 4), g, fused)
        h = _add_product(x, broadcast(factors, place + 5), h, fused)
    return a, b, c, e, g, h


@inline
def longest_within(length: Any, distance: Any, longest: float) -> Any:
    """Bound the squared length of the centres within a squared `distance` of each row."""
    near, most = (length + distance) * full_like(length, 2.1), full_like(length, longest)
    return if_less(near, most, near, most)


@inline
def rounding_bound(length: Any, center: Any, X: np.ndarray) -> Any:
    """A score is off by at most d + 22 roundings, tags included, of 2 |x|^2 + 2 |c|^2."""
    d, single = X.shape[1], X.itemsize == 4
    unit = full_like(length, (d + 22) * (2.0**-23 if single else 2.0**-52))
    return fma(length + center, unit, full_like(length, d * (1e-37 if single else 1e-307)))


@inline
def squared_distance(X: np.ndarray, row: int, centers: np.ndarray, j: int) -> float:
    """From the row at a flat offset to padded centre j, by direct differences in float64.

    Nothing is fused, so every processor gives the same bits.
    """
    d, center, f = X.shape[1], j * centers.shape[1], 0
    even = odd = quad(0.0, 0.0, 0.0, 0.0)
    while f + 8 <= d:
        a = load_quad(X, row + f) - load_quad(centers, center + f)
        b = load_quad(X, row + f + 4) - load_quad(centers, center + f + 4)
        even, odd, f = even + a * a, odd + b * b, f + 8
    while f < d:
        a = load_tail(X, row + f, d - f) - load_quad(centers, center + f)
        even, f = even + a * a, f + 4
    return total(even + odd)
