"""Mini-batch k-means, for stores and for endless streams."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamcluster.algorithms.clustering import Clustering, measure
from streamcluster.algorithms.kmeans.annealing import anneal
from streamcluster.algorithms.kmeans.fit import KMeansModel, check_room, finish
from streamcluster.algorithms.kmeans.plan import (
    Plan,
    default_batch_size,
    plan_minibatch,
    plan_start,
)
from streamcluster.algorithms.kmeans.sparse import (
    SAMPLE_VALUES,
    Search,
    rows_within,
    sparse_start,
    sparse_summary,
)
from streamcluster.algorithms.kmeans.start import Start, best_start, given_start
from streamcluster.algorithms.kmeans.streams import Stream, follow
from streamcluster.algorithms.model import Result, check_enough_rows, stored
from streamcluster.algorithms.summaries import summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows


@dataclass(frozen=True, kw_only=True)
class MiniBatchModel(KMeansModel):
    n_clusters: int
    cluster_masses: np.ndarray = stored("f k")
    n_steps: int = stored("count")
    batch_distortion: float = stored("number")

    @classmethod
    def fit(cls, rows: Rows, settings: Any, loop: Loop) -> Result:
        """Mini-batches, then one pass that only measures."""
        plan, epochs = plan_minibatch(rows.n_rows, rows.n_features, settings)
        check_room(rows, settings.n_clusters)
        if rows.origin.is_sparse:
            start = _on_sparse(rows, settings, plan.batch_size, epochs, loop)
        elif isinstance(settings.init, str):
            start = _seeded(rows, settings, plan, loop)
        else:
            centers, spherical = given_start(rows, settings), settings.metric == "cosine"
            start = Start(*anneal(rows, centers, None, plan, loop, spherical))
        found = finish(rows, start._replace(cells=None), settings, None, loop)
        stream = Stream(found.centers, found.masses, 0, found.cost / found.masses.sum())
        return cls._of_stream(found._replace(n_iter=epochs), stream, settings)

    def measured(self, sizes: np.ndarray, cost: float) -> Self:
        distortion = cost * (2 if self.metric == "cosine" else 1) / sizes.sum()
        model, masses = super().measured(sizes, cost), sizes.astype(np.float64)
        return replace(model, cluster_masses=masses, batch_distortion=float(distortion))

    @classmethod
    def learn(cls, before: Any, rows: Rows, settings: Any, loop: Loop) -> Result:
        """From every row once, on top of the model `before`, if there is one."""
        k = settings.n_clusters
        if before is not None:
            memory = before.cluster_masses, before.n_steps, before.batch_distortion
            stream = Stream(before.cluster_centers, *memory)
        elif isinstance(settings.init, str):
            check_enough_rows(rows, k)
            plan = plan_start(rows.n_rows, rows.n_features, settings)
            stream = Stream(_seeded(rows, settings, plan, loop).centers, np.zeros(k))
        else:
            stream = Stream(given_start(rows, settings), np.zeros(k))
        size = settings.batch_size or max(4096, default_batch_size(k))
        if rows.origin.is_sparse and not settings.batch_size:
            # An update rewrites every column of the centres, so a batch should hold as many values.
            size = max(size, rows_within(rows, min(k * rows.n_features, SAMPLE_VALUES)))
        stream = follow(rows, stream, loop, size, settings.half_life, settings.metric == "cosine")
        return cls._of_stream(measure(rows, stream.centers), stream, settings)

    @classmethod
    def _of_stream(cls, found: Clustering, stream: Stream, settings: Any) -> Result:
        return cls.result(
            found,
            settings.metric,
            n_clusters=settings.n_clusters,
            cluster_masses=stream.masses,
            n_steps=stream.batches,
            batch_distortion=stream.distortion,
        )


def _on_sparse(rows: Rows, settings: Any, batch_size: int, epochs: int, loop: Loop) -> Start:
    """Batches of transfers, on a sample that holds at least one batch."""
    seeded = isinstance(settings.init, str)
    init = settings.init if seeded else given_start(rows, settings)
    summary = sparse_summary(rows, settings.n_clusters, loop, least=batch_size)
    epochs = min(settings.max_iter, epochs * rows.n_rows // len(summary.sample.X))
    plan = Search(seeded and settings.local_search, batch_size, epochs)
    return sparse_start(summary, settings, init, plan, loop)


def _seeded(rows: Rows, settings: Any, plan: Plan, loop: Loop) -> Start:
    if rows.origin.is_sparse:
        summary = sparse_summary(rows, settings.n_clusters, loop)
        return sparse_start(summary, settings, settings.init, Search(settings.local_search), loop)
    summary = summarize(rows, settings.n_clusters, plan.sample_size, loop)
    return best_start(rows, summary, settings, plan, loop)
