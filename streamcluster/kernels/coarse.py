"""Scores in 16-bit integers: faster, and with an error bound that keeps the labels exact.

Every row and centre is scaled to a length of `STEPS` and rounded.
"""

from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline
from streamcluster.kernels.tiles import BLOCK, STEPS
from streamcluster.kernels.vectors import (
    add_pair_products,
    at,
    broadcast,
    fma,
    full_like,
    lanes,
    load,
    load_pairs,
    prefetch,
    round_pair,
    sqrt,
    store,
    to_floats,
)


@inline
def round_tile(tiles: np.ndarray, first: int, d: int, length: Any, rounded: np.ndarray) -> Any:
    """Overwrite a tile of `rounded` (int32) from that of `tiles`; return each row's step."""
    width, half = lanes(tiles), (d + 1) // 2
    step = sqrt(length + full_like(length, 1e-30)) * full_like(length, 1 / STEPS)
    scale = full_like(length, 1) / step
    for f in range(half):
        place = first * d + 2 * f * width
        odd = load(tiles, place + width) if 2 * f + 1 < d else full_like(length, 0)
        store(
            rounded, first * half + f * width, round_pair(load(tiles, place) * scale, odd * scale)
        )
    return step


@inline
def _score(products: Any, step: Any, steps: np.ndarray, norms: np.ndarray, j: int) -> Any:
    return fma(to_floats(products, step) * step, broadcast(steps, j), broadcast(norms, j))


@inline
def coarse_six(
    rounded: np.ndarray,
    first: int,
    row_steps: np.ndarray,
    pairs: np.ndarray,
    steps: np.ndarray,
    norms: np.ndarray,
    j: int,
    X: np.ndarray,
    ahead: int,
    stride: int,
) -> Any:
    """As `tiles.score_six`."""
    half, width, like = pairs.shape[1], lanes(X), broadcast(norms, 0)
    a = b = c = e = g = h = full_like(load_pairs(rounded, 0, like), 0)
    for f in range(half):
        x, place = load_pairs(rounded, first * half + f * width, like), j * half + f * BLOCK
        prefetch(X, ahead + 2 * f * stride)
        a = add_pair_products(x, at(pairs, place), a)
        b = add_pair_products(x, at(pairs, place + 1), b)
        c = add_pair_products(x, at(pairs, place + 2), c)
        e = add_pair_products(x, at(pairs, place + 3), e)
        g = add_pair_products(x, at(pairs, place + 4), g)
        h = add_pair_products(x, at(pairs, place + 5), h)
    step = load(row_steps, first)
    return (
        _score(a, step, steps, norms, j),
        _score(b, step, steps, norms, j + 1),
        _score(c, step, steps, norms, j + 2),
        _score(e, step, steps, norms, j + 3),
        _score(g, step, steps, norms, j + 4),
        _score(h, step, steps, norms, j + 5),
    )


@inline
def coarse_bound(step: Any, center: Any, d: int) -> Any:
    """Beyond `tiles.rounding_bound`: each vector is off by at most root(d) / 2 steps."""
    return step * sqrt(center) * full_like(step, 2.1 * np.sqrt(d))
