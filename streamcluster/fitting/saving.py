"""A `Fit` as a file. It holds no labels and no code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from streamcluster import __version__
from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit, Segments, model_class
from streamcluster.fitting.settings import validated
from streamcluster.parameters import ESTIMATORS, HDBSCANParameters, estimator_name
from streamcluster.preparation.steps import Preparation
from streamcluster.storage.archive import read_archive, write_archive
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from streamcluster.storage.shapes import Shapes, need


class FunctionsNeededError(InputError):
    """The model was fitted with functions for these parameters."""

    needed: list[str]


def content_of(fit: Fit) -> dict[str, Any]:
    parameters = dict(vars(fit.settings))
    for name in ("checkpoint", "callback", "verbose"):  # of one run; URLs may hold secrets
        parameters.pop(name, None)
    if table := parameters.get("table"):  # later input is other rows; and a model runs no SQL
        passing = ("query", "table_version")
        parameters["table"] = {key: value for key, value in table.items() if key not in passing}
    if parameters["random_state"] is not None:
        parameters["random_state"] = fit.seed
    return {
        **fit.attributes(),
        **fit.preparation.stored(),
        "estimator": estimator_name(fit.settings),
        "parameters": {name: value for name, value in parameters.items() if not callable(value)},
        "functions": [name for name, value in parameters.items() if callable(value)],
        "written_by": __version__,
    }


def save_fit(fit: Fit, path: str | os.PathLike[str] | Location) -> None:
    write_archive(Location.of(path), "model", content_of(fit))


def load_fit(path: str | os.PathLike[str] | Location, **functions: Any) -> Fit:
    """From a model file, a run's folder, or an output folder's current run."""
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


def _kind_of(content: dict[str, Any]) -> Any:
    """Format 1 may name a user's subclass, whose base takes these parameters."""
    if content["estimator"] in ESTIMATORS:
        return ESTIMATORS[content["estimator"]]
    given = {*content["parameters"], *content["functions"]}
    bases = [kind for kind in ESTIMATORS.values() if given <= {own.name for own in fields(kind)}]
    return min(bases, key=lambda kind: len(fields(kind)))


def _rebuilt(content: dict[str, Any], functions: dict[str, Any]) -> Fit:
    kind, shapes = _kind_of(content), Shapes()
    settings = validated(kind, kind(**content["parameters"], **functions))
    preparation = Preparation.restore(content, settings, shapes)
    model = model_class(settings).of(content, settings)
    model.check(shapes)
    counts = content["seed_"], content.get("n_passes_", 0), content.get("n_left_out_", 0)
    shapes.check("a count", counts, ("count",) * 3)
    need(shapes.get("k", 1) or kind is HDBSCANParameters, "its shape")  # all may be noise
    return Fit(settings, preparation, model, *counts, segments=_segments(content, shapes))


def _segments(content: dict[str, Any], shapes: Shapes) -> Segments | None:
    if "segments_" not in content:
        return None
    ids = content.get("segment_ids_", np.arange(shapes["k"], dtype=np.int32))
    segments = Segments(ids, **content["segments_"])
    tails = "?f k 2 11 tails", "?i k"
    shapes.check("segments_", segments, ("i k", "?f k", "f k d", "list names", *tails))
    need((segments.tails is None) == (segments.tail_rows is None), "segments_")
    named = all(type(n) is int and type(name) is str for n, name in segments.names)
    need(named and (np.diff(ids, prepend=-1) > 0).all(), "segments_")
    return segments
