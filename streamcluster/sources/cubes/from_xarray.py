"""An xarray DataArray or Dataset as a cube."""

from contextlib import suppress
from typing import Any
from warnings import catch_warnings

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks

from streamcluster.errors import InputError
from streamcluster.private import is_loaded
from streamcluster.sources.base import CHUNK_BYTES, Place
from streamcluster.sources.cubes.cube import Cube, InMemory, Values, Variable, Wanted
from streamcluster.sources.cubes.dask_values import DaskValues
from streamcluster.sources.cubes.framing import is_matrix
from streamcluster.sources.cubes.variables import LINKS, chosen, only
from streamcluster.sources.sliced import check_dense
from streamcluster.sources.xarrays import has_one_dimension, matrix_in, packing_of
from streamcluster.storage.slabs import Box

_VALID = ("valid_range", "valid_min", "valid_max")


class _Indexed(Values):
    """Text, times and scalars, which are read only if they are asked for."""

    place = Place.MEMORY

    def __init__(self, array: Any) -> None:
        self._variable, self.shape, self.chunks = array.variable, array.shape, (1,) * array.ndim
        self.dtype = array.dtype if isinstance(array.dtype, np.dtype) else np.dtype(object)

    def read(self, box: Box) -> np.ndarray:
        return np.asarray(self._variable[box].values, self.dtype)


def xarray_cube(X: Any, wanted: Wanted) -> Cube | None:
    """None for a matrix, and for a Dataset that is a table."""
    is_dataset = isinstance(X, xr.Dataset)
    if not wanted.is_given and (_is_plain(X, wanted) if is_dataset else _is_matrix(X, wanted)):
        return None
    # The levels of a stacked dimension are coordinates too, and a file could hold only those.
    places = {str(key): own for key, own in X.coords.items() if not _is_stacked(X, key)}
    if is_dataset:
        name, attrs = "The dataset", X.attrs
        data = {str(key): own for key, own in X.data_vars.items()}
    else:
        key = "X" if X.name is None or str(X.name) in places else str(X.name)
        name, attrs, data, wanted = "X", {}, {key: X}, only(key, wanted, "X")
    given = places | data
    arrays = {key: xarray_variable(own, key) for key, own in given.items()}
    variables, coords, ignored = chosen(arrays, attrs, wanted, name, places)
    if wanted.variables is None:  # as `to_dataarray` would stack them
        variables = {key: variables[key] for key in data if key in variables}
    coords = {key: _as_in_a_file(given[key], own) for key, own in coords.items()}
    form: Any = "Dataset" if is_dataset else "DataArray"
    return Cube(name, "xarray", variables, coords, attrs, form, ignored, original=X)


def xarray_variable(array: Any, name: str) -> Variable:
    attrs = {key: array.encoding[key] for key in LINKS if array.encoding.get(key)} | array.attrs
    # Arithmetic keeps attributes but not the encoding, and its results may well leave the range.
    if "dtype" not in array.encoding:
        attrs = {key: value for key, value in attrs.items() if key not in _VALID}
    variable = Variable(tuple(map(str, array.dims)), _values(array, name), attrs)
    return variable._replace(packing=packing_of(array, name)) if _is_real(array) else variable


def _is_real(array: Any) -> bool:
    return isinstance(array.dtype, np.dtype) and array.dtype.kind in "biuf"


def _is_plain(dataset: Any, wanted: Wanted) -> bool:
    if has_one_dimension(dataset):
        return True
    matrix = None
    with suppress(InputError):
        matrix = matrix_in(dataset)
    return matrix is not None and _is_matrix(matrix, wanted)


def _is_matrix(array: Any, wanted: Wanted) -> bool:
    if array.ndim != 2:
        return array.ndim < 2
    own, coords = _unread(array), {str(key): _unread(one) for key, one in array.coords.items()}
    is_scaled = packing_of(array, "X").scaled_by is not None
    return not is_scaled and is_matrix(Cube("X", "xarray", {"X": own}, coords), wanted)


def _unread(array: Any) -> Variable:
    return Variable(tuple(map(str, array.dims)), _Indexed(array), array.attrs)


def _is_stacked(X: Any, key: Any) -> bool:
    return key in X.dims and key in X.xindexes and X.xindexes.is_multi(key)


def _values(array: Any, name: str) -> Values:
    if not (array.size and array.ndim and _is_real(array)):
        return _Indexed(array)
    if array.chunks is not None:
        return DaskValues(array.data, name)
    if is_loaded(array) or array.name in array.xindexes:
        check_dense(array.data, name)
        return InMemory(array.to_numpy())
    stored = array.encoding.get("preferred_chunks") or {array.dims[-1]: array.shape[-1]}
    sizes = tuple(min(n, int(np.max(stored.get(dim, 1)))) for dim, n in array.sizes.items())
    limit = max(CHUNK_BYTES, int(np.prod(sizes)) * array.dtype.itemsize)  # never part of a chunk
    chunks = normalize_chunks("auto", array.shape, limit, array.dtype, sizes)
    return DaskValues(array.variable.chunk(dict(zip(array.dims, chunks, strict=True))).data, name)


def _as_in_a_file(array: Any, variable: Variable) -> Variable:
    """With times as numbers."""
    if variable.values.dtype.kind not in "mMO":
        return variable
    # Without the stored dtype, which a time that was changed since may not fit.
    encoding = {key: array.encoding[key] for key in ("units", "calendar") if key in array.encoding}
    own = xr.Variable(array.dims, variable.load(), encoding=encoding)
    with catch_warnings(action="ignore"):  # that it chose finer units
        own = xr.coders.CFTimedeltaCoder().encode(xr.coders.CFDatetimeCoder().encode(own))
    return Variable(variable.dims, InMemory(own.values), {**variable.attrs, **own.attrs})
