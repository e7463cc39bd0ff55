"""NetCDF files that follow each other along one dimension, such as a file a year, as one."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.cubes.cube import Variable
from streamcluster.sources.cubes.opened import File, FileValues
from streamcluster.storage.slabs import Box, shape_of

Arrays = dict[str, Variable]
_MEANING = ("units", "calendar", "valid_range", "valid_min", "valid_max")  # beside the packing


class _Joined(FileValues):
    def __init__(self, files: list[File], key: str, parts: list[Variable], axis: int) -> None:
        self._parts, self._axis = [own.values for own in parts], axis
        super().__init__(files, (key, [own.stamp() for own in self._parts]))
        self._edges = np.cumsum([0, *(own.shape[axis] for own in self._parts)]).tolist()
        shape, self.dtype = self._parts[0].shape, self._parts[0].dtype
        self.shape = (*shape[:axis], self._edges[-1], *shape[axis + 1 :])
        self.chunks = tuple(np.max([own.chunks for own in self._parts], axis=0).tolist())

    def read(self, box: Box) -> np.ndarray:
        out, axis = np.empty(shape_of(box), self.dtype), self._axis
        along, target = box[axis], np.moveaxis(out, axis, 0)
        for part, (first, end) in zip(self._parts, pairwise(self._edges), strict=True):
            start, stop = max(first, along.start), min(end, along.stop)
            if start < stop:
                own = part.read((*box[:axis], slice(start - first, stop - first), *box[axis + 1 :]))
                target[start - along.start : stop - along.start] = np.moveaxis(own, axis, 0)
        return out


def joined(parts: dict[File, Arrays], features: Collection[str]) -> Arrays:
    """The arrays along the dimension in which the files differ, in its coordinate's order."""
    dim, files = _order(parts, next(iter(features)))
    found = {}
    for key, first in parts[files[0]].items():
        if key in features and dim not in first.dims:
            raise not_joined(files[0], files[1], key, f"it has no dimension {dim}")
        if dim not in first.dims:
            continue
        for file in files[1:]:
            if reason := _difference(key, first, parts[file].get(key), dim):
                raise not_joined(files[0], file, next(iter(features)), reason)
        values = _Joined(files, key, [parts[file][key] for file in files], first.dims.index(dim))
        found[key] = first._replace(values=values)
    return found


def not_joined(a: File, b: File, key: str, reason: str) -> InputError:
    return InputError(
        f"{a.where} and {b.where} both hold {key}, and cannot be joined: {reason}. Join the files "
        "with xarray.open_mfdataset (for a new dimension, with combine='nested' and concat_dim), "
        "and pass the result to an estimator or save it with .chunk('auto').to_zarr(path)."
    )


def _order(parts: dict[File, Arrays], key: str) -> tuple[str, list[File]]:
    (a, first), (b, _), *_ = parts.items()
    along = {
        dim: {file: own[dim].packing.floats(own[dim].load()) for file, own in parts.items()}
        for dim in first[key].dims
        if all(_has_coordinate(own, dim) for own in parts.values())
    }
    for dim in along:  # the numbers of unlike clocks cannot be compared
        for file, own in parts.items():
            if reason := _other_meaning(dim, first[dim], own[dim]):
                raise not_joined(a, file, key, reason)
    # Where all files begin alike, as on one grid, another dimension tells them apart.
    differing = [dim for dim, own in along.items() if len({v[0] for v in own.values()}) > 1]
    if len(differing) != 1:
        reason = f"they differ in {' and '.join(differing)}, not along one dimension"
        raise not_joined(a, b, key, reason if differing else "no coordinate puts them in order")
    places = along[dim := differing[0]]
    sign = -1 if any(own[-1] < own[0] for own in places.values()) else 1
    files = sorted(parts, key=lambda file: sign * places[file][0])
    for a, b in pairwise(files):
        if not (sign * places[a]).max() < (sign * places[b]).min():
            raise not_joined(a, b, key, f"they overlap in {dim}")
    return dim, files


def _has_coordinate(arrays: Arrays, dim: str) -> bool:
    if (own := arrays.get(dim)) is None:
        return False
    return own.dims == (dim,) and own.values.dtype.kind in "iuf" and own.values.shape[0] > 0


def _difference(key: str, a: Variable, b: Variable | None, dim: str) -> str | None:
    if b is None:
        return f"only one of them holds {key}"
    if a.dims != b.dims or a.sizes | {dim: 0} != b.sizes | {dim: 0}:
        return f"{key} is {a.sizes} in one and {b.sizes} in the other"
    if a.values.dtype != b.values.dtype or a.packing != b.packing:
        return f"{key} is stored with another type, scale or fill value"
    return _other_meaning(key, a, b)


def _other_meaning(key: str, a: Variable, b: Variable) -> str | None:
    for name in _MEANING:
        if (one := str(a.attrs.get(name))) != (other := str(b.attrs.get(name))):
            return f"{key} has the {name} {one!r} in one and {other!r} in the other"
    return None
