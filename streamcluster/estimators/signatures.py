"""An estimator's constructor and docstring, as users see them, from its parameters."""

import dataclasses
import inspect
import textwrap
from functools import wraps
from typing import Any

from streamcluster.errors import suggestion
from streamcluster.parameters import Parameters

_NOT_NEEDED = "Leave it out: that is chosen for you."
# For parameters of scikit-learn and dask-ml.
_ADVICE = {
    **dict.fromkeys(("algorithm", "assign_labels", "copy_x", "eigen_solver"), _NOT_NEEDED),
    **dict.fromkeys(("init_size", "max_no_improvement", "reassignment_ratio"), _NOT_NEEDED),
    "compute_distances": "They are always in linkage_matrix_.",
    "init_max_iter": "Use kmeans_parallel(rounds=...) for centres to pass as init.",
    "oversampling_factor": "Use kmeans_parallel(oversampling=...) for centres to pass as init.",
    "n_components": "dask-ml's is called n_landmarks here.",
    "sample_size": "Large input is sampled by default.",
    "n_jobs": "Dask decides: use dask.config.set(num_workers=...), or a distributed Client.",
}


def _check_names(given: Any, known: list[str], owner: str) -> None:
    for name in given:
        if name not in known:
            advice = f" {_ADVICE[name]}" if name in _ADVICE else suggestion(name, known)
            raise TypeError(f"{owner} has no parameter {name!r}.{advice}")


def check_options(options: dict[str, Any], function: str, unused: tuple[str, ...] = ()) -> None:
    """For functions that pass on the parameters which all estimators share."""
    known = [field.name for field in dataclasses.fields(Parameters) if field.name not in unused]
    _check_names(options, known, function)


def present(estimator: Any, parameters: Any) -> None:
    """Fill in the docstring's `{parameters}`, and give the constructor plain words."""
    fields = sorted(dataclasses.fields(parameters), key=lambda field: field.kw_only is True)
    lines = []
    for field in fields:
        lines.append(f"{field.name} : default={field.default!r}")
        lines += [f"    {line}" for line in textwrap.wrap(field.metadata["help"], 88)]
    text = inspect.cleandoc(estimator.__doc__ or "")
    estimator.__doc__ = text.replace("{parameters}", "\n".join(lines))

    generated = parameters.__init__

    @wraps(generated)
    def __init__(self: Any, *args: Any, **options: Any) -> None:
        _check_names(options, [field.name for field in fields], type(self).__name__)
        generated(self, *args, **options)

    arguments = inspect.signature(generated).parameters.values()
    bare = [argument.replace(annotation=inspect.Parameter.empty) for argument in arguments]
    __init__.__signature__ = inspect.Signature(bare)  # type: ignore[attr-defined]
    estimator.__init__ = __init__
