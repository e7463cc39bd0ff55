"""The sample that stands for all rows while centres are searched for."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.sampling import NO_WEIGHT, importance_sample, with_weight
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import sum_in_tiles
from streamcluster.engine.rows import Rows, join
from streamcluster.errors import InputError
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk

Sampler = Callable[[Chunk, float, int, int], Chunk]  # as `importance_sample`
SAMPLE_VALUES = 12_000_000  # 48 MB of float32
# The rows of a block share their rough centres: enough to repay a call, and few enough to copy
# where they span two chunks.
_BLOCK_VALUES, _USUAL_ROWS = 800_000, 1024
_MOST_BLOCK_VALUES = 1_600_000  # parts of blocks wait for each other, two for every task


def base_size(d: int, k: int) -> int:
    """Sample sizes follow from the shape alone, so memory cannot change the answer."""
    return max(4 * k, min(max(64 * k, 4096, 1_600_000 // (d + 10)), SAMPLE_VALUES // d))


def is_complete(n_rows: int, size: int) -> bool:
    """Whether a sample would hold nearly all rows, and so may as well hold all."""
    return n_rows <= size + size // 4


class Summary(NamedTuple):
    sample: Chunk  # weighted, so that its cost for any centres estimates that of all rows
    everything: Chunk | None  # if the sample is all rows: with those of no weight

    @property
    def complete(self) -> bool:
        return self.everything is not None

    def typical(self, count: int) -> np.ndarray:
        """Some rows, as likely as they are among all. Of very wide rows there may be fewer."""
        n, d = self.sample.X.shape
        count = min(count, max(n, SAMPLE_VALUES // d))
        reached = np.cumsum(self.sample.masses())
        places = (np.arange(count) + uniform(0, 0, count)) * (reached[-1] / count)
        return self.sample.X[np.minimum(reached.searchsorted(places), len(reached) - 1)]


def _of_block(
    sampler: Sampler, size: int, rates: Any, k: int, seed: int, block: Chunk
) -> tuple[Any, ...]:
    n = len(block.X)
    mass = n if block.weights is None else block.weights.sum()
    rate = rates[block.start // size] if np.ndim(rates) else rates
    return [sampler(block, rate * n, k, seed)], [(mass, n)]


def _drawn(rows: Rows, k: int, size: int, seed: int, sampler: Sampler) -> Chunk:
    """Each block of rows is sampled alone, so their order cannot hide a small cluster."""
    width = rows.n_features + 8
    block = max(_BLOCK_VALUES // width, min(_USUAL_ROWS, _MOST_BLOCK_VALUES // width), 32)
    drawn, totals = sum_in_tiles(
        rows, partial(_of_block, sampler, block, size / rows.n_rows, k, seed), block
    )
    masses, lengths = np.array(totals).T
    if not masses.any():
        raise InputError(NO_WEIGHT)
    shares = masses / masses.sum()
    if (shares**2 / lengths).sum() * rows.n_rows > 4:  # most weight is in a few blocks: again
        rates = size * (shares / lengths + 0.1 / rows.n_rows)
        drawn = sum_in_tiles(rows, partial(_of_block, sampler, block, rates, k, seed), block)[0]
    return join([part[:2] for part in drawn])


def summarize(
    rows: Rows, k: int, size: int, loop: Loop, sampler: Sampler = importance_sample
) -> Summary:
    """One pass: about `size` rows."""
    if is_complete(rows.n_rows, size):
        everything = rows.whole() if rows.in_memory else Chunk(*loop.once("reading", rows.whole))
        return Summary(with_weight(everything), everything)
    draw = partial(_drawn, rows, k, size, loop.stream("importance"), sampler)
    return Summary(Chunk(*loop.once("sampling", draw)), None)
