"""Each parameter's default, range and help, once.

Estimators inherit these classes. Their docstrings, the command line, the job config and a
checkpoint's identity all derive from them. Nothing heavy is imported here: `--help` reads it.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_type_hints

from annotated_types import Ge, Gt, Le

from streamcluster.errors import InputError

MOST_CLUSTERS = 1_000_000
Count = Annotated[int, Ge(1)]
Share = Annotated[float, Ge(0), Le(1)]


def parameter(
    default: Any, help: str, *, option: str = "", shapes_result: bool = True, first: bool = False
) -> Any:
    """A field. `option` is its command-line name if not the usual one, or "-" for none."""
    metadata = {"help": help, "option": option, "shapes_result": shapes_result}
    return dataclasses.field(default=default, kw_only=not first, metadata=metadata)


@dataclass(eq=False, repr=False)
class Parameters:
    random_state: Any = parameter(
        None,
        "Seed: an integer or a NumPy generator. The same seed gives the same result, whatever the "
        "memory, workers or chunking.",
        option="--seed",
    )
    memory_limit: Count | str | None = parameter(
        None,
        "Most memory for rows, in bytes or like '2GB'. Data that fits is decoded once; larger data "
        "streams. By default half of what the process may use.",
        shapes_result=False,
    )
    checkpoint: Any = parameter(
        None,
        "Folder or URL for checkpoints. A fit of the same data and parameters resumes from it.",
        option="-",
        shapes_result=False,
    )
    missing_chunks: Literal["error", "fill"] = parameter(
        "error",
        "Whether a chunk missing from a Zarr store is an 'error' or means its 'fill' value.",
    )


@dataclass(eq=False, repr=False)
class ClustererParameters(Parameters):
    n_clusters: Annotated[int, Ge(1), Le(MOST_CLUSTERS)] = parameter(
        8, "The number of clusters.", option="-", first=True
    )


@dataclass(eq=False, repr=False)
class SeedingParameters(ClustererParameters):
    oversampling: Annotated[float, Gt(0)] = parameter(2, "Candidates a round, for each cluster.")
    rounds: Count = parameter(5, "Rounds of drawing candidates.")


@dataclass(eq=False, repr=False)
class CenterParameters(ClustererParameters):
    init: Any = parameter(
        "k-means||",
        "How centres are seeded: 'k-means||', 'k-means++', 'farthest' or 'random'. In Python, also "
        "an array of starting centres, which keep their order.",
    )
    n_init: Count = parameter(1, "Restarts. They share their passes, and the lowest cost wins.")
    max_iter: Count = parameter(300, "Most iterations over all rows.")
    tol: Annotated[float, Ge(0)] = parameter(
        1e-4,
        "Stop when moving the centres would lower the cost by less than this share of it. 0 runs "
        "until no row moves.",
    )
    callback: Callable[..., Any] | None = parameter(
        None,
        "Called after each iteration with a named tuple of iteration, centers and cost.",
        option="-",
        shapes_result=False,
    )


@dataclass(eq=False, repr=False)
class KMeansParameters(CenterParameters):
    metric: Literal["euclidean", "cosine"] = parameter("euclidean", "How rows are compared.")


# The name that commands and configs use, the estimator, and its parameters.
ALGORITHMS: dict[str, tuple[str, type[Parameters]]] = {
    "kmeans": ("KMeans", KMeansParameters),
}


@cache
def _validators(kind: Any) -> dict[str, Any]:
    from pydantic import ConfigDict, TypeAdapter

    types = get_type_hints(kind, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return {f.name: TypeAdapter(types[f.name], config=config) for f in dataclasses.fields(kind)}


def checked_value(kind: Any, name: str, value: Any) -> Any:
    """One parameter, converted to its type; text is parsed."""
    from pydantic import ValidationError

    try:
        return _validators(kind)[name].validate_python(value)
    except ValidationError as error:
        reasons = dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise InputError(f"{name} must be {', or '.join(reasons)}; got {value!r}.") from None


def checked(kind: Any, holder: Any) -> Any:
    """A validated copy of the parameters that an estimator holds."""
    return kind(**{n: checked_value(kind, n, getattr(holder, n)) for n in _validators(kind)})
