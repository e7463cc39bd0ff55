"""K-medians and k-medoids."""

from streamcluster.estimators.base import CenterClusterer
from streamcluster.parameters import KMediansParameters, KMedoidsParameters


class KMedians(KMediansParameters, CenterClusterer):
    """Manhattan distance and per-column medians, which outliers hardly move.

    An iteration is one pass. At convergence the centres are the exact medians of their rows; on
    the way, and so after an early stop, they are read from histograms. Labels, sizes and cost are
    always exact. The seeding does not spend a centre on a few gross outliers.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    cluster_centers_, cluster_sizes_, labels_, n_iter_, n_passes_
        As for `KMeans`.
    inertia_ : float
        The weighted sum of distances.
    """


class KMedoids(KMedoidsParameters, CenterClusterer):
    """Clusters around real rows, by any distance.

    FasterPAM runs on all rows up to 3,000 (1,000 for a function), and else on a weighted sample,
    so the search is approximate. Each further pass tries up to 32 rows in place of each medoid,
    against all rows. Labels, sizes and cost are exact. Out of core it takes about seven passes.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    medoid_indices_ : (n_clusters,) int64
        The medoids' row numbers.
    medoid_ids_ : list
        Their ids, for a table with an id column.
    cluster_centers_, cluster_sizes_, labels_, n_iter_, n_passes_
        As for `KMeans`.
    inertia_ : float
        The weighted sum of distances.
    """
