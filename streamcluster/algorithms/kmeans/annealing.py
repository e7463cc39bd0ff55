"""Mini-batch k-means (Sculley 2010) with fading masses and an annealed step.

Each centre is the mean of the rows it has won, older batches fading. While they fade quickly the
centres jitter out of poor optima; as the fading slows to nothing they settle. Centres that would
hardly be missed are revived by splitting others. Both ideas are from e-means (Bessa et al. 2026).
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import on_sphere
from streamcluster.algorithms.kmeans.plan import Plan
from streamcluster.engine.batches import Block, Schedule, Step, draw_batches
from streamcluster.engine.loop import Loop
from streamcluster.engine.passes import add_each
from streamcluster.engine.pieces import in_slices, sum_in_pieces
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import MANY_VALUES, Euclidean
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.rowwise import blended
from streamcluster.sources.base import Chunk

_MOST_FADE = 0.5  # the share of its mass that a centre forgets in each of the first batches
_MEMORY = 10  # rows that it remembers at least; with fewer, it jitters more than it searches
_RATE = 0.2  # at which a batch revises what is known of a centre's loss and split
_BELIEVED = 0.7  # of a split's gain among thousands, where the best are mostly lucky
_UNSEEN = 0.3  # of its loss on the few rows that placed it, which a centre has on other rows
_OVERSHOOT = 1.2  # stepping a little past the mean speeds up slow drifts
_REVIVING = 0.8  # the share of the steps in which centres are revived; the rest let them settle


def _assigned(index: Euclidean, examined: bool, block: Block, own: slice) -> tuple[np.ndarray, ...]:
    """Some rows' labels and, if asked, what each would add to the cost without its centre."""
    probes = None if block.notes is None else block.notes[own]
    found = index.search(block.X, rows=block.positions[own], distances=2 * examined, probes=probes)
    margins = np.minimum(found.second - found.first, 1e290)
    return found.labels, margins * block.weights[own] if examined else margins


def _assigned_on_cores(index: Euclidean, examined: bool, block: Block) -> tuple[np.ndarray, ...]:
    """As `_assigned`, for the whole block."""
    index.prepare(block.X)
    each = partial(_assigned, index, examined, block)
    found = in_slices(each, len(block.positions), index.work_a_row)
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def survey_batch(
    index: Euclidean, blocks: Iterable[Block], axes: np.ndarray | None = None
) -> tuple[Any, ...]:
    """A batch's rows and sums. With `axes`, also each centre's loss and the pull on its axis."""
    (k, d), examined = index.centers.shape, axes is not None

    def empty() -> tuple[Any, ...]:
        return Sums.zeros(k, d), np.zeros(k * examined), np.zeros((k * examined, d))

    def alone(block: Block, own: slice) -> tuple[Any, ...]:
        labels, margins = _assigned(index, examined, block, own)
        sums, losses, sides = empty()
        index.add(block.X, block.positions[own], block.weights[own], labels, sums, axes, sides)
        return sums, np.bincount(labels, margins, k) if examined else losses, sides

    def add(block: Block, labels: np.ndarray, clusters: slice) -> None:
        own = np.flatnonzero((labels >= clusters.start) & (labels < clusters.stop))
        own = own[np.argsort(labels[own].astype(np.uint16), kind="stable")]  # a radix sort
        index.add(block.X, block.positions[own], block.weights[own], labels[own], sums, axes, sides)

    n_rows, (sums, losses, sides) = 0, empty()
    for block in blocks:
        n = len(block.positions)
        n_rows += n
        if not index.is_large:
            totals = sum_in_pieces(partial(alone, block), n, d, k)
            sums, losses, sides = add_each((sums, losses, sides), totals)
            continue
        # One table for all cores: each searches some rows, and then adds up some clusters.
        labels, margins = _assigned_on_cores(index, examined, block)
        in_slices(partial(add, block, labels), k, 100 * d * n // k)
        losses = losses + np.bincount(labels, margins, k) if examined else losses
    return n_rows, sums, losses, sides


def absorb(
    centers: np.ndarray,
    masses: np.ndarray,
    sums: Sums,
    keep: float,
    spherical: bool,
    step: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """One update, in which the share `keep` of each centre's mass stays."""
    masses = masses * keep + sums.masses
    moved = sums.means(centers, masses / step)
    return on_sphere(moved, centers) if spherical else moved, masses


class _State(NamedTuple):
    centers: np.ndarray
    masses: np.ndarray
    # Moving averages for one batch: the mass that a centre wins, the rise in cost without it, and
    # the pull of its rows to the two sides of a plane, which turns towards the best split.
    usual: np.ndarray
    losses: np.ndarray
    axes: np.ndarray
    batch: int = 0
    done: bool = False


def _revive(state: _State, believed: float) -> None:
    """Move centres, in place, from where they are least missed to where a split gains most."""
    centers, masses, usual, losses, axes = state[:5]
    gains = np.einsum("ij,ij->i", axes, axes, dtype=np.float64) / np.where(usual > 0, usual, np.inf)
    half = len(centers) // 2
    gone = np.argsort(losses, kind="stable")[:half]
    donors = np.argsort(-gains, kind="stable")[:half]
    worth = gains[donors] * believed > losses[gone]
    worth &= ~np.isin(donors, gone[worth])
    gone, donors = gone[worth], donors[worth]

    apart = axes[donors] / usual[donors, None]
    centers[gone] = centers[donors] + apart
    centers[donors] -= apart
    for values in (masses, usual):
        values[gone] = values[donors] = values[donors] / 2
    losses[gone] = losses[donors] = np.maximum(
        losses[donors] / 2 + gains[donors], np.median(losses)
    )
    axes[gone] = axes[donors] = 1e-6 * np.roll(axes[donors], 1, axis=1)


class Annealing(NamedTuple):
    """The steps of one run. They travel to the workers, so they hold no state."""

    n_steps: int
    fade: float
    dtype: np.dtype
    spherical: bool
    cells: Cells | None

    def _examines(self, state: _State) -> bool:
        """Whether a batch is examined for revivals: some fifty times in all are enough."""
        t = state.batch
        return len(state.centers) > 1 and t < _REVIVING * self.n_steps and t % self._period == 0

    @property
    def _period(self) -> int:
        return max(1, self.n_steps // 50)

    def survey(self, state: _State, blocks: Iterable[Block]) -> tuple[Any, ...]:
        index = Euclidean(state.centers, self.dtype, self.cells)
        return survey_batch(index, blocks, state.axes if self._examines(state) else None)

    def update(self, state: _State, totals: tuple[Any, ...]) -> _State:
        (n_rows, sums, losses, sides), t = totals, state.batch
        fade = self.fade * (0.525 + 0.475 * math.cos(math.pi * t / self.n_steps))
        moved = absorb(state.centers, state.masses, sums, 1 - fade, self.spherical, _OVERSHOOT)
        if not self._examines(state):
            return _State(*moved, *state[2:5], t + 1)
        # A centre is judged only as fast as rows were due to it, which protects small clusters.
        due = n_rows * state.usual / (sums.masses.sum() or 1)
        rate = np.where(due > 0, np.minimum(_RATE, due / 2), 1)
        usual = state.usual + rate * (sums.masses - state.usual)
        losses = state.losses + rate * (losses - state.losses)
        after = _State(*moved, usual, losses, blended(state.axes, sides, rate), t + 1)
        if t // self._period % 3 == 2:
            _revive(after, 1.0 if self.cells is None else _BELIEVED)
        return after

    def finish(self, state: _State, totals: tuple[Any, ...]) -> _State:
        """Plain means of all that was drawn."""
        moved = absorb(state.centers.astype(np.float64), state.masses, totals[1], 0, self.spherical)
        return _State(*moved, *state[2:4], np.empty(0), state.batch + 1, done=True)


def anneal(
    rows: Rows,
    centers: np.ndarray,
    sample: Chunk | None,
    plan: Plan,
    loop: Loop,
    spherical: bool,
    cells: Cells | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One pass draws the batches. Returns the centres, and their masses among the drawn rows.

    A weighted `sample` vouches for small clusters.
    """
    schedule = Schedule.of(rows.n_rows, plan.batch_size, plan.n_batches, loop.stream("batches"))
    fade = min(_MOST_FADE, max(0.1, schedule.size / len(centers) / _MEMORY))
    run, drawn = (
        Annealing(plan.n_steps, fade, rows.dtype, spherical, cells),
        range(schedule.n_batches),
    )
    steps = [Step(drawn[t % len(drawn) :][:1], run.survey, run.update) for t in range(plan.n_steps)]
    steps.append(Step(drawn[-plan.n_final :], run.survey, run.finish))
    with ExitStack() as stack:
        batches: Any = None

        def step(state: _State) -> _State:
            nonlocal batches
            if batches is None:  # not if a checkpoint has the end
                work = Euclidean(state.centers, rows.dtype, cells).work_a_row
                drawing = draw_batches(rows, schedule, cells.probes if cells else None, work)
                batches = stack.enter_context(drawing)
            if not state.batch:
                state = _start(state.centers, sample, schedule.stretch, run, loop)
            listener.get().rows(state.batch, len(steps))
            left = steps[state.batch :] or steps[-1:]  # a checkpoint of format 1 had more steps
            return batches.run(state, left[: batches.steps_at_once(len(steps))])

        unset = np.empty(0)
        end = loop.run("mini-batches", step, _State(centers, unset, unset, unset, unset))
    return end.centers, end.masses


def _start(
    centers: np.ndarray, sample: Chunk | None, per_epoch: int, run: Annealing, loop: Loop
) -> _State:
    usual = losses = np.zeros(len(centers))
    if sample is not None:
        everything = Block(sample.X, np.arange(len(sample.X)), sample.masses(), None)
        index = Euclidean(centers.astype(run.dtype), run.dtype, run.cells)
        labels, margins = _assigned_on_cores(index, True, everything)
        usual, losses = (
            np.bincount(labels, own, len(centers)) / per_epoch for own in (sample.masses(), margins)
        )
    losses = losses * (1 if run.cells is None else _UNSEEN)
    # Wide tables are kept in the rows' own precision, which halves what each step moves.
    dtype = run.dtype if centers.size >= MANY_VALUES else np.float64
    axes = 1e-30 * loop.rng("axes").standard_normal(centers.shape, dtype)
    return _State(centers.astype(dtype), usual / run.fade, usual, losses, axes)
