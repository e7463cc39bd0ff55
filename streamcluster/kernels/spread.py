"""Pick well-spread rows one after another: greedy k-means++ and farthest-first.

Nothing is fused and sums go by runs, so that every processor picks the same rows.
"""

from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import BLOCK, aligned, build_tile, locate_rows
from streamcluster.kernels.vectors import (
    RUN,
    broadcast,
    full_like,
    if_less,
    lanes,
    load,
    load_run,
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
    weights = np.maximum(weights / weights.max(), 1e-20 * (weights > 0))
    chosen, draws = np.empty(k, np.int64), rng.random((k, BLOCK))
    largest = float(max(X.max(), -X.min()))
    # Squares overflow float32 beyond this range, and within it rows look alike if they underflow.
    narrow = X.itemsize == 4 and 1e-9 < largest < 1e9
    if narrow and _spread(X, weights.astype(X.dtype), draws, farthest, chosen) == k:
        return chosen
    # A power of two lifts tiny values and changes no comparison.
    X = np.ldexp(X, max(0, -int(np.frexp(largest)[1])), dtype=np.float64)
    return chosen[: _spread(X, weights, draws, farthest, chosen)]


@inline
def _add_square(x: Any, X: np.ndarray, position: int, squares: Any) -> Any:
    difference = x - broadcast(X, position)
    return squares + difference * difference


@kernel("chosen")
def _spread(
    X: np.ndarray, weights: np.ndarray, draws: np.ndarray, farthest: bool, chosen: np.ndarray
) -> int:
    (n, d), width = X.shape, lanes(X)
    padded = (n + RUN - 1) // RUN * RUN
    tiles, mass = aligned(padded * d, X), aligned(padded, X)
    closest, trials = aligned(padded, X), aligned(BLOCK * padded, X)
    offsets, origin = np.empty(padded, np.intp), np.zeros(d, X.dtype)
    locate_rows(chosen[:0], 0, n, d, offsets)
    for t in range(0, padded, width):
        build_tile(X, offsets, t, origin, tiles, True)
    for i in range(padded):
        mass[i], closest[i] = (weights[i] if i < n else 0), 1
    running, picks, costs = np.empty(padded // RUN), np.empty(BLOCK, np.intp), np.empty(BLOCK)

    for step in range(len(chosen)):
        cost = 0.0
        for run in range(len(running)):
            cost += total(load_run(mass, run * RUN) * load_run(closest, run * RUN))
            running[run] = cost
        if not cost > 0:
            return step
        for trial in range(BLOCK):
            target, run, high = draws[step, trial] * cost, 0, len(running) - 1
            while run < high:
                middle = (run + high) // 2
                run, high = (run, middle) if running[middle] > target else (middle + 1, high)
            left = running[run] - target
            for i in range((run + 1) * RUN - 1, run * RUN - 1, -1):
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
        for trial in range(BLOCK):
            for t in range(0, padded, RUN):
                costs[trial] += total(load_run(trials, trial * padded + t) * load_run(mass, t))
        best = 0
        for trial in range(1, BLOCK if step and not farthest else 1):
            best = trial if costs[trial] < costs[best] else best
        chosen[step] = picks[best]
        for t in range(0, padded, width):
            store(closest, t, load(trials, best * padded + t))
    return len(chosen)
