"""Agglomerative clustering."""

import copy
from typing import Any, Self

import numpy as np

from streamcluster.algorithms.hierarchy import (
    Leaves,
    NearestLeaf,
    cut_tree,
    describe_cut,
    find_leaves,
    link,
)
from streamcluster.algorithms.labelling import NearestCenter
from streamcluster.engine.loop import Loop
from streamcluster.engine.per_row import known_rows, map_rows
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.estimators.base import Clusterer
from streamcluster.kernels.tiles import pack
from streamcluster.parameters import AgglomerativeParameters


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

    _parameters = AgglomerativeParameters
    _stored = (
        "linkage_matrix_",
        "leaves_",
        "leaf_clusters_",
        "cluster_centers_",
        "cluster_sizes_",
        "inertia_",
        "n_clusters_",
        "n_iter_",
    )
    linkage_matrix_: np.ndarray
    leaves_: Any
    leaf_clusters_: np.ndarray
    leaf_labels_: Any
    cluster_centers_: np.ndarray

    def _wanted(self) -> int | None:
        return None if self.distance_threshold is not None else super()._wanted()

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        if settings.n_clusters is None and settings.distance_threshold is None:
            raise InputError("Give n_clusters or distance_threshold.")
        if settings.distance_threshold is not None and settings.n_clusters not in (None, 2):
            raise InputError("Give n_clusters or distance_threshold, not both.")  # 2 is the default
        leaves, own = find_leaves(rows, settings, loop)
        room = rows.budget.spare(4 * len(leaves.points) ** 2) + (128 << 20)
        linkage = loop.once("linking", lambda: link(leaves, settings.linkage, room))
        fitted = _cut_attributes(linkage, leaves, settings.n_clusters, settings.distance_threshold)
        if own is None:
            nearest_leaf = NearestCenter(pack(leaves.points, rows.dtype)).labels
            fitted["leaf_labels_"] = map_rows(rows, nearest_leaf, np.int32)
        else:
            fitted["leaf_labels_"] = known_rows(rows, own)
            fitted["labels_"] = fitted["leaf_clusters_"][own]
        return {**fitted, "linkage_matrix_": linkage, "leaves_": tuple(leaves), "n_iter_": 1}

    def labeller(self, dtype: Any) -> NearestLeaf:
        return NearestLeaf(pack(self.leaves_[0], dtype), self.leaf_clusters_, self.cluster_centers_)

    def recut(self, n_clusters: int | None = None, distance_threshold: float | None = None) -> Self:
        """A copy of this model that is cut by count or by height, without refitting."""
        self._check_fitted()
        if (n_clusters is None) == (distance_threshold is None):
            raise InputError("Give either n_clusters or distance_threshold.")
        model = copy.copy(self).set_params(
            n_clusters=n_clusters, distance_threshold=distance_threshold
        )
        settings, leaves = model._settings(), Leaves(*self.leaves_)
        if (settings.n_clusters or 0) > len(leaves.points):
            raise InputError(
                f"n_clusters={n_clusters} is above the number of leaves, {len(leaves.points)}."
            )
        for name in ("segment_ids_", "segments_", "labels_"):
            model.__dict__.pop(name, None)
        model.__dict__.update(
            _cut_attributes(
                self.linkage_matrix_, leaves, settings.n_clusters, settings.distance_threshold
            )
        )
        own = getattr(self, "leaf_labels_", None)
        clusters = np.append(model.leaf_clusters_, np.int32(-1))  # the leaf of a row left out is -1
        if hasattr(own, "map_blocks"):
            model.labels_ = self.leaf_labels_.map_blocks(clusters.take, dtype=np.int32)
        elif own is not None:
            model.labels_ = clusters[own]
        elif (leaves.sizes == 1).all() and not getattr(self, "n_left_out_", 0):
            model.labels_ = model.leaf_clusters_
        return model

    def cut(self, n_clusters: int | None = None, distance_threshold: float | None = None) -> Any:
        """The fitted rows' labels for another count or height, without refitting."""
        model = self.recut(n_clusters, distance_threshold)
        if not hasattr(model, "labels_"):
            raise InputError("A loaded model has no rows to label: use recut(...).predict(X).")
        return model.labels_

    def plot(self, ax: Any = None, leaves: int = 40) -> Any:
        """Draw the top of the dendrogram, and return the Matplotlib axes."""
        from streamcluster.report.plots import plot_dendrogram

        self._check_fitted()
        return plot_dendrogram(self.linkage_matrix_, len(self.cluster_sizes_), leaves, ax)

    def _reorder(self, order: np.ndarray) -> None:
        super()._reorder(order)
        self.leaf_clusters_ = np.argsort(order).astype(np.int32)[self.leaf_clusters_]


def _cut_attributes(
    linkage: np.ndarray, leaves: Leaves, count: int | None, height: float | None
) -> dict[str, Any]:
    clusters = cut_tree(linkage, leaves.sizes, count, height)
    centers, sizes, cost = describe_cut(leaves, clusters)
    return {
        "leaf_clusters_": clusters,
        "cluster_centers_": centers,
        "cluster_sizes_": sizes,
        "inertia_": cost,
        "n_clusters_": len(sizes),
    }
