"""What a search adds up for each cluster: all that a Lloyd step needs."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.indexes.base import Tally
from streamcluster.kernels.means import GRAIN, moved_centers
from streamcluster.kernels.nearest import COST, COUNT, MASS


class Sums(NamedTuple):
    """Its parts are views of one table, so that merging two is one addition."""

    table: np.ndarray
    n_features: int

    @staticmethod
    def zeros(k: int, d: int) -> Sums:
        return Sums(np.zeros((k, d + -d % 4 + 8)), d)

    @staticmethod
    def none() -> Sums:
        return Sums(np.empty((0, 0)), 0)

    @property
    def counts(self) -> np.ndarray:
        return self.table[:, COUNT]

    @property
    def masses(self) -> np.ndarray:
        return self.table[:, MASS]

    @property
    def costs(self) -> np.ndarray:
        """The weighted squared distances of the rows from their centre."""
        return self.table[:, COST]

    @property
    def pulls(self) -> np.ndarray:
        """The weighted differences of the rows from their centre."""
        return self.table[:, : self.n_features]

    @property
    def cost(self) -> float:
        return max(0.0, float(self.costs.sum()))

    def __add__(self, other: Any) -> Sums:  # type: ignore[override]
        return Sums(self.table + other.table, self.n_features)

    def __sub__(self, other: Sums) -> Sums:
        return Sums(self.table - other.table, self.n_features)

    def copy(self) -> Sums:
        return Sums(self.table.copy(), self.n_features)

    def without_pulls(self) -> np.ndarray:
        """A small table, for `Sums(table, 0)`."""
        return self.table[:, COUNT:].copy()

    def tally(self, ties: float) -> Tally:
        return Tally(self.counts.astype(np.int64), self.masses.copy(), self.cost, ties)

    def clear(self, which: np.ndarray) -> None:
        """Leave some clusters nothing but their counts."""
        counts = self.counts[which]
        self.table[which] = 0
        self.counts[which] = counts

    def means(self, centers: np.ndarray, masses: np.ndarray | None = None) -> np.ndarray:
        """Each centre, moved by its pull over its mass or over the given one."""
        return moved_centers(centers, self.table, self.masses if masses is None else masses)

    def fall_in_cost(self, moves: np.ndarray) -> np.ndarray:
        """By cluster, if its centre moves and its rows stay."""
        pull = np.einsum("ij,ij->i", self.pulls, moves)
        return 2 * pull - self.masses * np.einsum("ij,ij->i", moves, moves)

    def within_rounding(self, before: np.ndarray, after: np.ndarray, spherical: bool) -> bool:
        """Whether no centre has moved by more than `means` rounds."""
        radii = np.sqrt(np.abs(self.costs) / self.masses)[:, None]
        slack = 4e-16 if spherical else 0
        step = max(1, (1 << 16) // after.shape[1])  # so that wide centres need no further tables
        for own in (slice(first, first + step) for first in range(0, len(after), step)):
            rounding = 2 * np.abs(np.spacing(after[own])) + 4 * GRAIN * radii[own] + slack
            if not (np.abs(after[own] - before[own]) <= rounding).all():
                return False
        return True
