"""The variables of one or more NetCDF or HDF5 files, as one cube."""

import numpy as np

from streamcluster.errors import InputError, require
from streamcluster.sources.cubes.cube import Cube, Variable, Wanted
from streamcluster.sources.cubes.joining import Arrays, joined, not_joined
from streamcluster.sources.cubes.netcdf import CLASSIC_MARKS, classic_group
from streamcluster.sources.cubes.opened import File, FileValues, Group, stamp_of
from streamcluster.sources.cubes.raw import RawValues
from streamcluster.sources.cubes.variables import chosen, only
from streamcluster.storage.slabs import Box

_HDF4 = b"\x0e\x03\x13\x01"


class _Words(FileValues):
    """NetCDF keeps text as characters along one more dimension."""

    def __init__(self, letters: FileValues) -> None:
        super().__init__(letters.files, letters.part)
        self._letters, self.dtype = letters, np.dtype(object)
        self.shape, self.chunks = letters.shape[:-1], letters.chunks[:-1]

    def read(self, box: Box) -> np.ndarray:
        length = self._letters.shape[-1]
        letters = np.ascontiguousarray(self._letters.read((*box, slice(0, length))))
        return np.strings.decode(letters.view(f"S{length}"), errors="replace").astype(object)[
            ..., 0
        ]


def merged_cube(files: list[File], inner: str, wanted: Wanted, name: str, kind: str) -> Cube:
    groups = [_group(file, inner, kind, wanted) for file in files]
    if groups[0].named:
        wanted = only(groups[0].named, wanted, name)
    held = {
        file: {key: _with_words(own) for key, own in group.arrays.items()}
        for file, group in zip(files, groups, strict=True)
    }
    attrs = groups[0].attrs
    features = chosen(_firsts(_copies(held)), attrs, wanted, name)[0]
    series: dict[tuple[str, ...], dict[File, Arrays]] = {}
    for file, arrays in held.items():
        keys = tuple(key for key in features if key in arrays)
        series.setdefault(keys, {})[file] = arrays
        for key in keys:
            if not isinstance(arrays[key].values, RawValues):
                from streamcluster.sources.cubes.hdf5 import check_written

                own = arrays[key]._replace(packing=features[key].packing)
                check_written(key, own, wanted)
    for keys, parts in series.items():
        if keys and len(parts) > 1:
            _join_in(held, parts, keys)
    found = _copies(held)
    for key in features:
        if found[key][1:]:
            raise not_joined(
                found[key][0][0], found[key][1][0], key, "their other variables differ"
            )
    variables, coords, ignored = chosen(_firsts(found), attrs, wanted, name)
    dims = {dim for own in variables.values() for dim in own.dims}
    coords = {key: own for key, own in coords.items() if _is_shared(key, found[key], dims)}
    version = stamp_of(files, inner)
    return Cube(name, kind.lower(), variables, coords, attrs, ignored=ignored, version=version)


def _copies(held: dict[File, Arrays]) -> dict[str, list[tuple[File, Variable]]]:
    found: dict[str, list[tuple[File, Variable]]] = {}
    for file, arrays in held.items():
        for key, own in arrays.items():
            found.setdefault(key, []).append((file, own))
    return found


def _firsts(found: dict[str, list[tuple[File, Variable]]]) -> Arrays:
    return {key: copies[0][1] for key, copies in found.items()}


def _join_in(held: dict[File, Arrays], parts: dict[File, Arrays], keys: tuple[str, ...]) -> None:
    """The first file stands for all in what is joined. Each keeps its copy of the rest."""
    whole = joined(parts, keys)
    for file, arrays in parts.items():
        held[file] = {key: own for key, own in arrays.items() if key not in whole}
    held[next(iter(parts))] |= whole


def _group(file: File, inner: str, kind: str, wanted: Wanted) -> Group:
    if not file.size:
        raise InputError(f"{file.where} is empty.")
    mark = file.read(0, min(4, file.size))
    if mark in CLASSIC_MARKS:
        return classic_group(file, inner)
    if mark == _HDF4:
        raise InputError(f"{file.where} is HDF4. Convert it with h4toh5 or gdal_translate.")
    require("netcdf", file.where, "h5py")
    from streamcluster.sources.cubes.hdf5 import hdf5_group

    return hdf5_group(file, inner, kind, wanted.weight_name)


def _with_words(own: Variable) -> Variable:
    values = own.values
    if isinstance(values, FileValues) and values.dtype == "S1" and own.dims and values.shape[-1]:
        return Variable(own.dims[:-1], _Words(values), own.attrs)
    return own


def _is_shared(key: str, copies: list[tuple[File, Variable]], dims: set[str]) -> bool:
    """Files must agree on the grid. On the rest, such as a sensor's height, they need not."""
    for file, own in copies[1:]:
        if not _same(first := copies[0][1], own):
            if (first.dims and dims >= set(first.dims)) or _mapping(first):
                raise InputError(
                    f"{copies[0][0].where} and {file.where} are on unlike grids: their {key} "
                    "differs. Resample them to one grid first."
                )
            return False
    return True


def _mapping(own: Variable) -> dict[str, str]:
    """The attributes of a grid mapping, as far as they tell the reference system."""
    if text := own.attrs.get("crs_wkt") or own.attrs.get("spatial_ref"):
        return {"wkt": str(text)}
    return {k: str(v) for k, v in own.attrs.items()} if "grid_mapping_name" in own.attrs else {}


def _same(a: Variable, b: Variable) -> bool:
    if _mapping(a) or _mapping(b):
        return _mapping(a) == _mapping(b)
    origins = {str(own.attrs.get("units")).partition(" since ")[2] for own in (a, b)}
    is_other_clock = origins != {""} and a.attrs.get("units") != b.attrs.get("units")
    if a.sizes != b.sizes or a.dims != b.dims or is_other_clock:
        return False
    if not {a.values.dtype.kind, b.values.dtype.kind} <= set("biuf"):
        return np.array_equal(a.load(), b.load())
    # One may have passed through float32.
    slack = 2e-7 if np.dtype("f4") in (a.values.dtype, b.values.dtype) else 1e-12
    x, y = (own.packing.floats(own.load()) for own in (a, b))
    return np.allclose(x, y, slack, 0, equal_nan=True)
