"""Mini-batch k-means, for stores and for endless streams."""

from typing import Any, Self

import numpy as np

from streamcluster.algorithms.kmeans import best_start, fit_minibatch, starting
from streamcluster.algorithms.lloyd import measure
from streamcluster.algorithms.minibatch import default_batch_size
from streamcluster.algorithms.streams import Stream, follow
from streamcluster.engine.loop import Loop
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.rows import Rows
from streamcluster.estimators.base import check_enough_rows, draw_seed
from streamcluster.estimators.kmeans import CenterClusterer
from streamcluster.estimators.tables import check_more_rows
from streamcluster.parameters import MiniBatchKMeansParameters

_STREAM = ("cluster_centers_", "cluster_masses_", "n_steps_", "batch_distortion_")


class MiniBatchKMeans(MiniBatchKMeansParameters, CenterClusterer):
    """K-means by mini-batches: approximate centres, without iterating on all rows.

    Every batch is drawn from the whole input, so the order of rows does not matter. `fit` starts
    as `KMeans` does, anneals the step, and revives starved centres. Its last pass makes labels,
    sizes and cost exact. Out of core it takes four passes if the batches fit `memory_limit`.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    cluster_centers_, cluster_sizes_, labels_, inertia_, n_passes_
        As for `KMeans`. After `partial_fit`, sizes, labels and cost describe its last input.
    cluster_masses_ : (n_clusters,) float64
        The weight that each centre remembers.
    n_iter_, n_steps_ : int
        The epochs of `fit`, and the batches of `partial_fit`.
    """

    _parameters = MiniBatchKMeansParameters
    _stored = (*CenterClusterer._stored, *_STREAM[1:])
    _by_cluster = (*CenterClusterer._by_cluster, "cluster_masses_")
    _binding = ("metric", "n_clusters")
    cluster_masses_: np.ndarray
    n_steps_: int
    batch_distortion_: float

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        self._check_init(rows, settings)
        result = fit_minibatch(rows, settings, loop)
        memory = {"n_steps_": 0, "batch_distortion_": result.cost / result.masses.sum()}
        return {**self._attributes(result), **memory, "cluster_masses_": result.masses}

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, of any size and kind. It continues after `save` and `load_model`.

        Clusters keep their numbers, except that a centre which has become redundant moves to
        where a new cluster appears. Set `half_life` to follow drifting data. `checkpoint`,
        `callback` and `verbose` are for `fit` only.
        """
        settings, fresh = self._settings(), not hasattr(self, "cluster_masses_")
        k, spherical = settings.n_clusters, settings.metric == "cosine"
        size = settings.batch_size or max(4096, default_batch_size(k))
        loop = Loop(draw_seed(settings.random_state) if fresh else self.seed_)

        def learn() -> Stream:
            if fresh:
                state = Stream(self._first_centers(rows, settings, loop), np.zeros(k))
            else:
                state = Stream(*(getattr(self, name) for name in _STREAM))
            return follow(rows, state, loop, size, settings.half_life, spherical)

        with self.open_rows(X, sample_weight, fitting=fresh, cache=True) as rows, one_blas_thread():
            if not fresh:
                check_more_rows(self, rows)
            state = rows.attempt(learn)
            result = measure(rows, state.centers)._replace(spherical=spherical)
            rows.origin.verify()
            fitted = self._attributes(result) | dict(zip(_STREAM, state, strict=False))
            self.__dict__.update(fitted, seed_=loop.seed)
            self._note_passes(rows)
            if fresh:
                self._note_columns(rows)
            self._set_labels(rows, result.labels)
        return self

    def _first_centers(self, rows: Rows, settings: Any, loop: Loop) -> np.ndarray:
        self._check_init(rows, settings)
        if not isinstance(settings.init, str):
            return starting(settings.init, settings)
        check_enough_rows(rows, settings.n_clusters)
        return best_start(rows, settings, loop, size=1, draws=0)[0]
