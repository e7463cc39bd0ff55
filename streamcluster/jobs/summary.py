"""A run's findings."""

import logging
from typing import Any

import numpy as np

from streamcluster import __version__
from streamcluster.engine.left_out import by_reason, warn_of
from streamcluster.fitting.fits import Fit
from streamcluster.indexes.base import NOISE
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.identity import DRIFT_FLAG
from streamcluster.jobs.labelling import Totals
from streamcluster.jobs.segmentation import Segmentation
from streamcluster.layouts.base import Layout
from streamcluster.parameters import estimator_name
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import Source
from streamcluster.storage.location import Location
from streamcluster.table_options import name_key

log = logging.getLogger(__name__)
_MOST_DROPPED = 100  # features that are named; the land of a sea-surface field is only counted


def describe_run(
    settings: JobConfig, fit: Fit, source: Source, totals: Totals, draft: Location
) -> dict[str, Any]:
    """What was read, and what became of each row."""
    n_rows, left_out = int(totals.sizes.sum()), by_reason(totals.left_out, source)
    warn_of(left_out)
    return {
        "run": draft.name,
        "run_date": settings.run_date.isoformat(),
        "written_by": f"streamcluster {__version__}",
        "input": source.name,
        "mode": settings.mode,
        "estimator": estimator_name(fit.settings),
        "read": {**source.provenance(), "rows": n_rows + sum(left_out.values())},
        "n_rows": n_rows,
        "left_out": left_out,
    }


def describe_fit(fitted: Segmentation, totals: Totals, n_passes: int) -> dict[str, Any]:
    fit, scoring = fitted.fit, fitted.start == "frozen"
    return {
        "n_clusters": len(fit.ids),
        "inertia": totals.cost,
        "distortion": totals.cost / int(totals.sizes.sum()),
        "sizes": totals.sizes[: len(fit.ids)].tolist(),
        "n_iter": 0 if scoring else fit.model.n_iter,
        "n_passes": n_passes,
        "seed": fit.seed,
        "resumed": not scoring and fit.resumed,
        "start": fitted.start,
        "choice": fitted.choice,
    }


def describe_segments(
    ids: np.ndarray,
    totals: Totals,
    names: dict[int, str],
    phrases: list[str],
    drifts: dict[int, float] | None,
    last: dict[str, Any] | None,
) -> list[dict[str, Any]]:
    """Each segment, and then any noise."""
    before = (
        {item["segment"]: item["size"] for item in last["segments"]}
        if last and drifts is not None
        else {}
    )
    n_rows, k = int(totals.sizes.sum()), len(ids)
    sizes = totals.sizes.tolist()
    segments = [
        {
            "segment": segment,
            "name": names.get(segment),
            "size": size,
            "share": size / n_rows,
            "outliers": outliers,
            "sets_apart": phrase,
            "earlier_size": before.get(segment),
            "new": drifts is not None and segment not in drifts,
            "drift": (drifts or {}).get(segment),
            "drifted": (drifts or {}).get(segment, 0) > DRIFT_FLAG,
        }
        for segment, size, outliers, phrase in zip(
            ids.tolist(), sizes[:k], totals.outliers[:k].tolist(), phrases[:k], strict=True
        )
    ]
    if len(sizes) == k:
        return segments
    noise = {"segment": NOISE, "name": "noise", "size": sizes[k], "share": sizes[k] / n_rows}
    earlier_size = last.get("n_noise") if last and before else None
    return [*segments, noise | {"sets_apart": phrases[k], "earlier_size": earlier_size}]


def describe_table(layout: Layout, totals: Totals, draft: Location) -> dict[str, Any]:
    """What was done to each column, and what is odd about the ids and categories."""
    features, id_column = layout.features, layout.id_column
    if features is None:
        return {}
    pairs = zip(features.columns, totals.columns, strict=True)
    unseen = {
        c.name: int(sums[:, 0].sum())
        for c, sums in pairs
        if c.kind == "category" and sums[:, 0].any()
    }
    for name, count in unseen.items():
        log.warning("%s rows have a value of %r that the model has not seen.", f"{count:,}", name)
    found = {"id": id_column, "columns": features.notes(), "unseen_categories": unseen}
    if id_column:
        from streamcluster.jobs.assignments import id_problems

        found |= (problems := id_problems(draft))
        if any(problems.values()):
            log.warning(
                "%(duplicate_ids)s rows have a duplicate id, and %(missing_ids)s a missing one.",
                problems,
            )
    return found


def describe_preparation(preparation: Preparation, settings: JobConfig) -> dict[str, Any]:
    """Which features of a cube are used, and what the projection keeps of them."""
    found: dict[str, Any] = {} if settings.weight is None else {"weight": settings.weight}
    if (cube := preparation.cube) is not None:
        dropped = np.setdiff1d(np.arange(cube.grid.width), cube.columns, assume_unique=True)
        found |= {
            "feature_dims": list(cube.grid.sizes),
            "n_features": cube.width,
            "n_dropped_features": len(dropped),
            "dropped_features": [*map(cube.grid.title, dropped[:_MOST_DROPPED].tolist())],
        }
    if (step := preparation.projection) is not None:
        found["standardized"] = step.scale is not None
        if (ratios := step.pca_explained_variance_ratio) is not None:
            found["explained_variance"] = min(1.0, float(ratios.sum()))
            found["explained_variance_ratio"] = ratios.tolist()
    return found


def lost_columns(earlier: Any, today: Any, settings: JobConfig) -> list[str]:
    """Those of the earlier features that today's lack, unless the settings leave them out."""
    if earlier is None or today is None:
        return []
    retyped = [name for name, own in settings.features.items() if own.type]
    renaming = settings.renaming

    def key(name: str) -> str:
        return name_key(renaming.among(name, earlier.given))

    spared = set(map(key, (*settings.exclude, *retyped, settings.id or "")))
    spared |= set(map(key, settings.describe))
    spared |= set(map(key, () if settings.columns else settings.carry))
    wanted = set(map(key, settings.columns or earlier.given)) - spared
    present = {
        (name_key(column.name), column.kind) for column in today.columns if not column.constant
    }
    lost = [
        column.name
        for column in earlier.columns
        if name_key(column.name) in wanted and (name_key(column.name), column.kind) not in present
    ]
    for name in lost:
        log.warning("The earlier run used column %r, which is now gone or unlike it was.", name)
    return lost


def describe_changes(
    summary: dict[str, Any],
    last: dict[str, Any] | None,
    estimated: list[dict[str, Any]] | None,
    draft: Location,
    output: Location,
) -> dict[str, Any]:
    """Since the `last` run, if its segments are comparable. Ids beat an `estimated` migration."""
    if last is None:
        return {"earlier_run": None, "retired": [], "migration": None, "migration_by": None}
    before, now = ({item["segment"] for item in run["segments"]} for run in (last, summary))
    changes = {"earlier_run": last["run"], "retired": sorted(before - now)}
    if summary.get("id") and last.get("id"):
        from streamcluster.jobs.assignments import migration

        has_noise = bool(summary["n_noise"] or last.get("n_noise"))
        return changes | {
            "migration": migration(output / "runs" / last["run"], draft, has_noise),
            "migration_by": "id",
        }
    return changes | {"migration": estimated, "migration_by": estimated and "model"}
