"""The k-means fit, in at most three passes: a sample, mini-batches or a Lloyd step, and labels."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import Clustering, by_falling_size, measure
from streamcluster.algorithms.kmeans.hartigan import transferred
from streamcluster.algorithms.kmeans.lloyd import lloyd, means_of
from streamcluster.algorithms.kmeans.plan import plan_kmeans
from streamcluster.algorithms.kmeans.skipping import Swept, expected_move, sweep
from streamcluster.algorithms.kmeans.sparse import Search, sparse_start, sparse_summary
from streamcluster.algorithms.kmeans.start import Start, best_start, for_metric, given_start
from streamcluster.algorithms.kmeans.two_level import calibrated, find_cells, true_nearest_share
from streamcluster.algorithms.model import CenterModel, Result, stored
from streamcluster.algorithms.sampling import count_nearest
from streamcluster.algorithms.summaries import summarize
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import Cosine, Euclidean
from streamcluster.indexes.sums import Sums
from streamcluster.parameters import KMeansParameters
from streamcluster.storage.shapes import Shapes, need

_TYPICAL_ROWS = 2048  # which show a share to about a hundredth
_PLAIN_TOL = 1e-4  # where Lloyd's iteration is the whole fit


@dataclass(frozen=True, kw_only=True)
class KMeansModel(CenterModel):
    # For `assign="fast"`.
    cells: np.ndarray | None = stored("?f cells d")
    n_probes: int | None = stored("?count")
    true_nearest_share: float | None = stored("?number")

    def index(self, dtype: Any) -> Index:
        cells = None if self.cells is None else Cells(self.cells, self.n_probes or 1)
        centers = np.asarray(self.cluster_centers, np.float64)
        return (Cosine if self.metric == "cosine" else Euclidean)(centers, dtype, cells)

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        need(0 < shapes.get("cells", 1) < 1 << 16, "cells_")

    @classmethod
    def result(cls, found: Clustering, metric: Any, **more: Any) -> Result:
        if metric == "cosine":  # Lloyd's iteration counts squared distances, which are twice that
            found = found._replace(cost=found.cost / 2, history=np.array(found.history) / 2)
        exact = dict.fromkeys(("cells", "n_probes", "true_nearest_share"))
        return super().result(found, metric, **exact | more)

    @classmethod
    def fit(cls, rows: Rows, settings: KMeansParameters, loop: Loop) -> Result:
        """Sample, search, anneal and transfer as the plan says; then Lloyd."""
        if rows.origin.is_sparse:
            return cls.result(_fit_sparse(rows, settings, loop), settings.metric)
        k, plan = settings.n_clusters, plan_kmeans(rows.n_rows, rows.n_features, settings)
        fast, seeded = settings.assign == "fast" and plan.n_cells, isinstance(settings.init, str)
        check_room(rows, k)
        start, hint = Start(settings.init if seeded else given_start(rows, settings)), None
        if seeded or fast:
            summary = summarize(rows, k, plan.sample_size, loop)
            if fast:
                typical = summary.typical(_TYPICAL_ROWS)
            if summary.everything is not None and not rows.in_memory:
                rows = held(summary.everything, k, rows.keeps_labels)
            if seeded:
                start = best_start(rows, summary, settings, plan, loop)
            if plan.transfers:
                moved = loop.once("transfers", partial(transferred, summary.sample, start.centers))
                start = start._replace(centers=for_metric(moved, settings))
            if plan.ample and seeded:
                sample = held(summary.sample, k)
                start = start._replace(masses=count_nearest(sample, start.centers))
            if fast and start.cells is None:
                points = find_cells(summary.sample, plan.n_cells, loop)
                start = start._replace(cells=calibrated(points, start.centers, typical, plan))
            if not (start.settled or summary.complete or plan.n_cells):
                typical = summary.typical(_TYPICAL_ROWS)
                hint = expected_move(typical, start.centers, len(summary.sample.X))
            del summary
        cells = start.cells if fast else None
        found = finish(rows, start._replace(cells=cells), settings, plan.tol, loop, hint)
        if settings.assign == "exact":
            return cls.result(found, settings.metric)
        share = true_nearest_share(typical, found.centers, cells) if cells else 1.0
        upper = {"cells": cells.points, "n_probes": cells.n_probes} if cells else {}
        return cls.result(found, settings.metric, true_nearest_share=share, **upper)


def _fit_sparse(rows: Rows, settings: KMeansParameters, loop: Loop) -> Clustering:
    """Transfers on a sample, a Lloyd step unless that was all rows, and the pass that measures."""
    if settings.assign == "fast":
        raise InputError(
            f"assign='fast' needs dense rows, and {rows.origin.name} is sparse. Leave it out, or "
            "pass pca."
        )
    k, seeded = settings.n_clusters, isinstance(settings.init, str)
    check_room(rows, k)
    tol = _PLAIN_TOL if settings.tol is None else settings.tol
    if not seeded:
        return finish(rows, Start(given_start(rows, settings)), settings, tol, loop)
    summary = sparse_summary(rows, k, loop)
    start = sparse_start(summary, settings, settings.init, Search(settings.local_search), loop)
    if summary.everything is None:
        start = start._replace(masses=None)
    elif not rows.in_memory:
        rows = held(summary.everything, k, rows.keeps_labels)
    del summary
    return finish(rows, start, settings, settings.tol if settings.local_search else tol, loop)


def check_room(rows: Rows, k: int) -> None:
    """Centres, their layouts, their sums and the sample come to some seven tables of float64.

    Sparse rows need a layout in float32 and two tasks' sums. Their centres come beside the limit.
    """
    nbytes = int((2.5 if rows.origin.is_sparse else 7) * 8 * k * rows.n_features)
    if rows.origin.is_sparse:
        rows.make_room(nbytes)
    rows.require(nbytes, f"Fitting {k:,} centres of {rows.n_features:,} columns", "ask for fewer")


def finish(
    rows: Rows, start: Start, settings: Any, tol: float | None, loop: Loop, hint: Any = None
) -> Clustering:
    """Lloyd's steps on all rows, and the pass that measures. Without a `tol`, at most one step."""
    centers, spherical, cells = start.centers, settings.metric == "cosine", start.cells
    steps, kind = int(not start.settled), partial(Euclidean, cells=cells)
    brief = tol is None and not loop.has_begun("lloyd")
    if brief and loop.caller_measures:
        return unmeasured(rows, start, loop, spherical)
    found = None
    if brief and not steps:  # which needs no sums, unless a cluster has lost all its rows
        measuring = partial(loop.resuming, rows, (), measure, rows, centers, kind)
        found = Clustering(*loop.once("measuring", measuring))
    if found is None or not found.masses.all():
        most = steps if tol is None else settings.max_iter
        found = lloyd(
            rows, centers, loop, most, tol or 0, spherical=spherical, cells=cells, hint=hint
        )
        found = found._replace(n_iter=max(1, found.n_iter))
    else:
        loop.tell(Iteration(1, centers, found.cost))
    return by_falling_size(rows, found, kind)[0] if isinstance(settings.init, str) else found


def unmeasured(rows: Rows, start: Start, loop: Loop, spherical: bool) -> Clustering:
    """The centres that `finish` would find, with estimated sizes, and NaN for their cost."""
    (centers, masses, cells), history = start, []
    if masses is None:
        step = partial(loop.resuming, rows, (Swept, Sums), partial(sweep, cells=cells), rows)
        sums = Sums(*loop.once("lloyd step", lambda: step(centers, False).sums))
        moved, masses = means_of(centers, sums, spherical), sums.counts
        if not (sums.masses.all() and sums.within_rounding(centers, moved, spherical)):
            centers, history = moved, [sums.cost]
    sizes = masses * (rows.n_rows / masses.sum())
    return Clustering(centers, sizes, sizes, np.nan, 1, history=history)
