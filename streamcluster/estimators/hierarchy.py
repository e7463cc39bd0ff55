"""Agglomerative clustering."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamcluster.algorithms.hierarchy.fit import Hierarchy
from streamcluster.algorithms.hierarchy.leaves import Leaves
from streamcluster.algorithms.model import Result
from streamcluster.errors import InputError
from streamcluster.estimators.base import Clusterer
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.settings import validated
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.layouts.base import Layout
from streamcluster.parameters import AgglomerativeParameters
from streamcluster.sources.base import is_instance


class AgglomerativeClustering(AgglomerativeParameters, Clusterer):
    """A hierarchy of clusters, by Euclidean distance.

    Exact up to `exact_limit` rows, with SciPy's merge heights, in at most 4 n^2 bytes. Above it
    the hierarchy is approximate: its leaves are k-means micro-clusters, weighted by their rows,
    found in three passes. A row, new or not, is in the cluster of its nearest leaf.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    linkage_matrix_ : (n_leaves - 1, 4) float64
        In SciPy's format. Its last column counts leaves.
    leaf_labels_ : (n_rows,) int32
        Each row's leaf: a NumPy array for input in memory, else a Dask array.
    n_clusters_ : int
        The number of clusters in the cut.
    cluster_centers_, cluster_sizes_, labels_, inertia_, n_passes_
        As for `KMeans`, with the clusters' means as centres.
    """

    linkage_matrix_: np.ndarray

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        if result.by_row is None:
            leaves = layout.map(Euclidean(fit.model.leaves[0], layout.rows.dtype).labels, np.int32)
        else:
            leaves = layout.known(result.by_row)
        return {**super()._by_row(layout, fit, result), "leaf_labels_": leaves}

    def recut(self, n_clusters: int | None = None, distance_threshold: float | None = None) -> Self:
        """A copy of this model that is cut by count or by height, without refitting."""
        fit = self._fit()
        if (n_clusters is None) == (distance_threshold is None):
            raise InputError("Give either n_clusters or distance_threshold.")
        twin = copy.copy(self)
        twin.set_params(n_clusters=n_clusters, distance_threshold=distance_threshold)
        settings, leaves = validated(self._parameters, twin), Leaves(*fit.model.leaves)
        if (settings.n_clusters or 0) > len(leaves.points):
            raise InputError(
                f"n_clusters={n_clusters} is above the number of leaves, {len(leaves.points)}."
            )
        model = Hierarchy.cut(leaves, self.linkage_matrix_, settings)
        own, by_row = vars(self).get("leaf_labels_"), {}
        if own is None and (leaves.sizes == 1).all() and not fit.n_left_out:  # rows are leaves
            own = np.arange(len(leaves.sizes), dtype=np.int32)
        if own is not None:
            clusters = np.append(model.leaf_clusters, np.int32(-1))  # for rows that are left out
            labels = looked_up(clusters, own)
            by_row = {"leaf_labels_": own, "labels_": labels}
        return twin._become(replace(fit, settings=settings, model=model, segments=None), by_row)

    def cut(self, n_clusters: int | None = None, distance_threshold: float | None = None) -> Any:
        """The fitted rows' labels for another count or height, without refitting."""
        model = self.recut(n_clusters, distance_threshold)
        if "labels_" not in vars(model):
            raise InputError("A loaded model has no rows to label: use recut(...).predict(X).")
        return model.labels_

    def plot(self, ax: Any = None, leaves: int = 40) -> Any:
        """Draw the top of the dendrogram, and return the Matplotlib axes."""
        from streamcluster.report.plots import plot_dendrogram

        k = len(self._fit().ids)
        return plot_dendrogram(self.linkage_matrix_, k, leaves, ax)


def looked_up(table: np.ndarray, keys: Any) -> Any:
    """In the form of `keys`."""
    if is_instance(keys, "xarray", "DataArray"):
        return keys.copy(data=looked_up(table, keys.data))
    return (
        table[keys]
        if isinstance(keys, np.ndarray)
        else keys.map_blocks(table.take, dtype=table.dtype)
    )
