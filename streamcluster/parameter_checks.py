"""Given parameters, held against their definitions."""

import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import Any, get_type_hints

from streamcluster.errors import InputError, reason_of, suggestion
from streamcluster.parameters import ALGORITHMS, Parameters, PCAParameters


@cache
def _validators(kind: Any) -> dict[str, Any]:
    from pydantic import ConfigDict, TypeAdapter

    types = get_type_hints(kind, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return {f.name: TypeAdapter(types[f.name], config=config) for f in dataclasses.fields(kind)}


def algorithms_taking(key: str) -> list[str]:
    return [name for name, (_, kind) in ALGORITHMS.items() if key in vars(kind())]


def algorithm_named(name: str, given: Iterable[str] = ()) -> tuple[str, type[Parameters]]:
    """An entry of `ALGORITHMS`, provided that it takes the `given` parameters."""
    if name not in ALGORITHMS:
        raise InputError(f"There is no algorithm {name!r}.{suggestion(name, ALGORITHMS)}")
    for key in given:
        takers = algorithms_taking(key)
        if name not in takers:
            known = [field.name for field in dataclasses.fields(ALGORITHMS[name][1])]
            advice = f" It is for {', '.join(takers)}." if takers else suggestion(key, known)
            raise InputError(f"The {name} algorithm has no parameter {key!r}.{advice}")
    return ALGORITHMS[name]


def checked_value(kind: Any, name: str, value: Any) -> Any:
    """One parameter, converted to its type; text is parsed."""
    from pydantic import ValidationError

    # True and 1.0 would pass for one component, which is not what they mean.
    counts = name == "pca" or (kind, name) == (PCAParameters, "n_components")
    if counts and str(value) in ("True", "1.0"):
        raise InputError(
            f"{name} must be a whole number of components, or a share of the variance below 1 such "
            f"as 0.95; got {value!r}."
        )
    try:
        return _validators(kind)[name].validate_python(value)
    except ValidationError as error:
        reasons = dict.fromkeys(reason_of(problem) for problem in error.errors())
        raise InputError(f"{name} must be {', or '.join(reasons)}; got {value!r:.80}.") from None


def checked(kind: Any, holder: Any) -> Any:
    """A validated copy of the parameters that an estimator holds."""
    return kind(**{n: checked_value(kind, n, getattr(holder, n)) for n in _validators(kind)})
