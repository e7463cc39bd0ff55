"""Mini-batch k-means, for stores and for endless streams."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size, measure
from streamcluster.algorithms.kmeans.annealing import anneal
from streamcluster.algorithms.kmeans.fit import KMeansModel, best_start, given_start
from streamcluster.algorithms.kmeans.lloyd import lloyd
from streamcluster.algorithms.kmeans.plan import default_batch_size, minibatch_draws, plan_start
from streamcluster.algorithms.kmeans.streams import Stream, follow
from streamcluster.algorithms.model import Result, check_enough_rows, stored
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
        n, spherical = rows.n_rows, settings.metric == "cosine"
        draws, size = minibatch_draws(n, settings)
        if isinstance(settings.init, str):
            plan = plan_start(n, rows.n_features, settings, draws, size)
            centers = best_start(rows, settings, plan, loop)[0]
        else:
            start = given_start(rows, settings)
            centers = anneal(rows, start, None, loop, size, max(1, draws // size), spherical)
        found = lloyd(rows, centers, loop, max_iter=0, tol=0, spherical=spherical)
        if isinstance(settings.init, str):
            found = by_falling_size(rows, found)[0]
        stream = Stream(found.centers, found.masses, 0, found.cost / found.masses.sum())
        return cls._of_stream(found._replace(n_iter=-(-draws // n)), stream, settings)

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
            stream = Stream(best_start(rows, settings, plan, loop)[0], np.zeros(k))
        else:
            stream = Stream(given_start(rows, settings), np.zeros(k))
        size = settings.batch_size or max(4096, default_batch_size(k))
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
