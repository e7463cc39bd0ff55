"""Lloyd's iteration (1982): assign rows to centres, move centres to means."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.kmeans.skipping import Assigner, Swept, sweep_sparse
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.sums import Sums
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows


class _State(NamedTuple):
    centers: np.ndarray
    plan: dict[str, Any]
    history: list[float]
    tallies: np.ndarray | None = None  # the sums without their pulls, once done
    ties: int = 1  # likewise

    @property
    def done(self) -> bool:
        return self.tallies is not None

    def report(self) -> Iteration:
        return Iteration(len(self.history), self.centers, self.history[-1])


def lloyd(
    rows: Rows,
    centers: np.ndarray,
    loop: Loop,
    max_iter: int,
    tol: float,
    *,
    spherical: bool = False,
    cells: Cells | None = None,
    hint: tuple[np.ndarray, float] | None = None,
) -> Clustering:
    """Iterate from `centers`; `max_iter=0` only measures. `hint` is for `Assigner.first_plan`.

    An empty cluster restarts at the farthest row, or is dropped if every row is on a centre.
    """
    k = len(centers)
    assigner = Assigner(rows, k, cells)
    # Unit rows that point the same way differ by rounding.
    same = (8 * float(np.finfo(rows.dtype).eps)) ** 2 if spherical else 0.0

    def step(state: _State) -> _State:
        sums, plan = loop.resuming(rows, (Swept, Sums), assigner.sums, state.centers, state.plan)
        cost, steps = sums.cost, len(state.history)
        history, empty = [*state.history, cost], sums.masses == 0
        if empty.any():
            far = farthest_rows(rows, state.centers, int(empty.sum()), same, cells)
            if not len(far.labels) or steps > max_iter + k:
                return _State(state.centers[~empty], {}, history)
            moved = state.centers.copy()
            if steps < max_iter:
                moved = means_of(state.centers, _without(far, state.centers, sums), spherical)
            moved[np.flatnonzero(empty)[: len(far.X)]] = far.X
            return _State(moved, plan, history)
        moved = means_of(state.centers, sums, spherical)
        slow = (
            steps > 0 and tol > 0 and sums.fall_in_cost(moved - state.centers).sum() <= tol * cost
        )
        if slow or steps >= max_iter or sums.within_rounding(state.centers, moved, spherical):
            return _State(state.centers, plan, history, sums.without_pulls(), assigner.ties)
        return _State(moved, plan, history)

    start = _State(centers, assigner.first_plan(*hint) if hint else {}, [])
    end = loop.run("lloyd", step, start, every_step=True)
    assert end.tallies is not None
    result = Clustering.of(end.centers, Sums(end.tallies, 0).tally(end.ties), assigner.labels())
    n_iter = min(len(end.history), max_iter)
    return result._replace(n_iter=n_iter, history=end.history)


def _sums_in(indexes: list[Euclidean], chunk: Chunk) -> tuple[Sums, ...]:
    def of(part: Chunk) -> tuple[Sums, ...]:
        return tuple(index.search(part.X, part.weights, sums=True).sums for index in indexes)

    tiles = chunk.tiles(max(1024, (1 << 16) // chunk.X.shape[1]))  # each is fetched only once
    return reduce(add_each, map(of, tiles))


def sums_of_each(rows: Rows, sets: list[np.ndarray]) -> list[Sums]:
    """One pass for several sets of centres."""
    indexes = [Euclidean(centers, rows.dtype) for centers in sets]
    if rows.origin.is_sparse:
        return [own.sums for own in sweep_sparse(rows, indexes, False)]
    return list(rows.reduce(partial(_sums_in, indexes), add_each))


def as_centers(X: Any) -> np.ndarray:
    """A few rows that are to be centres, which are dense even if the rows are not."""
    return X.toarray() if isinstance(X, SparseRows) else X


def means_of(centers: np.ndarray, sums: Sums, spherical: bool = False) -> np.ndarray:
    means = sums.means(centers)
    return on_sphere(means, centers, out=means) if spherical else means


def on_sphere(means: np.ndarray, fallback: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Unit vectors; where the rows cancel out, any direction is as good as the `fallback`."""
    units = np.empty(means.shape, fallback.dtype) if out is None else out
    step = max(1, (1 << 16) // means.shape[1])  # so that wide centres need no further tables
    for own in (slice(first, first + step) for first in range(0, len(means), step)):
        lengths = np.linalg.norm(means[own], axis=1, keepdims=True)
        units[own] = np.divide(means[own], lengths, out=fallback[own].copy(), where=lengths > 1e-12)
    return units


class _Far(NamedTuple):
    distances: np.ndarray
    X: np.ndarray
    weights: np.ndarray
    labels: np.ndarray


def _farthest(count: int, floor: float, *parts: _Far) -> _Far:
    """Rows at the `count` largest distances, the first at each, so that none is repeated."""
    far = _Far(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
    values, first = np.unique(-far.distances, return_index=True)
    return _Far(*(column[first[-values > floor][:count]] for column in far))


def _farthest_in(index: Euclidean, count: int, floor: float, chunk: Chunk) -> _Far:
    found, weights = index.search(chunk.X, distances=1), chunk.masses()
    return _farthest(
        count, floor, _Far(found.first * (weights > 0), chunk.X, weights, found.labels)
    )


def farthest_rows(
    rows: Rows, centers: np.ndarray, count: int, floor: float, cells: Cells | None = None
) -> _Far:
    function = partial(_farthest_in, Euclidean(centers, rows.dtype, cells), count, floor)
    far = rows.reduce(function, partial(_farthest, count, floor))
    return far._replace(X=as_centers(far.X))


def _without(far: _Far, centers: np.ndarray, sums: Sums) -> Sums:
    """The sums once the far rows have left to reseed the empty clusters."""
    rest = sums.copy()
    np.subtract.at(rest.pulls, far.labels, far.weights[:, None] * (far.X - centers[far.labels]))
    np.subtract.at(rest.masses, far.labels, far.weights)
    rest.clear(rest.masses < 1e-12 * sums.masses)
    return rest
