"""A start for size limits: Lloyd's steps in which prices follow the sizes (dual ascent).

Such a step meets the limits only roughly, but takes a twentieth of the time of an exact one.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import on_sphere
from streamcluster.algorithms.kmeans.transport import Balancer
from streamcluster.engine.pieces import sum_in_pieces
from streamcluster.engine.rows import search_work
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.priced import Prices
from streamcluster.indexes.sums import Sums

_SEARCH_ROWS = 800  # a cluster; centres chosen on 300 cost some 0.3% more on all rows
_SEARCH_WORK = 1.1e10  # multiply-adds: about a fifth of a second
_TRIAL_STEPS, _LAST_STEPS = 16, 40  # after which a trial's rank, and the prices, change little
_MOST_TRIALS = 32
_GAIN = 0.5  # of a typical margin: the rise in price for twice the rows. Above 1, sizes swing.


class Relaxed(NamedTuple):
    centers: np.ndarray
    prices: np.ndarray
    cost: float = np.inf  # an estimate of that within the limits


def _sums(index: Prices, wide: np.ndarray, weights: np.ndarray | None, own: slice) -> tuple[Sums]:
    masses = None if weights is None else weights[own]
    return (index.wide.search(wide[own], masses, sums=True).sums,)


def _relaxed(problem: Balancer, unit: float, steps: int, state: Relaxed) -> Relaxed:
    """The price's step is optimistic (Popov 1980), which damps its swings against the centres'."""
    (centers, prices, cost), wide, (low, high) = state, problem.wide, problem.limits
    (n, d), k, weights = wide.shape, len(centers), problem.sample.weights
    rate, base = _GAIN * unit * k / n, prices
    for _ in range(steps):
        index = Prices(centers, prices, problem.jitter, wide.dtype)
        (sums,) = sum_in_pieces(partial(_sums, index, wide, weights), n, d, k)
        sizes, mass = sums.counts, max(sums.masses.sum(), 1e-300)
        over = sizes - (sizes + base / rate).clip(low, high)
        spent = (sums.cost - index.raised @ sums.masses) * n / mass
        cost = spent + prices @ over + rate * over @ over
        change = rate * np.minimum(over, 2 * n / k)
        base = base + change
        prices = base + change / 2
        centers = sums.means(index.wide.centers)[:, :-2].copy()
        centers = on_sphere(centers, state.centers) if problem.spherical else centers
    return Relaxed(centers, base, cost)


def _unit(problem: Balancer, centers: np.ndarray) -> float:
    """The typical margin between a row's two nearest centres."""
    index = Prices(centers, np.zeros(len(centers)), problem.jitter, problem.wide.dtype)
    found = index.wide.search(problem.wide[:: 1 + len(problem.wide) // 4096].copy(), distances=2)
    return float(np.median(found.second - found.first))


def _swapped(state: Relaxed, X: np.ndarray, rng: np.random.Generator) -> Relaxed:
    """A cheap centre, which lacks rows, goes to split a dear one."""
    centers, prices = state.centers.copy(), state.prices.copy()
    order, (first, last) = np.argsort(prices), (len(prices) * rng.random(2) ** 2).astype(int)
    cheap, dear = order[first], order[-1 - last]
    centers[cheap] = centers[dear] + 0.1 * (X[rng.integers(len(X))] - centers[dear])
    prices[cheap] = prices[dear]
    return Relaxed(centers, prices)


def relaxed_start(
    problem: Balancer, centers: np.ndarray, searching: bool, rng: np.random.Generator
) -> Relaxed:
    """From the free fit's centres; if `searching`, also from random rows, and by swaps.

    Random rows are as dense as the data, as centres of equal clusters must be.
    """
    (n, d), k = problem.sample.X.shape, len(centers)
    best, size = Relaxed(centers, np.zeros(k)), min(n, _SEARCH_ROWS * k)
    if (unit := _unit(problem, centers)) == 0:
        return best
    if searching:
        part = problem.sample.select(np.sort(rng.choice(n, size, replace=False)))
        small = Balancer(part, problem.limits.scaled(size, n), problem.jitter, problem.spherical)
        trials = min(_MOST_TRIALS, int(_SEARCH_WORK / _TRIAL_STEPS / search_work(size, d, k)))
        drawn = [part.X[rng.choice(size, k, replace=False)] for _ in range(max(1, trials // 4))]
        starts = [best, *(Relaxed(own.astype(np.float64), np.zeros(k)) for own in drawn)]
        unit = _unit(problem, starts[1].centers) or unit
        trial = partial(_relaxed, small, unit, _TRIAL_STEPS)
        best = min(in_parallel(trial, starts), key=lambda own: own.cost)
        for _ in range(trials * 3 // 16):
            starts = [best, *(_swapped(best, part.X, rng) for _ in range(3))]
            best = min(in_parallel(trial, starts), key=lambda own: own.cost)
    return _relaxed(problem, unit, _LAST_STEPS, best)
