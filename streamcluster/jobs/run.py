"""One job: fit or load a model, label every row, and publish the run."""

import json
import logging
import time
from datetime import date
from typing import Any

import numpy as np
import xxhash

from streamcluster import __version__
from streamcluster.engine.cluster import check_output
from streamcluster.errors import HeldBackError, InputError
from streamcluster.estimators.loading import estimator_class, load_model
from streamcluster.jobs import fitting
from streamcluster.jobs import summary as findings
from streamcluster.jobs.choosing import settle_k
from streamcluster.jobs.config import JobConfig, load_config
from streamcluster.jobs.results import write_results
from streamcluster.parameters import ALGORITHMS, CLUSTER_HELP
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
    given = settings.model is not None and load_model(settings.model)
    folder = RunFolder(Location.of(settings.output))
    stamp = stamp_of(settings.input)
    with folder.draft() as draft:
        current = folder.current()
        last = json.loads((current / "summary.json").read()) if current else None
        model = given or _model(settings, current)
        request = _request(settings, stamp, model)
        if last and request and last["request"] == request:
            log.info("Nothing to do: the input and settings are those of the current run.")
            folder.settle()
            folder.keep_newest(settings.keep_runs)
            return {**last, "path": str(current), "skipped": True}

        with settings.connected():
            summary = _write_run(settings, model, folder, draft, last)
        summary |= {"request": request, "seconds": round(time.monotonic() - began, 3)}
        (draft / "summary.json").write(json.dumps(summary, indent=2, allow_nan=False).encode())
        held = summary["held_back"]
        run = folder.hold(draft) if held else folder.publish(draft, after=current)
        folder.keep_newest(settings.keep_runs)
    if held:
        raise HeldBackError({**summary, "path": str(run)})
    return {**summary, "path": str(run), "skipped": False}


def _model(settings: JobConfig, current: Location | None) -> Any:
    if settings.mode == "retrain":
        return estimator_class(ALGORITHMS[settings.algorithm][0])()
    if current is None:
        raise InputError(
            f"There is no model to score with: set model, as {Location.of(settings.output)} has "
            "no run."
        )
    return load_model(current)


def _request(settings: JobConfig, stamp: str | None, model: Any) -> str | None:
    """Identifies all that shapes the result."""
    if stamp is None:
        return None
    shaping = settings.model_dump(
        exclude={"input", "output", "model", "memory_limit", "keep_runs", *CLUSTER_HELP}
    )
    fitted = [
        getattr(model, name, None) for name in ("seed_", "inertia_", "segment_ids_", "segments_")
    ]
    return xxhash.xxh3_128_hexdigest(
        json.dumps([shaping, stamp, fitted, __version__], default=_plain).encode()
    )


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if hasattr(value, "__array__") else repr(value)


def _write_run(
    settings: JobConfig, model: Any, folder: RunFolder, draft: Location, last: dict[str, Any] | None
) -> dict[str, Any]:
    retraining = settings.mode == "retrain"
    earlier = load_model(folder.root) if last and retraining else None
    parameters = settings.estimator_parameters()
    wanted = parameters.pop("n_clusters", None)  # it may be "auto" until the rows are open
    model.set_params(**parameters)
    features = getattr(earlier, "features_", None)
    with model.open_rows(settings.input, fitting=retraining, earlier=features) as rows:
        if settings.id and not rows.origin.id_column:
            raise InputError(f"{rows.origin.name} has no column {settings.id!r}.")
        if rows.origin.id_column in findings.RESERVED_COLUMNS:
            raise InputError(
                f"The id column may not be named {rows.origin.id_column!r}: the assignments use "
                "that."
            )
        rows.in_job = True
        if rows.client is not None:
            check_output(rows.client, draft)
        next_id = last["next_segment"] if last else 0
        choice = None
        if retraining:
            choice = settle_k(model.set_params(n_clusters=wanted), rows, earlier, folder.choosing)
            fitted = fitting.retrain(model, rows, earlier, next_id, folder)
            lost = findings.lost_columns(features, rows.origin.features, settings)
            fitted = fitted._replace(lost_columns=lost)
        else:
            fitted = fitting.frozen(model, rows)
        summary = write_results(settings, fitted, rows, draft, last)
        rows.origin.verify()
    return summary | {"choice": choice}
