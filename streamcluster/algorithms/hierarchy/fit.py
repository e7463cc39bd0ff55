"""A hierarchy as a model: a row is in the cluster of its nearest leaf."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamcluster.algorithms.hierarchy.leaves import Leaves, find_leaves
from streamcluster.algorithms.hierarchy.linkage import cut_tree, describe_cut, link
from streamcluster.algorithms.model import ClusterModel, Result, stored
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Assignment, Index, Renumbered, total
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.tiled import Tiled
from streamcluster.parameters import AgglomerativeParameters
from streamcluster.sources.base import Chunk
from streamcluster.storage.shapes import Shapes, need


@dataclass(frozen=True, kw_only=True)
class Hierarchy(ClusterModel):
    leaves: Any = stored(("f m d", "f m d", "iuf m", "f m", "f m"))  # the parts of `Leaves`
    linkage_matrix: np.ndarray = stored("f merges 4")
    leaf_clusters: np.ndarray = stored("i m")
    cluster_centers: np.ndarray = stored("f k d")

    @classmethod
    def fit(cls, rows: Rows, settings: AgglomerativeParameters, loop: Loop) -> Result:
        """`by_row` is each row's leaf."""
        if settings.n_clusters is None and settings.distance_threshold is None:
            raise InputError("Give n_clusters or distance_threshold.")
        if settings.distance_threshold is not None and settings.n_clusters not in (None, 2):
            raise InputError("Give n_clusters or distance_threshold, not both.")  # 2 is the default
        leaves, own = find_leaves(rows, settings, loop)
        linkage = loop.once("linking", lambda: link(leaves, settings.linkage, rows))
        model = cls.cut(leaves, linkage, settings)
        return Result(model, None if own is None else model.leaf_clusters[own], own)

    @classmethod
    def cut(cls, leaves: Leaves, linkage: np.ndarray, settings: AgglomerativeParameters) -> Self:
        clusters = cut_tree(linkage, leaves.sizes, settings.n_clusters, settings.distance_threshold)
        centers, sizes, cost = describe_cut(leaves, clusters)
        return cls(
            leaves=tuple(leaves),
            linkage_matrix=linkage,
            leaf_clusters=clusters,
            cluster_centers=centers,
            cluster_sizes=sizes,
            inertia=cost,
            n_iter=1,
        )

    def attributes(self) -> dict[str, Any]:
        return {**super().attributes(), "n_clusters_": len(self.cluster_sizes)}

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        need(shapes["merges"] == shapes["m"] - 1, "linkage_matrix_")
        need(0 <= self.leaf_clusters.min() <= self.leaf_clusters.max() < shapes["k"], "leaves_")

    def reordered(self, order: np.ndarray) -> Self:
        clusters = np.argsort(order).astype(np.int32)[self.leaf_clusters]
        return replace(super().reordered(order), leaf_clusters=clusters)

    def index(self, dtype: Any) -> Index:
        leaves = Euclidean(self.leaves[0], dtype)
        centers = self.cluster_centers
        return Tiled(_NearestLeaf(leaves, self.leaf_clusters, centers), centers.shape[1])


class _NearestLeaf(Renumbered):
    """Distances are to the clusters' means."""

    def __init__(self, leaves: Index, clusters: np.ndarray, centers: np.ndarray) -> None:
        super().__init__(leaves, clusters)
        self.centers = centers

    def assign(self, chunk: Chunk) -> Assignment:
        labels = self.labels(chunk)
        offsets = self.centers[labels] - chunk.X
        squares = np.einsum("ij,ij->i", offsets, offsets)
        return Assignment(labels, np.sqrt(squares), total(chunk, squares))
