"""What a job is asked to do, as a digest by which a repeat or a resumed run knows itself."""

from dataclasses import replace
from datetime import date

from streamcluster import __version__
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import content_of
from streamcluster.fitting.wanted import input_stamp
from streamcluster.jobs import identity
from streamcluster.jobs.config import ClusterOptions, JobConfig
from streamcluster.storage.unfinished import content_digest


def stamp_for(settings: JobConfig, model: Fit | None) -> str | None:
    """A cube's depends on the variables and weights that are read."""
    if model is None:
        return input_stamp(settings.input, settings.estimator_settings()[0], None, settings.weight)
    return input_stamp(settings.input, model.settings, model.preparation, settings.weight)


def date_used(settings: JobConfig, model: Fit | None) -> date | None:
    """The run's date, if some column is measured back from it."""
    features = model and model.preparation.features
    asked = any(own.type == "days_ago" for own in settings.features.values())
    return settings.run_date if asked or (features and features.of_kind("days_ago")) else None


def request_of(settings: JobConfig, stamp: str | None, model: Fit | None) -> str | None:
    """Identifies all that shapes the result; None where that cannot be known."""
    if stamp is None or any(map(callable, settings.parameters.values())):
        return None
    places = {"input", "output", "model", "write_to", "write_table", *ClusterOptions.model_fields}
    shaping = settings.model_dump(exclude={*places, "memory_limit", "keep_runs", "run_date"})
    shaping["run_date"] = str(date_used(settings, model))
    fitted = None
    if model is not None:  # all but what differs between two saves of one model
        same = replace(model.settings, memory_limit=None, random_state=model.seed)
        fitted = content_of(replace(model, settings=same, segments=identity.segments_of(model)))
    return content_digest(shaping, stamp, fitted, __version__)
