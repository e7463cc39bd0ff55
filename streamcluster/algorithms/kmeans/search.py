"""Local search for k-means on rows in memory, after Fritzke's breathing k-means (2020).

A cycle splits the clusters that gain most from it, lets the centres settle, removes as many of
those that would be missed least, and is kept if the cost fell.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.groups import ROUNDING
from streamcluster.algorithms.kmeans.lloyd import as_centers, lloyd, means_of
from streamcluster.algorithms.kmeans.skipping import sweep
from streamcluster.engine.loop import Loop
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows, search_work
from streamcluster.indexes.euclidean import Euclidean, nearest_few
from streamcluster.indexes.sparse import sum_beyond_planes
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.halves import sum_beyond
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows

_SETTLED = 3e-4  # the relative fall in cost at which centres count as settled
_WORTH_OVERDRAWING = 3e-3  # a cycle that gains this share has found a misplaced centre: go on
_FEW_DIFFERENCES = 50_000  # which NumPy takes sooner than an index is laid out
_HOPELESS = 0.1  # the best split's gain, over the least loss of a centre, below which none moves


def pass_work(n: int, d: int, k: int) -> float:
    """What a pass costs, in multiply-adds, counting the overhead of the call."""
    return search_work(n, d, k) + 6e6


class Census(NamedTuple):
    """What some centres make of the rows."""

    centers: np.ndarray
    sums: Sums
    losses: np.ndarray  # the rise in cost if a centre's rows went to their second nearest
    labels: np.ndarray
    distances: np.ndarray


def _count(index: Euclidean, chunk: Chunk) -> tuple[Sums, np.ndarray, list, list]:
    found = index.search(chunk.X, chunk.weights, distances=2, sums=True)
    margins = np.clip(found.second - found.first, 0, 1e290) * chunk.masses()
    losses = np.bincount(found.labels, margins, index.n_clusters)
    return found.sums, losses, [found.labels], [found.first]


def take_census(rows: Rows, centers: np.ndarray) -> Census:
    sums, losses, *by_row = rows.reduce(partial(_count, Euclidean(centers, rows.dtype)), add_each)
    return Census(centers, sums, losses, *map(np.concatenate, by_row))


def _beyond(labels: np.ndarray, normals: np.ndarray, points: np.ndarray, chunk: Chunk) -> tuple:
    own = labels[chunk.start : chunk.start + len(chunk.X)]
    add = sum_beyond_planes if isinstance(chunk.X, SparseRows) else sum_beyond
    return add(chunk.X, chunk.masses(), own, normals, points)


def by_cost(rows: Rows, census: Census, rng: np.random.Generator) -> np.ndarray:
    """Keys, of which a row has the highest in its cluster with its share of that one's cost."""
    return rows.whole().masses() * census.distances / rng.exponential(size=rows.n_rows)


def best_splits(
    rows: Rows, census: Census, keys: np.ndarray, offset: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cluster's two halves and the fall in cost, by a few steps of 2-means inside it.

    The first plane faces the cluster's row of highest key, `offset` of the way there from the mean.
    """
    sample, k = rows.whole(), len(census.centers)
    means, mass = means_of(census.centers, census.sums), census.sums.masses[:, None]
    highest, drawn = np.zeros(k), np.zeros(k, np.intp)
    np.maximum.at(highest, census.labels, keys)
    winners = np.flatnonzero(keys == highest[census.labels])
    drawn[census.labels[winners]] = winners
    far, near = as_centers(sample.X[drawn]), means
    middle = means + offset * (far - means)
    for _ in range(3):
        pulls, beyond = rows.reduce(partial(_beyond, census.labels, far - near, middle), add_each)
        beyond = beyond[:, None]
        rest = mass - beyond
        proper = (beyond > 0) & (rest > 1e-9 * mass)
        pull = (pulls - beyond * means) * proper
        far = means + pull / np.where(proper, beyond, 1)
        near = means - pull / np.where(proper, rest, 1)
        middle = (far + near) / 2
    gains = beyond * rest / np.where(proper, mass, 1) * np.square(far - near)
    return near, far, gains.sum(axis=1)


def split(census: Census, near: np.ndarray, far: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The means, with each `chosen` one replaced by its halves."""
    grown = np.concatenate([means_of(census.centers, census.sums), far[chosen]])
    grown[chosen] = near[chosen]
    return grown


def cheapest_merges(centers: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centre's nearest other, and Ward's rise in cost if the two became one."""
    k = len(centers)
    if k * centers.size <= _FEW_DIFFERENCES:
        table = np.square(centers[:, None] - centers).sum(axis=2)
        np.fill_diagonal(table, np.inf if k > 1 else 0)
        other, squares = table.argmin(axis=1), table.min(axis=1)
    else:
        labels, both = nearest_few(centers, centers, 2)
        second = (labels[:, 0] == np.arange(k)) & (k > 1)  # a copy may come before the centre
        other, squares = np.where(second, labels[:, 1], labels[:, 0]), both[:, int(k > 1)]
    joint = mass * (mass[other] / np.maximum(mass + mass[other], 1e-300))
    return other, joint * squares


def joint_mean(means: np.ndarray, mass: np.ndarray, kept: int, gone: int) -> np.ndarray:
    """Of two clusters that become one."""
    return means[kept] + (means[gone] - means[kept]) * (mass[gone] / (mass[gone] + mass[kept]))


def shed(census: Census, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The means, and which `count` of them to drop. The nearest to a dropped one is spared."""
    means, mass = means_of(census.centers, census.sums), census.sums.masses
    other, merges = cheapest_merges(means, mass)
    order = np.argsort(np.minimum(merges, census.losses), kind="stable").tolist()
    dropped: dict[int, None] = {}
    spared = set()
    for j in order:
        partner = int(other[j])
        if j not in spared and partner not in dropped:
            dropped[j] = None
            spared.add(partner)
            if 0 < merges[j] < census.losses[j]:
                means[partner] = joint_mean(means, mass, partner, j)
            if len(dropped) == count:
                break
    return means, np.array([*dropped, *(j for j in order if j not in dropped)][:count])


class _Breath(NamedTuple):
    centers: np.ndarray
    cost: float
    depth: int  # centres moved in a cycle
    passes: float  # that are left
    cycle: int = 0
    done: bool = False


def local_search(rows: Rows, centers: np.ndarray, loop: Loop, work: float) -> np.ndarray:
    """Better centres. `work` is in `pass_work`; cycles that gain much may overdraw it."""
    k, quiet = len(centers), loop.inner("settling")
    allowed = work / pass_work(rows.n_rows, rows.n_features, k)
    most_steps = int(np.clip(allowed / 10, 2, 30))
    grown_steps = min(3, most_steps - 1)

    def step(state: _Breath) -> _Breath:
        if not state.cycle:
            first = lloyd(rows, state.centers, quiet, most_steps, _SETTLED)
            hopeless = first.cost == 0 or len(first.centers) < max(2, k)
            return _Breath(
                first.centers, first.cost, state.depth, allowed - first.n_iter, 1, hopeless
            )
        census = take_census(rows, state.centers)
        near, far, gains = best_splits(
            rows, census, by_cost(rows, census, loop.rng(f"cycle {state.cycle}"))
        )
        merges = cheapest_merges(census.centers, census.sums.masses)[1]
        if gains.max() < _HOPELESS * np.minimum(merges, census.losses).min():
            return state._replace(done=True)
        rng = loop.rng(f"pick {state.cycle}")
        chosen = np.argsort(-gains * rng.uniform(0.7, 1, k), kind="stable")[: state.depth]
        grown = split(census, near, far, chosen)
        for _ in range(grown_steps - 1):
            grown = means_of(grown, sweep(rows, grown, False).sums)
        means, dropped = shed(take_census(rows, grown), len(chosen))
        result = lloyd(rows, np.delete(means, dropped, axis=0), quiet, most_steps, _SETTLED)
        gain = 1 - result.cost / state.cost if len(result.centers) == k else 0
        passes = state.passes - result.n_iter - 3 - grown_steps
        depth = state.depth if gain > _SETTLED * 2 else state.depth - max(1, (state.depth - 4) // 2)
        done = (
            depth == 0
            or result.cost == 0
            or (passes < 0 and (gain < _WORTH_OVERDRAWING or passes < -200))
        )
        best = result if gain > ROUNDING else state
        return _Breath(best.centers, best.cost, depth, passes, state.cycle + 1, done)

    depth = max(min(5, k), k // 8)
    end = loop.run("local search", step, _Breath(centers, np.inf, depth, allowed))
    if allowed <= 30:
        return end.centers
    return lloyd(rows, end.centers, quiet, int(allowed / 3), 1e-5).centers
