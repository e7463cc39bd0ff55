"""Clustering by density."""

from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.model import Result
from streamcluster.errors import InputError
from streamcluster.estimators.base import Clusterer
from streamcluster.estimators.hierarchy import looked_up
from streamcluster.fitting.fits import Fit
from streamcluster.indexes.tiled import in_tiles
from streamcluster.layouts.base import Layout
from streamcluster.parameter_checks import checked_value
from streamcluster.parameters import HDBSCANParameters


class HDBSCAN(HDBSCANParameters, Clusterer):
    """Clusters of any shape and density, without a count of them. Noise gets the label -1.

    Exact up to `exact_limit` rows, in two passes. Above it the hierarchy is approximate: it is
    built on a sample that is large enough for `min_cluster_size`, and whose points weigh as much
    as the rows nearest them, in four passes. A row, new or not, is in the cluster of its nearest
    point, unless it is too far to be linked to that. Weights count as repeated rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    labels_ : (n_rows,) int32
        Clusters by falling size, and -1 for noise. A NumPy array for input in memory, else a Dask
        array.
    probabilities_ : (n_rows,) float64
        The strength of each row's membership: 0 for noise, and NaN for a row that is left out.
    n_clusters_ : int
        The number of clusters, which may be 0.
    centroids_, medoids_ : (n_clusters, n_features) float64
        If `store_centers` asks for them.
    cluster_centers_, cluster_sizes_, inertia_, n_passes_
        As for `KMeans`, with the clusters' means as centres, and without the noise.
    """

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        by_row: Any = result.by_row
        reach, width = fit.model.reach(), layout.rows.n_features + 8
        if by_row.strengths is None:
            strengths = layout.map(partial(in_tiles, reach.strengths, width), np.float64)
        else:
            strengths = layout.known(by_row.strengths)
        exact = None
        if by_row.dendrogram is not None:
            exact = by_row.dendrogram, layout.map(reach.own_points, np.int32)
        return {
            **super()._by_row(layout, fit, result),
            "probabilities_": strengths,
            "_exact": exact,
        }

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Any:
        """The fitted rows' labels under DBSCAN* with this epsilon, without refitting."""
        self._fit()
        if vars(self).get("_exact") is None:
            raise InputError(
                "dbscan_clustering needs the hierarchy of all rows, which a loaded model or a fit "
                "on a sample does not have. Fit with exact_limit at the number of rows."
            )
        if not cut_distance >= 0:
            raise InputError(f"cut_distance must be at least 0; got {cut_distance!r}.")
        least = checked_value(HDBSCANParameters, "min_cluster_size", min_cluster_size)
        dendrogram, points = vars(self)["_exact"]
        return looked_up(np.append(dendrogram.cut(cut_distance, least), np.int32(-1)), points)
