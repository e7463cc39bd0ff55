"""Spectral embedding and clustering as models."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamcluster.algorithms.kmeans.fit import KMeansModel
from streamcluster.algorithms.model import ClusterModel, Model, Result, stored
from streamcluster.algorithms.spectral.graphs import directions, eigengap
from streamcluster.algorithms.spectral.solving import (
    Embedder,
    Solution,
    embedded_directions,
    embedder_for,
    solve,
)
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index, Through
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.tiled import Tiled
from streamcluster.parameters import KMeansParameters, SpectralParameters
from streamcluster.sources.base import Chunk
from streamcluster.storage.shapes import Shapes, need

# The parameters that only some affinities have a use for.
_USED_BY = {
    "gamma": ("rbf", "exponential"),
    "n_neighbors": ("nearest_neighbors",),
    "n_landmarks": ("nearest_neighbors", "rbf", "exponential", "a function"),
}


def _refuse_unused(settings: Any) -> None:
    affinity = "a function" if callable(settings.affinity) else settings.affinity
    for name, users in _USED_BY.items():
        value = getattr(settings, name)
        if affinity not in users and value != getattr(SpectralParameters, name):
            raise InputError(
                f"{name}={value} has no effect when affinity is {affinity}. Leave it out, or set "
                f"affinity to {' or '.join(users)}."
            )


@dataclass(frozen=True, kw_only=True)
class Embedding(Model):
    affinity: Any
    laplacian: str
    eigenvalues: np.ndarray = stored("f eigenvalues")
    suggested_n_clusters: int = stored("count")
    extension: dict[str, Any] = stored(  # what embeds any row: m landmarks, e eigenvectors
        {"landmarks": "f m d", "table": "f m e", "reach": "f m 2", "shifts": "?f e", "caps": "?f m"}
        | {"few": "count", "typical": "number", "gamma": "number"}
    )

    @classmethod
    def fit(cls, rows: Rows, settings: Any, loop: Loop) -> Result:
        """`by_row` is the embedding."""
        width = settings.n_components
        model, found = _embedding(rows, settings, width, loop, clustering=False)
        if model.width < width:
            raise InputError(
                f"n_components={width}, but this data (n_samples={rows.n_rows}) and affinity have "
                f"only {model.width} eigenvectors."
            )
        return Result(replace(model, eigenvalues=model.eigenvalues[:width]), by_row=found.exact)

    @property
    def width(self) -> int:
        return self.extension["table"].shape[1]

    @cached_property
    def embedder(self) -> Embedder:
        return embedder_for(self.affinity, self.laplacian, self.extension)

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        need(0 < self.extension.get("few", 1) < 2**31, "few")
        need(self.embedder, "extension_")  # which fails if a part is missing


def _embedding(
    rows: Rows, settings: Any, width: int | None, loop: Loop, clustering: bool
) -> tuple[Embedding, Solution]:
    _refuse_unused(settings)
    found = solve(rows, settings, width, loop, clustering)
    return Embedding(
        affinity=settings.affinity,
        laplacian=settings.laplacian,
        eigenvalues=found.eigenvalues,
        suggested_n_clusters=eigengap(found.eigenvalues),
        extension=found.extension,
    ), found


@dataclass(frozen=True, kw_only=True)
class SpectralClusters(Embedding, ClusterModel):
    embedding_centers: np.ndarray = stored("f k e")
    embedding_scales: np.ndarray = stored("f e")
    cost_history: np.ndarray = stored("f steps")

    @classmethod
    def fit(cls, rows: Rows, settings: Any, loop: Loop) -> Result:
        """K-means on the embedding's directions. `by_row` is the embedding, spares included."""
        base, found = _embedding(rows, settings, settings.clusters_wanted, loop, clustering=True)
        k, embedding, embedder = found.width, found.exact, found.embedder
        scales = np.ones(base.width) if found.scales is None else found.scales
        if embedding is None and rows.keeps_results:
            embedding = rows.gather(embedder, base.width)
        if embedding is None:
            function = partial(embedded_directions, embedder, scales)
            points = rows.derive(function, base.width, np.float32)
        else:
            points = held(Chunk(directions(embedding, scales), rows.weights(), 0), k, labels=True)
        clusters, labels, _ = KMeansModel.fit(points, KMeansParameters(k), loop.within("embedding"))
        model = cls(
            **{name: getattr(base, name) for name in base.forms()},
            embedding_centers=clusters.cluster_centers,
            embedding_scales=scales,
            cluster_sizes=clusters.cluster_sizes,
            inertia=clusters.inertia,
            n_iter=clusters.n_iter,
            cost_history=clusters.cost_history,
        )
        return Result(model, labels, embedding)

    def index(self, dtype: Any) -> Index:
        function = partial(embedded_directions, self.embedder, self.embedding_scales)
        index = Through(function, Euclidean(self.embedding_centers, np.float32))
        return Tiled(index, self.width)
