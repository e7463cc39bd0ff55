"""Parameters, checked and brought into one form."""

import secrets
from contextlib import suppress
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.parameter_checks import checked, checked_value
from streamcluster.parameters import SEEDINGS, CenterParameters, Parameters
from streamcluster.preparation.steps import Preparation
from streamcluster.table_options import ScoringOptions, TableOptions


def draw_seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not str(random_state).isdecimal():
        raise InputError(f"random_state must be a whole number from 0 up; got {random_state!r}.")
    return int(random_state)


def validated(kind: Any, holder: Any) -> Any:
    """A copy of the parameters that an estimator holds."""
    settings = checked(kind, holder)
    if settings.missing_values is not None:
        settings.missing_values = _listed_marks(settings.missing_values)
    if settings.table is not None:
        settings.table = TableOptions.parse(settings.table, "table").as_given()
    for name in ("feature_dims", "variables"):
        setattr(settings, name, listed_names(settings, name))
    if isinstance(settings, CenterParameters):
        settings.init = _checked_init(settings.init)
    for name in ("weights_init", "means_init", "precisions_init"):
        if (given := vars(settings).get(name)) is not None:
            setattr(settings, name, _finite_array(name, given))
    return settings


def _finite_array(name: str, given: Any) -> np.ndarray:
    with suppress(TypeError, ValueError):
        if np.isfinite(values := np.array(given, np.float64, order="C")).all():
            return values
    raise InputError(f"{name} must be an array of finite numbers; got {given!r:.80}.")


def _checked_init(init: Any) -> Any:
    if isinstance(init, str) and init in SEEDINGS:
        return init
    try:
        centers = np.array(init, np.float64, order="C")
    except TypeError, ValueError:
        names = ", ".join(map(repr, SEEDINGS))
        raise InputError(f"init must be {names} or an array of centres; got {init!r}.") from None
    if not np.isfinite(centers).all():
        raise InputError(f"init must hold finite centres, without NaN; got {init!r:.80}.")
    return centers


def _listed_marks(given: Any) -> list[Any]:
    """`missing_values` as plain numbers and text. One value may stand alone."""
    marks = [] if given is None else np.array(given, object).ravel().tolist()
    marks = [mark.item() if isinstance(mark, np.generic) else mark for mark in marks]
    if not all(isinstance(mark, int | float | str) for mark in marks):
        raise InputError(f"missing_values must be a list of numbers or text; got {given!r:.80}.")
    return marks


def listed_names(settings: Any, name: str) -> list[Any] | None:
    """A parameter that holds names or axes. One may stand alone, and text may hold several."""
    if (given := getattr(settings, name)) is None:
        return None
    if isinstance(given, str):
        given = [word.strip() for word in given.split(",") if word.strip()]
    names = [
        own.item() if isinstance(own, np.generic) else own for own in np.array(given, object).flat
    ]
    if not all(type(own) in (int, str) for own in names) or (name == "variables" and not names):
        raise InputError(f"{name} must be a name or a list of names; got {given!r:.80}.")
    return names


def table_options(settings: Any, preparation: Preparation | None) -> TableOptions | None:
    """With `missing_values` and `gaps`, which may be given as parameters or as table settings.

    A fitted model looks for its id column, but can do without it.
    """
    known = preparation and preparation.features and preparation.features.id
    if not known and settings.table is settings.missing_values is settings.gaps is None:
        return None
    options = (ScoringOptions if preparation else TableOptions).parse(settings.table, "table")
    gaps = settings.gaps and checked_value(Parameters, "gaps", settings.gaps)
    if gaps and options.gaps and gaps != options.gaps:
        raise InputError(f"gaps is {gaps!r}, but {options.gaps!r} in the table settings.")
    marks = [*options.missing_values, *map(str, _listed_marks(settings.missing_values))]
    changes = {
        "id": options.id or known or None,
        "missing_values": marks,
        "gaps": gaps or options.gaps,
    }
    return options.model_copy(update=changes)
