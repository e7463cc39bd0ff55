"""Lloyd's iteration (1982): assign rows to centres, move centres to means."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.rows import Rows
from streamcluster.engine.skipping import Assigner, fall_in_cost, sweep
from streamcluster.kernels.nearest import COST, COUNT, MASS, TIES, nearest
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.sources.base import Chunk


class Clustering(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray  # rows nearest each centre
    masses: np.ndarray  # and their weight
    cost: float  # of exactly these centres
    n_iter: int
    history: list[float]  # the cost at each iteration
    labels: np.ndarray | None  # if they were kept
    tied: bool = False  # whether some row is equally near two centres
    spherical: bool = False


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
    """Iterate from `centers`, at least once. `hint` is for `Assigner.first_plan`.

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
    sizes = end.tallies[:, COUNT].astype(np.int64)
    tied = bool(end.tallies[:, TIES].any())
    n_iter = min(len(end.history), max_iter)
    return Clustering(
        end.centers,
        sizes,
        end.tallies[:, MASS].copy(),
        end.history[-1],
        n_iter,
        end.history,
        assigner.labels(),
        tied,
        spherical,
    )


def _within_rounding(
    before: np.ndarray, after: np.ndarray, sums: np.ndarray, spherical: bool
) -> bool:
    radii = np.sqrt(np.abs(sums[:, COST, None]) / sums[:, MASS, None])
    rounding = 2 * np.abs(np.spacing(after)) + 1e-13 * radii + (4e-16 if spherical else 0)
    return bool((np.abs(after - before) <= rounding).all())


def means_of(centers: np.ndarray, sums: np.ndarray, spherical: bool = False) -> np.ndarray:
    mass = sums[:, MASS, None]
    means = centers + sums[:, : centers.shape[1]] / np.where(mass > 0, mass, np.inf)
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


def by_falling_size(rows: Rows, result: Clustering) -> Clustering:
    """Renumber the clusters, largest first."""
    order = np.argsort(-result.sizes, kind="stable")
    if (order == np.arange(len(order))).all():
        return result
    centers, sizes, masses = (values[order] for values in result[:3])
    labels = result.labels
    if result.tied:  # ties go to the lower number, which may now be the other centre
        swept = sweep(rows, centers, labels is not None)
        sizes = swept.sums[:, COUNT].astype(np.int64)
        masses = swept.sums[:, MASS].copy()
        labels = np.concatenate(swept.labels) if swept.labels else None
    elif labels is not None:
        labels = np.argsort(order).astype(np.int32).take(labels)
    return result._replace(centers=centers, sizes=sizes, masses=masses, labels=labels)
