"""K-means, mini-batch k-means and their seeding."""

import warnings
from typing import Any, Self

import numpy as np

from streamcluster.engine.progress import listening_if
from streamcluster.errors import FewerClustersWarning
from streamcluster.estimators.base import CenterClusterer
from streamcluster.estimators.signatures import check_options
from streamcluster.fitting.fits import fit_model, shortfall, update_model
from streamcluster.fitting.opening import open_input
from streamcluster.fitting.settings import validated
from streamcluster.parameters import KMeansParameters, MiniBatchKMeansParameters, SeedingParameters


class KMeans(KMeansParameters, CenterClusterer):
    """K-means for data of any size.

    One pass draws a weighted sample, on which a local search chooses the starting centres. A second
    takes a Lloyd step on all rows or, with many clusters, draws annealed mini-batches. The last
    gives labels, sizes and cost, which are exact unless `assign="fast"`. `tol` asks for more steps.
    With an array as `init` it is plain Lloyd. Data that fits `memory_limit` is read once.

    `size_min` and `size_max` hold exactly in `labels_`, `cluster_sizes_` and `fit_predict`. They
    count rows; weights shape only the centres and the cost. Each centre gets a price, and `predict`
    and `score` give a row the centre of least cost plus price. New rows like the fitted ones thus
    come in much the same shares, but no limit binds them, and equal rows stay together.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    cluster_centers_ : (n_clusters, n_features) float64
        Numbered by falling size, unless `init` is an array. Unit vectors for the cosine metric.
    cluster_sizes_ : (n_clusters,) int64
        The rows in each cluster.
    prices_ : (n_clusters,) float64
        With size limits: what is added to a row's squared distance, or 1 - cos, to each centre.
    labels_ : (n_rows,) int32
        A NumPy array for input in memory, else a Dask array.
    inertia_ : float
        The weighted sum of squared distances, or of 1 - cos.
    n_iter_, cost_history_ : int, float64 array
        Iterations over all rows, and the cost at each.
    n_passes_ : int
        How often this fit read its input.
    seed_, resumed_ : int, bool
        The seed used, and whether a checkpoint was.
    """


class MiniBatchKMeans(MiniBatchKMeansParameters, CenterClusterer):
    """K-means by mini-batches: approximate centres, without iterating on all rows.

    Every batch is drawn from the whole input, so the order of rows does not matter. `fit` starts
    as `KMeans` does, anneals the step, and revives starved centres. Its last pass makes labels,
    sizes and cost exact. Out of core it takes three passes.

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

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, of any size and kind. It continues after `save` and `load_model`.

        Clusters keep their numbers, except that a centre which has become redundant moves to
        where a new cluster appears. Set `half_life` to follow drifting data. `checkpoint`,
        `callback` and `verbose` are for `fit` only.
        """
        settings = validated(self._parameters, self)
        before = self._fit() if "_fitted" in vars(self) else None
        preparation = before.preparation if before else None
        opened = open_input(
            X, settings, preparation, weights=sample_weight, cache=True, labels=True
        )
        with opened.rows:
            return self._adopt(opened, *update_model(opened, settings, before))


def kmeans_parallel(
    X: Any,
    n_clusters: int,
    oversampling: float = SeedingParameters.oversampling,
    rounds: int = SeedingParameters.rounds,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    **options: Any,
) -> np.ndarray:
    """Seed k-means with k-means|| (Bahmani et al. 2012) over all rows, in `rounds` + 2 passes.

    Each round draws `oversampling * n_clusters` candidates. They are weighted by the rows nearest
    them and reclustered from weighted k-means++. `options` are `memory_limit`, `checkpoint` and
    `missing_chunks`, as for `KMeans`. Returns (n_clusters, n_features) centres.
    """
    check_options(options, "kmeans_parallel")
    options |= {"oversampling": oversampling, "rounds": rounds, "random_state": random_state}
    settings = validated(SeedingParameters, SeedingParameters(n_clusters, **options))
    opened = open_input(X, settings, weights=sample_weight, cache=True)
    with opened.rows, listening_if(settings.verbose):
        centers = fit_model(opened, settings)[0].model.centers
    if message := shortfall(settings, len(centers)):
        warnings.warn(message, FewerClustersWarning, stacklevel=2)
    return centers
