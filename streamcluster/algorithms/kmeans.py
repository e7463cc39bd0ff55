"""The k-means fit: samples choose where Lloyd's iteration on all rows starts."""

import operator
from functools import partial

import numpy as np

from streamcluster.algorithms.lloyd import Clustering, by_falling_size, lloyd, on_sphere
from streamcluster.algorithms.sampling import importance_sample, uniform_sample, with_weight
from streamcluster.algorithms.seeding import padded, seed_centers
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.kernels.nearest import COST, nearest
from streamcluster.kernels.tiles import Panel, pack
from streamcluster.parameters import KMeansParameters
from streamcluster.sources.base import Chunk

_SAMPLE_VALUES = 24_000_000
_ROUGH_CENTERS = 32


def sample_size(d: int, k: int) -> int:
    """From the shape alone, so that memory cannot change the answer."""
    return max(4 * k, min(max(64 * k, 4096, 1_600_000 // (d + 10)), _SAMPLE_VALUES // d))


def summarize(rows: Rows, k: int, size: int, loop: Loop) -> Chunk:
    """A weighted sample that stands for all rows: two passes, or one if it is all rows."""

    def survey(count: int) -> Chunk:
        return Chunk(*loop.once("survey", lambda: uniform_sample(rows, count, loop.rng("survey"))))

    if rows.n_rows <= size + size // 4:
        return with_weight(survey(rows.n_rows))

    def draw() -> Chunk:
        unweighted = seen._replace(weights=None)
        rough = seed_centers(unweighted, min(k, _ROUGH_CENTERS), "k-means||", loop.inner("rough"))
        return importance_sample(rows, seen, rough, size, loop.stream("importance"))

    seen = survey(min(size // 4, 4096))
    return Chunk(*loop.once("importance sample", draw))


def fit_kmeans(rows: Rows, settings: KMeansParameters, loop: Loop, keep_labels: bool) -> Clustering:
    k, spherical = settings.n_clusters, settings.metric == "cosine"

    def refine(centers: np.ndarray) -> Clustering:
        start = (
            on_sphere(centers, np.eye(1, rows.n_features).repeat(k, 0)) if spherical else centers
        )
        return lloyd(
            rows,
            start,
            loop,
            settings.max_iter,
            settings.tol,
            spherical=spherical,
            keep_labels=keep_labels,
        )

    if not isinstance(settings.init, str):
        return refine(settings.init)
    sample = summarize(rows, k, sample_size(rows.n_features, k), loop)

    def start(number: int) -> np.ndarray:
        part = loop.within(f"start {number + 1}")
        centers = part.once("seeding", lambda: seed_centers(sample, k, settings.init, part))
        return padded(
            lloyd(Rows.of(sample, k), centers, part.inner("sample"), 100, 1e-5).centers, k
        )

    starts = [start(number) for number in range(settings.n_init)]
    if len(starts) > 1:
        costs = partial(_costs, [pack(centers, rows.dtype) for centers in starts])
        starts = [
            starts[loop.once("choosing a start", lambda: rows.reduce(costs, operator.add)).argmin()]
        ]
    return by_falling_size(rows, refine(starts[0]))


def _costs(panels: list[Panel], chunk: Chunk) -> np.ndarray:
    return np.array(
        [nearest(chunk.X, p, chunk.weights, sums=True).sums[:, COST].sum() for p in panels]
    )
