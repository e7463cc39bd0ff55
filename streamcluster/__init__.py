"""Fast clustering of data larger than memory, on Zarr and Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcluster.errors import HeldBackError as HeldBackError
    from streamcluster.errors import InputError as InputError
    from streamcluster.estimators.hierarchy import (
        AgglomerativeClustering as AgglomerativeClustering,
    )
    from streamcluster.estimators.kmeans import KMeans as KMeans
    from streamcluster.estimators.kmeans import kmeans_parallel as kmeans_parallel
    from streamcluster.estimators.loading import load_model as load_model
    from streamcluster.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from streamcluster.estimators.robust import KMedians as KMedians
    from streamcluster.estimators.robust import KMedoids as KMedoids
    from streamcluster.estimators.selection import choose_k as choose_k
    from streamcluster.estimators.selection import silhouette_samples as silhouette_samples
    from streamcluster.estimators.selection import silhouette_score as silhouette_score
    from streamcluster.estimators.spectral import SpectralClustering as SpectralClustering
    from streamcluster.estimators.spectral import SpectralEmbedding as SpectralEmbedding
    from streamcluster.jobs.ingest import ingest as ingest
    from streamcluster.jobs.run import run_job as run_job

__version__ = "0.1.0"

# Imported on first use, so that `--help` and Dask workers never pay for scikit-learn.
_HOMES = {
    "InputError": "errors",
    "KMeans": "estimators.kmeans",
    "kmeans_parallel": "estimators.kmeans",
    "load_model": "estimators.loading",
    "MiniBatchKMeans": "estimators.minibatch",
    "SpectralClustering": "estimators.spectral",
    "SpectralEmbedding": "estimators.spectral",
    "HeldBackError": "errors",
    "run_job": "jobs.run",
    "KMedians": "estimators.robust",
    "KMedoids": "estimators.robust",
    "AgglomerativeClustering": "estimators.hierarchy",
    "choose_k": "estimators.selection",
    "silhouette_score": "estimators.selection",
    "silhouette_samples": "estimators.selection",
    "ingest": "jobs.ingest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamcluster' has no attribute {name!r}")
    return getattr(import_module(f"streamcluster.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
