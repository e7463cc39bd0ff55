"""Read a saved model."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.storage.archive import read_archive
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder


def estimator_class(name: str) -> Any:
    found = getattr(import_module("streamcluster"), name, None)
    if not hasattr(found, "fit_rows"):
        raise InputError(f"There is no estimator {name!r} in this version of streamcluster.")
    return found


def load_model(path: str | os.PathLike[str] | Location, **functions: Any) -> Any:
    """The estimator saved in a model file, a run's folder, or an output folder's current run.

    Files hold no code. If the model was fitted with a function of yours, pass it again by the
    parameter's name, as in `load_model(path, affinity=my_similarity)`.
    """
    where = Location.of(path)
    if where.is_folder():
        where = (RunFolder(where).current() or where) / "model.npz"
    content = read_archive(where, "model")
    if set(functions) != set(content["functions"]):
        needed = "".join(f", {name}=..." for name in content["functions"])
        raise InputError(
            f"A model file holds no functions. Call load_model({str(where)!r}{needed})."
        )
    model = estimator_class(content["estimator"])(**content["parameters"], **functions)
    vars(model).update({name: value for name, value in content.items() if name.endswith("_")})
    if "features" in content:
        from streamcluster.features.encoding import Features

        model.features_ = Features.of(content["features"])
        model.feature_names_in_ = np.array(model.features_.given, object)
    model._restore()
    return model
