"""K-medians and k-medoids."""

import operator
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.kmedians import fit_kmedians
from streamcluster.algorithms.kmedoids import fit_kmedoids
from streamcluster.algorithms.metrics import NearestBy
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.estimators.kmeans import CenterClusterer
from streamcluster.features.ids import ids_at
from streamcluster.parameters import KMediansParameters, KMedoidsParameters
from streamcluster.sources.base import Source


class _ByDistance(CenterClusterer):
    def labeller(self, dtype: Any) -> NearestBy:
        return NearestBy(self.metric, self.cluster_centers_, dtype)

    def prepared(self, source: Source) -> Source:
        return source  # centres are in the rows' own units, even for the cosine metric


class KMedians(KMediansParameters, _ByDistance):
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

    _parameters = KMediansParameters

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        self._check_init(rows, settings)
        return self._attributes(fit_kmedians(rows, settings, loop))


class KMedoids(KMedoidsParameters, _ByDistance):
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

    _parameters = KMedoidsParameters
    _stored = (*CenterClusterer._stored, "medoid_indices_", "medoid_ids_")
    _by_cluster = (*CenterClusterer._by_cluster, "medoid_indices_")
    medoid_ids_: list[Any]

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        result, numbers = fit_kmedoids(rows, settings, loop)
        numbers = rows.input_numbers(numbers)
        fitted = {**self._attributes(result), "medoid_indices_": numbers}
        if rows.origin.id_column:
            ids = rows.reduce_input(
                partial(ids_at, rows.origin.id_column, numbers), operator.or_, records=True
            )
            fitted["medoid_ids_"] = [ids[number] for number in numbers.tolist()]
        return fitted

    def _reorder(self, order: np.ndarray) -> None:
        super()._reorder(order)
        if hasattr(self, "medoid_ids_"):
            self.medoid_ids_ = [self.medoid_ids_[i] for i in order]
