"""Starting centres for sparse rows, by transfers on a sample.

In many columns a row holds its own centre close, so Lloyd's iteration stops at a high cost. Here
rows join the seeds one by one (MacQueen 1967), and then move to wherever the cost falls once both
means have followed (Hartigan 1975; Slonim, Aharoni and Crammer 2013). No single move frees a
badly placed seed, so the search starts with spare clusters, and merges them away (Ward 1963).
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.lloyd import as_centers
from streamcluster.algorithms.kmeans.seeding import padded
from streamcluster.algorithms.kmeans.sparse_seeding import seed_rows
from streamcluster.algorithms.kmeans.start import Start, for_metric
from streamcluster.algorithms.sampling import NO_WEIGHT, Draw, with_weight
from streamcluster.algorithms.summaries import Summary, is_complete
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows, join
from streamcluster.errors import InputError
from streamcluster.indexes.euclidean import search
from streamcluster.indexes.sparse import arrays_of, largest_of, squares_of, sums_by_label
from streamcluster.kernels.sparse import scale_for
from streamcluster.kernels.sparse_products import LANES, aligned_zeros
from streamcluster.kernels.sparse_transfers import transfer_rows
from streamcluster.sources.base import Chunk

SAMPLE_VALUES = 8_000_000  # stored: 64 MB in float32, and some four copies on their way to a sample
_ENOUGH_ROWS, _ROWS_A_CLUSTER = 200_000, 1000  # after which a step on all rows does the rest
_MOST_SWEEPS = 30
_MOST_SPARE = 64  # clusters, or twice k; among more, a few bad seeds hardly show in the cost
_MOST_MERGED = 1000  # clusters, above which products of all with all take longer than the sweeps
_SETTLED = 2e-4  # the share of the cost below which a sweep's gain ends the search
_CLOSE_ROWS = 0.25  # the share with the least margins, among which nearly all further moves are
# Where the cost is less than this share of the rows' squared lengths, or the least weight of the
# largest, float32 sums would steer by their roundings.
_NARROW = 1e-3
_NONE = np.empty(0, np.int64)


def rows_within(rows: Rows, n_values: int) -> int:
    """About how many rows have so many stored values."""
    return int(n_values / max(1.0, rows.origin.values_per_row))


def _look(numbers: np.ndarray, draw: Draw, chunk: Chunk) -> tuple[Any, ...]:
    """The rows with these numbers, the weights' sum and length, and the numbers that they draw."""
    first, last = numbers.searchsorted([chunk.start, chunk.start + len(chunk.X)])
    picked = [chunk.select(numbers[first:last] - chunk.start)[:2]]
    if chunk.weights is None:
        return picked, 0.0, 0.0, []
    named = Chunk(chunk.start + np.arange(len(chunk.X)), chunk.weights, chunk.start)
    return picked, chunk.weights.sum(), np.hypot.reduce(chunk.weights), draw.of(named)


def _both(draw: Draw, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return a[0] + b[0], a[1] + b[1], np.hypot(a[2], b[2]), draw.merge(a[3], b[3])


def _drawn(rows: Rows, size: int, rng: np.random.Generator) -> Chunk:
    """A uniform sample, unless weights make it worth under a quarter of its rows."""
    numbers = np.sort(rng.choice(rows.n_rows, size, replace=False, shuffle=False))
    draw = Draw(None, 1.0, int(rng.integers(1 << 62)), size)
    picked, mass, length, heavy = rows.reduce(partial(_look, numbers, draw), partial(_both, draw))
    if heavy and not mass:
        raise InputError(NO_WEIGHT)
    if not heavy or (mass / length) ** 2 > rows.n_rows / 4:
        return with_weight(join(picked))
    del picked
    drawn = draw.finish(heavy)
    least = drawn.priorities.min() if len(drawn.X) == size else 0.0
    return Chunk(rows.take(drawn.X).X, np.maximum(drawn.weights, least), 0)


def sparse_summary(rows: Rows, k: int, loop: Loop, least: int = 0) -> Summary:
    """One pass, or two if weights are very uneven. The shape and stored values set its size."""
    most = max(_ENOUGH_ROWS, _ROWS_A_CLUSTER * k)
    size = max(8 * k, least, min(most, rows_within(rows, SAMPLE_VALUES)))
    if is_complete(rows.n_rows, size):
        everything = rows.whole() if rows.in_memory else Chunk(*loop.once("reading", rows.whole))
        return Summary(with_weight(everything), everything)
    drawn = loop.once("sampling", partial(_drawn, rows, size, loop.rng("sample")))
    return Summary(Chunk(*drawn), None)


class Partition:
    """Rows in memory, all of which have weight, as they move among k clusters."""

    def __init__(self, sample: Chunk, k: int, spherical: bool, dtype: Any = np.float32) -> None:
        X: Any = sample.X
        weights = sample.masses()
        self._sample, self._X = sample, X
        self._weights, self._spherical = weights / weights.max(), spherical
        self._scale = scale_for(largest_of(X.data))
        self._squares = squares_of(X) * self._scale * self._scale
        self._table, self._totals = aligned_zeros(X.shape[1], k, dtype), np.zeros((3, k))
        self.labels, self._margins = np.full(len(X), -1, np.int32), np.zeros(len(X))

    def visit(self, visits: np.ndarray, batch: int = 1, given: np.ndarray = _NONE) -> float:
        """Returns the fall in `cost`."""
        rows = *arrays_of(self._X), self._weights, self._squares, self._scale
        state = self.labels, self._table, self._totals, self._margins
        return transfer_rows(*rows, self._spherical, visits, batch, given.astype(np.int64), *state)

    @property
    def cost(self) -> float:
        """In units of its own, once every row is in a cluster."""
        _, masses, norms = self._totals[:, self._totals[0] > 0]
        if self._spherical:
            return (
                2 * float(self._scale * masses.sum() - np.sqrt(np.abs(norms)).sum()) * self._scale
            )
        return float((self._weights * self._squares).sum() - (norms / masses).sum())

    @property
    def needs_float64(self) -> bool:
        lengths = (self._weights * self._squares).sum()
        return bool(self.cost < _NARROW * lengths or self._weights.min() < _NARROW)

    def settle(self) -> None:
        """Sweeps over all rows, each followed by two over those that nearly moved."""
        for _ in range(_MOST_SWEEPS):
            gain = self.visit(np.arange(len(self.labels)))
            for _ in range(2):
                bar = np.quantile(self._margins, _CLOSE_ROWS, method="lower")
                gain += self.visit(np.flatnonzero(self._margins <= bar))
            if gain <= _SETTLED * self.cost:
                break

    def merged(self, k: int) -> np.ndarray:
        """The rows' labels once the cheapest merges have left k clusters."""
        masses = self._totals[1].copy()
        count = len(masses)
        products = (self._table.T @ self._table)[:count, :count].astype(np.float64)
        into, closed = np.arange(count), np.where(np.eye(count), np.inf, 0)
        for _ in range(count - k):
            norms = np.abs(products.diagonal())
            joint = np.abs(norms[:, None] + norms + 2 * products)
            if self._spherical:
                own, joint = np.sqrt(norms), np.sqrt(joint)
            else:
                own, joint = norms / masses, joint / (masses[:, None] + masses)
            kept, gone = divmod(int((own[:, None] + own - joint + closed).argmin()), count)
            products[kept] += products[gone]
            products[:, kept] += products[:, gone]
            masses[kept] += masses[gone]
            closed[gone] = closed[:, gone] = np.inf
            into[into == gone] = kept
        return np.unique(into, return_inverse=True)[1][self.labels]

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """And masses. They are added up anew, in float64."""
        weights, k = self._sample.masses(), self._totals.shape[1]
        masses = np.bincount(self.labels, weights, k)
        shares = weights / masses[self.labels]
        return sums_by_label(self._X, shares, self.labels, k), masses


class Search(NamedTuple):
    """What is done with the seeds."""

    settling: bool = True
    batch_size: int = 1
    epochs: int = 0  # of mini-batches


def _with_spares(k: int) -> int:
    """Up to a whole number of vectors, whose last lanes are free."""
    count = k + min(2 * k, _MOST_SPARE)
    return count + -count % LANES if 1 < k <= _MOST_MERGED else k


def _seeds(sample: Chunk, k: int, method: str, loop: Loop) -> np.ndarray:
    n, rng = len(sample.X), loop.rng("seeding")
    few = np.sort(rng.choice(n, min(n, max(8 * k, 2048)), replace=False))
    seeds = few[seed_rows(sample.select(few), k, method, rng)]
    return seeds if len(seeds) == k or len(few) == n else seed_rows(sample, k, method, rng)


def _searched(
    sample: Chunk, k: int, init: Any, spherical: bool, plan: Search, loop: Loop
) -> tuple[float, np.ndarray, np.ndarray]:
    """The cost, the centres and their masses. There are fewer than k if distinct rows run out."""
    n, rng = len(sample.X), loop.rng("order")
    if isinstance(init, str):
        first = _seeds(sample, _with_spares(k) if plan.settling else k, init, loop)
        count, given = len(first), np.arange(len(first))
        if not (plan.settling or plan.epochs):
            centers = as_centers(sample.X[first]).astype(np.float64)
            squares = search(sample.X, centers, distances=1).first
            return float((squares * sample.masses()).sum()), centers, np.zeros(count)
    else:
        count, first, given = k, np.arange(n), search(sample.X, init).labels
    for dtype in (np.float32, np.float64):
        partition = Partition(sample, count, spherical, dtype)
        partition.visit(first, given=given)
        partition.visit(rng.permutation(n), 1 if plan.settling else plan.batch_size)
        if not partition.needs_float64:
            break
    if count > k:
        for _ in range(2):  # after which the clusters are distinct enough to be judged
            partition.visit(np.arange(n))
        labels = partition.merged(k)
        del partition  # so that its table and the next are not held together
        partition = Partition(sample, k, spherical, dtype)
        partition.visit(np.arange(n), given=labels)
    if plan.settling:
        partition.settle()
    for _ in range(plan.epochs - 1):
        if partition.visit(rng.permutation(n), plan.batch_size) <= _SETTLED * partition.cost:
            break
    return partition.cost, *partition.means()


def fitted_centers(sample: Chunk, k: int, loop: Loop, init: Any = "k-means++") -> np.ndarray:
    """The search alone, for rows in memory that all have weight. Empty clusters are dropped."""
    _, centers, masses = _searched(sample, k, init, False, Search(), loop)
    return centers[masses > 0]


def sparse_start(summary: Summary, settings: Any, init: Any, plan: Search, loop: Loop) -> Start:
    """The best of `n_init` searches, which share their sample."""
    k, spherical = settings.n_clusters, settings.metric == "cosine"
    restarts = settings.n_init if isinstance(init, str) and settings.n_init != "auto" else 1

    def best() -> tuple[np.ndarray, np.ndarray]:
        parts = (loop.inner(f"restart {i}") for i in range(restarts))
        found = (_searched(summary.sample, k, init, spherical, plan, part) for part in parts)
        return min(found, key=lambda own: own[0])[1:]

    centers, masses = loop.once("transfers", best)
    if len(centers) < k:
        return Start(for_metric(padded(centers, k), settings))
    return Start(for_metric(centers, settings), masses if masses.all() else None)
