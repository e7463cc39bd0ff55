"""Where a map lies, in both conventions: CF's grid mapping, and GeoZarr's attributes.

See the CF Conventions, section 5.6, and the `proj` and `spatial` conventions at
github.com/zarr-conventions.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamcluster.sources.cubes.cube import Cube, InMemory, Variable
from streamcluster.sources.packing import Packing

_AXES = {  # names of dimensions, and their `standard_name`s
    "Y": ("y", "lat", "latitude", "northing", "grid_latitude", "projection_y_coordinate"),
    "X": ("x", "lon", "longitude", "easting", "grid_longitude", "projection_x_coordinate"),
}
_CRS_KEYS = ("proj:wkt2", "proj:code", "proj:projjson", "proj:epsg", "crs", "_CRS")
_MAPPING_KEYS = ("crs_wkt", "spatial_ref", "grid_mapping_name")
_UNEVEN = 0.01  # of a step; coordinates in float32 are off by less


class Georeference(NamedTuple):
    attrs: dict[str, Any]  # of the group and of each result
    grid_mapping: str | None
    added: dict[str, Variable]  # coordinates that the input only implies


def horizontal(dims: tuple[str, ...], attrs: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Which dimensions are "Y" and "X", going by their names and their coordinates' `attrs`."""
    found = {}
    for dim in dims:
        own = attrs.get(dim, {})
        for axis, names in _AXES.items():
            words = {dim.lower(), str(own.get("standard_name"))}
            if str(own.get("axis")) == axis or words & set(names):
                found[axis] = dim
    return found


def coordinate_values(variable: Variable) -> np.ndarray:
    """Unpacked, if they are numbers."""
    values = variable.load()
    if values.dtype.kind not in "iuf":
        return values
    return Packing.of(variable.attrs, values.dtype, "A coordinate").floats(values)


def georeference(cube: Cube, sizes: Mapping[str, int]) -> Georeference:
    """For results on the dimensions of `sizes`."""
    first = next(iter(cube.variables.values()))
    given = {**cube.attrs, **first.attrs}
    attrs = {
        k: v for k, v in given.items() if k in _CRS_KEYS or k.startswith(("proj:", "spatial:"))
    }
    axes = horizontal(first.dims, {name: own.attrs for name, own in cube.coords.items()})
    plane = list(attrs.get("spatial:dimensions") or [axes.get("Y"), axes.get("X")])[-2:]
    if None in plane and "spatial:transform" in attrs:
        plane = list(sizes)[-2:]
    if set(plane) & (set(first.dims) - set(sizes)):  # whole fields are the features
        return Georeference({}, None, {})

    name = _mapping_name(cube, given)
    mapping = dict(cube.coords[name].attrs) if name else {}
    described = _described(mapping, attrs)
    if not any(key.startswith("proj:") for key in attrs):
        attrs |= {key: value for key, value in described.items() if key.startswith("proj:")}
    added, transform = {}, None
    if len(plane) == 2 and set(plane) <= set(sizes):
        transform = _transform(cube, plane, attrs, mapping)
    if transform is not None:
        a, b, c, d, e, f = transform
        if described:
            shape = [sizes[dim] for dim in plane]
            attrs |= {"spatial:dimensions": plane, "spatial:shape": shape}
            attrs |= {"spatial:transform": transform, "spatial:registration": "pixel"}
        for dim, axis, start, step in zip(plane, "YX", (f, c), (e, a), strict=True):
            if dim not in cube.coords and b == d == 0:
                centers = start + step * (np.arange(sizes[dim]) + 0.5)
                added[dim] = Variable((dim,), InMemory(centers), {"axis": axis})
    if name is None and (described or (transform and "spatial:transform" in attrs)):
        name = "spatial_ref"
        mapping = {key: value for key, value in described.items() if not key.startswith("proj:")}
        if transform is not None:
            mapping["GeoTransform"] = " ".join(repr(transform[i]) for i in (2, 0, 1, 5, 3, 4))
        added[name] = Variable((), InMemory(np.zeros((), np.int32)), mapping)
    return Georeference(attrs, name, added)


def _mapping_name(cube: Cube, attrs: Mapping[str, Any]) -> str | None:
    # The long form is "crs: x y other: lat lon". A round trip through xarray can lose either.
    named = str(attrs.get("grid_mapping", "")).split(":")[0].strip()
    if named in cube.coords:
        return named
    mappings = (n for n, own in cube.coords.items() if any(k in own.attrs for k in _MAPPING_KEYS))
    return next((name for name in mappings if not cube.coords[name].dims), None)


def _described(mapping: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """The reference system in the attributes of both conventions, as far as it can be told."""
    stated = [mapping.get("crs_wkt"), mapping.get("spatial_ref"), *map(attrs.get, _CRS_KEYS)]
    text = next(filter(None, stated), None)
    if isinstance(text, Mapping):  # GDAL's
        text = text.get("wkt", text)
    if text is None and not mapping:
        return {}
    with suppress(ImportError):
        from pyproj import CRS
        from pyproj.exceptions import CRSError

        with suppress(CRSError, KeyError, ValueError):
            crs = CRS.from_user_input(text) if text else CRS.from_cf(mapping)
            code = crs.to_authority(min_confidence=100) if text else None
            proj = {"proj:code": ":".join(code)} if code else {"proj:wkt2": crs.to_wkt()}
            return crs.to_cf() | {"spatial_ref": crs.to_wkt()} | proj
    if not isinstance(text, str | int):
        return {}
    text = f"EPSG:{text}" if isinstance(text, int) else text
    if "[" in text:
        is_wkt2 = text.split("[")[0].endswith("CRS")
        return {"crs_wkt": text, "spatial_ref": text} | ({"proj:wkt2": text} if is_wkt2 else {})
    return {"spatial_ref": text} | ({} if "=" in text else {"proj:code": text})


def _transform(
    cube: Cube, plane: list[str], attrs: dict[str, Any], mapping: dict[str, Any]
) -> list[float] | None:
    """(a, b, c, d, e, f): a pixel's corner is at x = a column + b row + c, and y likewise."""
    stated = None
    with suppress(KeyError, TypeError, ValueError):
        c, a, b, f, d, e = map(float, str(mapping["GeoTransform"]).split())
        stated = [a, b, c, d, e, f]
    with suppress(KeyError, TypeError, ValueError):
        a, b, c, d, e, f = map(float, attrs["spatial:transform"][:6])
        half = 0.5 * (attrs.get("spatial:registration") == "node")
        stated = [a, b, c - half * (a + b), d, e, f - half * (d + e)]
    coords = [cube.coords.get(dim) for dim in plane]
    y, x = (coordinate_values(own) if own and len(own.dims) == 1 else None for own in coords)
    if y is None or x is None or y.dtype.kind != "f" or x.dtype.kind != "f":
        return stated
    # Slicing leaves a stated transform behind, so the coordinates decide.
    if stated and (stated[1] or stated[3] or _fits(stated, y, x)):
        return stated
    if min(len(y), len(x)) < 2:
        return None
    e, a = (float(own[-1] - own[0]) / (len(own) - 1) for own in (y, x))
    found = [a, 0.0, float(x[0]) - a / 2, 0.0, e, float(y[0]) - e / 2]
    return found if _fits(found, y, x) else None


def _fits(transform: list[float], y: np.ndarray, x: np.ndarray) -> bool:
    a, _, c, _, e, f = transform
    return all(
        np.abs(start + step * (np.arange(len(own)) + 0.5) - own).max() < _UNEVEN * abs(step)
        for own, start, step in ((y, f, e), (x, c, a))
    )
