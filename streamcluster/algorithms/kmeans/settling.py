"""Size limits on rows that are not held: passes correct the prices, and a few rows are moved.

A pass counts every cluster, and brings back a pool of rows as their few cheapest options. A random
pool shows how prices must change. A pool of the rows nearest a tie fills the last places.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import joined
from streamcluster.algorithms.kmeans.transport import FEW, Limits, transport
from streamcluster.engine.passes import add_each, fold
from streamcluster.engine.rows import Rows
from streamcluster.indexes.base import total
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.priced import Moves, Prices
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk

_TIED = 0.05  # of a wide span between a row's first and last option: a row that wants more of them


def pool_size(k: int) -> int:
    """500 rows a cluster show its size to 5%. A row takes 250 bytes while the pool is solved."""
    return min(max(500 * k, 1 << 18), 1 << 20)


class Pool(NamedTuple):
    numbers: np.ndarray
    options: np.ndarray
    costs: np.ndarray
    places: np.ndarray  # within the jitter
    masses: np.ndarray


class Choice(NamedTuple):
    """Which rows a pass pools, and what else it brings back."""

    seed: int
    rate: float = 0  # of all rows
    margins: np.ndarray | None = None  # by cluster: and those so near a tie
    moves: Moves = Moves()  # but never these
    openings: np.ndarray | None = None  # places by cluster, of which each row is offered one
    sums: bool = False
    labels: bool = False


def _counted(index: Prices, choice: Choice, chunk: Chunk) -> tuple[Any, ...]:
    (k, d), (X, weights, start, *_) = index.centers.shape, chunk
    wide = index.widened(X, start)
    found = index.wide.search(wide, distances=0 if choice.margins is None else 2)
    labels, pooled = found.labels, uniform(choice.seed, start, len(X)) < choice.rate
    if choice.margins is not None:
        pooled |= found.second - found.first < choice.margins[labels]
    moved, to = choice.moves.within(start, len(X))
    labels[moved], pooled[moved] = to, False
    pools, own = [], np.flatnonzero(pooled)
    if len(own):
        options, costs = index.options(wide[own], FEW + 1)
        places = wide[own, -1]
        if choice.openings is not None:
            ends = np.cumsum(choice.openings)
            at = uniform(choice.seed + 1, start, len(X))[own] * ends[-1]
            offer = np.searchsorted(ends, at).astype(np.int32)
            cost = index.squares(X[own], offer) + np.square(places - index.places[offer])
            options, costs = np.column_stack([options, offer]), np.column_stack([costs, cost])
        pools.append(Pool(start + own, options, costs, places, chunk.masses()[own]))
    sums = Sums.zeros(k, d) if choice.sums else Sums.none()
    if choice.sums:
        Euclidean(index.centers, X.dtype).add(X, np.arange(len(X)), weights, labels, sums)
    spent = sums.cost if choice.sums else total(chunk, index.squares(X, labels))
    return np.bincount(labels, minlength=k), spent, sums, pools, [labels] * choice.labels


def _in_tiles(index: Prices, choice: Choice, chunk: Chunk) -> tuple[Any, ...]:
    size = max(index.tile, 4 * len(index.centers))  # which repay a table of sums
    return fold(add_each, map(partial(_counted, index, choice), chunk.tiles(size)))


class Count(NamedTuple):
    sizes: np.ndarray
    cost: float
    sums: Sums
    pool: Pool | None
    labels: np.ndarray | None


def count(rows: Rows, index: Prices, choice: Choice) -> Count:
    """One pass."""
    sizes, cost, sums, pools, labels = rows.reduce(partial(_in_tiles, index, choice), add_each)
    pool = Pool._make(map(np.concatenate, zip(*pools, strict=True))) if pools else None
    return Count(sizes, cost, sums, pool, joined(labels))


def count_with_offers(rows: Rows, index: Prices, choice: Choice, limits: Limits) -> Count:
    """One pass, and another that offers the open places if the pool's options hide them.

    Copies of one row all have the same few options. Where they fill more clusters than that, the
    others could be filled only from afar, at prices that would then draw every row.
    """
    found = count(rows, index, choice)
    openings = limits.nearest(found.sizes) - found.sizes
    by_chance = np.abs(openings).max() < found.sizes.mean() / 2  # a sample's prices miss by less
    if found.pool is None or len(openings) <= FEW + 1 or by_chance:
        return found
    priced = found.pool.costs + index.prices[found.pool.options]
    spans = priced[:, -1] - priced[:, 0]
    tied = np.count_nonzero(spans <= _TIED * np.quantile(spans, 0.99))
    share = min(1.0, choice.rate) or 1.0  # a pool of near ties has them all
    if tied < share * found.sizes.mean():
        return found
    return count(rows, index, choice._replace(openings=openings.clip(0)))


def repriced(found: Count, prices: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """From a random pool: better prices, and the margins that pool as many rows near a tie."""
    assert found.pool is not None
    (_, options, costs, *_), n, k = found.pool, int(found.sizes.sum()), len(prices)
    m = len(options)
    # The true sizes, scaled to the pool, leave only the changes to its chance.
    sizes = np.diff(np.round(np.cumsum(found.sizes) * (m / n)), prepend=0).astype(np.int64)
    labels, _, prices = transport(options, costs, limits.scaled(m, n), sizes, prices)
    if m == n:
        return prices, np.full(k, np.inf)
    priced = costs + prices[options]
    priced[:, -1][(options[:, :-1] == options[:, -1:]).any(axis=1)] = np.inf  # a needless offer
    priced.sort(axis=1)
    margins, counts = priced[:, 1] - priced[:, 0], np.bincount(labels, minlength=k)
    order = np.argsort(margins)
    order = order[np.argsort(labels[order].astype(np.min_scalar_type(k)), kind="stable")]
    places = np.cumsum(counts) - counts + counts * m // n
    return prices, np.where(counts > 0, margins[order[places.clip(max=m - 1)]], 0)


class Settled(NamedTuple):
    moves: Moves
    sizes: np.ndarray
    cost: float
    labels: np.ndarray | None


def settle(rows: Rows, index: Prices, limits: Limits, margins: np.ndarray, seed: int) -> Settled:
    """Move rows until the limits hold: in one pass, unless those near a tie are too few."""
    choice = Choice(seed, margins=margins, labels=rows.keeps_labels)
    while True:
        first = choice.openings is None
        found = (
            count_with_offers(rows, index, choice, limits) if first else count(rows, index, choice)
        )
        sizes, cost, _, pool, labels = found
        moves = choice.moves
        if pool is not None:
            numbers, options, costs, places, masses = pool
            if first:
                chosen, sizes, _ = transport(options, costs, limits, sizes, index.prices)
            else:  # as few moves as will do
                priced, none = costs + index.prices[options], np.zeros(len(sizes))
                chosen, sizes, _ = transport(options, priced, limits, sizes, none)
            own = np.flatnonzero(chosen != options[:, 0])
            squares = costs[own] - np.square(places[own, None] - index.places[options[own]])
            taken = (options[own] == chosen[own, None]).argmax(axis=1)
            cost += float((squares[np.arange(len(own)), taken] - squares[:, 0]) @ masses[own])
            if labels is not None:
                labels[numbers[own]] = chosen[own]
            moved, to = np.r_[moves.rows, numbers[own]], np.r_[moves.labels, chosen[own]]
            order = np.argsort(moved)
            moves = Moves(moved[order], to[order])
        if not limits.breach(sizes):
            return Settled(moves, sizes, max(0.0, cost), labels)
        rate = pool_size(len(sizes)) / rows.n_rows
        openings = (limits.nearest(sizes) - sizes).clip(0)
        choice = Choice(choice.seed + 2, rate, None, moves, openings, labels=choice.labels)
