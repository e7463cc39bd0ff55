"""Which array of a Zarr group or an xarray Dataset holds the data."""

import math
import re
from collections.abc import Mapping
from typing import Any

from streamcluster.errors import InputError

# CF attributes that name the arrays which only describe another.
_REFERENCES = (
    "bounds",
    "climatology",
    "coordinates",
    "grid_mapping",
    "ancillary_variables",
    "cell_measures",
    "formula_terms",
)
# For stores that have lost those attributes.
_COORDINATE = re.compile(
    r"(.*_)?(bnds|bounds?|vertices)|(bounds|vertices)_.*|(nav_|x)?(lat|lon|long|latitude|longitude)",
    re.IGNORECASE,
)
_MASK = re.compile(r"(.*_|land|sea|cloud|f)?masks?(_.*)?|(.*_)?(qa|qc|flags?)", re.IGNORECASE)
_ANNOTATIONS = {"obs", "var", "obsm", "varm", "obsp", "varp", "uns", "layers", "raw"}  # AnnData's


def named_in(attrs: Mapping[str, Any], keys: tuple[str, ...]) -> set[str]:
    """The arrays that some CF attributes name."""
    return {word for key in keys for word in re.findall(r"[^\s:,'\[\]]+", str(attrs.get(key, "")))}


def inherited(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a group that hold for all below it, by the GeoZarr conventions."""
    return {k: v for k, v in attrs.items() if str(k).startswith(("geoemb:", "proj:", "spatial:"))}


def is_coordinate(path: str) -> bool:
    return bool(_COORDINATE.fullmatch(path.rpartition("/")[2]))


def describing(arrays: Mapping[str, Any], attrs: Mapping[str, Any]) -> set[str]:
    """The paths of coordinates, bounds and annotations. `attrs` are the group's own."""
    named = set()
    for path, held in [("", attrs), *((path, array.attrs) for path, array in arrays.items())]:
        folder = path[: path.rfind("/") + 1]
        named |= {folder + word for word in named_in(held, _REFERENCES)} - {path}
    tables = (re.match(r"(|.*?/)(obs[mp]?|var[mp])/", path) for path in arrays)
    annotations = tuple(f"{table[1]}{name}/" for table in tables if table for name in _ANNOTATIONS)
    return {
        path
        for path, array in arrays.items()
        if path in named
        or array.dtype.kind in "SUOTmM"
        or (array.ndim > 1 and is_coordinate(path))
        or f"{path}/".startswith(annotations)
    }


def main_array(arrays: Mapping[str, Any], attrs: Mapping[str, Any], name: str, advice: str) -> str:
    """The path of the one 2-D array that is data, if nothing else has a better claim."""
    aside = describing(arrays, attrs)
    data = {path: array for path, array in sorted(arrays.items()) if path not in aside}
    matrices = [path for path, array in data.items() if array.ndim == 2]
    if sparse := [path for path in data if path.rpartition("/")[2] == "indptr"]:
        where = sparse[0].rpartition("/")[0] or "its root"
        problem = f"a sparse matrix at {where}, which is read only if AnnData's attributes mark it"
    elif cubes := [path for path, array in data.items() if array.ndim > 2]:
        problem = (
            f"the {data[cubes[0]].ndim}-D array {cubes[0]}, and clustering needs rows by columns: "
            "stack a cube's pixels into rows, with its bands or times as columns"
        )
    elif len(matrices) != 1:
        problem = f"{len(matrices)} 2-D arrays of data"
    elif is_mask(matrices[0], data[matrices[0]]):
        problem = f"no 2-D array but the mask {matrices[0]}"
    elif (largest := max(data, key=lambda path: _size(data[path]))) != matrices[0]:
        problem = f"most of its data in {largest}, which is not 2-D"
    else:
        return matrices[0]
    listed = ", ".join(f"{path} {arrays[path].shape}" for path in [*data, *sorted(aside)][:20])
    raise InputError(
        f"{name} has {problem}. {advice} It holds: {listed or 'nothing that can be listed'}."
    )


def _size(array: Any) -> tuple[int, int]:
    return math.prod(array.shape), array.ndim


def is_mask(path: str, array: Any) -> bool:
    flagged = "flag_values" in array.attrs or "flag_masks" in array.attrs
    return flagged or bool(_MASK.fullmatch(path.rpartition("/")[2]))
