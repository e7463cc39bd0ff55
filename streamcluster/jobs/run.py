"""One job: fit or load a model, label every row, and publish the run."""

import json
import logging
import os
import time
from datetime import date
from typing import Any

import numpy as np
import xxhash

from streamcluster import __version__
from streamcluster.engine.cluster import check_output
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.errors import HeldBackError, InputError
from streamcluster.estimators.loading import estimator_class, load_model
from streamcluster.jobs import fitting, identity, profiles
from streamcluster.jobs import summary as findings
from streamcluster.jobs.choosing import settle_k
from streamcluster.jobs.config import JobConfig, load_config
from streamcluster.jobs.labelling import label_rows
from streamcluster.parameters import ALGORITHMS, CLUSTER_HELP
from streamcluster.report.page import render_report
from streamcluster.sources.opening import stamp_of
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder

log = logging.getLogger(__name__)


def run_job(config: Any, *, run_date: date | str | None = None) -> dict[str, Any]:
    """Run a job from a YAML file or a dict, and return its summary with its `path`.

    In a dict, `input` may also be an array or frame. An interrupted job resumes, and a finished
    one whose input and settings are unchanged does nothing (`skipped` is then true). A run that
    fails a gate raises `HeldBackError`, and the last good one stays current.
    """
    began, settings = time.monotonic(), load_config(config, run_date)
    folder, stamp = RunFolder(Location.of(settings.output)), stamp_of(settings.input)
    given = settings.model is not None and load_model(settings.model)
    with folder.draft() as draft:
        current = folder.current()
        last = json.loads((current / "summary.json").read()) if current else None
        model = given or _model(settings, current)
        request = _request(settings, stamp, model)
        if last and request and last["request"] == request:
            log.info("Nothing to do: the input and settings are those of the current run.")
            folder.settle()
            return {**last, "path": str(current), "skipped": True}

        with settings.connected():
            summary = _write_run(settings, model, folder, draft, last)
        summary |= {
            "request": request,
            "held_back": findings.failed_gates(settings.gates, summary, last),
        }
        report = summary.pop("report")
        (draft / "report.html").write(report(summary).encode())
        summary["seconds"] = round(time.monotonic() - began, 3)
        (draft / "summary.json").write(json.dumps(summary, indent=2, allow_nan=False).encode())
        if summary["held_back"]:
            raise HeldBackError({**summary, "path": str(folder.hold(draft))})
        run = folder.publish(draft, after=current)
        if settings.keep_runs:
            folder.keep_newest(settings.keep_runs)
    return {**summary, "path": str(run), "skipped": False}


def _model(settings: JobConfig, current: Location | None) -> Any:
    if settings.mode == "retrain":
        return estimator_class(ALGORITHMS[settings.algorithm][0])()
    if current is None:
        raise InputError(
            f"There is no model to score with: set model, as {Location.of(settings.output)} has "
            f"no run."
        )
    return load_model(current)


def _request(settings: JobConfig, stamp: str | None, model: Any) -> str | None:
    """Identifies all that shapes the result."""
    if stamp is None:
        return None
    shaping = settings.model_dump(
        exclude={"input", "output", "model", "memory_limit", "keep_runs", *CLUSTER_HELP}
    )
    fitted = [getattr(model, name, None) for name in ("seed_", "inertia_", "segment_ids_")]
    return xxhash.xxh3_128_hexdigest(
        json.dumps([shaping, stamp, fitted, __version__], default=_plain).encode()
    )


def _plain(value: Any) -> Any:
    return (
        os.fspath(value)
        if isinstance(value, os.PathLike)
        else np.asarray(value, object).tolist()
        if hasattr(value, "__array__")
        else repr(value)
    )


def _write_run(
    settings: JobConfig, model: Any, folder: RunFolder, draft: Location, last: dict[str, Any] | None
) -> dict[str, Any]:
    retraining = settings.mode == "retrain"
    earlier = load_model(folder.root) if last and retraining else None
    parameters = settings.estimator_parameters()
    wanted = {name: parameters.pop(name) for name in {"n_clusters"} & set(parameters)}
    model.set_params(**parameters)
    with model.open_rows(
        settings.input, fitting=retraining, earlier=getattr(earlier, "features_", None)
    ) as rows:
        if rows.origin.id_column in findings.RESERVED_COLUMNS:
            raise InputError(
                f"The id column may not be named {rows.origin.id_column!r}: the assignments use "
                f"that."
            )
        if rows.client is not None:
            check_output(rows.client, draft)
        next_id = last["next_segment"] if last else 0
        choice = None
        if retraining:
            choice = settle_k(model.set_params(**wanted), rows, earlier, folder.checkpoint)
            fitted = fitting.retrain(model, rows, earlier, next_id, folder.checkpoint)
        else:
            fitted = fitting.frozen(model, rows)
        summary = _describe(settings, fitted, rows, draft, earlier, last) | {"choice": choice}
        rows.origin.verify()
    if (
        last
        and summary.get("id")
        and last.get("id")
        and (not retraining or fitted.drifts is not None)
    ):
        from streamcluster.jobs.assignments import migration

        summary |= {
            "migration": migration(folder.root / "runs" / last["run"], draft),
            "migration_by": "id",
        }
    return summary


def _describe(
    settings: JobConfig,
    fitted: fitting.Fitted,
    rows: Rows,
    draft: Location,
    earlier: Any,
    last: dict[str, Any] | None,
) -> dict[str, Any]:
    """Label the rows, store the model and the profiles, and sum them up."""
    model, drifts, ids = fitted.model, fitted.drifts, identity.ids_of(fitted.model)
    scoring = fitted.start == "frozen"
    remembered = getattr(
        model if scoring else earlier if drifts is not None else None, "segments_", {}
    )
    names = {
        n: name for n, name in [*remembered.get("names", []), *settings.names.items()] if n in ids
    }
    for unknown in sorted(set(settings.names) - set(names)):
        log.warning("There is no segment %s to name %r.", unknown, settings.names[unknown])
    totals, sample = label_rows(rows, model, fitted.fences, names, draft)

    listener.get().stage("profiling")
    means, weights = (
        totals.sums / np.maximum(totals.sizes, 1)[:, None],
        sample.weights(totals.sizes),
    )
    if scoring and remembered:
        moved = identity.drift_of(sample.X, sample.labels, weights, means, remembered["means"])
        drifts, means = (
            dict(zip(ids.tolist(), (moved * (totals.sizes > 0)).tolist(), strict=True)),
            remembered["means"],
        )
    model.segments_ = {"means": means, "fences": fitted.fences, "names": list(names.items())}
    model.save(draft / "model.npz")
    traits = profiles.traits_of(totals, sample, rows.origin.features)
    segments = findings.describe_segments(
        ids, totals, names, profiles.what_sets_apart(traits, len(ids)), drifts, last
    )
    for name in ("medoid_indices_", "medoid_ids_"):
        for item, value in zip(
            segments, np.array(getattr(model, name, []), object).tolist(), strict=False
        ):
            item["medoid_row" if name == "medoid_indices_" else "medoid_id"] = value
    (draft / "profile.csv").write(profiles.profile_csv(segments, traits))
    compared = last if last and drifts is not None else None
    return {
        "run": draft.name,
        "written_by": f"streamcluster {__version__}",
        "input": rows.origin.name,
        "mode": settings.mode,
        "estimator": type(model).__name__,
        "n_rows": rows.n_rows,
        "n_clusters": len(ids),
        "inertia": totals.cost,
        "distortion": totals.cost / rows.n_rows,
        "sizes": totals.sizes.tolist(),
        "n_iter": 0 if scoring else model.n_iter_,
        "n_passes": rows.passes,
        "seed": model.seed_,
        "resumed": not scoring and model.resumed_,
        "start": fitted.start,
        "earlier_run": compared and compared["run"],
        "segments": segments,
        "retired": [s["segment"] for s in compared["segments"] if s["segment"] not in ids]
        if compared
        else [],
        "next_segment": max(int(ids.max()) + 1, last["next_segment"] if last else 0),
        "migration": fitted.migration,
        "migration_by": fitted.migration and "model",
        **findings.describe_table(rows, totals, draft),
        "report": lambda summary: render_report(
            summary, traits, sample.X, sample.labels, weights, model
        ),
    }
