"""A Zarr array or group as a cube, by xarray's conventions but without xarray."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
import zarr
from zarr.storage import FsspecStore

from streamcluster.errors import InputError
from streamcluster.private import base_store
from streamcluster.sources import zarr_opening
from streamcluster.sources.cubes.cube import Cube, Variable, Wanted, unnamed_dims
from streamcluster.sources.cubes.framing import is_matrix
from streamcluster.sources.cubes.variables import EDGES, LINKS, chosen, only
from streamcluster.sources.groups import describing, named_in
from streamcluster.sources.zarr_array import ZarrValues, declared_for, packing_of
from streamcluster.storage.location import digest

_SENTINELS = (-999, -9999, -99999, -32767, -32768, 65535)  # and the ends of integer types
_HUGE = 9.9e19  # CMIP's fill value is 1e20; NetCDF's and GDAL's are larger


def zarr_cube(node: Any, wanted: Wanted) -> Cube | None:
    """None for what `ZarrSource` reads, or refuses, as a matrix."""
    name = zarr_opening.name_of(node)
    with zarr_opening.opening(name, isinstance(base_store(node), FsspecStore)):
        if isinstance(node, zarr.Group):
            return _of_group(node, wanted, name)
        array = zarr_opening.current(node)
        return None if _is_matrix(array, wanted) else _of_array(array, wanted, name)


def _is_matrix(array: Any, wanted: Wanted) -> bool:
    own = _variable(array)
    if array.ndim < 2:
        return not wanted.is_given
    coords = _beside(array, named_in(own.attrs, ("coordinates",))) if array.ndim == 2 else {}
    if not is_matrix(Cube("", "zarr", {"": own}, coords), wanted):
        return False
    name = zarr_opening.name_of(array)
    return own.packing.quantized(declared_for(array), array.dtype, name).scaled_by is None


def _of_array(array: Any, wanted: Wanted, name: str) -> Cube:
    """Its coordinates are asked for by name, since its folder may be anything, or not be listed."""
    own, attrs = _variable(array), zarr_opening.attrs_around(array)
    key = name.rpartition("/")[2].removesuffix(".zarr")
    scaled_by = own.packing.quantized({**attrs, **own.attrs}, array.dtype, name).scaled_by
    names = {wanted.weight_name, scaled_by and scaled_by[0]}
    if _is_named(array):
        names |= {*own.dims, "spatial_ref", "crs"}
        names |= named_in(own.attrs, LINKS) | named_in(attrs, LINKS)
    arrays = _beside(array, names)
    arrays |= _beside(array, {n for one in arrays.values() for n in named_in(one.attrs, EDGES)})
    return _cube(arrays | {key: own}, attrs, only(key, wanted, name), name)


def _beside(array: Any, names: set[Any]) -> dict[str, Variable]:
    found = {name: zarr_opening.beside(array, name) for name in names if name}
    return {name: _variable(own) for name, own in found.items() if own is not None}


def _of_group(group: Any, wanted: Wanted, name: str) -> Cube | None:
    arrays, main = zarr_opening.arrays_in(group), None
    if wanted.variables is None:
        with suppress(InputError):
            main = zarr_opening.array_in(group, arrays)
        if main is not None and _is_matrix(zarr_opening.current(main), wanted):
            return None
    aside = describing(arrays, group.attrs)
    data = {path: own for path, own in arrays.items() if path not in aside and own.ndim}
    # Several matrices without names for their dimensions need not be bands of one image.
    gridded = any(own.ndim > 2 or _is_named(own) for own in data.values())
    if main is None and not (gridded or wanted.is_given or wanted.weight):
        return None
    folder = _folder(data, wanted, name)
    if wanted.variables is not None:
        wanted = wanted._replace(variables=tuple(n.removeprefix(folder) for n in wanted.variables))
    inside = {
        path.removeprefix(folder): zarr_opening.current(own)
        for path, own in arrays.items()
        if _folder_of(path) == folder or path.removeprefix(folder) in (wanted.variables or ())
    }
    nearest = next((own for key, own in inside.items() if "/" not in key), None)
    attrs = zarr_opening.attrs_around(nearest if folder else group)
    return _cube({key: _variable(own) for key, own in inside.items()}, attrs, wanted, name)


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _folder(data: dict[str, Any], wanted: Wanted, name: str) -> str:
    """The group within a group that holds the cube."""
    named = [path for path in wanted.variables or () if path in data]
    grids = [path for path, own in data.items() if own.ndim > 1]
    folders = sorted({_folder_of(path) for path in named or grids or data})
    if len(folders) == 1:
        return folders[0]
    if not folders or named or "" in folders:
        return ""
    raise InputError(
        f"The group {name} has data in {len(folders)} groups. Add the name of one to the path: "
        f"{', '.join(folder[:-1] for folder in folders[:20])}."
    )


def _is_named(array: Any) -> bool:
    return any(zarr_opening.dimensions_of(array))


def _variable(array: Any) -> Variable:
    dims, named = unnamed_dims(array.ndim), zarr_opening.dimensions_of(array)
    if len(named) == array.ndim:
        dims = tuple(str(own or default) for own, default in zip(named, dims, strict=True))
    values, attrs = ZarrValues(array), dict(array.attrs)
    fill = array.metadata.fill_value
    by_xarray = attrs.pop("_ARRAY_DIMENSIONS", None) is not None and array.metadata.zarr_format == 2
    if by_xarray and fill is not None and array.dtype.kind in "iuf":
        attrs.setdefault("_FillValue", np.asarray(fill).item())
    return Variable(dims, values, attrs, packing_of(array, values.name))


def _cube(arrays: dict[str, Variable], attrs: Mapping[str, Any], wanted: Wanted, name: str) -> Cube:
    variables, coords, ignored = chosen(arrays, attrs, wanted, name)
    for key, own in coords.items():
        if key == wanted.weight_name:
            coords[key] = _checked(own, wanted._replace(marks=()))
        else:  # a grid mapping, or a first time, is often the fill value and so was never written
            cast(ZarrValues, own.values).check(allow_missing=True)
    variables = {key: _checked(own, wanted) for key, own in variables.items()}
    stamps = {key: own.values.stamp() for key, own in coords.items()}
    version = digest(json.dumps(attrs, sort_keys=True, default=str), stamps)
    return Cube(name, "zarr", variables, coords, attrs, ignored=ignored, version=version)


def _checked(variable: Variable, wanted: Wanted) -> Variable:
    """Chunks that were never written are accepted where they would be read as gaps."""
    values, packing, scales = cast(ZarrValues, variable.values), variable.packing, variable.scales
    if scales is not None:
        scales = _checked(scales, wanted._replace(marks=()))
    if _is_sentinel(fill := _fill_of(variable)):
        packing = packing.with_nodata(float(fill))
    variable = variable._replace(packing=packing, scales=scales)
    is_gap = _fills_gaps(variable, wanted.marks) or (scales is not None and _fills_gaps(scales, ()))
    values.check(wanted.allow_missing or is_gap)
    return variable


def _fill_of(variable: Variable) -> np.ndarray:
    values = cast(ZarrValues, variable.values)
    return np.array(values.array.fill_value or 0, values.dtype)


def _is_sentinel(fill: np.ndarray) -> bool:
    """A fill value that nobody would choose as data. The 255 of bytes is white."""
    if fill.dtype.kind == "f":
        return abs(float(fill)) >= _HUGE or float(fill) in _SENTINELS
    if fill.dtype.kind not in "iu" or fill.dtype == np.uint8:
        return False
    ends = np.iinfo(fill.dtype)
    return int(fill) in (*_SENTINELS, ends.min or ends.max)


def _fills_gaps(variable: Variable, marks: tuple[float, ...]) -> bool:
    if variable.values.dtype.kind not in "biuf":
        return False
    return bool(np.isnan(variable.packing.filled(_fill_of(variable), np.float64, marks)))
