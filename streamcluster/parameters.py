"""Each parameter's default, range and help, once.

Estimators inherit these classes. Their docstrings, the command line, the job config and a
checkpoint's identity all derive from them. Nothing heavy is imported here: `--help` reads it.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Len, Lt

MOST_CLUSTERS = 1_000_000
MOST_COMPONENTS = 1000
MOST_LANDMARKS = 10_000
MOST_LEAVES = 100_000
Count = Annotated[int, Ge(1)]
SEEDINGS = ("k-means||", "k-means++", "farthest", "random")
USUAL_KS = range(2, 21)  # that are compared


def parameter(
    default: Any, help: str, *, option: str = "", shapes_result: bool = True, first: bool = False
) -> Any:
    """A field. `option` is its command-line name if not the usual one, or "-" for none."""
    metadata = {"help": help, "option": option, "shapes_result": shapes_result}
    return dataclasses.field(default=default, kw_only=not first, metadata=metadata)


@dataclass(eq=False, repr=False)
class InputParameters:
    """Those of every estimator."""

    _model: ClassVar[str]  # the `Model` that these fit: its module in `algorithms`, and its name
    k_name: ClassVar[str] = "n_clusters"  # the parameter that a job's n_clusters (-k) sets

    random_state: Any = parameter(
        None,
        "The same seed gives the same result, whatever the memory, workers or chunking. Commands "
        "default to 0. In Python it may be a NumPy generator.",
        option="--seed",
    )
    memory_limit: Count | str | None = parameter(
        None,
        "Most memory for rows, in bytes or like '2GB'. Data that fits is decoded once; larger data "
        "streams. By default half of what the process may use.",
        shapes_result=False,
    )
    checkpoint: Any = parameter(
        None,
        "Folder or URL for checkpoints. A fit of the same data and parameters resumes from it.",
        option="-",
        shapes_result=False,
    )
    table: Any = parameter(
        None,
        "For tables: a dict of settings such as id, columns and features. By default every useful "
        "column is imputed, scaled and encoded; {'prepare': False} takes numbers as they are.",
        option="-",
    )
    missing_values: Any = parameter(
        None,
        "A list of values that stand for a gap, such as [-9999]. NaN, masks and declared nodata "
        "always do.",
        option="-",
    )
    gaps: Literal["skip", "fill", "error"] | None = parameter(
        None,
        "A row of nothing but gaps is left out, with the label -1. Other gaps are an error in an "
        "array, and take the column's median in a table. 'skip' leaves out every row with a gap, "
        "'fill' takes medians in an array too, and 'error' allows no gap at all.",
        option="-",
    )
    verbose: int = parameter(
        0, "Whether fit prints its stages and iterations.", option="-", shapes_result=False
    )
    missing_chunks: Literal["error", "fill"] = parameter(
        "error",
        "Whether a chunk missing from a Zarr store is an 'error' or means its 'fill' value.",
    )
    feature_dims: Any = parameter(
        None,
        "For cubes: the dimensions that are features, by name or axis, such as band or lat,lon. "
        "All others number the rows. By default it is a dimension named band, if there is one.",
    )
    variables: Any = parameter(
        None, "For cubes: the variables that are features. By default, all that hold data."
    )
    standardize: bool = parameter(
        False,
        "Whether each feature is scaled to mean 0 and variance 1. The model keeps the scales.",
    )

    @property
    def geometry(self) -> Literal["plain", "sphere", "globe", "graph"]:
        """What the rows are taken for: points, directions, places, or the links of nodes."""
        return "plain"

    @property
    def takes_sparse(self) -> bool:
        """Whether the algorithm works on sparse rows. All take those that `pca` makes of them."""
        return isinstance(self, MeansParameters | PCAParameters | ChoosingParameters)

    @property
    def clusters_wanted(self) -> int | None:
        """None where the fit itself decides."""
        wanted = vars(self).get(self.k_name)
        return None if wanted == "auto" else wanted


@dataclass(eq=False, repr=False)
class Parameters(InputParameters):
    pca: Count | Annotated[float, Gt(0), Lt(1)] | None = parameter(
        None,
        "Cluster on this many principal components or, below 1, on as many as hold this share of "
        "the variance. The model keeps them.",
    )


@dataclass(eq=False, repr=False)
class PCAParameters(InputParameters):
    _model = "pca.fit.Components"
    n_components: Count | Annotated[float, Gt(0), Lt(1)] | None = parameter(
        None,
        "How many components or, below 1, the share of the variance that they must hold. By "
        "default, all.",
        first=True,
    )
    whiten: bool = parameter(False, "Whether transform scales each component to variance 1.")


@dataclass(eq=False, repr=False)
class ClustererParameters(Parameters):
    n_clusters: Annotated[int, Ge(1), Le(MOST_CLUSTERS)] = parameter(
        8, "The number of clusters.", option="-", first=True
    )


@dataclass(eq=False, repr=False)
class SeedingParameters(ClustererParameters):
    _model = "kmeans.seeding.Seeds"
    oversampling: Annotated[float, Gt(0)] = parameter(2, "Candidates a round, for each cluster.")
    rounds: Count = parameter(5, "Rounds of drawing candidates.")


@dataclass(eq=False, repr=False)
class CenterParameters(ClustererParameters):
    init: Any = parameter(
        "k-means||",
        "How centres are seeded: 'k-means||', 'k-means++', 'farthest' or 'random'. In Python, also "
        "an array of starting centres, which keep their order.",
    )
    n_init: Count | Literal["auto"] = parameter(
        1, "Restarts; 'auto' is 1. They share their passes, and the lowest cost wins."
    )
    max_iter: Count = parameter(300, "Most iterations over all rows.")
    callback: Callable[..., Any] | None = parameter(
        None,
        "Called after each iteration over all rows (not mini-batches) with a named tuple of "
        "iteration, centers and cost.",
        option="-",
        shapes_result=False,
    )


@dataclass(eq=False, repr=False)
class MeansParameters(CenterParameters):
    metric: Literal["euclidean", "cosine"] = parameter("euclidean", "'euclidean' or 'cosine'.")
    local_search: bool = parameter(
        True, "Whether to improve the seeded centres on a sample before iterating on all rows."
    )

    @property
    def geometry(self) -> Literal["plain", "sphere"]:
        return "sphere" if self.metric == "cosine" else "plain"


@dataclass(eq=False, repr=False)
class KMeansParameters(MeansParameters):
    _model = "kmeans.fit.KMeansModel"
    tol: Annotated[float, Ge(0)] | None = parameter(
        None,
        "Iterate on all rows until moving the centres would lower the cost by less than this share "
        "of it; 0 runs until no row moves. By default 1e-4 for small input, an array as init or "
        "no local_search, and else whatever three passes allow.",
    )
    assign: Literal["exact", "fast"] = parameter(
        "exact",
        "'exact' labels every row with its nearest centre. With 1,500 clusters or more, 'fast' "
        "searches only the centres of a few cells, in predict too.",
    )
    size_min: Annotated[int, Ge(0)] | None = parameter(
        None, "The fewest rows that a cluster may have, whatever their weights."
    )
    size_max: Count | None = parameter(
        None, "The most rows that a cluster may have, whatever their weights."
    )


@dataclass(eq=False, repr=False)
class MiniBatchKMeansParameters(MeansParameters):
    _model = "kmeans.minibatch.MiniBatchModel"
    max_iter: Count = parameter(5, "Most epochs: rows drawn, over the number of rows.")
    batch_size: Count | None = parameter(
        None, "Rows in a mini-batch; by default at least 1024, and 8 for each cluster."
    )
    half_life: Annotated[float, Gt(0)] | None = parameter(
        None,
        "For partial_fit on drifting data: the number of rows after which a row counts half. By "
        "default nothing is forgotten.",
        option="-",
    )


@dataclass(eq=False, repr=False)
class SpectralParameters(Parameters):
    affinity: (
        Literal["nearest_neighbors", "rbf", "exponential", "precomputed"] | Callable[..., Any]
    ) = parameter(
        "nearest_neighbors",
        "'nearest_neighbors' ties each row to its nearest landmarks. 'rbf' is exp(-gamma * "
        "distance^2) and 'exponential' exp(-gamma * distance). With 'precomputed', the input is an "
        "adjacency matrix. In Python, also a function that gives the similarities of two arrays.",
    )
    n_landmarks: Annotated[int, Ge(2), Le(MOST_LANDMARKS)] | None = parameter(
        None, "By default 1000 (at most half the rows) for 'nearest_neighbors', else 500."
    )
    n_neighbors: Annotated[int, Ge(2), Le(500)] = parameter(
        20, "The landmarks that a row is tied to."
    )
    gamma: Annotated[float, Gt(0)] | None = parameter(
        None, "For 'rbf' and 'exponential'. By default it follows the spacing of the landmarks."
    )
    laplacian: Literal["normalized", "unnormalized"] = parameter(
        "normalized", "'normalized' is I - D^-1/2 A D^-1/2, and 'unnormalized' D - A."
    )

    @property
    def geometry(self) -> Literal["plain", "graph"]:
        return "graph" if self.affinity == "precomputed" else "plain"


@dataclass(eq=False, repr=False)
class SpectralEmbeddingParameters(SpectralParameters):
    _model = "spectral.fit.Embedding"
    n_components: Annotated[int, Ge(1), Le(MOST_LANDMARKS // 8)] = parameter(
        2, "How many eigenvectors, the trivial first one included.", first=True
    )


@dataclass(eq=False, repr=False)
class SpectralClusteringParameters(SpectralParameters):
    _model = "spectral.fit.SpectralClusters"
    n_clusters: Annotated[int, Ge(1), Le(MOST_LANDMARKS // 8)] | Literal["auto"] = parameter(
        8,
        "The number of clusters, or 'auto' for the eigengap's suggestion.",
        option="-",
        first=True,
    )


@dataclass(eq=False, repr=False)
class KMediansParameters(CenterParameters):
    _model = "robust.kmedians.KMediansModel"
    metric: Literal["manhattan"] = parameter("manhattan", "Always 'manhattan'.")
    tol: Annotated[float, Ge(0)] = parameter(
        0.0, "Stop at this relative fall in cost. 0 runs until the medians are exact."
    )


@dataclass(eq=False, repr=False)
class KMedoidsParameters(Parameters):
    _model = "robust.kmedoids.KMedoidsModel"
    n_clusters: Annotated[int, Ge(1), Le(2000)] = parameter(
        8, "The number of clusters.", option="-", first=True
    )
    metric: Literal["euclidean", "manhattan", "cosine"] | Callable[..., Any] = parameter(
        "euclidean",
        "'euclidean', 'manhattan', 'cosine', or a function of two rows or two arrays of rows.",
    )
    n_init: Count = parameter(4, "Restarts of the swap search. The lowest cost wins.")
    max_iter: Count = parameter(10, "Most refinements on all rows.")
    tol: Annotated[float, Ge(0)] = parameter(1e-4, "Stop at this relative fall in cost.")


@dataclass(eq=False, repr=False)
class AgglomerativeParameters(Parameters):
    _model = "hierarchy.fit.Hierarchy"
    n_clusters: Annotated[int, Ge(1), Le(MOST_LEAVES // 2)] | None = parameter(
        2, "The number of clusters.", option="-", first=True
    )
    linkage: Literal["ward", "average", "complete", "single"] = parameter(
        "ward", "'ward', 'average', 'complete' or 'single'."
    )
    distance_threshold: Annotated[float, Ge(0)] | None = parameter(
        None, "Cut at this height instead: only merges below it hold."
    )
    exact_limit: Annotated[int, Ge(0), Le(MOST_LEAVES)] = parameter(
        20_000, "Up to this many rows, every row is a leaf."
    )
    n_micro_clusters: Annotated[int, Ge(2), Le(MOST_LEAVES)] = parameter(
        2000, "The number of leaves above exact_limit. The default falls above 1,024 columns."
    )

    @property
    def clusters_wanted(self) -> int | None:
        return self.n_clusters if self.distance_threshold is None else None


@dataclass(eq=False, repr=False)
class MixtureParameters(Parameters):
    _model = "mixtures.fit.MixtureModel"
    k_name = "n_components"
    n_components: Annotated[int, Ge(1), Le(MOST_COMPONENTS)] | Literal["auto"] = parameter(
        1,
        "The number of components, or 'auto' for the one up to 20 with the lowest BIC.",
        option="-",
        first=True,
    )
    covariance_type: Literal["full", "tied", "diag", "spherical"] = parameter(
        "full",
        "'full' gives each component any covariance, and 'tied' one for all. 'diag' gives each a "
        "variance for every column, and 'spherical' a single one.",
    )
    tol: Annotated[float, Ge(0)] | None = parameter(
        None,
        "Iterate on all rows until the mean log-likelihood changes by less than this. By default "
        "1e-3 for small input or a whole given start, and else whatever four passes allow.",
    )
    reg_covar: Annotated[float, Ge(0)] | None = parameter(
        None,
        "Added to every variance. By default it is 1e-9 of each column's own squared scale, and "
        "more in a prepared table, so that categories do not decide the clusters.",
    )
    max_iter: Annotated[int, Ge(0)] = parameter(100, "Most iterations over all rows.")
    n_init: Count = parameter(1, "Restarts of the search on the sample. The likeliest wins.")
    init_params: Literal["kmeans", "k-means++", "random", "random_from_data"] = parameter(
        "kmeans", "How components are seeded: 'kmeans', 'k-means++', 'random', 'random_from_data'."
    )
    local_search: bool = parameter(
        True, "Whether to split and merge components on a sample before iterating on all rows."
    )
    weights_init: Any = parameter(None, "Starting weights, which add up to 1.", option="-")
    means_init: Any = parameter(None, "Starting means, in the input's units.", option="-")
    precisions_init: Any = parameter(
        None, "Starting inverse covariances, in the shape of precisions_.", option="-"
    )
    warm_start: bool = parameter(
        False, "Whether another fit of this estimator starts from its last.", option="-"
    )


@dataclass(eq=False, repr=False)
class MixtureChoosingParameters(MixtureParameters):
    _model = "mixtures.choosing.Choice"
    ks: list[int] = parameter(None, "The numbers of components to choose from.")


@dataclass(eq=False, repr=False)
class HDBSCANParameters(Parameters):
    _model = "density.fit.DensityModel"
    min_cluster_size: Annotated[int, Ge(2)] = parameter(
        5, "The fewest rows that make a cluster. Smaller groups are noise.", first=True
    )
    min_samples: Count | None = parameter(
        None,
        "A row's density is told from this many nearest rows, itself included. By default "
        "min_cluster_size.",
    )
    cluster_selection_epsilon: Annotated[float, Ge(0)] = parameter(
        0.0, "Clusters that are closer than this stay together."
    )
    max_cluster_size: Count | None = parameter(
        None, "For 'eom': a cluster of more rows gives way to those within it."
    )
    metric: Literal["euclidean", "cosine", "haversine"] = parameter(
        "euclidean", "'euclidean', 'cosine', or 'haversine' for latitude and longitude in radians."
    )
    alpha: Annotated[float, Ge(1e-6), Le(1e6)] = parameter(
        1.0, "Euclidean distances between rows are divided by this, but core distances are not."
    )
    cluster_selection_method: Literal["eom", "leaf"] = parameter(
        "eom", "'eom' takes the most stable clusters, and 'leaf' the smallest."
    )
    allow_single_cluster: bool = parameter(False, "Whether all rows may form one cluster.")
    store_centers: Literal["centroid", "medoid", "both"] | None = parameter(
        None, "Whether to find centroids_, medoids_ or both.", option="-"
    )
    exact_limit: Annotated[int, Ge(0), Le(1_000_000_000)] | None = parameter(
        None,
        "Up to this many rows, all are linked. By default from 500,000 in three columns down to "
        "20,000 in more than 32.",
    )

    @property
    def geometry(self) -> Literal["plain", "sphere", "globe"]:
        if self.metric == "haversine":
            return "globe"
        return "sphere" if self.metric == "cosine" else "plain"


@dataclass(eq=False, repr=False)
class ChoosingParameters(Parameters):
    _model = "selection.fit.Choice"
    ks: Annotated[list[Annotated[int, Ge(1), Le(2000)]], Len(1, 1000)] = parameter(
        None, "The numbers of clusters to try."
    )
    metric: Literal["euclidean", "cosine"] = parameter("euclidean", "'euclidean' or 'cosine'.")

    @property
    def geometry(self) -> Literal["plain", "sphere"]:
        return "sphere" if self.metric == "cosine" else "plain"


# The name that commands and configs use, the estimator, and its parameters.
ALGORITHMS: dict[str, tuple[str, type[Parameters]]] = {
    "kmeans": ("KMeans", KMeansParameters),
    "minibatch": ("MiniBatchKMeans", MiniBatchKMeansParameters),
    "spectral": ("SpectralClustering", SpectralClusteringParameters),
    "kmedians": ("KMedians", KMediansParameters),
    "kmedoids": ("KMedoids", KMedoidsParameters),
    "agglomerative": ("AgglomerativeClustering", AgglomerativeParameters),
    "gmm": ("GaussianMixture", MixtureParameters),
    "hdbscan": ("HDBSCAN", HDBSCANParameters),
}
ESTIMATORS: dict[str, type[InputParameters]] = {
    **dict(ALGORITHMS.values()),
    "SpectralEmbedding": SpectralEmbeddingParameters,
    "PCA": PCAParameters,
}


def estimator_name(settings: InputParameters) -> str:
    names = (name for name, kind in ESTIMATORS.items() if isinstance(settings, kind))
    return next(names, type(settings).__name__)
