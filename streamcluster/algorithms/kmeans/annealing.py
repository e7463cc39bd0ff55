"""Mini-batch k-means (Sculley 2010) with fading masses and an annealed step.

Each centre is the mean of the rows it has won, older batches fading. While they fade quickly the
centres jitter out of poor optima; as the fading slows to nothing they settle. Centres that would
hardly be missed are revived by splitting others. Both ideas are from e-means (Bessa et al. 2026).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import on_sphere
from streamcluster.algorithms.kmeans.search import take_census
from streamcluster.engine.batches import Batches
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held, sum_in_pieces
from streamcluster.engine.rows import Rows
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.halves import sum_beyond
from streamcluster.sources.base import Chunk

_FADE = 0.5  # the share of its mass that a centre forgets in each of the first batches
_OVERSHOOT = 1.2  # stepping a little past the mean speeds up slow drifts


def survey_batch(
    block: Chunk, positions: np.ndarray, centers: np.ndarray, axes: np.ndarray | None = None
) -> tuple[Any, ...]:
    """A batch's sums. With `axes`, also each centre's loss and the pull on its axis."""
    (k, d), index = centers.shape, Euclidean(centers, block.X.dtype)

    def of(part: np.ndarray) -> tuple[Any, ...]:
        weights = np.ones(len(part)) if block.weights is None else block.weights[part]
        found = index.search(
            block.X, weights, rows=part, sums=True, distances=2 * (axes is not None)
        )
        if axes is None:
            return (found.sums,)
        losses = np.bincount(found.labels, (found.second - found.first) * weights, k)
        return found.sums, losses, *sum_beyond(block.X, part, weights, found.labels, axes, centers)

    sums, *rest = sum_in_pieces(of, positions, d, k)
    if not rest:
        return (sums,)
    losses, pulls, beyond = rest
    return sums, losses, 2 * (pulls - beyond[:, None] * centers) - sums.pulls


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
    """`count` batches of up to `size` rows. A weighted `sample` vouches for small clusters."""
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
        # A centre is judged only as fast as rows were due to it, which protects small clusters.
        due = len(positions) * state.usual / (sums.masses.sum() or 1)
        rate = np.where(due > 0, np.minimum(0.2, due / 2), 1)
        usual = state.usual + rate * (sums.masses - state.usual)
        losses = state.losses + rate * (seen[0] - state.losses)
        axes = state.axes + rate[:, None] * (seen[1] - state.axes)
        after = _Annealing(*moved, usual, losses, axes, t + 1, t + 1 == count)
        if t // period % 3 == 2:
            _revive(after)
        return after

    usual = losses = np.zeros(k)
    if sample is not None:
        census = take_census(held(sample, k), centers)
        usual, losses = census.sums.masses / batches.per_epoch, census.losses / batches.per_epoch
    axes = 1e-100 * loop.rng("axes").standard_normal(centers.shape)
    start = _Annealing(centers, usual / _FADE, usual, losses, axes)
    return loop.run("mini-batches", step, start).centers
