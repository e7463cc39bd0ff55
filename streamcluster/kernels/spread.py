"""Pick well-spread rows one after another: greedy k-means++ and farthest-first."""

from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import BLOCK, aligned, build_tile, locate_rows
from streamcluster.kernels.vectors import (
    broadcast,
    fma,
    full_like,
    if_less,
    lanes,
    load,
    store,
    total,
)


def spread_rows(
    X: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator, farthest: bool = False
) -> np.ndarray:
    """The indices of k distinct rows that have weight, or of fewer when there are no more.

    k-means++ (Arthur and Vassilvitskii 2007) draws six rows by weighted squared distance and keeps
    the one that lowers the cost most. Farthest-first (Gonzalez 1985) takes the farthest row.
    """
    # A power of two brings any scale into range and changes no comparison.
    scale = 2.0 ** -int(np.frexp(max(X.max(), -X.min()))[1])
    if not 1e-9 < scale < 1e9:
        X = (X.astype(np.float64) * scale).astype(X.dtype)
    weights = np.maximum(weights / weights.max(), 1e-20 * (weights > 0)).astype(X.dtype)
    chosen = np.empty(k, np.int64)
    return chosen[: _spread(X, weights, rng.random((k, BLOCK)), farthest, chosen)]


@inline
def _add_square(x: Any, X: np.ndarray, position: int, squares: Any) -> Any:
    difference = x - broadcast(X, position)
    return fma(difference, difference, squares)


@kernel("chosen")
def _spread(
    X: np.ndarray, weights: np.ndarray, draws: np.ndarray, farthest: bool, chosen: np.ndarray
) -> int:
    (n, d), width = X.shape, lanes(X)
    padded = (n + width - 1) // width * width
    tiles, mass = aligned(padded * d, X), aligned(padded, X)
    closest, trials = aligned(padded, X), aligned(BLOCK * padded, X)
    offsets, origin = np.empty(padded, np.intp), np.zeros(d, X.dtype)
    locate_rows(chosen[:0], 0, n, d, offsets)
    for t in range(0, padded, width):
        build_tile(X, offsets, t, origin, tiles)
    for i in range(padded):
        mass[i], closest[i] = (weights[i] if i < n else 0), 1
    running, picks, costs = np.empty(padded // width), np.empty(BLOCK, np.intp), np.empty(BLOCK)

    for step in range(len(chosen)):
        cost = 0.0
        for tile in range(len(running)):
            cost += total(load(mass, tile * width) * load(closest, tile * width))
            running[tile] = cost
        if not cost > 0:
            return step
        for trial in range(BLOCK):
            target, tile, high = draws[step, trial] * cost, 0, len(running) - 1
            while tile < high:
                middle = (tile + high) // 2
                tile, high = (tile, middle) if running[middle] > target else (middle + 1, high)
            left = running[tile] - target
            for i in range((tile + 1) * width - 1, tile * width - 1, -1):
                if left > 0 and mass[i] * closest[i] > 0:
                    picks[trial], left = i, left - mass[i] * closest[i]
            costs[trial] = 0
        if farthest and step:
            for i in range(n):
                if mass[i] > 0 and closest[i] > closest[picks[0]]:
                    picks[0] = i

        p, q, r = picks[0] * d, picks[1] * d, picks[2] * d
        s, u, v = picks[3] * d, picks[4] * d, picks[5] * d
        for t in range(0, padded, width):
            before = load(closest, t) if step else full_like(load(closest, t), np.inf)
            a = b = c = e = g = h = full_like(before, 0)
            for f in range(d):
                x = load(tiles, t * d + f * width)
                a, b = _add_square(x, X, p + f, a), _add_square(x, X, q + f, b)
                c, e = _add_square(x, X, r + f, c), _add_square(x, X, s + f, e)
                g, h = _add_square(x, X, u + f, g), _add_square(x, X, v + f, h)
            for trial, distance in enumerate((a, b, c, e, g, h)):
                after = if_less(distance, before, distance, before)
                store(trials, trial * padded + t, after)
                costs[trial] += total(after * load(mass, t))
        best = 0
        for trial in range(1, BLOCK if step and not farthest else 1):
            best = trial if costs[trial] < costs[best] else best
        chosen[step] = picks[best]
        for t in range(0, padded, width):
            store(closest, t, load(trials, best * padded + t))
    return len(chosen)
