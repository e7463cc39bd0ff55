"""`n_clusters: auto`."""

import logging
from typing import Any

from streamcluster.fitting.fits import Fit, fit_model
from streamcluster.fitting.opening import Opened
from streamcluster.parameters import (
    USUAL_KS,
    ChoosingParameters,
    MixtureChoosingParameters,
    MixtureParameters,
)
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 1.05  # in variance ratio


def settle_k(
    opened: Opened, settings: Any, earlier: Fit | None, checkpoint: Location
) -> tuple[int, dict[str, Any]]:
    """The earlier run's number of clusters, unless another is clearly better; and what was seen."""
    before = len(earlier.ids) if earlier else 0
    most = max(3, min(max(USUAL_KS.stop, before + 6), opened.rows.n_rows // 4))
    ks = list(range(USUAL_KS.start, most))[-200:]
    shared = {"ks": ks, "random_state": settings.random_state, "checkpoint": checkpoint}
    if isinstance(settings, MixtureParameters):
        return _by_bic(opened, MixtureChoosingParameters(**vars(settings) | shared), before)
    fit = fit_model(opened, ChoosingParameters(**shared))[0]
    choice = fit.model
    ratios = {own["k"]: own["variance_ratio"] for own in choice.table}
    k = best = len(choice.best.cluster_sizes)
    if (
        before in ratios
        and k != before
        and (ratios[k] < _CLEARLY_BETTER * ratios[before] or not choice.has_structure)
    ):
        log.info("Keeping k=%s: k=%s is not clearly better.", before, k)
        k = before
    return k, {**choice.as_dict(fit.n_passes), "kept_earlier_k": k != best}


def _by_bic(opened: Opened, settings: Any, before: int) -> tuple[int, dict[str, Any]]:
    fit = fit_model(opened, settings)[0]
    choice = fit.model
    k = choice.best_k
    if before in settings.ks and k != before and not choice.is_clearly_better(k, before):
        log.info("Keeping k=%s: k=%s is not clearly better.", before, k)
        k = before
    return k, {**choice.as_dict(fit.n_passes), "kept_earlier_k": k != choice.best_k}
