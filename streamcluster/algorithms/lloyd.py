"""Lloyd's iteration (1982): assign rows to centres, move centres to means."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering, joined
from streamcluster.algorithms.skipping import Assigner, fall_in_cost, sweep
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.passes import add_each
from streamcluster.engine.rows import Rows
from streamcluster.kernels.means import GRAIN, moved_centers
from streamcluster.kernels.nearest import COST, COUNT, MASS, nearest
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.sources.base import Chunk


class _State(NamedTuple):
    centers: np.ndarray
    plan: dict[str, Any]
    history: list[float]
    tallies: np.ndarray | None = None  # the last columns of the sums, once done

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
    keep_labels: bool = False,
    hint: tuple[np.ndarray, float] | None = None,
) -> Clustering:
    """Iterate from `centers`; `max_iter=0` only measures. `hint` is for `Assigner.first_plan`.

    An empty cluster restarts at the farthest row, or is dropped if every row is on a centre.
    """
    k = len(centers)
    assigner = Assigner(rows, k, keep_labels)
    # Unit rows that point the same way differ by rounding.
    same = (8 * float(np.finfo(rows.dtype).eps)) ** 2 if spherical else 0.0

    def step(state: _State) -> _State:
        sums, plan = assigner.sums(state.centers, state.plan)
        cost, steps = max(0.0, float(sums[:, COST].sum())), len(state.history)
        history, empty = [*state.history, cost], sums[:, MASS] == 0
        if empty.any():
            far = farthest_rows(rows, state.centers, int(empty.sum()), same)
            if not len(far.labels) or steps > max_iter + k:
                return _State(state.centers[~empty], {}, history)
            moved = state.centers.copy()
            if steps < max_iter:
                moved = means_of(state.centers, _without(far, state.centers, sums), spherical)
            moved[np.flatnonzero(empty)[: len(far.X)]] = far.X
            return _State(moved, plan, history)
        moved = means_of(state.centers, sums, spherical)
        slow = (
            steps > 0 and tol > 0 and fall_in_cost(sums, moved - state.centers).sum() <= tol * cost
        )
        if slow or steps >= max_iter or _within_rounding(state.centers, moved, sums, spherical):
            return _State(state.centers, plan, history, sums[:, COUNT:].copy())
        return _State(moved, plan, history)

    start = _State(centers, assigner.first_plan(*hint) if hint else {}, [])
    end = loop.run("lloyd", step, start, every_step=True)
    assert end.tallies is not None
    result = Clustering.of(end.centers, end.tallies, assigner.labels())
    n_iter = min(len(end.history), max_iter)
    return result._replace(n_iter=n_iter, history=end.history, spherical=spherical)


def measure(rows: Rows, centers: np.ndarray) -> Clustering:
    """One pass: the sizes, cost and labels of finished centres."""
    swept = sweep(rows, centers, rows.can_hold_labels)
    return Clustering.of(centers, swept.sums, joined(swept.labels))


def _sums_in(panels: list[Panel], chunk: Chunk) -> tuple[np.ndarray, ...]:
    def of(part: Chunk) -> tuple[np.ndarray, ...]:
        return tuple(nearest(part.X, panel, part.weights, sums=True).sums for panel in panels)

    tiles = chunk.tiles(max(1024, (1 << 16) // chunk.X.shape[1]))  # each stays in the cache
    return reduce(add_each, map(of, tiles))


def sums_of_each(rows: Rows, sets: list[np.ndarray]) -> list[np.ndarray]:
    """One pass for several sets of centres."""
    panels = [pack(centers, rows.dtype) for centers in sets]
    return list(rows.reduce(partial(_sums_in, panels), add_each))


def _within_rounding(
    before: np.ndarray, after: np.ndarray, sums: np.ndarray, spherical: bool
) -> bool:
    radii = np.sqrt(np.abs(sums[:, COST, None]) / sums[:, MASS, None])
    rounding = 2 * np.abs(np.spacing(after)) + 4 * GRAIN * radii + (4e-16 if spherical else 0)
    return bool((np.abs(after - before) <= rounding).all())


def means_of(centers: np.ndarray, sums: np.ndarray, spherical: bool = False) -> np.ndarray:
    means = moved_centers(centers, sums, sums[:, MASS])
    return on_sphere(means, centers) if spherical else means


def on_sphere(means: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Unit vectors; where the rows cancel out, any direction is as good as the `fallback`."""
    lengths = np.linalg.norm(means, axis=1, keepdims=True)
    return np.divide(means, lengths, out=fallback.copy(), where=lengths > 1e-12)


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


def _farthest_in(panel: Panel, count: int, floor: float, chunk: Chunk) -> _Far:
    found, weights = nearest(chunk.X, panel, distances=1), chunk.masses()
    return _farthest(
        count, floor, _Far(found.first * (weights > 0), chunk.X, weights, found.labels)
    )


def farthest_rows(rows: Rows, centers: np.ndarray, count: int, floor: float) -> _Far:
    function = partial(_farthest_in, pack(centers, rows.dtype), count, floor)
    return rows.reduce(function, partial(_farthest, count, floor))


def _without(far: _Far, centers: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The sums once the far rows have left to reseed the empty clusters."""
    rest = sums.copy()
    np.subtract.at(
        rest[:, : centers.shape[1]],
        far.labels,
        far.weights[:, None] * (far.X - centers[far.labels]),
    )
    np.subtract.at(rest[:, MASS], far.labels, far.weights)
    rest[rest[:, MASS] < 1e-12 * sums[:, MASS]] = 0
    return rest
