"""K-medoids: a swap search on a weighted sample, then refinement on all rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size, measure
from streamcluster.algorithms.groups import first_least, members_of, weighted_quantile
from streamcluster.algorithms.kmeans.seeding import seed_centers
from streamcluster.algorithms.model import CenterModel, Result, stored
from streamcluster.algorithms.summaries import is_complete, summarize
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import in_parallel
from streamcluster.indexes.base import Index
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.metrics import Metric, index_by
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.swaps import swap_medoids
from streamcluster.parameters import KMedoidsParameters
from streamcluster.sources.base import Chunk
from streamcluster.sources.derived import unit_rows

_CANDIDATE_VALUES = 1_000_000  # that each chunk may bring back
_SAMPLE_VALUES = 2_457_600  # the sample has fewer rows above 1,024 columns
_SAMPLE_BYTES = 32  # a value: the sample, in float64 too, and its index
_WORTH_SHARING = 700  # rows; with fewer, threads mostly wait for each other's Python
_FARTHEST = 1e37  # short of float32's greatest


def _candidates(k: int, d: int) -> int:
    """The rows tried for each medoid in a pass."""
    return min(32, max(2, _CANDIDATE_VALUES // (k * d)))


def _search(
    sample: Chunk, settings: KMedoidsParameters, loop: Loop
) -> tuple[np.ndarray, np.ndarray]:
    """The sample's medoids, and for each a point at the middle of its rows."""
    k, metric, weights = settings.n_clusters, settings.metric, sample.masses()
    to_sample = index_by(metric, sample.X, sample.X.dtype)
    D = np.empty((len(weights),) * 2, np.float32)
    # In units of a short distance, which outliers cannot move, float32 holds all the usual ones.
    some = to_sample.distances(sample.select(scattered(len(D), 7)), portable=True)
    unit = np.quantile(some[some > 0], 0.05) if some.any() else 1.0

    def fill(index: Index, part: Chunk) -> None:
        distances = index.distances(part, portable=True)
        np.minimum(distances, _FARTHEST * unit, out=distances)
        np.divide(distances, unit, out=D[part.start : part.start + len(part.X)])

    def restart(number: int) -> tuple[float, np.ndarray]:
        seeds = seed_centers(sample, k, "k-means++", loop.inner(f"start {number}"))
        medoids = rows_at.search(seeds.astype(sample.X.dtype)).labels.astype(np.int64)
        if len(medoids) == 1:
            return 0.0, (D @ weights).argmin(keepdims=True)
        return swap_medoids(D, weights, medoids), medoids

    is_large = len(D) > _WORTH_SHARING
    in_parallel(partial(fill, to_sample), sample.tiles(256), is_large)
    del to_sample
    rows_at = Euclidean(sample.X, sample.X.dtype)
    restarts = in_parallel(restart, range(settings.n_init), is_large)
    medoids = min(restarts, key=lambda found: found[0])[1]
    members = members_of(D[medoids].argmin(axis=0), len(medoids))
    middles = [
        _middle(metric, sample.select(own), sample.X[m])
        for m, own in zip(medoids, members, strict=True)
    ]
    return sample.X[medoids].astype(np.float64), np.array(middles, np.float64)


def _middle(metric: Metric, members: Chunk, medoid: np.ndarray) -> np.ndarray:
    """The point of least total distance, near which the best rows lie."""
    X, weights = members.X.astype(np.float64), members.masses()
    if callable(metric) or len(X) < 3:
        return medoid
    if metric == "manhattan":
        return weighted_quantile(X, weights, 0.5)
    if metric == "cosine":
        return mean if (mean := weights @ unit_rows(members)).any() else medoid
    point = weights @ X / weights.sum()
    for _ in range(10):  # Weiszfeld's iteration
        distances = np.linalg.norm(X - point, axis=1)
        pulls = weights / (distances + 1e-3 * distances.mean() + 1e-150)
        point = pulls @ X / pulls.sum()
    return point


class _Seen(NamedTuple):
    totals: np.ndarray  # (k, candidates): of the distances from each cluster's rows
    numbers: np.ndarray  # the first row that equals each medoid
    gaps: np.ndarray  # (k, candidates): from the middles, of these
    near: np.ndarray  # (k, candidates, d) rows


def _closest(gaps: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The closer half."""
    order = np.argsort(gaps, axis=1, kind="stable")[:, : gaps.shape[1] // 2]
    return np.take_along_axis(gaps, order, 1), np.take_along_axis(rows, order[..., None], 1)


def _examine(metric: Metric, candidates: np.ndarray, middles: np.ndarray, chunk: Chunk) -> _Seen:
    """Each cluster's first candidate is its medoid."""
    (k, tried, d), dtype = candidates.shape, chunk.X.dtype
    few = _candidates(k, d)
    seen = _Seen(
        np.zeros((k, tried)),
        np.full(k, np.iinfo(np.int64).max),
        np.full((k, few), np.inf),
        np.zeros((k, few, d), dtype),
    )
    labels = index_by(metric, candidates[:, 0], dtype).labels(chunk)
    weights = chunk.masses()
    for j, own in enumerate(members_of(labels, k)):
        own = own[weights[own] > 0]
        if not len(own):
            continue
        members = chunk.select(own)
        targets = index_by(metric, np.r_[candidates[j], middles[[j]]], dtype)
        gaps = []
        for part in members.tiles(8192):
            distances = targets.distances(part, portable=True)
            seen.totals[j] += np.einsum("i,ij->j", part.masses(), distances[:, :-1])
            gaps.append(distances[:, -1].copy())
        gap = np.concatenate(gaps)
        rank = min(few, len(gap)) - 1
        best = np.flatnonzero(gap <= np.partition(gap, rank)[rank])
        best = best[np.argsort(gap[best], kind="stable")[:few]]
        seen.gaps[j, : len(best)], seen.near[j, : len(best)] = gap[best], members.X[best]
        alike = np.flatnonzero(members.X[:, 0] == candidates[j, 0, 0])
        for i in alike[(members.X[alike] == candidates[j, 0]).all(axis=1)][:1]:
            seen.numbers[j] = chunk.start + own[i]
    return seen


def _merge(a: _Seen, b: _Seen) -> _Seen:
    near = _closest(np.hstack([a.gaps, b.gaps]), np.hstack([a.near, b.near]))
    return _Seen(a.totals + b.totals, np.minimum(a.numbers, b.numbers), *near)


class _State(NamedTuple):
    candidates: np.ndarray
    middles: np.ndarray
    history: list[float]
    numbers: np.ndarray | None = None

    @property
    def done(self) -> bool:
        return self.numbers is not None

    def report(self) -> Iteration:
        return Iteration(len(self.history), self.candidates[:, 0], self.history[-1])


@dataclass(frozen=True, kw_only=True)
class KMedoidsModel(CenterModel):
    medoid_indices: np.ndarray = stored("i k")
    medoid_ids: list[Any] | None = stored("?list k")

    @classmethod
    def fit(cls, rows: Rows, settings: KMedoidsParameters, loop: Loop) -> Result:
        found, numbers = _fit(rows, settings, loop)
        numbers = rows.input_numbers(numbers)
        return cls.result(found, settings.metric, medoid_indices=numbers, medoid_ids=None)

    def with_ids(self, layout: Any) -> Self:
        return replace(self, medoid_ids=layout.ids_at(self.medoid_indices))

    def describe(self) -> dict[str, list[Any]]:
        rows = {"medoid_row": self.medoid_indices.tolist()}
        return rows if self.medoid_ids is None else {**rows, "medoid_id": self.medoid_ids}


def _fit(rows: Rows, settings: KMedoidsParameters, loop: Loop) -> tuple[Clustering, np.ndarray]:
    """Also returns the medoids' row numbers."""
    k, metric = settings.n_clusters, settings.metric
    usual = min(800 if callable(metric) else 2400, _SAMPLE_VALUES // rows.n_features)
    size = min(max(usual, 20 * k), 6000)
    n = rows.n_rows if is_complete(rows.n_rows, size) else size
    nbytes = n * (4 * n + _SAMPLE_BYTES * rows.n_features)
    rows.require(nbytes, f"Searching {n:,} rows for {k:,} medoids", "lower n_clusters")
    summary = summarize(rows, k, size, loop)
    medoids, middles = loop.once("swapping", lambda: _search(summary.sample, settings, loop))

    def step(state: _State) -> _State:
        seen = rows.reduce(partial(_examine, metric, state.candidates, state.middles), _merge)
        history = [*state.history, float(seen.totals[:, 0].sum())]
        each = np.arange(len(state.middles))
        found = seen.numbers < rows.n_rows  # not if the metric cannot tell it from another medoid
        if not found.all():
            return _State(state.candidates[found], state.middles[found], history)
        best = first_least(seen.totals * np.r_[1 - 1e-7, np.ones(seen.totals.shape[1] - 1)])
        fall = history[-1] - seen.totals[each, best].sum()
        slow = seen.totals.shape[1] > 1 and fall <= settings.tol * history[-1]
        # Swaps on a sample of all rows have already tried every candidate.
        if slow or summary.complete or len(history) > settings.max_iter:
            return _State(state.candidates, state.middles, history, seen.numbers)
        chosen = state.candidates[each, best]
        near = np.where(np.isfinite(seen.gaps)[..., None], seen.near, chosen[:, None])
        # The next candidates but one come from around the new medoids.
        middles = (
            (state.middles + chosen) / 2
            if len(history) > 1 and metric != "cosine"
            else state.middles
        )
        return _State(np.hstack([chosen[:, None], near]), middles, history)

    end: Any = loop.run("medoids", step, _State(medoids[:, None], middles, []), every_step=True)
    kind = partial(index_by, metric)
    result, order = by_falling_size(rows, measure(rows, end.candidates[:, 0].copy(), kind), kind)
    n_iter = min(len(end.history), settings.max_iter)
    return result._replace(n_iter=n_iter, history=end.history), end.numbers[order]
