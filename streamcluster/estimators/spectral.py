"""Spectral embedding and clustering."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streamcluster.algorithms.model import Result
from streamcluster.estimators.base import Clusterer, Estimator
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.opening import open_input
from streamcluster.layouts.base import Layout
from streamcluster.parameters import SpectralClusteringParameters, SpectralEmbeddingParameters


class _Spectral(Estimator):
    def _embedding(self, layout: Layout, fit: Fit, result: Result) -> Any:
        if result.by_row is not None:
            return (
                result.by_row
                if self.geometry == "graph"
                else layout.known(result.by_row, "component")
            )
        return layout.map(fit.model.embedder, np.float64, fit.model.width, "component")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        graph = self.geometry == "graph"
        tags.input_tags.pairwise = tags.input_tags.positive_only = graph
        tags.input_tags.sparse |= graph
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

    embedding_: Any

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        return {"embedding_": self._embedding(layout, fit, result)}

    def transform(self, X: Any) -> Any:
        """Embed rows; for a precomputed affinity, X holds their links to the fitted nodes."""
        fit = self._fit()
        layout = open_input(X, self, fit.preparation).layout
        return layout.map(fit.model.embedder, np.float64, fit.model.width, "component")

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `embedding_`."""
        return self.fit(X, sample_weight=sample_weight).embedding_

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.width


class SpectralClustering(SpectralClusteringParameters, _Spectral, Clusterer):
    """Clusters of any shape: k-means on the directions of a `SpectralEmbedding`.

    Where the eigenvalues show no clear gap, a consensus of fine clusterings of the landmarks may
    take the eigenvectors' place. It reads no rows. The fit takes the embedding's passes and, if the
    embedding does not fit `memory_limit`, about three more. `predict` labels new rows.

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
        Of the k-means in the embedding, whose further columns are spare eigenvectors or each
        row's shares in the consensus's clusters.
    """

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        k = fit.settings.clusters_wanted or fit.model.suggested_n_clusters
        embedding = self._embedding(layout, fit, result)[..., :k]
        return {**super()._by_row(layout, fit, result), "embedding_": embedding}
