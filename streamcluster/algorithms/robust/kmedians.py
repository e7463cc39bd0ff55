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
from streamcluster.algorithms.kmeans.fit import fit_kmeans, given_start
from streamcluster.algorithms.kmeans.lloyd import farthest_rows
from streamcluster.algorithms.kmeans.seeding import padded
from streamcluster.algorithms.model import CenterModel, Result
from streamcluster.algorithms.sampling import NO_WEIGHT
from streamcluster.algorithms.summaries import base_size, summarize
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.metrics import Manhattan
from streamcluster.kernels.manhattan import OCTAVES, bin_offsets
from streamcluster.parameters import KMeansParameters, KMediansParameters
from streamcluster.sources.base import Chunk

MOST_MEDIANS = 100_000  # clusters times columns: their histograms take 90 MB a chunk


def _bin_chunk(index: Manhattan, finest: np.ndarray, chunk: Chunk) -> tuple[Any, ...]:
    fine_bits = 3 if finest.size <= 1000 else 1 if finest.size <= 10_000 else 0
    bins = np.empty((*finest.shape, 2 * ((OCTAVES << fine_bits) + 2) + 1, 3))
    bins[:] = 0, np.inf, -np.inf
    chunk = chunk if chunk.weights is None else chunk.select(chunk.weights > 0)
    labels, _, cost = index.assign(chunk)
    bin_offsets(chunk.X, chunk.masses(), labels, index.centers, finest, fine_bits, bins)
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
    rows: Rows, centers: np.ndarray, reach: np.ndarray, loop: Loop, max_iter: int, tol: float
) -> _State:
    def step(state: _State) -> _State:
        index = Manhattan(state.centers, rows.dtype)
        finest = 2.0**OCTAVES / state.reach
        bins, cost = rows.reduce(partial(_bin_chunk, index, finest), _merge)
        history, full = [*state.history, cost], bins[:, 0, :, 0].any(axis=-1)
        if not full.any():
            raise InputError(NO_WEIGHT)
        moved, doubts = state.centers.copy(), np.zeros_like(state.reach)
        moved[full], doubts[full] = _medians(bins[full])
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
    sample: Chunk, settings: KMediansParameters, loop: Loop
) -> tuple[np.ndarray, np.ndarray]:
    """From k-means and, if there are far rows, from k-means without them. Also the first reach."""
    k, weights = settings.n_clusters, sample.masses()
    offsets = np.abs(sample.X - weighted_quantile(sample.X, weights, 0.5).astype(np.float64))
    reach = 8 * weighted_quantile(offsets, weights, 0.9)
    reach[reach == 0] = 1.0

    def start(part: Chunk, inner: Loop) -> np.ndarray:
        seeding = KMeansParameters(k, init=settings.init, n_init=settings.n_init)
        centers = padded(fit_kmeans(held(part, k), seeding, inner).centers, k)
        return padded(
            iterate_medians(held(sample, 8 * k), centers, reach, inner, 15, 1e-4).centers, k
        )

    whole, distances = start(sample, loop.inner("whole")), offsets.sum(axis=1)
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
    if isinstance(settings.init, str):
        sample = summarize(rows, k, base_size(d, k) // 4 + 2 * k, loop).sample
        centers, reach = loop.once("seeding", lambda: _start(sample, settings, loop))
    else:
        centers, spread = given_start(rows, settings), np.ptp(settings.init, axis=0)
        reach = np.where(spread > 0, spread, 1.0)
    end = iterate_medians(rows, centers, reach, loop, settings.max_iter, settings.tol)
    result = measure(rows, end.centers, Manhattan)
    if not isinstance(settings.init, str):
        return result, end.history
    result, order = by_falling_size(rows, result, Manhattan)
    if (np.diff(order) > 0).all() or len(end.history) >= settings.max_iter or settings.tol:
        return result, end.history
    # Renumbering sends tied rows the other way, which can move a median.
    again = iterate_medians(
        rows, result.centers, end.reach[order], loop.within("renumbered"), settings.max_iter, 0
    )
    if len(again.history) > 1:
        result = measure(rows, again.centers, Manhattan)
    return result, end.history + again.history[1:]
