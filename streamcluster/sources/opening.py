"""The one place where a user's input becomes a source."""

import os
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Source, imported
from streamcluster.sources.dask_array import DaskSource
from streamcluster.sources.files import table_files
from streamcluster.sources.memory import ArraySource
from streamcluster.sources.npy import NpySource
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing a library that the user has not."""
    return bool(library := imported(module)) and isinstance(value, getattr(library, name))


def open_source(
    X: Any, missing_chunks: str = "error", band_bytes: int = 64 << 20, table: Any = None
) -> Source:
    """A source for an array or frame of any library, a path, a URL or nested lists.

    `table` holds the `TableOptions`, or what they are parsed from.
    """
    if isinstance(X, Source):
        return X
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.size:
        return ArraySource(X)
    if is_instance(X, "xarray", "Dataset"):
        X = _from_dataset(X)
    if is_instance(X, "polars", "LazyFrame"):
        raise InputError(
            "A lazy Polars frame cannot be read in chunks: collect it, or sink it to Parquet."
        )
    if is_instance(X, "xarray", "DataArray"):
        stored = X.chunks is None and not X.variable._in_memory  # `data` would load all of it
        return open_source((X.chunk("auto") if stored else X).data)
    if is_instance(X, "dask.array", "Array"):
        return DaskSource(X)
    lazy_frame = is_instance(X, "dask.dataframe", "DataFrame")
    if lazy_frame or (hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")):
        from streamcluster.sources.tables.frames import DaskTable, MemoryTable

        return (DaskTable if lazy_frame else MemoryTable)(X, TableOptions.parse(table, "table").id)
    if isinstance(X, str | os.PathLike | Location):
        return _open_stored(Location.of(X), missing_chunks, band_bytes, table)
    if is_instance(X, "zarr", "Array") or is_instance(X, "zarr", "Group"):
        from streamcluster.sources.zarr_array import ZarrSource

        return ZarrSource(X, missing_chunks == "fill", band_bytes)
    from sklearn.utils import check_array

    try:
        array = check_array(X, ensure_all_finite=False, ensure_2d=False, allow_nd=True)
        return ArraySource(array.astype(np.float64) if array.dtype == object else array)
    except ValueError as error:
        raise InputError(str(error)) from None


def _from_dataset(dataset: Any) -> Any:
    """Its one 2-D variable or, if it has one dimension, a frame of them all."""
    if len(dataset.dims) == 1:
        frame = dataset.to_dask_dataframe() if dataset.chunks else dataset.to_dataframe()
        return frame[list(dataset.data_vars)]
    matrices = [variable for variable in dataset.data_vars.values() if variable.ndim == 2]
    if len(matrices) != 1:
        raise InputError(
            f"Choose one 2-D variable of the dataset: {', '.join(map(str, dataset.data_vars))}."
        )
    return matrices[0]


def _open_stored(where: Location, missing_chunks: str, band_bytes: int, table: Any) -> Source:
    if where.name.lower().endswith(".npy"):
        return NpySource(where)
    found = table_files(where)
    if found is None:
        from streamcluster.sources.zarr_array import open_zarr

        return open_source(open_zarr(where), missing_chunks, band_bytes)
    if found.is_parquet:
        from streamcluster.sources.tables.parquet import open_parquet

        return open_parquet(found)
    from streamcluster.sources.tables.csv import CsvTable

    return CsvTable(found, TableOptions.parse(table, "table"))


def stamp_of(X: Any) -> str | None:
    """Identifies the present content of stored input, without reading it; None for other input."""
    if not isinstance(X, str | os.PathLike | Location):
        return None
    found = table_files(Location.of(X))
    return found.stamp if found else open_source(X, missing_chunks="fill").stamp()
