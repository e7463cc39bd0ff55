"""What the settings, and a fitted model, ask of a cube."""

from contextlib import suppress
from typing import Any

from streamcluster.errors import InputError
from streamcluster.fitting.settings import listed_names, table_options
from streamcluster.preparation.arrays import marks_in
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import Source
from streamcluster.sources.cubes.cube import Wanted
from streamcluster.sources.opening import stamp_of
from streamcluster.table_options import name_key


def wanted_by(settings: Any, preparation: Preparation | None, weight: str | None) -> Wanted:
    dims, variables = (listed_names(settings, name) for name in ("feature_dims", "variables"))
    wanted = Wanted(
        None if dims is None else tuple(dims),
        None if variables is None else tuple(map(str, variables)),
        weight,
        allow_missing=settings.missing_chunks == "fill",
    )
    options = table_options(settings, preparation)
    with suppress(InputError):  # text is for tables; a cube's preparation refuses it
        wanted = wanted._replace(marks=marks_in(options, "X"))
    if preparation is None or preparation.cube is None:
        return wanted
    grid = preparation.cube.grid
    return wanted._replace(
        fitted_dims=grid.dims,
        fitted_features=tuple(grid.sizes),
        fitted_variables=tuple(grid.variables),
    )


def check_applied(wanted: Wanted, source: Source, preparation: Preparation | None) -> None:
    """Refuse what only a cube can heed. A model's own settings do not bind its later input."""
    settings = ["feature_dims", "variables"] * (preparation is None)
    given = [name for name in settings if getattr(wanted, name) is not None]
    if given and source.cube() is None:
        kind = "a table" if source.is_table else "a matrix"
        raise InputError(f"{source.name} is {kind}, so {given[0]} does not apply: it is for cubes.")


def weight_column(wanted: Wanted, source: Any, preparation: Preparation | None) -> str | None:
    """Of a table. A fitted model can do without a column that it left out of its features."""
    if wanted.weight is None or source.cube():
        return None
    key, features = name_key(wanted.weight), preparation and preparation.features
    present = source.is_table and key in map(name_key, source.types)
    if features and not present and key in map(name_key, features.excluded):
        return None
    if not source.is_table:
        raise InputError(
            f"{source.name} is a matrix, so weight does not apply: it is for cubes and tables."
        )
    return wanted.weight


def input_stamp(
    X: Any, settings: Any, preparation: Preparation | None = None, weight: str | None = None
) -> str | None:
    """As `stamp_of`, for the input as `open_input` reads it."""
    return stamp_of(X, wanted_by(settings, preparation, weight), settings.table)
