"""Choosing k, and silhouettes."""

import json
import logging
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from streamcluster.algorithms import choosing
from streamcluster.algorithms.silhouette import EXACT_ROWS, Reference, label_counts, stratified
from streamcluster.engine.loop import Loop
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.per_row import map_rows
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.estimators.base import Estimator, draw_seed
from streamcluster.estimators.kmeans import KMeans
from streamcluster.estimators.signatures import check_options
from streamcluster.parameters import USUAL_KS, ChoosingParameters, KMedoidsParameters, checked_value
from streamcluster.sources.dask_array import with_known_chunks
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import open_source
from streamcluster.sources.weighted import weighted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KChoice:
    """What `choose_k` found."""

    best_k: int
    table: Any = field(repr=False)  # a pandas frame with a row for each k
    model: KMeans  # fitted, with `best_k` clusters
    has_structure: bool
    verdict: str  # the same in words
    n_passes: int

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        table = json.loads(self.table.to_json(orient="records", double_precision=15))
        return {
            "best_k": self.best_k,
            "has_structure": self.has_structure,
            "verdict": self.verdict,
            "n_passes": self.n_passes,
            "table": table,
        }

    def plot(self) -> Any:
        """A Matplotlib figure of every measure against k."""
        from streamcluster.report.plots import plot_choice

        return plot_choice(self.table, self.best_k, self.verdict)


class Chooser(ChoosingParameters, Estimator):
    """`choose_k` as an estimator, so that jobs can run it on rows that they have opened."""

    _parameters = ChoosingParameters
    choice_: KChoice

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        import pandas as pd

        ks = sorted({k for k in settings.ks if k <= rows.n_rows})
        sweep = choosing.sweep_ks(rows, ks, loop) if ks else None
        if sweep is None:
            raise InputError(
                f"{rows.origin.name} has fewer distinct rows than the least k, {min(settings.ks)}."
            )
        best, reason = choosing.recommend(sweep, loop)
        table = pd.DataFrame(sweep.measures).drop(columns="unexplained")
        fit = choosing.stepped(rows, sweep, best)
        if all(fit.cost >= later.cost for later in sweep.fits[best + 1 :]):
            table.loc[best, "cost"] = fit.cost
        table["knee"] = table["k"] == choosing.knee_of(
            table["k"].to_numpy(), table["cost"].to_numpy()
        )
        k, structured = len(fit.centers), reason is not None
        verdict = f"k={k} {reason or 'has the highest variance ratio'}."
        if not structured:
            verdict += " But the data shows no clear structure: one blob would split about as well."
        elif k == ks[-1] > ks[0] and fit.cost:
            verdict += " It is the largest that was tried, so try more."
        log.log(logging.INFO if structured else logging.WARNING, verdict)
        reading = ("memory_limit", "missing_chunks", "table", "missing_values", "gaps")
        shared = {name: getattr(self, name) for name in reading}
        model = KMeans(k).set_params(random_state=loop.seed, **shared).adopt(rows, fit, loop)
        return {"choice_": KChoice(k, table, model, structured, verdict, rows.passes)}


def choose_k(
    X: Any,
    ks: Iterable[int] = USUAL_KS,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    **options: Any,
) -> KChoice:
    """Fit k-means for every k in four shared passes, and recommend one by the variance ratio.

    Each k is searched on a sample, and the recommended one takes a Lloyd step on all rows. Costs
    and variance ratios (Calinski and Harabasz 1974) are exact for those centres. Davies-Bouldin,
    silhouette and stability (the adjusted Rand index with refits to bootstrap samples) come from
    samples. Where the variance ratio finds nothing, the gap statistic is asked. The knee is marked
    but not used; Schubert (2023) explains why. `options` are `memory_limit`,
    `checkpoint`, `missing_chunks` and `table`, as for `KMeans`.
    """
    check_options(options, "choose_k")
    ks = list(islice(ks, 1001)) if isinstance(ks, Iterable) else ks
    chooser = Chooser(ks=ks, random_state=random_state, **options)
    return chooser.fit(X, sample_weight=sample_weight).choice_


class Silhouette(float):
    """A mean silhouette. Its `standard_error` is 0 if it is exact."""

    standard_error: float = 0.0


def _reference(
    X: Any, labels: Any, metric: Any, seed: Any, options: Any
) -> tuple[Rows, Any, np.ndarray, np.ndarray, Reference]:
    check_options(options, "A silhouette", unused=("checkpoint", "verbose"))
    metric = checked_value(KMedoidsParameters, "metric", metric)
    rows = Estimator(**options).open_rows(X, fitting=True, cache=False)
    if hasattr(labels, "store_path"):
        import dask.array

        labels = dask.array.from_zarr(labels)
    if not hasattr(labels, "map_blocks"):
        import pandas as pd

        labels = pd.factorize(np.asarray(labels), use_na_sentinel=False)[0].astype(np.int32)
    if (given := with_known_chunks(labels).shape[0]) != rows.n_rows:
        raise InputError(f"There are {given} labels for {rows.n_rows} rows.")
    seed = draw_seed(seed)
    return rows, labels, *rows.attempt(lambda: _sampled(rows, labels, metric, seed))


def _sampled(
    rows: Rows, labels: Any, metric: Any, seed: int
) -> tuple[np.ndarray, np.ndarray, Reference]:
    """The clusters' names and sizes, and the rows that stand for them."""
    if rows.left_out is not None:
        labels = with_known_chunks(labels)[rows.left_out.kept(0, rows.origin.n_rows)]
    with Rows(open_source(labels[:, None]), rows.budget) as column:
        column.origin.set_gaps(Gaps("error"))
        counts = column.reduce(label_counts, operator.add)
        if not 1 < len(counts) < rows.n_rows or (len(counts) > 1000 and rows.n_rows > EXACT_ROWS):
            raise InputError(
                "Silhouettes need from 2 clusters to one less than the rows, and at most 1000 "
                f"above {EXACT_ROWS:,} rows; these labels have {len(counts)}."
            )
        names = np.array(sorted(counts))
        sizes = np.array([counts[name] for name in names])
        numbers, own = stratified(column, names, sizes, seed)
    return names, sizes, Reference(rows.take(numbers), rows.input_numbers(numbers), own, metric)


def silhouette_score(
    X: Any, labels: Any, *, metric: Any = "euclidean", random_state: Any = 0, **options: Any
) -> Silhouette:
    """The mean silhouette, in one pass over X: a float with a `standard_error`.

    Exact up to 20,000 rows. Above, it is estimated from some 6,000, among them about 100 of every
    cluster. `metric` is as for `KMedoids`, and `options` are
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
    codes = (
        labels.map_blocks(names.searchsorted, dtype=np.intp)
        if hasattr(labels, "map_blocks")
        else names.searchsorted(labels)
    )
    labelled = Rows(weighted(rows.origin, codes), rows.budget, cache=False)
    return map_rows(labelled, reference.values, np.float64)
