"""The M step: each component's moments about its origin, in float64 whatever the rows' dtype."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import aligned
from streamcluster.kernels.vectors import (
    RUN,
    at,
    fma,
    load_quad,
    load_run,
    load_tail,
    quad,
    splat,
    sqrt,
    store,
    total,
)

_GROUP = 128  # rows whose products are taken together
_STRIDE = _GROUP + 8  # keeps the columns from sharing their places in the cache
_SHARED = 1e-3  # of a row; smaller responsibilities hold under 1% of its entropy each


@intrinsic
def _bits_above(typer: Any, run: Any, least: Any) -> Any:
    """Bit i says whether value i of a run is above `least`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], splat(builder, args[1], RUN))
        return builder.bitcast(above, ir.IntType(RUN))

    return types.uint64(run, run.dtype), build


@intrinsic
def _lowest_bit(typer: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@inline
def _select(
    table: np.ndarray,
    j: int,
    least: float,
    X: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    shares: np.ndarray,
) -> int:
    """List the rows with a responsibility above `least`, padded to fours by rows of no share."""
    found, line = 0, j * table.shape[1]
    for first in range(0, len(X), RUN):
        if first + RUN <= len(X):
            bits = _bits_above(load_run(table, line + first), least)
        else:
            bits = np.uint64(0)
            for i in range(first, len(X)):
                bits |= np.uint64(at(table, line + i) > least) << np.uint64(i - first)
        while bits:
            i, bits = first + _lowest_bit(bits), bits & (bits - np.uint64(1))
            shares[found] = at(table, line + i) * (at(weights, i) if len(weights) else 1.0)
            offsets[found] = i * X.shape[1]
            found += 1
    for r in range(found, found + 4):
        offsets[r], shares[r] = 0, 0.0
    return found + -found % 4


@inline
def _same(value: float) -> Any:
    return quad(value, value, value, value)


@kernel("moments")
def add_full_moments(
    X: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    least: np.ndarray,
    origins: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add the products of (x - origin, 1) with itself to the lower triangles of `moments`.

    That is (k, m, m), with m = d + 1 rounded up to a multiple of 3. The weights may be empty.
    """
    (n, d), m = X.shape, moments.shape[1]
    offsets, shares = np.empty(n + 4, np.int64), np.empty(n + 4)
    group = aligned(m * _STRIDE, shares)
    group[:] = 0
    for j in range(len(origins)):
        found = _select(table, j, least[j], X, weights, offsets, shares)
        for start in range(0, found, _GROUP):
            count = min(_GROUP, found - start)
            for r in range(0, count, 4):
                root = sqrt(load_quad(shares, start + r))
                a, b = at(offsets, start + r), at(offsets, start + r + 1)
                c, e = at(offsets, start + r + 2), at(offsets, start + r + 3)
                for f in range(d):
                    x = quad(at(X, a + f), at(X, b + f), at(X, c + f), at(X, e + f))
                    store(group, f * _STRIDE + r, (x - _same(at(origins, j * d + f))) * root)
                store(group, d * _STRIDE + r, root)
            for f in range(0, m, 3):
                for g in range(0, f + 1, 3):
                    _add_nine(group, count, f, g, moments, (j * m + f) * m + g)


@inline
def _add_nine(
    group: np.ndarray, count: int, f: int, g: int, moments: np.ndarray, place: int
) -> None:
    """Three columns from f on, times three from g on."""
    au = av = aw = bu = bv = bw = cu = cv = cw = _same(0.0)
    for r in range(0, count, 4):
        p, q = f * _STRIDE + r, g * _STRIDE + r
        u, v = load_quad(group, q), load_quad(group, q + _STRIDE)
        w, a = load_quad(group, q + 2 * _STRIDE), load_quad(group, p)
        au, av, aw = fma(a, u, au), fma(a, v, av), fma(a, w, aw)
        b = load_quad(group, p + _STRIDE)
        bu, bv, bw = fma(b, u, bu), fma(b, v, bv), fma(b, w, bw)
        c = load_quad(group, p + 2 * _STRIDE)
        cu, cv, cw = fma(c, u, cu), fma(c, v, cv), fma(c, w, cw)
    flat, m = moments.flat, moments.shape[1]
    for line, (u, v, w) in enumerate(((au, av, aw), (bu, bv, bw), (cu, cv, cw))):
        flat[place + line * m] += total(u)
        flat[place + line * m + 1] += total(v)
        flat[place + line * m + 2] += total(w)


@kernel("moments")
def add_diagonal_moments(
    X: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    least: np.ndarray,
    origins: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add each column's weight, sum and sum of squares to (k, 3, d rounded up to fours)."""
    (n, d), m = X.shape, moments.shape[2]
    offsets, shares = np.empty(n + 4, np.int64), np.empty(n + 4)
    for j in range(len(origins)):
        found = _select(table, j, least[j], X, weights, offsets, shares)
        for start in range(0, found, _GROUP // 4):  # few enough to stay in the first-level cache
            for f in range(0, d, 4):
                origin = load_tail(origins, j * d + f, d - f)
                mass = sums = squares = _same(0.0)
                for r in range(start, min(start + _GROUP // 4, found)):
                    x, share = (
                        load_tail(X, at(offsets, r) + f, d - f) - origin,
                        _same(at(shares, r)),
                    )
                    mass, sums, squares = mass + share, sums + share * x, fma(share * x, x, squares)
                for line, part in enumerate((mass, sums, squares)):
                    place = (3 * j + line) * m + f
                    store(moments, place, load_quad(moments, place) + part)


@kernel("overlaps")
def add_overlaps(table: np.ndarray, weights: np.ndarray, overlaps: np.ndarray) -> None:
    """Add to the upper triangle of (k, k) `overlaps` the rows' entropy between two components."""
    which, shares, logs = np.empty(len(table), np.int64), np.empty(len(table)), np.empty(len(table))
    for i in range(len(weights)):
        count = 0
        for j in range(len(table)):
            which[count], shares[count] = j, table[j, i]
            count += table[j, i] > _SHARED
        for b in range(count if count > 1 else 0):
            logs[b] = shares[b] * math.log(shares[b])
            for a in range(b):
                both = shares[a] + shares[b]
                entropy = both * math.log(both) - logs[a] - logs[b]
                overlaps[which[a], which[b]] += weights[i] * entropy
