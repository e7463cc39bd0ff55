"""Which dimensions of a cube are features, and which number its rows."""

import re
from dataclasses import replace
from typing import NamedTuple

from streamcluster.errors import InputError, suggestion
from streamcluster.sources.cubes.cube import Cube, Variable, Wanted, unnamed_dims

_BANDS = re.compile(r"(?i)(band|channel|wavelength|feature|embedding)s?|variable")
_SPATIAL = re.compile(r"(?i)(grid_|r)?(lat|latitude|lon|long|longitude)|x|y|easting|northing")


class Framing(NamedTuple):
    cube: Cube
    row_dims: tuple[str, ...]  # in the order of the first variable
    feature_dims: tuple[str, ...]  # as they were given
    sizes: dict[str, int]


def is_matrix(cube: Cube, wanted: Wanted) -> bool:
    """One 2-D variable is rows by columns, unless it is a map or the settings say more."""
    first, *others = cube.variables.values()
    is_map = all(map(_SPATIAL.fullmatch, first.dims)) or any(
        _is_latitude(own) and set(own.dims) == set(first.dims) for own in cube.coords.values()
    )  # a curved grid's dimensions may have any names
    return not (others or wanted.is_given or wanted.weight or is_map) and len(first.dims) == 2


def _is_latitude(own: Variable) -> bool:
    """As CF marks one."""
    is_north = re.fullmatch(r"degrees?_?(north|N)", str(own.attrs.get("units")))
    return bool(is_north) or str(own.attrs.get("standard_name")) == "latitude"


def framed(cube: Cube, wanted: Wanted) -> Framing:
    if wanted.fitted_variables and set(wanted.fitted_variables) < set(cube.variables):
        own = {name: cube.variables[name] for name in wanted.fitted_variables}
        cube = replace(cube, variables=own, ignored=(*cube.ignored, *cube.variables.keys() - own))
    first = max(cube.variables.values(), key=lambda variable: len(variable.dims))
    sizes = {dim: n for variable in cube.variables.values() for dim, n in variable.sizes.items()}
    for name, variable in cube.variables.items():
        if len(variable.sizes) < len(variable.dims):
            raise InputError(f"{cube.name}: {name} has one dimension twice: {_grid(variable)}.")
        if 0 in variable.values.shape:
            raise InputError(f"{cube.name} is empty: {name} is {_grid(variable)}.")
    features = _feature_dims(cube, first, sizes, wanted)
    rows = tuple(dim for dim in first.dims if dim not in features)
    for variable in cube.variables.values():
        on_rows = set(variable.dims) - set(features) == set(rows)
        if not on_rows or any(sizes[dim] != n for dim, n in variable.sizes.items()):
            raise _unlike_grids(cube)
    if not rows:
        raise InputError(
            f"feature_dims leaves no dimension of {cube.name} for the rows: it is {_grid(first)}."
        )
    return Framing(cube, rows, features, sizes)


def _grid(variable: Variable) -> str:
    sizes = zip(variable.dims, variable.values.shape, strict=True)
    return f"({', '.join(f'{dim}: {n}' for dim, n in sizes)})"


def _unlike_grids(cube: Cube) -> InputError:
    grids: dict[str, list[str]] = {}
    for name, variable in cube.variables.items():
        grids.setdefault(_grid(variable), []).append(name)
    listed = "; ".join(f"{', '.join(own[:8])} on {grid}" for grid, own in [*grids.items()][:6])
    return InputError(
        f"The variables of {cube.name} are on unlike grids: {listed}. Choose some that share one "
        "with variables (--variables), or resample them first."
    )


def _feature_dims(
    cube: Cube, first: Variable, sizes: dict[str, int], wanted: Wanted
) -> tuple[str, ...]:
    given, fitted = wanted.feature_dims, wanted.fitted_dims
    unnamed = first.dims == unnamed_dims(len(first.dims))
    if fitted is not None:  # new input may lack the names that the fit had, or be stacked by hand
        known = wanted.fitted_features if given is None else given
        if known and all(dim in sizes for dim in known):
            given = known
        elif len(cube.variables) == 1 and len(first.dims) == 2 != len(fitted):
            given = (1,) if given is None or unnamed else given
        elif unnamed and len(first.dims) == len(fitted):
            given = tuple(fitted.index(dim) if dim in fitted else dim for dim in known)
    if given is None:
        return _usual(cube, first, sizes, wanted)
    dims = tuple(_dimension(cube, first, sizes, dim) for dim in given)
    if len(set(dims)) < len(dims):
        raise InputError(f"feature_dims names a dimension twice: {', '.join(dims)}.")
    return dims


def _dimension(cube: Cube, first: Variable, sizes: dict[str, int], dim: str | int) -> str:
    if isinstance(dim, str) and dim in sizes:
        return dim
    ndim = len(first.dims)
    if re.fullmatch(r"-?\d+", str(dim)):
        if -ndim <= int(dim) < ndim:
            return first.dims[int(dim)]
        raise InputError(f"{cube.name} has no axis {dim}: it is {_grid(first)}.")
    if first.dims == unnamed_dims(ndim):
        raise InputError(
            f"{cube.name} has no dimension {dim!r}, as its dimensions have no names. Give "
            f"feature_dims as axes from 0 to {ndim - 1} of its shape, {first.values.shape}."
        )
    raise InputError(
        f"{cube.name} has no dimension {dim!r}: it is {_grid(first)}.{suggestion(str(dim), sizes)}"
    )


def _usual(cube: Cube, first: Variable, sizes: dict[str, int], wanted: Wanted) -> tuple[str, ...]:
    """The one sensible reading, if there is only one."""
    bands = tuple(filter(_BANDS.fullmatch, sizes))
    if len(bands) == 1:
        return bands
    if is_matrix(cube, wanted._replace(weight=None)):
        return first.dims[1:]
    longer = [dim for dim in first.dims if sizes[dim] > 1]
    is_map = len(first.dims) < 3 or all(map(_SPATIAL.fullmatch, longer))
    if not bands and (len(cube.variables) > 1 or is_map):
        return ()
    choices: list[str] = [*map(str, range(len(first.dims)))]
    shown = f"shape {first.values.shape}"
    if first.dims != unnamed_dims(len(first.dims)):
        places = list(filter(_SPATIAL.fullmatch, first.dims))
        others = [dim for dim in first.dims if dim not in places] if len(places) == 2 else []
        choices = [f"{dim} (places by their values along it)" for dim in others] or [*first.dims]
        choices += [f"{','.join(places)} (whole fields, as for regimes)"] * bool(others)
        shown = f"dimensions {_grid(first)}"
    raise InputError(
        f"{cube.name} is {len(first.dims)}-D, with {shown}. Say which dimensions are the features "
        f"with feature_dims (--feature-dims): {' or '.join(choices)}. The others number the rows."
    )
