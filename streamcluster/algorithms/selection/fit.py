"""The choice of k as a model: the recommended fit, and what every k was like."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcluster.algorithms.clustering import measure
from streamcluster.algorithms.groups import largest_first
from streamcluster.algorithms.kmeans.fit import KMeansModel
from streamcluster.algorithms.kmeans.start import for_metric
from streamcluster.algorithms.model import Model, Result
from streamcluster.algorithms.selection.categories import without_unrelated
from streamcluster.algorithms.selection.choosing import knee_of, recommend, sweep_ks
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.parameters import ChoosingParameters

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Choice(Model):
    best: KMeansModel
    table: list[dict[str, Any]]  # the criteria of each k
    has_structure: bool
    verdict: str
    ratios: dict[int, float]  # by k, the variance ratios that decided

    @classmethod
    def fit(cls, rows: Rows, settings: ChoosingParameters, loop: Loop) -> Result:
        ks = sorted({k for k in settings.ks if k <= rows.n_rows})
        sweep = sweep_ks(rows, ks, loop) if ks else None
        if sweep is None:
            raise InputError(
                f"{rows.origin.name} has fewer distinct rows than the least k, {min(settings.ks)}."
            )
        judged, (best, reason) = sweep, recommend(sweep, loop)
        if rows.origin.featured() is not None and (narrower := without_unrelated(sweep)):
            other, why = recommend(narrower, loop.inner("without categories"))
            if why and other <= best:
                aside = ", apart from categories that all segments share" * (other < best)
                judged, best, reason = narrower, other, why + aside
        means = sweep.means[best][largest_first(sweep.fits[best].sizes)]
        fit = measure(rows, for_metric(means, settings))
        table = [{n: v for n, v in own.items() if n != "unexplained"} for own in sweep.criteria]
        # Under cosine the table's costs are about the means, and this one is about unit centres.
        comparable = settings.metric == "euclidean"
        if comparable and all(fit.cost >= later.cost for later in sweep.fits[best + 1 :]):
            table[best]["cost"] = fit.cost
        knee = knee_of(*(np.array([own[name] for own in table]) for name in ("k", "cost")))
        k = len(fit.centers)
        verdict = f"k={k} {reason or 'has the highest variance ratio'}."
        if not reason:
            verdict += " But the data shows no clear structure: one blob would split about as well."
        elif k == ks[-1] > ks[0] and fit.cost:
            verdict += " It is the largest that was tried, so try more."
        log.log(logging.INFO if reason else logging.WARNING, verdict)
        choice = cls(
            best=KMeansModel.result(fit, settings.metric).model,
            table=[{**own, "knee": own["k"] == knee} for own in table],
            has_structure=reason is not None,
            verdict=verdict,
            ratios={int(own["k"]): own["variance_ratio"] for own in judged.criteria},
        )
        return Result(choice, fit.labels)

    def as_dict(self, n_passes: int) -> dict[str, Any]:
        """For JSON."""
        return {
            "best_k": len(self.best.cluster_sizes),
            "has_structure": self.has_structure,
            "verdict": self.verdict,
            "n_passes": n_passes,
            "table": [
                {n: np.array(v).item() if np.isfinite(v) else None for n, v in own.items()}
                for own in self.table
            ],
        }
