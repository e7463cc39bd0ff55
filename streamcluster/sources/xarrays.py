"""What xarray's objects hold. It never imports xarray before the user has."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamcluster.private import is_loaded
from streamcluster.sources.groups import describing, inherited, main_array
from streamcluster.sources.names import MOST_ROW_NAMES, names_in
from streamcluster.sources.packing import Packing


def values_of(array: Any) -> Any:
    """A DataArray's values, as a Dask array if they are still on disk."""
    stored = array.chunks is None and not is_loaded(array)  # `data` would load all of it
    return (array.chunk("auto") if stored else array).data


def names_of(array: Any) -> tuple[list[str] | None, list[str] | None]:
    """Of the rows, if they are few, and the columns of a 2-D DataArray."""
    rows, columns = array.dims
    few = rows in array.coords and len(array) <= MOST_ROW_NAMES
    return (
        names_in(array[rows].values) if few else None,
        names_in(array[columns].values) if columns in array.coords else None,
    )


def packing_of(array: Any, name: str) -> Packing:
    """What xarray has left to decode, and what it has done."""
    packing, stored = Packing.of(array.attrs, array.dtype, name), array.encoding.get("dtype")
    if array.dtype.kind == "f" and stored is not None and np.dtype(stored).kind in "iu":
        done = Packing.of(array.encoding, array.dtype, name)
        undone = (done.scale, done.offset) if done.scales and done.scale else None
        packing = replace(packing, undone=undone, stored=np.dtype(stored))
    return packing.quantized(array.attrs, array.dtype, name)


def has_one_dimension(dataset: Any) -> bool:
    """Whether its data is a table."""
    return len({dim for array in _columns(dataset) for dim in array.dims}) == 1


def _contents(dataset: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    # Coordinates that xarray has recognised are no data variables, but they name their bounds.
    attrs = {"bounds": [c.attrs.get("bounds", "") for c in dataset.coords.values()]}
    return {str(name): array for name, array in dataset.data_vars.items()}, attrs


def _columns(dataset: Any) -> list[Any]:
    arrays, attrs = _contents(dataset)
    aside = describing(arrays, attrs)
    return [array for name, array in arrays.items() if array.ndim < 2 or name not in aside]


def matrix_in(dataset: Any) -> Any:
    """Its one 2-D variable of data, with the quantisation that the dataset declares."""
    arrays, attrs = _contents(dataset)
    array = arrays[main_array(arrays, attrs, "The dataset", "Choose one 2-D variable.")]
    return array.assign_attrs({**inherited(dataset.attrs), **array.attrs})


def from_dataset(dataset: Any) -> Any:
    """Its 2-D variable or, if its data has one dimension, a frame of its variables."""
    if not has_one_dimension(dataset):
        return matrix_in(dataset)
    columns = _columns(dataset)
    dataset = dataset[[array.name for array in columns]]
    dataset = dataset.assign({array.name: _decoded(array) for array in columns})
    frame = dataset.to_dask_dataframe() if dataset.chunks else dataset.to_dataframe()
    return frame[list(dataset.data_vars)]


def _decoded(array: Any) -> Any:
    from xarray import apply_ufunc

    packing = packing_of(array, f"The variable {array.name}")
    if not packing or array.dtype.kind not in "iuf":
        return array
    return apply_ufunc(packing.floats, array, dask="parallelized", output_dtypes=[np.float64])
