"""K-means with size limits: a price for each centre, and a few rows that are placed by number."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.groups import largest_first
from streamcluster.algorithms.kmeans.fit import KMeansModel
from streamcluster.algorithms.kmeans.lloyd import means_of
from streamcluster.algorithms.kmeans.relaxing import relaxed_start
from streamcluster.algorithms.kmeans.settling import (
    Choice,
    count_with_offers,
    pool_size,
    repriced,
    settle,
)
from streamcluster.algorithms.kmeans.transport import Balancer, Limits
from streamcluster.algorithms.model import Result, stored
from streamcluster.algorithms.sampling import uniform_sample
from streamcluster.algorithms.summaries import SAMPLE_VALUES, is_complete
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index
from streamcluster.indexes.euclidean import search
from streamcluster.indexes.priced import Moves, Priced, Prices
from streamcluster.parameters import KMeansParameters
from streamcluster.storage.shapes import Shapes, need

_AMPLE_ROWS = 1000  # a cluster, in a sample whose means cost 0.1% more than those of all rows
_TOL = 2e-4  # the fall in cost that repays another step
_JITTER = 1e-3  # of a typical distance, so a millionth of a row's cost
_MOST_PRICINGS = 6  # passes; each leaves about the root of the last one's error


@dataclass(frozen=True, kw_only=True)
class LimitedModel(KMeansModel):
    prices: np.ndarray = stored("f k")
    # What places the fitted rows exactly. `moved_to` holds ranks, which renumbering leaves alone.
    ranks: np.ndarray = stored("i k")
    jitter: float = stored("number")
    moved_rows: np.ndarray = stored("i moved")
    moved_to: np.ndarray = stored("i moved")

    def _index(self, dtype: Any, jitter: float, *fitted: Any) -> Index:
        order, cosine = np.argsort(self.ranks).astype(np.int32), self.metric == "cosine"
        centers = np.asarray(self.cluster_centers, np.float64)[order]
        prices = Prices(centers, self.prices[order] * (1 + cosine), jitter, dtype)
        return Priced(prices, order, cosine, *fitted)

    def index(self, dtype: Any) -> Index:
        return self._index(dtype, 0.0)

    def fitted_index(self, rows: Rows) -> Index:
        moves = Moves(self.moved_rows, self.moved_to)
        return self._index(rows.dtype, self.jitter, moves, rows.left_out)

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        need(bool(((self.moved_to >= 0) & (self.moved_to < len(self.ranks))).all()), "moved_to_")

    @classmethod
    def fit(cls, rows: Rows, settings: KMeansParameters, loop: Loop) -> Result:
        """The free fit; if that breaks the limits, centres from a sample, then all rows."""
        k, cosine = settings.n_clusters, settings.metric == "cosine"
        if settings.assign == "fast":
            raise InputError("size_min and size_max need assign='exact', not 'fast'.")
        if rows.origin.is_sparse:
            raise InputError(
                f"size_min and size_max need dense rows, and {rows.origin.name} is sparse. "
                "Pass pca to cluster its principal components."
            )
        limits = _limits(rows, settings)
        loop.caller_measures = True  # estimated sizes mostly show that the limits bind
        model, labels, _ = KMeansModel.fit(rows, settings, loop)
        loop.caller_measures = False
        if np.isnan(model.inertia) and not limits.breach(model.cluster_sizes):
            model, labels, _ = KMeansModel.fit(rows, settings, loop)
        prices, jitter, moves, sizes = np.zeros(k), 0.0, Moves(), model.cluster_sizes
        is_free = len(sizes) == k and not limits.breach(sizes)
        if not is_free:
            limited = _limited(rows, model, limits, settings, loop)
            centers, prices, jitter, moves, sizes, history, labels = limited
            found = Clustering(centers, sizes, sizes, history[-1], 0, None, len(history), history)
            model = KMeansModel.result(found, settings.metric).model
        model = cls(
            **{name: getattr(model, name) for name in model.forms()},
            prices=prices / (1 + cosine),
            ranks=np.arange(k, dtype=np.int32),
            jitter=jitter,
            moved_rows=moves.rows,
            moved_to=moves.labels,
        )
        if is_free or not isinstance(settings.init, str):
            return Result(model, labels)
        order = largest_first(sizes)
        numbers = np.argsort(order).astype(np.int32)
        return Result(model.reordered(order), None if labels is None else numbers[labels])


def _limits(rows: Rows, settings: KMeansParameters) -> Limits:
    n, k, low, high = rows.n_rows, settings.n_clusters, settings.size_min, settings.size_max
    if low is not None and high is not None and low > high:
        raise InputError(f"size_min={low} is above size_max={high}.")
    limits = Limits(low or 1, min(high or n, n))
    if k * limits.low <= n <= k * limits.high:
        return limits
    rows.collect(len)  # which starts the fit again if some rows turn out to be left out
    has = f"{rows.origin.name} has {n:,} rows to cluster"
    if k * limits.low > n:
        raise InputError(
            f"{k:,} clusters of size_min={low} need {k:,} x {limits.low:,} = {k * limits.low:,} "
            f"rows, but {has}. Lower size_min to {n // k} or less, or ask for fewer clusters."
        )
    raise InputError(
        f"{k:,} clusters of size_max={high} hold {k:,} x {high:,} = {k * limits.high:,} rows, but "
        f"{has}. Raise size_max to {-(-n // k)} or more, or ask for more clusters."
    )


def _sample_size(n: int, d: int, k: int) -> int:
    size = max(4 * k, min(max(50_000, 128 * k), SAMPLE_VALUES // d))
    return n if is_complete(n, size) else size - size % k


def _jitter(X: np.ndarray, centers: np.ndarray) -> float:
    found = search(X, centers, distances=2)
    for squares in found.first, found.second:
        if len(apart := squares[(squares > 0) & np.isfinite(squares)]):
            return _JITTER * float(np.sqrt(np.median(apart)))
    return _JITTER


def _limited(
    rows: Rows, free: KMeansModel, limits: Limits, settings: KMeansParameters, loop: Loop
) -> tuple[Any, ...]:
    (n, d), k = (rows.n_rows, rows.n_features), settings.n_clusters
    size, spherical = _sample_size(n, d, k), settings.metric == "cosine"

    def on_sample() -> tuple[Any, ...]:
        sample = uniform_sample(rows, size, loop.rng("limits"))
        centers, sizes = free.cluster_centers, free.cluster_sizes
        # With fewer distinct rows than clusters, the largest are shared.
        copies = np.searchsorted(np.cumsum(sizes), np.linspace(0, n, k - len(sizes), False))
        centers = np.r_[centers, centers[copies]]
        jitter = _jitter(sample.X, centers) if size < n else 0.0
        balancer = Balancer(sample, limits.scaled(size, n), jitter, spherical)
        searching = settings.local_search and isinstance(settings.init, str)
        start = relaxed_start(balancer, centers, searching, loop.rng("limits start"))
        state = balancer.assigned(start.centers, start.prices)
        tol = _TOL if settings.tol is None else settings.tol
        state, history = balancer.improved(state, settings.max_iter, tol if size == n else 10 * tol)
        if size < n:
            return state.centers, state.prices, jitter, None, []
        return state.centers, state.prices, jitter, state.labels, history

    centers, prices, jitter, labels, history = loop.once("balancing", on_sample)
    if labels is not None:
        index = Prices(centers, prices, jitter, rows.dtype)
        moved = np.flatnonzero(labels != np.concatenate(rows.collect(index.labels)))
        loop.tell(Iteration(len(history), centers, history[-1]))
        moves, sizes = Moves(moved, labels[moved]), np.bincount(labels, minlength=k)
        return centers, prices, jitter, moves, sizes, history, labels

    def priced(number: int, moving: bool) -> tuple[Any, ...]:
        choice = Choice(loop.stream(f"pool {number}"), pool_size(k) / n, sums=moving)
        found = count_with_offers(rows, Prices(centers, prices, jitter, rows.dtype), choice, limits)
        means = means_of(centers, found.sums, spherical) if moving else centers
        return means, *repriced(found, prices, limits), limits.breach(found.sizes), found.cost

    # Lloyd's steps on all rows, as far as the sample is thin or `tol` asks; then prices alone.
    steps = (size < _AMPLE_ROWS * k) + 2 * (size < _AMPLE_ROWS // 10 * k)
    steps = settings.max_iter if settings.tol is not None else min(steps, settings.max_iter)
    while True:
        number = len(history)
        stage = partial(priced, number, number < steps)
        centers, prices, margins, breach, cost = loop.once(f"pricing {number + 1}", stage)
        if 0 < number < steps and abs(history[-1] - cost) <= (settings.tol or 0) * cost:
            steps = number + 1
        history = [*history, cost]
        loop.tell(Iteration(len(history), centers, cost))
        if number >= steps and (breach <= pool_size(k) or number >= steps + _MOST_PRICINGS):
            break
    index = Prices(centers, prices, jitter, rows.dtype)
    moves, sizes, cost, labels = settle(rows, index, limits, margins, loop.stream("settling") >> 1)
    return centers, prices, jitter, moves, sizes, [*history, cost], labels
