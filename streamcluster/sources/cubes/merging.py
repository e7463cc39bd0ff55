"""The variables of one or more NetCDF or HDF5 files, as one cube."""

import numpy as np

from streamcluster.errors import InputError, require
from streamcluster.sources.cubes.cube import Cube, Variable, Wanted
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
    found: dict[str, list[tuple[File, Variable]]] = {}
    for file, group in zip(files, groups, strict=True):
        for key, own in group.arrays.items():
            found.setdefault(key, []).append((file, _with_words(own)))
    attrs = groups[0].attrs
    variables, coords, ignored = chosen({k: v[0][1] for k, v in found.items()}, attrs, wanted, name)
    for key, own in variables.items():
        if found[key][1:]:
            raise InputError(
                f"{found[key][0][0].where} and {found[key][1][0].where} both hold {key}. Several "
                "files are read as different variables on one grid. Join parts of one variable "
                "first, as with xarray.open_mfdataset, and pass the result or save it as Zarr."
            )
        if not isinstance(own.values, RawValues):
            from streamcluster.sources.cubes.hdf5 import check_written

            check_written(key, own, wanted)
    dims = {dim for own in variables.values() for dim in own.dims}
    coords = {key: own for key, own in coords.items() if _is_shared(key, found[key], dims)}
    version = stamp_of(files, inner)
    return Cube(name, kind.lower(), variables, coords, attrs, ignored=ignored, version=version)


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
