"""Spectral embedding and clustering."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streamcluster.algorithms import spectral
from streamcluster.algorithms.graphs import eigengap
from streamcluster.algorithms.kmeans import fit_kmeans
from streamcluster.algorithms.labelling import NearestCenter
from streamcluster.algorithms.pieces import held
from streamcluster.engine.loop import Loop
from streamcluster.engine.per_row import map_rows
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.estimators.base import Clusterer, Estimator
from streamcluster.kernels.tiles import pack
from streamcluster.parameters import (
    KMeansParameters,
    SpectralClusteringParameters,
    SpectralEmbeddingParameters,
    SpectralParameters,
)
from streamcluster.sources.base import Chunk
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.graph import SparseGraph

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


class _Spectral(Estimator):
    _stored: ClassVar[tuple[str, ...]] = ("eigenvalues_", "suggested_n_clusters_", "extension_")
    affinity: Any
    extension_: dict[str, Any]
    embedding_: Any

    def open_rows(self, X: Any, sample_weight: Any = None, *args: Any, **options: Any) -> Rows:
        if self.affinity == "precomputed":
            if sample_weight is not None:
                raise InputError("A precomputed affinity takes no sample_weight: weight its links.")
            X = SparseGraph(X) if sparse.issparse(X) else X.to_numpy() if hasattr(X, "iloc") else X
            if self.gaps in ("skip", "fill") or self.missing_values is not None:
                raise InputError("A precomputed affinity can have no gaps: 0 is a missing link.")
        rows = super().open_rows(X, sample_weight, *args, **options)
        if self.affinity == "precomputed":
            rows.origin.set_gaps(Gaps("error"))
        return rows

    def _restore(self) -> None:
        super()._restore()
        self._embedder = spectral.embedder_for(self._settings(), self.extension_)

    def _solve(
        self, rows: Rows, settings: Any, width: int | None, loop: Loop
    ) -> tuple[dict[str, Any], spectral.Embedder, spectral.Solution]:
        _refuse_unused(settings)
        found = spectral.solve(rows, settings, width, loop, clustering=isinstance(self, Clusterer))
        embedder = spectral.embedder_for(settings, found.extension)
        width = found.extension["table"].shape[1]
        fitted = {
            "eigenvalues_": found.eigenvalues,
            "suggested_n_clusters_": eigengap(found.eigenvalues),
            "extension_": found.extension,
            "_embedder": embedder,
            "embedding_": map_rows(rows, embedder, np.float64, width)
            if found.exact is None
            else found.exact,
        }
        return fitted, embedder, found

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        graph = self.affinity == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.sparse = tags.input_tags.positive_only = graph
        return tags


class SpectralEmbedding(
    SpectralEmbeddingParameters, ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Spectral
):
    """The lowest eigenvectors of a graph Laplacian, for any number of rows and for new ones.

    Approximate, through landmarks, in two passes (sparse) or three (dense), and one to embed.
    Exact for a precomputed graph, and for a dense affinity when every row is a landmark. Memory
    grows with the square of the landmarks, and not with the rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    embedding_ : (n_rows, n_components) float64
        Orthonormal eigenvectors, starting with the trivial one of eigenvalue 0. A NumPy array for
        input in memory, else a lazy Dask array, which `KMeans` and `ingest` take.
    eigenvalues_ : (n_components,) float64
        The Laplacian's, rising from 0.
    suggested_n_clusters_ : int
        Where the first 21 eigenvalues jump most.
    """

    _parameters = SpectralEmbeddingParameters

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        fitted = self._solve(rows, settings, settings.n_components, loop)[0]
        width = settings.n_components
        if fitted["embedding_"].shape[1] < width:
            raise InputError(
                f"n_components={width}, but this data (n_samples={rows.n_rows}) and affinity have "
                f"only {fitted['embedding_'].shape[1]} eigenvectors."
            )
        return {**fitted, "eigenvalues_": fitted["eigenvalues_"][:width]}

    def transform(self, X: Any) -> Any:
        """Embed rows; for a precomputed affinity, X holds their links to the fitted nodes."""
        return map_rows(self.open_rows(X), self._embedder, np.float64, self._n_features_out)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `embedding_`."""
        return self.fit(X, sample_weight=sample_weight).embedding_

    @property
    def _n_features_out(self) -> int:
        return self.extension_["table"].shape[1]


class SpectralClustering(SpectralClusteringParameters, _Spectral, Clusterer):
    """Clusters of any shape: k-means on the directions of a `SpectralEmbedding`.

    It takes that estimator's passes and, if the embedding does not fit `memory_limit`, about three
    more. `predict` labels new rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    labels_, cluster_sizes_, n_passes_
        As for `KMeans`.
    embedding_, suggested_n_clusters_
        As for `SpectralEmbedding`.
    eigenvalues_ : float64 array
        The Laplacian's, rising from 0: one more than the clusters, and at least 21 if there are.
    embedding_centers_, inertia_, n_iter_
        Of the k-means in the embedding.
    """

    _parameters = SpectralClusteringParameters
    _stored = (
        *_Spectral._stored,
        "embedding_centers_",
        "embedding_scales_",
        "cluster_sizes_",
        "inertia_",
        "n_iter_",
        "cost_history_",
    )
    _clustered = "the spectral embedding"
    _by_cluster = ("embedding_centers_", "cluster_sizes_")
    embedding_centers_: np.ndarray
    embedding_scales_: np.ndarray

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        k = None if settings.n_clusters == "auto" else settings.n_clusters
        fitted, embedder, found = self._solve(rows, settings, k, loop)
        embedding = fitted["embedding_"]
        k = found.width
        scales = np.ones(embedding.shape[1]) if found.scales is None else found.scales
        fitted |= {"embedding_": embedding[:, :k], "embedding_scales_": scales}
        if isinstance(embedding, np.ndarray) and rows.left_out is None:
            weights = rows.weights()
            points = held(Chunk(spectral.directions(embedding, scales), weights, 0), k)
        else:
            points = rows.derive(
                partial(spectral.embedded_directions, embedder, scales),
                embedding.shape[1],
                np.float32,
            )
        return fitted | self._attributes(
            fit_kmeans(points, KMeansParameters(k), loop.within("embedding")), "embedding_centers_"
        )

    def labeller(self, dtype: Any) -> spectral.SpectralLabeller:
        return spectral.SpectralLabeller(
            self._embedder,
            self.embedding_scales_,
            NearestCenter(pack(self.embedding_centers_, np.float32)),
        )
