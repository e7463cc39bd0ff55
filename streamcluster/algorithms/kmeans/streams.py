"""K-means on an endless stream, whose past is known only through the centres and their masses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.annealing import absorb, survey_batch
from streamcluster.algorithms.kmeans.lloyd import means_of
from streamcluster.algorithms.kmeans.search import (
    best_splits,
    by_cost,
    cheapest_merges,
    take_census,
)
from streamcluster.algorithms.kmeans.sparse import SAMPLE_VALUES, rows_within
from streamcluster.engine.batches import Block, Schedule, draw_batches
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows, join
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.sources.base import Chunk


class Stream(NamedTuple):
    centers: np.ndarray
    masses: np.ndarray
    batches: int = 0
    distortion: float = 0.0  # the last batch's cost for each unit of weight
    done: bool = False  # with the rows at hand


class _SparseBatches:
    """A pass brings as many of the next batches as a sample has room for."""

    def __init__(self, rows: Rows, schedule: Schedule) -> None:
        self._rows, self._schedule = rows, schedule
        self._held: dict[int, Chunk] = {}

    def blocks(self, batch: int) -> Iterator[Block]:
        if batch not in self._held:
            rows, schedule = self._rows, self._schedule
            count = max(1, rows_within(rows, SAMPLE_VALUES) // schedule.size)
            batches = range(batch, min(batch + count, schedule.stretch))
            each = [own for _, own in schedule.numbers(batches, 0, rows.n_rows)]
            numbers = np.sort(np.concatenate(each))
            taken = rows.take(numbers)
            chunks = (taken.select(numbers.searchsorted(own)) for own in each)
            self._held = dict(zip(batches, chunks, strict=True))
        chunk = self._held.pop(batch)
        yield Block(chunk.X, np.arange(len(chunk.X)), chunk.masses(), None)


def follow(
    rows: Rows, state: Stream, loop: Loop, size: int, half_life: float | None, spherical: bool
) -> Stream:
    """Learn from every row once. Without forgetting, a centre is the mean of all it has won."""
    first = state.batches
    schedule = Schedule.of(rows.n_rows, size, rows.n_rows, loop.stream(f"batches {first}"))
    batches = (_SparseBatches if rows.origin.is_sparse else draw_batches)(rows, schedule)

    def step(state: Stream) -> Stream:
        centers, masses, t, distortion, _ = state
        blocks = list(batches.blocks(t - first))
        n_rows, sums, *_ = survey_batch(Euclidean(centers, rows.dtype), blocks)
        surprised = sums.cost > 1.5 * distortion * sums.masses.sum()
        if len(centers) > 1 and (surprised or t % 16 == 0):
            for attempt in range(8):
                before, rng = centers, loop.rng(f"room {t} {attempt}")
                centers, masses = _make_room(
                    join([(own.X[own.positions], own.weights) for own in blocks]),
                    centers,
                    masses,
                    rng,
                )
                if (centers == before).all():
                    break
                sums = survey_batch(Euclidean(centers, rows.dtype), blocks)[1]
        keep = 0.5 ** (n_rows / half_life) if half_life else 1.0
        distortion = float(sums.cost / (sums.masses.sum() or 1))
        moved = absorb(centers, masses, sums, keep, spherical)
        return Stream(*moved, t + 1, distortion, t + 1 == first + schedule.stretch)

    return loop.run("mini-batches", step, state)


def _make_room(
    batch: Chunk, centers: np.ndarray, masses: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Merge centres where that costs past and present rows under half of what this batch gains."""
    rows = held(batch, len(centers))
    census = take_census(rows, centers)
    _, targets, gains = best_splits(rows, census, by_cost(rows, census, rng))
    # Rows far from the centre that won them may be a new cluster, rather than half of one.
    means, won = means_of(centers, census.sums), census.sums.masses
    apart = (
        masses * (won / np.maximum(masses + won, 1e-300)) * np.square(means - centers).sum(axis=1)
    )
    targets = np.where((apart > gains)[:, None], means, targets)
    gains = np.maximum(apart, gains)
    partners, losses = cheapest_merges(centers, masses + won)
    centers, masses, busy = centers.copy(), masses.copy(), set()
    needy = np.argsort(gains, kind="stable").tolist()
    for j in np.argsort(losses, kind="stable").tolist():
        i, partner = needy[-1], int(partners[j])
        if not gains[i] > 2 * losses[j]:
            break
        if j != i and j not in busy and (partner not in busy or masses[j] + won[j] == 0):
            masses[partner] += masses[j]
            centers[partner] += (centers[j] - centers[partner]) * (
                masses[j] / (masses[partner] or 1)
            )
            centers[j], masses[j] = targets[i], 0
            busy |= {j, partner, needy.pop()}
    return centers, masses
