"""Mini-batch k-means (Sculley 2010) with fading masses and an annealed step.

Each centre is the mean of the rows it has won, older batches fading. While they fade quickly the
centres jitter out of poor optima; as the fading slows to nothing they settle. Centres that would
hardly be missed are revived by splitting others. Both ideas are from e-means (Bessa et al. 2026).
"""

import math
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.batches import Batches
from streamcluster.algorithms.lloyd import on_sphere
from streamcluster.algorithms.pieces import held, sum_in_pieces
from streamcluster.algorithms.search import take_census
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.kernels.halves import sum_beyond
from streamcluster.kernels.means import moved_centers
from streamcluster.kernels.nearest import MASS, nearest
from streamcluster.kernels.tiles import pack
from streamcluster.sources.base import Chunk

_FADE = 0.5  # the share of its mass that a centre forgets in each of the first batches
_OVERSHOOT = 1.2  # stepping a little past the mean speeds up slow drifts


def default_batch_size(k: int, draws: float = 0) -> int:
    """Small batches find better centres. Annealing needs 24; more than 128 only add overhead."""
    return int(max(min(8 * k, draws / 24 or np.inf), 1024, draws / 128))


def survey_batch(
    block: Chunk, positions: np.ndarray, centers: np.ndarray, axes: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """A batch's sums. With `axes`, also each centre's loss and the pull on its axis."""
    (k, d), panel = centers.shape, pack(centers, block.X.dtype)
    if axes is not None:
        normals = np.zeros_like(panel.centers)
        normals[:, :d] = axes
        offsets = np.einsum("ij,ij->i", normals, panel.centers)

    def measure(part: np.ndarray) -> tuple[np.ndarray, ...]:
        weights = np.ones(len(part)) if block.weights is None else block.weights[part]
        found = nearest(
            block.X, panel, weights, rows=part, sums=True, distances=2 * (axes is not None)
        )
        if axes is None:
            return (found.sums,)
        pulls, masses = np.zeros_like(normals), np.zeros(k)
        sum_beyond(block.X, part, weights, found.labels, normals, offsets, pulls, masses)
        return (
            found.sums,
            np.bincount(found.labels, (found.second - found.first) * weights, k),
            pulls,
            masses,
        )

    sums, *rest = sum_in_pieces(measure, positions, d, k)
    if not rest:
        return (sums,)
    losses, pulls, beyond = rest
    return sums, losses, 2 * (pulls[:, :d] - beyond[:, None] * centers) - sums[:, :d]


def absorb(
    centers: np.ndarray,
    masses: np.ndarray,
    sums: np.ndarray,
    keep: float,
    spherical: bool,
    step: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """One update, in which the share `keep` of each centre's mass stays."""
    masses = masses * keep + sums[:, MASS]
    moved = moved_centers(centers, sums, masses / step)
    return on_sphere(moved, centers) if spherical else moved, masses


class _Annealing(NamedTuple):
    centers: np.ndarray
    masses: np.ndarray
    # Moving averages for one batch: the mass that a centre wins, the rise in cost without it, and
    # the pull of its rows to the two sides of a plane, which turns towards the best split.
    usual: np.ndarray
    losses: np.ndarray
    axes: np.ndarray
    batch: int = 0
    done: bool = False


def _revive(state: _Annealing) -> None:
    """Move centres, in place, from where they are least missed to where a split gains most."""
    centers, masses, usual, losses, axes = state[:5]
    gains = np.einsum("ij,ij->i", axes, axes) / np.where(usual > 0, usual, np.inf)
    half = len(centers) // 2
    gone = np.argsort(losses, kind="stable")[:half]
    donors = np.argsort(-gains, kind="stable")[:half]
    worth = gains[donors] > losses[gone]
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


def anneal(
    rows: Rows,
    centers: np.ndarray,
    sample: Chunk | None,
    loop: Loop,
    size: int,
    count: int,
    spherical: bool,
) -> np.ndarray:
    """`count` batches of up to `size` rows. A weighted `sample` vouches for rare clusters."""
    batches, k = Batches(rows, size, count, loop.rng), len(centers)
    period = max(1, count // 50)  # how often a batch is examined for revivals

    def step(state: _Annealing) -> _Annealing:
        t, (block, positions) = state.batch, batches[state.batch]
        watching = k > 1 and t < 0.8 * count and t % period == 0
        sums, *seen = survey_batch(
            block, positions, state.centers, state.axes if watching else None
        )
        fade = _FADE * (0.525 + 0.475 * math.cos(math.pi * t / count))
        moved = absorb(state.centers, state.masses, sums, 1 - fade, spherical, _OVERSHOOT)
        if not watching:
            return _Annealing(*moved, *state[2:5], t + 1, t + 1 == count)
        # A centre is judged only as fast as rows were due to it, which protects rare clusters.
        due = len(positions) * state.usual / (sums[:, MASS].sum() or 1)
        rate = np.where(due > 0, np.minimum(0.2, due / 2), 1)
        usual = state.usual + rate * (sums[:, MASS] - state.usual)
        losses = state.losses + rate * (seen[0] - state.losses)
        axes = state.axes + rate[:, None] * (seen[1] - state.axes)
        after = _Annealing(*moved, usual, losses, axes, t + 1, t + 1 == count)
        if t // period % 3 == 2:
            _revive(after)
        return after

    usual = losses = np.zeros(k)
    if sample is not None:
        census = take_census(held(sample, k), centers)
        usual, losses = census.sums[:, MASS] / batches.per_epoch, census.losses / batches.per_epoch
    axes = 1e-100 * loop.rng("axes").standard_normal(centers.shape)
    start = _Annealing(centers, usual / _FADE, usual, losses, axes)
    return loop.run("mini-batches", step, start).centers
