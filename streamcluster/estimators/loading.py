"""Read a saved model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.estimators.stored import check_attributes
from streamcluster.parameters import ALGORITHMS
from streamcluster.storage.archive import read_archive
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder


class FunctionsNeededError(InputError):
    """The model was fitted with functions for these parameters."""

    needed: list[str]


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
    with _blaming(where):
        needed = list(map(str, content["functions"]))
    if set(functions) != set(needed):
        arguments = "".join(f", {name}=..." for name in needed)
        error = FunctionsNeededError(
            f"A model file holds no functions. Call load_model({str(where)!r}{arguments})."
        )
        error.needed = needed
        raise error
    with _blaming(where):
        return _rebuilt(content, functions)


@contextmanager
def _blaming(where: Location) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise InputError(
            f"{where} is damaged, or is not a model of this version of streamcluster ({reason})."
        ) from None


def _class_of(content: dict[str, Any]) -> Any:
    """Earlier versions stored the name of a user's subclass, whose base takes these parameters."""
    name, package = content["estimator"], import_module("streamcluster")
    if name in package.__all__:
        return estimator_class(name)
    given = {*content["parameters"], *content["functions"]}
    known = {base: {field.name for field in fields(kind)} for base, kind in ALGORITHMS.values()}
    bases = [base for base, names in known.items() if given <= names]
    return estimator_class(min(bases, key=lambda base: len(known[base]), default=name))


def _rebuilt(content: dict[str, Any], functions: dict[str, Any]) -> Any:
    model = _class_of(content)(**content["parameters"], **functions)
    vars(model).update({name: value for name, value in content.items() if name.endswith("_")})
    model.set_params(
        **{n: v for n, v in vars(model._settings()).items() if n in content["parameters"]}
    )
    if "features" in content:
        from streamcluster.features.encoding import Features

        model.features_ = Features.of(content["features"])
        model.feature_names_in_ = np.array(model.features_.given, object)
    check_attributes(model)
    if hasattr(model, "segments_") and not hasattr(model, "segment_ids_"):
        model.segment_ids_ = np.arange(len(model.cluster_sizes_), dtype=np.int32)
    model._restore()
    return model
