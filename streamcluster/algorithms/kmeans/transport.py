"""K-means with size limits on rows in memory (Bradley, Bennett and Demiriz 2000)."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import means_of
from streamcluster.engine.pieces import in_slices
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.priced import Prices
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.transport import move_rows
from streamcluster.sources.base import Chunk

FEW = 3  # centres that a row may choose among; the next step offers it others
# The share of rows that count as tied, so that one search for paths moves many. The cost rises
# by about its square.
_NEAR = 0.01


class Limits(NamedTuple):
    low: int
    high: int

    def scaled(self, part: int, whole: int) -> Limits:
        return Limits(max(1, self.low * part // whole), -(-self.high * part // whole))

    def breach(self, sizes: np.ndarray) -> int:
        """How many rows are too many or too few."""
        return int(np.abs(sizes - sizes.clip(*self)).sum())

    def nearest(self, sizes: np.ndarray) -> np.ndarray:
        """Sizes within the limits that have the same sum."""
        wanted = sizes.clip(*self)
        spare = int(sizes.sum() - wanted.sum())
        room = np.cumsum(self.high - wanted if spare > 0 else wanted - self.low)
        shares = np.round(room * (spare / max(1, room[-1]))).astype(np.int64)
        return wanted + np.diff(shares, prepend=0)


def transport(
    options: np.ndarray,
    costs: np.ndarray,
    limits: Limits,
    sizes: np.ndarray,
    prices: np.ndarray,
    near: float = _NEAR,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels, sizes and prices that follow if rows leave their first option as they must."""
    labels, sizes, prices = options[:, 0].copy(), sizes.copy(), prices.copy()
    some = slice(None, None, 1 + len(options) // 4096)
    priced = costs[some, :2] + prices[options[some, :2]]
    slack = float(np.quantile(np.ptp(priced, axis=1), near)) if near else 0.0
    while not move_rows(options, costs, *limits, slack, labels, sizes, prices):
        pass
    return labels, sizes, prices


class Balanced(NamedTuple):
    """Labels within the limits, for these centres."""

    centers: np.ndarray
    prices: np.ndarray
    labels: np.ndarray
    cost: float


class Balancer:
    """Alternates the cheapest labels within the limits with their means."""

    def __init__(self, sample: Chunk, limits: Limits, jitter: float, spherical: bool) -> None:
        self.sample, self.limits, self.jitter, self.spherical = sample, limits, jitter, spherical
        self.wide = Prices(sample.X[:1], np.zeros(1), jitter, None).widened(sample.X, 0)

    def assigned(
        self, centers: np.ndarray, prices: np.ndarray, before: np.ndarray | None = None
    ) -> Balanced:
        """Labels from `before` stay an option, so there is always a way to meet the limits."""
        X, wide, k = self.sample.X, self.wide, len(centers)
        index = Prices(centers, prices, self.jitter, X.dtype)
        index.wide.prepare(wide)
        parts = in_slices(lambda own: index.options(wide[own], FEW), len(X), centers.size)
        options, costs = map(np.concatenate, zip(*parts, strict=True))
        sizes = np.bincount(options[:, 0], minlength=k)
        if before is None:
            before = self._forced(options[:, 0], costs[:, 0], sizes)
        last = index.squares(X, before)
        if self.jitter:
            last += np.square(wide[:, -1] - index.places[before])
        options, costs = np.column_stack([options, before]), np.column_stack([costs, last])
        labels, _, prices = transport(options, costs, self.limits, sizes, prices)
        cost = float(index.squares(X, labels) @ self.sample.masses())
        return Balanced(centers, prices, labels, cost)

    def _forced(self, labels: np.ndarray, costs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Any labels within the limits: the farthest rows of full clusters fill the others."""
        wanted, order, labels = (
            self.limits.nearest(sizes),
            np.lexsort((costs, labels)),
            labels.copy(),
        )
        beyond = np.arange(len(labels)) >= np.repeat(np.cumsum(sizes) - sizes + wanted, sizes)
        labels[order[beyond]] = np.repeat(np.arange(len(sizes)), (wanted - sizes).clip(0))
        return labels

    def step(self, state: Balanced) -> Balanced:
        (X, weights, *_), sums = self.sample, Sums.zeros(*state.centers.shape)
        Euclidean(state.centers, X.dtype).add(X, np.arange(len(X)), weights, state.labels, sums)
        centers = means_of(state.centers, sums, self.spherical)
        return self.assigned(centers, state.prices, state.labels)

    def improved(self, state: Balanced, most: int, tol: float) -> tuple[Balanced, list[float]]:
        """With the cost at each step."""
        history = [state.cost]
        for _ in range(most):
            before, state = state, self.step(state)
            history.append(state.cost)
            if state.cost >= before.cost * (1 - tol):
                break
        return state, history
