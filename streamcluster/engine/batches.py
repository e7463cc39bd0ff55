"""Mini-batches that are fair samples of all rows, however those are sorted or chunked."""

import math
from collections.abc import Callable

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk

_MOST_FROM_WORKERS = 512 << 20


class Batches:
    """Batch t holds one row from each of up to `size` stretches; an epoch uses every row once.

    Rows in memory are used in place. Otherwise one pass fetches as many batches as fit.
    """

    def __init__(
        self, rows: Rows, size: int, count: int, rng: Callable[[str], np.random.Generator]
    ) -> None:
        self.rows, self.count, self._rng = rows, count, rng
        self.per_epoch = stretch = -(-rows.n_rows // size)
        self._starts = np.arange(0, rows.n_rows, stretch)
        self._stride = next(
            s for s in range(int(0.618 * stretch), 2 * stretch) if math.gcd(s, stretch) == 1
        )
        self._epoch, self._held = -1, range(0)

    def _numbers(self, t: int) -> np.ndarray:
        epoch, turn = divmod(t, self.per_epoch)
        if epoch != self._epoch:
            self._offsets = self._rng(f"epoch {epoch}").integers(
                self.per_epoch, size=len(self._starts)
            )
            self._epoch = epoch
        places = self._offsets + turn * self._stride % self.per_epoch
        numbers = self._starts + places - self.per_epoch * (places >= self.per_epoch)
        return numbers if numbers[-1] < self.rows.n_rows else numbers[:-1]

    def __getitem__(self, t: int) -> tuple[Chunk, np.ndarray]:
        """Rows in memory, and the positions of batch t among them."""
        if self.rows.in_memory:
            return self.rows.whole(), self._numbers(t)
        if t not in self._held:
            each = len(self._starts) * (self.rows.n_features * self.rows.dtype.itemsize + 32)
            room = self.rows.budget.spare(each * (self.count - t))
            if self.rows.client is not None:  # rows from workers arrive in pieces, and are joined
                room = min(room // 2, _MOST_FROM_WORKERS)
            self._held = range(t, min(self.count, t + max(1, room // each)))
            numbers = np.sort(np.concatenate([self._numbers(u) for u in self._held]))
            self._fetched = numbers[np.r_[True, np.diff(numbers) > 0]]
            self._block = None  # freed before the next is fetched
            self._block = self.rows.take(self._fetched)
        assert self._block is not None
        return self._block, np.searchsorted(self._fetched, self._numbers(t))
