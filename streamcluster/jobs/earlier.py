"""The run that the next one builds on. People or scripts may have touched it."""

import itertools
import json
import logging
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import FunctionsNeededError, load_fit
from streamcluster.layouts.base import Extras
from streamcluster.renaming import Renaming
from streamcluster.storage.history import date_of
from streamcluster.storage.location import Location
from streamcluster.storage.runs import map_arrays, optional_files

log = logging.getLogger(__name__)


class _Segment(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)
    segment: int
    size: int


class _Summary(BaseModel):
    """What later runs and the commands read of it."""

    model_config = ConfigDict(strict=True, defer_build=True)
    run: str
    request: str | None
    n_rows: PositiveInt
    n_clusters: int
    inertia: float
    seconds: float
    next_segment: int
    segments: list[_Segment]
    history: list[dict[str, Any]] = []


def damaged(run: Location, problem: str) -> InputError:
    return InputError(
        f"The run {run} is damaged: {problem.rstrip('.')}. Restore it, write an earlier "
        "run's name into CURRENT, or remove CURRENT to number the segments afresh."
    )


def summary_of(run: Location) -> dict[str, Any]:
    try:
        summary = json.loads((run / "summary.json").read())
        if _Summary.model_validate(summary).run == run.name and date_of(summary):
            return summary
    except TypeError, ValueError, IsADirectoryError:
        pass
    raise damaged(run, "its summary.json is not what streamcluster wrote")


def model_of(run: Location, parameters: dict[str, Any]) -> Fit:
    """The job's `parameters` supply any function that it was fitted with."""
    try:
        model = load_fit(run / "model.npz")
    except FunctionsNeededError as error:
        if absent := [name for name in error.needed if not callable(parameters.get(name))]:
            raise InputError(
                f"The current run {run} was fitted with a function as its {absent[0]}. Give that "
                "again under parameters, or choose another output."
            ) from None
        model = load_fit(run / "model.npz", **{name: parameters[name] for name in error.needed})
    except InputError as error:
        raise damaged(run, str(error)) from None
    if model.segments is None:
        raise damaged(run, "its model.npz is not a job's")
    return model


def renamed(fit: Fit, renaming: Renaming, today: Any) -> Fit:
    """A model under the column names of `today`'s features, if both are of tables."""
    if today is None or (features := fit.preparation.features) is None:
        return fit
    features = features.following(renaming, today.given)
    return replace(fit, preparation=fit.preparation.with_features(features))


def has_every_row(run: Location, summary: dict[str, Any]) -> bool:
    """Whether its assignments or labels are still there."""
    if "partition_files" in summary:
        from streamcluster.jobs.assignments import has_partitions

        if not (whole := has_partitions(run, summary)) or "columns" in summary:
            return whole
    if "columns" in summary:
        from streamcluster.jobs.assignments import count_clustered

        return count_clustered(run, bool(summary.get("n_noise"))) == summary["n_rows"]
    if "map" in summary:
        return _is_whole_map(run / "map.zarr", map_arrays(summary))
    extras = Extras(summary.get("top") or 0, probabilities=summary.get("probabilities", False))
    return all(_is_complete(run / f"{name}.zarr") for name in extras.arrays)


def _is_complete(array: Location) -> bool:
    try:
        metadata = json.loads((array / "zarr.json").read())
        step = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        across = "/0" * (len(metadata["shape"]) - 1)
        chunks = {f"c/{i}{across}" for i in range(-(-metadata["shape"][0] // step))}
    except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError:
        return False
    return chunks <= set(array.files())


def _is_whole_map(group: Location, arrays: list[str]) -> bool:
    wanted = {".zgroup", ".zattrs"}
    try:
        metadata = json.loads((group / ".zmetadata").read())["metadata"]
        for name in arrays:
            own = metadata[f"{name}/.zarray"]
            grid = (
                range(-(-n // step)) for n, step in zip(own["shape"], own["chunks"], strict=True)
            )
            chunks = (".".join(map(str, place)) or "0" for place in itertools.product(*grid))
            wanted |= {f"{name}/{file}" for file in (".zarray", ".zattrs", *chunks)}
    except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError:
        return False
    return bool(arrays) and wanted <= set(group.files())


def is_whole(run: Location, summary: dict[str, Any]) -> bool:
    names = {"model.npz", "profile.csv", "report.html", *optional_files(summary)}
    return names <= set(run.names()) and has_every_row(run, summary)


def comparable(run: Location, summary: dict[str, Any]) -> dict[str, Any]:
    """Its summary, without the id if the ids can no longer be followed."""
    if not summary.get("id") or has_every_row(run, summary):
        return summary
    log.warning("The assignments of %s are not whole, so the migration cannot follow ids.", run)
    return {**summary, "id": None}
