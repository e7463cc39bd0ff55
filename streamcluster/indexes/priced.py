"""The centre of least squared distance plus price, which is how size limits stream."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.left_out import LeftOut
from streamcluster.indexes.base import Assignment, Index, total
from streamcluster.indexes.euclidean import Cosine, Euclidean
from streamcluster.kernels.rowwise import uniform
from streamcluster.kernels.tiles import padded_for_quads
from streamcluster.kernels.transport import squares_to
from streamcluster.sources.base import Chunk

_WIDENED_VALUES = 1 << 19  # of the rows that are copied at a time, which stay in the cache


class Moves(NamedTuple):
    """The rows that are not where the prices put them, by rising number."""

    rows: np.ndarray = np.empty(0, np.int64)
    labels: np.ndarray = np.empty(0, np.int32)

    def within(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = np.searchsorted(self.rows, [start, start + count])
        return self.rows[first:last] - start, self.labels[first:last]


class Prices:
    """A Euclidean search with two more columns.

    In one, a centre has the root of its price. In the other, centres and rows are spread over a
    tiny `jitter`, the rows by their numbers, so that prices can divide a mass of equal rows.
    """

    def __init__(self, centers: np.ndarray, prices: np.ndarray, jitter: float, dtype: Any) -> None:
        self.centers, self.prices, self.jitter, self.dtype = centers, prices, jitter, dtype
        self.raised = prices - prices.min()
        self.places = np.linspace(0, jitter, len(centers))
        self.tile = max(256, _WIDENED_VALUES // centers.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Prices, (self.centers, self.prices, self.jitter, self.dtype)

    @cached_property
    def wide(self) -> Euclidean:
        columns = [self.centers, np.sqrt(self.raised), self.places]
        return Euclidean(np.column_stack(columns), self.dtype)

    @cached_property
    def _padded(self) -> np.ndarray:
        return padded_for_quads(self.centers, np.dtype(np.float64))

    def widened(self, X: np.ndarray, start: int) -> np.ndarray:
        wide = np.zeros((len(X), X.shape[1] + 2), X.dtype)
        wide[:, :-2] = X
        if self.jitter:
            wide[:, -1] = self.jitter * uniform(0, start, len(X))
        return wide

    def labels(self, chunk: Chunk) -> np.ndarray:
        tiles = (self.widened(tile.X, tile.start) for tile in chunk.tiles(self.tile))
        return np.concatenate([Moves().labels, *(self.wide.search(own).labels for own in tiles)])

    def options(self, wide: np.ndarray, few: int) -> tuple[np.ndarray, np.ndarray]:
        """The cheapest centres of `widened` rows, and their costs without the prices."""
        labels, squares, *_ = self.wide.nearest_few(wide, min(few, len(self.centers)))
        return labels, squares - self.raised[labels]

    def squares(self, X: np.ndarray, labels: np.ndarray) -> np.ndarray:
        squares = np.empty(len(X))
        squares_to(X, self._padded, labels, squares)
        return squares


class Priced(Index):
    """Centre i of `prices` is cluster `numbers[i]`, so renumbering cannot turn a tie.

    `moves`, and a jitter, are for the fitted rows alone, which do not count those `left_out`.
    """

    def __init__(
        self,
        prices: Prices,
        numbers: np.ndarray,
        cosine: bool,
        moves: Moves | None = None,
        left_out: LeftOut | None = None,
    ) -> None:
        self.prices, self.numbers, self.cosine = prices, numbers, cosine
        self.moves, self.left_out, self.n_clusters = moves or Moves(), left_out, len(numbers)
        centers = prices.centers[np.argsort(numbers)]
        self.plain = (Cosine if cosine else Euclidean)(centers, prices.dtype)

    def _found(self, chunk: Chunk) -> np.ndarray:
        start = chunk.start if chunk.numbers is None or not len(chunk.X) else int(chunk.numbers[0])
        if self.left_out is not None:
            start = self.left_out.kept_before(start)
        labels = self.prices.labels(Chunk(chunk.X, None, start))
        moved, to = self.moves.within(start, len(labels))
        labels[moved] = to
        return labels

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.numbers[self._found(chunk)]

    def assign(self, chunk: Chunk) -> Assignment:
        labels = self._found(chunk)
        costs = self.prices.squares(chunk.X, labels) / (1 + self.cosine)
        distances = costs if self.cosine else np.sqrt(costs)
        return Assignment(self.numbers[labels], distances, total(chunk, costs), 0)

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return self.plain.distances(chunk, portable)

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self.plain.nearest(chunk, n)
