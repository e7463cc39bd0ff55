"""Choosing k, and silhouettes."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from streamcluster.algorithms.selection.fit import Choice
from streamcluster.algorithms.selection.silhouette import (
    EXACT_ROWS,
    Reference,
    label_counts,
    stratified,
)
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.progress import listening_if
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.estimators.kmeans import KMeans
from streamcluster.estimators.signatures import check_options
from streamcluster.fitting.fits import fit_model
from streamcluster.fitting.opening import layout_of, open_input
from streamcluster.fitting.settings import draw_seed, validated
from streamcluster.layouts.arrays import ArrayLayout
from streamcluster.parameter_checks import checked_value
from streamcluster.parameters import (
    USUAL_KS,
    ChoosingParameters,
    KMeansParameters,
    KMedoidsParameters,
    Parameters,
)
from streamcluster.sources.base import is_instance
from streamcluster.sources.dask_array import with_known_chunks
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import open_source
from streamcluster.sources.weighted import weighted


@dataclass(frozen=True)
class KChoice:
    """What `choose_k` found."""

    best_k: int
    table: Any = field(repr=False)  # a pandas frame with a row for each k
    model: KMeans  # fitted, with `best_k` clusters
    has_structure: bool
    verdict: str  # the same in words
    n_passes: int
    _found: Choice = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        return self._found.as_dict(self.n_passes)

    def plot(self) -> Any:
        """A Matplotlib figure of every measure against k."""
        from streamcluster.report.plots import plot_choice

        return plot_choice(self.table, self.best_k, self.verdict)


def choose_k(
    X: Any,
    ks: Iterable[int] = USUAL_KS,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    weight: str | None = None,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    **options: Any,
) -> KChoice:
    """Fit k-means for every k in three shared passes, and recommend one by the variance ratio.

    Each k is searched on a sample, and the recommended one takes a Lloyd step on all rows. Costs
    and variance ratios (Calinski and Harabasz 1974) are exact for those centres. Davies-Bouldin,
    silhouette and stability (the adjusted Rand index with refits to bootstrap samples) come from
    samples. Where the variance ratio finds nothing, the gap statistic is asked. The knee is marked
    but not used; Schubert (2023) explains why. `options` are `memory_limit`,
    `checkpoint`, `missing_chunks` and `table`, as for `KMeans`. `weight` names a cube's weights, as
    in a job. With `metric="cosine"`, the measures are those of the rows at length 1, and the model
    has that metric.
    """
    import pandas as pd

    if weight is not None and sample_weight is not None:
        raise InputError("Give sample_weight or weight, not both.")
    check_options(options, "choose_k")
    ks = list(islice(ks, 1001)) if isinstance(ks, Iterable) else ks  # one more than is allowed
    given = ChoosingParameters(ks=ks, random_state=random_state, metric=metric, **options)
    settings = validated(ChoosingParameters, given)
    opened = open_input(X, settings, weights=sample_weight, weight=weight, cache=True, labels=True)
    with opened.rows, listening_if(settings.verbose):
        fit, result = fit_model(opened, settings)
        found, k = fit.model, len(fit.model.best.cluster_sizes)
        reading = {name: options[name] for name in options.keys() - {"checkpoint", "verbose"}}
        model = KMeans(k).set_params(random_state=fit.seed, metric=settings.metric, **reading)
        best = replace(fit, settings=validated(KMeansParameters, model), model=found.best)
        model._adopt(opened, best, result)
    table = pd.DataFrame(found.table)
    return KChoice(k, table, model, found.has_structure, found.verdict, fit.n_passes, found)


class Silhouette(float):
    """A mean silhouette. Its `standard_error` is 0 if it is exact."""

    standard_error: float = 0.0


def _reference(
    X: Any, labels: Any, metric: Any, seed: Any, options: Any
) -> tuple[Rows, Any, np.ndarray, np.ndarray, Reference]:
    check_options(options, "A silhouette", unused=("checkpoint", "verbose"))
    metric = checked_value(KMedoidsParameters, "metric", metric)
    rows = open_input(X, validated(Parameters, Parameters(**options))).rows
    if is_instance(labels, "zarr", "Array"):
        import dask.array

        labels = dask.array.from_zarr(labels)
    if cube := rows.origin.cube():
        if is_instance(labels, "xarray", "DataArray"):
            named = set(labels.dims) == set(cube.row_dims)
            labels = (labels.transpose(*cube.row_dims) if named else labels).data
        labels = labels.reshape(-1) if np.shape(labels) == cube.shape else labels
    if not is_instance(labels, "dask.array", "Array"):
        import pandas as pd

        labels = pd.factorize(np.asarray(labels), use_na_sentinel=False)[0].astype(np.int32)
    if (given := with_known_chunks(labels).shape[0]) != rows.origin.n_rows:
        raise InputError(f"There are {given} labels for {rows.origin.n_rows} rows.")
    seed = draw_seed(seed)
    return rows, labels, *rows.attempt(lambda: _sampled(rows, labels, metric, seed))


def _sampled(
    rows: Rows, labels: Any, metric: Any, seed: int
) -> tuple[np.ndarray, np.ndarray, Reference]:
    """The clusters' names and sizes, and the rows that stand for them."""
    if rows.left_out is not None:
        labels = with_known_chunks(labels)[rows.left_out.kept(0, rows.origin.n_rows)]
    source = open_source(labels[:, None])
    source.set_gaps(Gaps("error"))
    with Rows(source, rows.budget) as column:
        counts = column.reduce(label_counts, operator.add)
        if not 1 < len(counts) < rows.n_rows or (len(counts) > 1000 and rows.n_rows > EXACT_ROWS):
            raise InputError(
                "Silhouettes need from 2 clusters to one less than the rows, and at most 1000 "
                f"above {EXACT_ROWS:,} rows; these labels have {len(counts)}."
            )
        names = np.array(sorted(counts))
        sizes = np.array([counts[name] for name in names])
        numbers, own = stratified(rows, column, names, sizes, seed)
    return names, sizes, Reference(rows.take(numbers), rows.input_numbers(numbers), own, metric)


def silhouette_score(
    X: Any, labels: Any, *, metric: Any = "euclidean", random_state: Any = 0, **options: Any
) -> Silhouette:
    """The mean silhouette, in one pass over X: a float with a `standard_error`.

    Exact up to 20,000 rows. Above, it is estimated from some 6,000, among them about 100 of every
    cluster, and fewer above 1,024 columns. `metric` is as for `KMedoids`, and `options` are
    `memory_limit`, `missing_chunks` and `table`.
    """
    with one_blas_thread():
        *_, sizes, reference = _reference(X, labels, metric, random_state, options)
        mean, error = reference.mean(sizes)
    score = Silhouette(mean)
    score.standard_error = error
    return score


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", random_state: Any = 0, **options: Any
) -> Any:
    """Each row's silhouette: a NumPy array for input in memory, else a lazy Dask array.

    Exact up to 20,000 rows. Above, mean distances are to the sample of `silhouette_score`.
    """
    rows, labels, names, _, reference = _reference(X, labels, metric, random_state, options)
    lazy, code = is_instance(labels, "dask.array", "Array"), names.searchsorted
    codes = labels.map_blocks(code, dtype=np.intp) if lazy else code(labels)
    labelled = Rows(weighted(rows.origin, codes), rows.budget, cache=False)
    return (layout_of if rows.origin.cube() else ArrayLayout)(labelled).map(
        reference.values, np.float64
    )
