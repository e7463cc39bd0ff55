"""Fit a job's model, and give its clusters the numbers that they had before."""

import logging
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone

from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.jobs import identity
from streamcluster.jobs.strata import Sample, sample_segments
from streamcluster.sources.base import Chunk
from streamcluster.storage.runs import RunFolder

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 0.98  # a fresh fit replaces the carried one below this share of its cost


class Fitted(NamedTuple):
    model: Any
    fences: np.ndarray | None = None  # the distance beyond which a row is an outlier, by segment
    start: str = "fresh"
    drifts: dict[int, float] | None = None  # None if there was nothing to compare with
    migration: list[dict[str, Any]] | None = None
    remembered: dict[str, Any] | None = None  # the `segments_` that these continue
    lost_columns: list[str] | None = None


def fences_of(sample: Sample, k: int) -> np.ndarray:
    """Tukey's far-out fence on each segment's distances."""
    quartiles = np.array(
        [
            np.quantile(sample.distances[rows], [0.25, 0.75]) if len(rows) else [0, np.inf]
            for rows in sample.by_label(k)
        ]
    )
    return np.minimum(quartiles[:, 1] * (1 + 1e-6) + 3 * (quartiles[:, 1] - quartiles[:, 0]), 1e300)


def retrain(model: Any, rows: Rows, earlier: Any, next_id: int, folder: RunFolder) -> Fitted:
    model = model.set_params(checkpoint=folder.checkpoint).fit_rows(rows)
    model.renumber(np.arange(len(model.cluster_sizes_)))
    is_table = rows.origin.features is not None
    if earlier is None and not is_table:
        return Fitted(model)
    listener.get().stage("sampling segments")
    sample, weights = sample_segments(rows, model, with_records=earlier is not None)
    past, start = earlier and identity.look_back(earlier, sample, rows), "fresh"
    if past is None:
        fences = fences_of(sample, len(model.cluster_sizes_))
        if not (is_table and hasattr(earlier, "features_")):  # the first run on such input
            return Fitted(model, fences)
        model.renumber(next_id + np.arange(len(model.cluster_sizes_)))
        return Fitted(model, fences, drifts={})

    if isinstance(getattr(model, "init", None), str):
        centers = identity.carried_centers(past, sample, weights, model.cluster_centers_)
        if centers is not None:
            twin = clone(model.set_params(checkpoint=None)).set_params(init=centers)
            carried = twin.set_params(checkpoint=folder.carried).fit_rows(rows)
            log.info(
                "Cost %.6g from the earlier centres, %.6g afresh.", carried.inertia_, model.inertia_
            )
            if model.inertia_ >= _CLEARLY_BETTER * carried.inertia_:
                carried.resumed_ |= model.resumed_
                model, start = carried.set_params(init=model.init), "carried"

    def relabelled() -> Sample:
        found = model.labeller(rows.dtype).measure(Chunk(sample.X, None, 0))
        return sample._replace(labels=found.labels, distances=found.distances)

    k = len(model.cluster_sizes_)
    ids, drifts = identity.match(past, relabelled().labels, weights, k, next_id)
    model.renumber(ids)
    sample = relabelled()
    migration = identity.estimated_migration(
        past.ids[past.labels], model.segment_ids_[sample.labels], weights
    )
    return Fitted(model, fences_of(sample, k), start, drifts, migration, earlier.segments_)


def frozen(model: Any, rows: Rows) -> Fitted:
    model.segment_ids_ = identity.ids_of(model)
    fences = getattr(model, "segments_", {}).get("fences")
    if fences is None and rows.origin.features is not None:  # a model saved from Python
        fences = fences_of(sample_segments(rows, model, False)[0], len(model.cluster_sizes_))
    return Fitted(model, fences, "frozen", remembered=getattr(model, "segments_", None))
