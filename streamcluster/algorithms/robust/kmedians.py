"""K-medians (Bradley, Mangasarian and Street 1996), with exact medians from mergeable histograms.

Each pass bins every column of every cluster around its centre, ever more finely towards it. The
bin that holds the median gives the next centre. As the centres settle, that bin shrinks to a single
value, so the fit ends on true medians.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size, measure
from streamcluster.algorithms.groups import weighted_quantile
from streamcluster.algorithms.kmeans.fit import KMeansModel
from streamcluster.algorithms.kmeans.lloyd import farthest_rows
from streamcluster.algorithms.kmeans.seeding import padded
from streamcluster.algorithms.kmeans.start import given_start
from streamcluster.algorithms.model import CenterModel, Result
from streamcluster.algorithms.sampling import NO_WEIGHT
from streamcluster.algorithms.summaries import base_size, summarize
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.metrics import Manhattan
from streamcluster.indexes.tiled import spans
from streamcluster.kernels.manhattan import OCTAVES, bin_offsets
from streamcluster.parameters import KMeansParameters, KMediansParameters
from streamcluster.sources.base import Chunk

MOST_MEDIANS = 100_000  # clusters times columns: their histograms take 90 MB
_AT_ONCE = 4  # sets of histograms that must fit the room, as they wait to be merged


def _fine_bits(n_medians: int) -> int:
    return 3 if n_medians <= 1000 else 1 if n_medians <= 10_000 else 0


def _n_bins(n_medians: int) -> int:
    return 2 * ((OCTAVES << _fine_bits(n_medians)) + 2) + 1


def _bin_chunk(
    index: Manhattan, finest: np.ndarray, columns: slice, chunk: Chunk
) -> tuple[Any, ...]:
    chunk = chunk if chunk.weights is None else chunk.select(chunk.weights > 0)
    labels, _, cost, *_ = index.assign(chunk)
    X, centers, own = (
        np.ascontiguousarray(v[:, columns]) for v in (chunk.X, index.centers, finest)
    )
    bins = np.empty((*own.shape, _n_bins(finest.size), 3))
    bins[:] = 0, np.inf, -np.inf
    bin_offsets(X, chunk.masses(), labels, centers, own, _fine_bits(finest.size), bins)
    return bins, cost


def _merge(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    bins = np.empty_like(a[0])
    for part, combine in enumerate((np.add, np.minimum, np.maximum)):
        combine(a[0][..., part], b[0][..., part], out=bins[..., part])
    return bins, a[1] + b[1]


def _medians(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The medians of histograms that have weight, and by how much each may be off."""
    below = bins[..., 0].cumsum(axis=-1)
    half, slack = below[..., -1:] / 2, below[..., -1:] * 1e-13
    lower, upper = ((below >= half + side).argmax(axis=-1)[..., None] for side in (-slack, slack))
    weight, least, most, reached = (
        np.take_along_axis(v, lower, -1) for v in (*np.moveaxis(bins, -1, 0), below)
    )
    inside = most - (most - least) * ((reached - half) / weight)
    # An outermost bin may reach to gross outliers: go no further than its near edge.
    inside = np.where(lower == 0, most, np.where(lower == bins.shape[-2] - 1, least, inside))
    between = (most + np.take_along_axis(bins[..., 1], upper, -1)) / 2
    medians, doubts = np.where(lower == upper, inside, between), (most - least) * (lower == upper)
    return medians[..., 0], doubts[..., 0]


class _State(NamedTuple):
    centers: np.ndarray
    reach: np.ndarray  # of each histogram
    history: list[float]
    done: bool = False

    def report(self) -> Iteration:
        return Iteration(len(self.history), self.centers, self.history[-1])


def iterate_medians(
    rows: Rows,
    centers: np.ndarray,
    reach: np.ndarray,
    loop: Loop,
    max_iter: int,
    tol: float,
    width: int,
) -> _State:
    """A step takes a pass for every `width` columns."""

    def step(state: _State) -> _State:
        index = Manhattan(state.centers, rows.dtype)
        finest = 2.0**OCTAVES / state.reach
        moved, doubts = state.centers.copy(), np.zeros_like(state.reach)
        for first in range(0, rows.n_features, width):
            columns = slice(first, first + width)
            bins, cost = rows.reduce(partial(_bin_chunk, index, finest, columns), _merge)
            full = bins[:, 0, :, 0].any(axis=-1)
            if not full.any():
                raise InputError(NO_WEIGHT)
            moved[full, columns], doubts[full, columns] = _medians(bins[full])
        history = [*state.history, cost]
        if not full.all():
            far = farthest_rows(rows, state.centers, int((~full).sum()), 0.0).X
            if not len(far):
                return _State(moved[full], state.reach[full], history)
            moved[np.flatnonzero(~full)[: len(far)]] = far
        moves = np.abs(moved - state.centers)
        exact = not moves.any() and not doubts.any()
        slow = tol > 0 and len(history) > 1 and history[-2] - cost <= tol * cost
        narrowest = np.where(moves + doubts == 0, state.reach, state.reach / 16)
        reach = np.maximum(np.maximum(64 * moves, 4 * doubts), narrowest)
        done = exact or (bool(full.all()) and slow) or len(history) >= max_iter
        return _State(moved, reach, history, done)

    return loop.run(
        "medians",
        step,
        _State(centers, np.broadcast_to(reach, centers.shape).copy(), []),
        every_step=True,
    )


def _start(
    sample: Chunk, settings: KMediansParameters, loop: Loop, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """From k-means and, if there are far rows, from k-means without them. Also the first reach."""
    k, weights = settings.n_clusters, sample.masses()
    reach, distances = np.empty(sample.X.shape[1]), np.zeros(len(weights))
    for columns in spans(*sample.X.T.shape):
        X = sample.X[:, columns]
        offsets = np.abs(X - weighted_quantile(X, weights, 0.5).astype(np.float64))
        reach[columns] = 8 * weighted_quantile(offsets, weights, 0.9)
        distances += offsets.sum(axis=1)
    reach[reach == 0] = 1.0

    def start(part: Chunk, inner: Loop) -> np.ndarray:
        seeding = KMeansParameters(k, init=settings.init, n_init=settings.n_init)
        centers = padded(KMeansModel.fit(held(part, k), seeding, inner).model.cluster_centers, k)
        return padded(
            iterate_medians(held(sample, 8 * k), centers, reach, inner, 15, 1e-4, width).centers, k
        )

    whole = start(sample, loop.inner("whole"))
    usual = weighted_quantile(distances, weights, 0.95)
    if distances.max() <= 2 * usual:
        return whole, reach
    starts = [start(sample.select(distances <= usual), loop.inner("trimmed")), whole]
    # They are judged by a cost that caps outliers.
    scores = [Manhattan(own, sample.X.dtype).assign(sample).distances for own in starts]
    cap = 10 * max(weighted_quantile(own, weights, 0.75) for own in scores) or np.inf
    return starts[np.argmin([weights @ np.minimum(own, cap) for own in scores])], reach


@dataclass(frozen=True, kw_only=True)
class KMediansModel(CenterModel):
    @classmethod
    def fit(cls, rows: Rows, settings: KMediansParameters, loop: Loop) -> Result:
        found, history = _fit(rows, settings, loop)
        return cls.result(found._replace(n_iter=len(history), history=history), settings.metric)


def _fit(rows: Rows, settings: KMediansParameters, loop: Loop) -> tuple[Clustering, list[float]]:
    k, d = settings.n_clusters, rows.n_features
    if k * d > MOST_MEDIANS:
        raise InputError(
            f"KMedians takes up to {MOST_MEDIANS:,} clusters times columns; this is {k * d:,}."
        )
    column = 3 * 8 * _n_bins(k * d) * k * _AT_ONCE
    rows.require(3 * column, f"Finding the medians of {k:,} clusters", "lower n_clusters")
    width = max(1, rows.room_to_keep(column * d) // column)
    if isinstance(settings.init, str):
        sample = summarize(rows, k, base_size(d, k) // 4 + 2 * k, loop).sample
        centers, reach = loop.once("seeding", lambda: _start(sample, settings, loop, width))
    else:
        centers, spread = given_start(rows, settings), np.ptp(settings.init, axis=0)
        reach = np.where(spread > 0, spread, 1.0)
    end = iterate_medians(rows, centers, reach, loop, settings.max_iter, settings.tol, width)
    result = measure(rows, end.centers, Manhattan)
    if not isinstance(settings.init, str):
        return result, end.history
    result, order = by_falling_size(rows, result, Manhattan)
    if (np.diff(order) > 0).all() or len(end.history) >= settings.max_iter or settings.tol:
        return result, end.history
    # Renumbering sends tied rows the other way, which can move a median.
    again = iterate_medians(
        rows,
        result.centers,
        end.reach[order],
        loop.within("renumbered"),
        settings.max_iter,
        0,
        width,
    )
    if len(again.history) > 1:
        result = measure(rows, again.centers, Manhattan)
    return result, end.history + again.history[1:]
