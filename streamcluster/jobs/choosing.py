"""`n_clusters: auto`."""

import logging
from typing import Any, NamedTuple

import numpy as np

from streamcluster.fitting.fits import Fit, fit_model
from streamcluster.fitting.opening import Opened
from streamcluster.jobs.identity import DRIFT_FLAG, Past
from streamcluster.parameters import (
    USUAL_KS,
    ChoosingParameters,
    MixtureChoosingParameters,
    MixtureParameters,
)
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 1.05  # in variance ratio
_MOSTLY = 0.8  # the share of their rows that two segments have in common if they are the same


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
    ratios = choice.ratios
    k = best = len(choice.best.cluster_sizes)
    if (
        before in ratios
        and k != before
        and (ratios[k] < _CLEARLY_BETTER * ratios[before] or not choice.has_structure)
    ):
        log.info("Keeping k=%s: k=%s is not clearly better.", before, k)
        k = before
    return k, {**choice.as_dict(fit.n_passes), "kept_earlier_k": k != best}


class Room(NamedTuple):
    """What earlier runs ask of the number of segments."""

    added: list[int]  # segments that were made for new groups, and are not merged again
    boundaries: dict[int, list[float]]  # within each segment that the last run found `split`

    @classmethod
    def after(cls, last: dict[str, Any] | None) -> Room:
        added = ((last or {}).get("choice") or {}).get("added_segments", [])
        details = {
            own["segment"]: own.get("split_detail") for own in (last or {}).get("segments", [])
        }
        return cls(
            list(added),
            {
                segment: own["boundary"]
                for segment, own in details.items()
                if "boundary" in (own or {})
            },
        )


def with_segments_for(groups: list[np.ndarray], past: Past) -> Past:
    """As if each group of rows had been a segment, after the others and before any noise."""
    k = len(past.ids)
    labels = np.where(past.labels < k, past.labels, k + len(groups))
    for position, rows in enumerate(groups, k):
        labels[rows] = position
    return past._replace(ids=np.r_[past.ids, np.full(len(groups), -1)], labels=labels)


def keeps(added: list[int], past: Past, labels: np.ndarray, weights: np.ndarray) -> bool:
    """Whether each of these earlier segments that still has rows is a cluster among `labels`."""
    for position in np.flatnonzero(np.isin(past.ids, added)):
        if (own := past.labels == position).any():
            shared = np.bincount(labels[own], weights[own])
            if shared.max() < _MOSTLY * weights[labels == shared.argmax()].sum():
                return False
    return True


def additions(
    added: list[int], groups: list[np.ndarray], segments: np.ndarray, drifts: dict[int, float]
) -> dict[str, Any]:
    """For the summary's `choice`: the earlier additions that stayed in place, and today's."""
    stayed = {segment for segment in added if drifts.get(segment, np.inf) <= DRIFT_FLAG}
    homes = {int(np.bincount(segments[rows]).argmax()) for rows in groups}
    return {"added_segments": sorted(stayed | (homes - set(drifts)))}


def _by_bic(opened: Opened, settings: Any, before: int) -> tuple[int, dict[str, Any]]:
    fit = fit_model(opened, settings)[0]
    choice = fit.model
    k = choice.best_k
    if before in settings.ks and k != before and not choice.is_clearly_better(k, before):
        log.info("Keeping k=%s: k=%s is not clearly better.", before, k)
        k = before
    return k, {**choice.as_dict(fit.n_passes), "kept_earlier_k": k != choice.best_k}
