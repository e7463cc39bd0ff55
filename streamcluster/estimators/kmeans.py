"""K-means and its seeding."""

from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streamcluster.algorithms import seeding
from streamcluster.algorithms.kmeans import fit_kmeans
from streamcluster.algorithms.labelling import NearestCenter
from streamcluster.engine.loop import Loop
from streamcluster.engine.per_row import map_rows
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.estimators.base import Clusterer, Estimator, check_found
from streamcluster.estimators.signatures import check_options
from streamcluster.kernels.tiles import pack
from streamcluster.parameters import KMeansParameters, SeedingParameters
from streamcluster.sources.base import Source
from streamcluster.sources.derived import Mapped, unit_rows

# Packing many centres takes longer than labelling a few rows. Users may edit centres, so the key
# is their content.
_panels: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """A clusterer whose model is its centres."""

    _stored: ClassVar[tuple[str, ...]] = (
        "cluster_centers_",
        "cluster_sizes_",
        "inertia_",
        "n_iter_",
        "cost_history_",
    )
    cluster_centers_: np.ndarray
    metric: Any

    def labeller(self, dtype: Any) -> Any:
        centers = np.ascontiguousarray(self.cluster_centers_)
        key = xxhash.xxh3_64_intdigest(centers.data), centers.shape, dtype
        known, panel = _panels.get(self, (None, None))
        if known != key:
            _panels[self] = key, (panel := pack(centers, dtype))
        return NearestCenter(panel, self.metric == "cosine")

    def transform(self, X: Any) -> Any:
        """Distances to every centre: a NumPy array for input in memory, else a lazy Dask array."""
        rows = self.open_rows(X)
        distances = self.labeller(rows.dtype).distances
        return map_rows(rows, distances, rows.dtype, len(self.cluster_centers_))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def prepared(self, source: Source) -> Source:
        return Mapped(source, unit_rows) if self.metric == "cosine" else source

    def _settings(self) -> Any:
        settings = super()._settings()
        init = getattr(settings, "init", seeding.METHODS[0])
        if isinstance(init, str) and init in seeding.METHODS:
            return settings
        try:
            settings.init = np.array(init, np.float64, order="C")
        except (TypeError, ValueError):
            names = ", ".join(map(repr, seeding.METHODS))
            raise InputError(
                f"init must be {names} or an array of centres; got {init!r}."
            ) from None
        if not np.isfinite(settings.init).all():
            raise InputError(f"init must hold finite centres, without NaN; got {init!r:.80}.")
        return settings

    def _check_init(self, rows: Rows, settings: Any) -> None:
        shape = (settings.n_clusters, rows.n_features)
        if not isinstance(settings.init, str) and settings.init.shape != shape:
            raise InputError(
                f"init has shape {settings.init.shape}, but n_clusters and X need {shape}."
            )


class KMeans(KMeansParameters, CenterClusterer):
    """K-means for data of any size.

    Two passes draw a weighted sample, on which a local search chooses the starting centres; with
    many centres, annealed mini-batches refine them. Lloyd's iteration then runs on all rows, so
    labels, sizes and cost are exact. With an array as `init` it is plain Lloyd. Data that fits
    `memory_limit` is read once, and larger data usually three times.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    cluster_centers_ : (n_clusters, n_features) float64
        Numbered by falling size, unless `init` is an array. Unit vectors for the cosine metric.
    cluster_sizes_ : (n_clusters,) int64
        The rows nearest each centre.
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

    _parameters = KMeansParameters

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        self._check_init(rows, settings)
        result = fit_kmeans(rows, settings, loop)
        return self._attributes(result)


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
    seeder = _Seeder(n_clusters=n_clusters, **options)
    return seeder.fit(X, sample_weight=sample_weight).centers_


class _Seeder(SeedingParameters, Estimator):
    _parameters = SeedingParameters
    centers_: np.ndarray

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        k = settings.n_clusters
        centers = seeding.kmeans_parallel(rows, k, loop, settings.oversampling, settings.rounds)
        check_found(rows, k, len(centers))
        return {"centers_": centers}
