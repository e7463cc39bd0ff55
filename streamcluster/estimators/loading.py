"""Read a saved model."""

import os
from typing import Any

import streamcluster
from streamcluster.fitting.saving import load_fit
from streamcluster.parameters import estimator_name
from streamcluster.storage.location import Location


def load_model(path: str | os.PathLike[str] | Location, **functions: Any) -> Any:
    """The estimator saved in a model file, a run's folder, or an output folder's current run.

    Files hold no code. If the model was fitted with a function of yours, pass it again by the
    parameter's name, as in `load_model(path, affinity=my_similarity)`.
    """
    fit = load_fit(path, **functions)
    return getattr(streamcluster, estimator_name(fit.settings)).of(fit)
