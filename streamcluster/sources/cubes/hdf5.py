"""HDF5 files, and so NetCDF-4, whose dimensions are HDF5's dimension scales."""

import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from streamcluster.errors import InputError, require
from streamcluster.sources.cubes.cube import Variable, Wanted, unnamed_dims
from streamcluster.sources.cubes.netcdf import DEFAULT_FILLS, packing_of
from streamcluster.sources.cubes.opened import File, FileValues, Group
from streamcluster.storage.slabs import Box, shape_of

_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "_Netcdf4", "_NCProp", "_nc3_")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"  # before a variable that has a dimension's name, but is not along it
_LINKS = ("coordinates", "grid_mapping", "bounds")


@contextmanager
def _opened(file: File, kind: str) -> Iterator[Any]:
    with file.opened(kind) as handle, h5py.File(handle, "r") as root:
        yield root


class Hdf5Values(FileValues):
    def __init__(
        self, file: File, kind: str, path: str, array: Any, shape: tuple[int, ...]
    ) -> None:
        super().__init__([file], path)
        self._kind, self.shape = kind, shape
        self._is_text = h5py.check_string_dtype(array.dtype) is not None and array.dtype != "S1"
        self.dtype = np.dtype(object) if self._is_text else array.dtype.newbyteorder("=")
        steps = zip(array.chunks or (1,) * array.ndim, shape, strict=True)
        self.chunks = tuple(max(1, min(step, n)) for step, n in steps)
        self.fill = array.fillvalue if self.dtype.kind in "biuf" else 0
        made = array.id.get_create_plist()
        filters = [made.get_filter(i)[0] for i in range(made.get_nfilters())]
        self._plugin = any(
            own > 6 and own != h5py.h5z.FILTER_LZF for own in filters
        )  # 6 are HDF5's

    def read(self, box: Box) -> np.ndarray:
        if self._plugin:
            require("netcdf", self.files[0].where, "hdf5plugin")
        with _opened(self.files[0], self._kind) as root:
            array = root[self.part]
            found = (array.asstr(errors="replace") if self._is_text else array)[box]
        values = np.asarray(found, self.dtype)
        if values.shape == shape_of(box):
            return values
        padded = np.full(shape_of(box), "" if self._is_text else self.fill, self.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    def is_whole(self) -> bool:
        """Whether all its chunks have been written."""
        with _opened(self.files[0], self._kind) as root:
            array = root[self.part]
            if array.shape != self.shape or not array.size:
                return array.shape == self.shape
            if array.is_virtual:
                folder = os.path.dirname(self.files[0].where.path)
                sources = (own.file_name for own in array.virtual_sources())
                return all(os.path.exists(os.path.join(folder, own)) for own in sources)
            if not array.chunks:
                return bool(array.external or array.id.get_storage_size())
            counts = (-(-n // step) for n, step in zip(array.shape, array.chunks, strict=True))
            return array.id.get_num_chunks() >= math.prod(counts)


def check_written(name: str, variable: Variable, wanted: Wanted) -> None:
    """What was never written reads as the fill value, which must not pass for data."""
    values, packing = variable.values, variable.packing
    if not isinstance(values, Hdf5Values) or wanted.allow_missing:
        return
    fill = packing.decode(np.array([values.fill], values.dtype), wanted.marks)
    if np.ma.is_masked(fill) or np.isnan(fill[0]) or values.fill in wanted.marks:
        return
    if not values.is_whole():
        raise InputError(
            f"Part of {name} in {values.files[0].where} was never written or is lost, and reads as "
            f"{values.fill}. If that means no data, give it as missing_values; if it is meant, "
            'set missing_chunks="fill".'
        )


def hdf5_group(file: File, inner: str, kind: str, weight: str | None) -> Group:
    with _opened(file, kind) as root:
        group, named = _group_at(root, inner, file)
        names = [named] if named else _arrays_in(root[group], file)
        weight = weight and _nearest(root, group, weight)
        paths = {name: posixpath.join(group, name) for name in names}
        paths |= {posixpath.basename(weight): weight} if weight else {}
        if not paths:
            raise InputError(f"{file.where} has no array at {group}.{_contents(root, file)}")
        waiting, found = list(paths), {}
        for name in waiting:  # and what they refer to elsewhere in the file
            array = root[paths[name]]
            attrs, scales = _attrs(array), _scales(array)
            found[name] = array, attrs, scales
            words = " ".join(str(attrs.get(key, "")) for key in _LINKS).replace(":", " ").split()
            labels = [axis.label for axis in array.dims]
            linked = [_nearest(root, group, word) for word in words + labels]
            for path in [*filter(None, linked), *(own.name for own in scales if own is not None)]:
                if (other := posixpath.basename(path)) not in paths:
                    paths[other] = path
                    waiting.append(other)
        # In NetCDF, an unlimited dimension is as long as the longest variable along it.
        lengths: dict[Any, int] = {}
        for array, _, scales in found.values():
            for scale, n in zip(scales, array.shape, strict=True):
                if scale is not None and scale.maxshape[0] is None:
                    lengths[scale] = max(n, lengths.get(scale, 0))
        arrays = {}
        for name, (array, attrs, scales) in found.items():
            if _is_bare(array) and (above := _inherited(root, array)) is not None:
                array, attrs, paths[name] = above, _attrs(above), above.name
            if not _is_bare(array):
                shape = tuple(lengths.get(*own) for own in zip(scales, array.shape, strict=True))
                values = Hdf5Values(file, kind, paths[name], array, shape)
                filled = values.fill == DEFAULT_FILLS.get(values.dtype.str[1:])
                packing = packing_of(attrs, values.dtype, f"{name} in {file.where}", filled)
                dims = _dims(array, scales)
                arrays[name.removeprefix(_RENAMED)] = Variable(dims, values, attrs, packing)
        if not named and all(own.dims in ((), (name,)) for name, own in arrays.items()):
            raise InputError(
                f"{file.where} has only coordinates at {group}.{_contents(root, file)}"
            )
        return Group(arrays, _attrs(root) | _attrs(root[group]), named)


def _is_bare(array: Any) -> bool:
    """Whether it only stands for a dimension, and has no values."""
    return str(_plain(array.attrs.get("NAME"))).startswith(_BARE_DIMENSION)


def _inherited(root: Any, dimension: Any) -> Any:
    """A higher group's coordinate, for a dimension that some writers declare again in each."""
    group, name = posixpath.split(dimension.name)
    path = None if group == "/" else _nearest(root, posixpath.dirname(group), name)
    if path is None or root[path].shape != dimension.shape:
        return None
    return _inherited(root, root[path]) if _is_bare(root[path]) else root[path]


def _group_at(root: Any, inner: str, file: File) -> tuple[str, str | None]:
    if isinstance(found := root.get(f"/{inner}"), h5py.Group):
        return f"/{inner}", None
    if not _is_array(found):
        hint = _contents(root, file)
        raise InputError(f"{file.where} has no group or array named {inner!r}.{hint}")
    return posixpath.split(f"/{inner}")


def _arrays_in(group: Any, file: File) -> list[str]:
    for name in group:
        link = group.get(name, getlink=True)
        if not isinstance(link, h5py.HardLink) and group.get(name) is None:
            target = getattr(link, "filename", link.path)
            raise InputError(f"{name} in {file.where} is a link to {target}, which cannot be read.")
    # Indexing fails at a damaged array, which `get` would pass over.
    return [name for name in group if _is_array(group[name])]


def _is_array(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.shape is not None


def _contents(root: Any, file: File) -> str:
    paths: list[str] = []
    root.visit(paths.append)
    arrays = [path for path in paths if _is_array(root[path]) and not root[path].is_scale]
    if not arrays:
        return ""
    more = ", ..." * (len(arrays) > 10)
    return (
        f" It holds {', '.join(arrays[:10])}{more}. Name an array or its group, as in "
        f"{file.where.name.partition('?')[0]}/{arrays[0]}."
    )


def _nearest(root: Any, group: str, name: str) -> str | None:
    """CF looks for a name in the group, and then in each one above it."""
    path = posixpath.normpath(posixpath.join(group, name))
    if _is_array(root.get(path)):
        return path
    return None if group == "/" else _nearest(root, posixpath.dirname(group), name)


def _scales(array: Any) -> list[Any]:
    """For each axis, the array that gives its coordinates, or None."""
    if array.is_scale:
        return [array, *[None] * array.ndim][: array.ndim]
    return [
        next((own for own in axis.values() if own.name and own.shape and _fits(own, n)), None)
        for axis, n in zip(array.dims, array.shape, strict=True)
    ]


def _fits(scale: Any, length: int) -> bool:
    return len(scale) == length or scale.maxshape[0] is None


def _dims(array: Any, scales: list[Any]) -> tuple[str, ...]:
    return tuple(
        (axis.label or unnamed) if scale is None else posixpath.basename(scale.name)
        for axis, scale, unnamed in zip(array.dims, scales, unnamed_dims(array.ndim), strict=True)
    )


def _attrs(item: Any) -> dict[str, Any]:
    keys = (key for key in item.attrs if not key.startswith(_BOOKKEEPING))
    return {key: own for key in keys if (own := _plain(item.attrs[key])) is not None}


def _plain(value: Any) -> Any:
    """Text or numbers; None for references and records."""
    if isinstance(value, np.ndarray):
        if value.size == 1:
            return _plain(value.ravel()[0])
        if value.dtype.kind in "biuf":
            return value
        words = list(map(_plain, value.ravel()))
        return words if all(isinstance(word, str) for word in words) else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):  # h5py escapes bytes that are not UTF-8
        return value.encode(errors="replace").decode()
    return value if isinstance(value, np.integer | np.floating | np.bool_) else None
