"""The one place where a user's input becomes a source."""

import os
from typing import Any

import numpy as np
from fsspec.core import has_magic

from streamcluster.errors import InputError
from streamcluster.sources.base import Source, is_instance
from streamcluster.sources.cubes.cube import Wanted
from streamcluster.sources.cubes.files import cube_at
from streamcluster.sources.cubes.opening import cube_in, cube_source
from streamcluster.sources.dask_array import DaskSource
from streamcluster.sources.files import TableFiles, table_files
from streamcluster.sources.floats import is_bfloat16
from streamcluster.sources.listing import ending_of, without_query
from streamcluster.sources.memory import ArraySource
from streamcluster.sources.npy import NpySource
from streamcluster.sources.packing import Packing
from streamcluster.sources.shards import NpyShards
from streamcluster.sources.sliced import SlicedSource, can_be_sliced
from streamcluster.sources.sparse.npz import NpzSource, npz_stamp
from streamcluster.sources.sparse.opening import annotated_source, sparse_source
from streamcluster.sources.tables.warehouses import open_warehouse, warehouse_stamp
from streamcluster.sources.xarrays import from_dataset, names_of, packing_of, values_of
from streamcluster.storage.databases import database_at
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions


def open_source(
    X: Any,
    missing_chunks: str = "error",
    band_bytes: int = 64 << 20,
    table: Any = None,
    limit: Any = None,
    wanted: Wanted = Wanted(),  # noqa: B008
    weights: Any = None,
) -> Source:
    """A source for an array or frame of any library, paths, URLs or nested lists.

    `table` holds the `TableOptions`, or what they are parsed from. `limit` is as for `Scratch`.
    `wanted` and `weights` are for a cube: see `cube_source`.
    """
    if isinstance(X, Source):
        return X
    if is_instance(X, "anndata", "AnnData"):
        return annotated_source(X, lambda X: open_source(X, missing_chunks, band_bytes))
    if sparse := sparse_source(X, missing_chunks == "fill"):
        return sparse
    where = _located(X)
    if warehouse := open_warehouse(where or _alone(X), table, limit):
        return warehouse
    if _is_npz(where):
        return NpzSource(where, limit)  # type: ignore[arg-type]
    if cube := cube_at(where, wanted) if where else cube_in(X, wanted):
        return cube_source(cube, wanted, band_bytes, weights)
    if where:
        return _open_stored(where, missing_chunks, band_bytes, table, limit, wanted, weights)
    if is_instance(X, "xarray", "Dataset"):
        X = from_dataset(X)
    if source := _open_array(X, missing_chunks, band_bytes) or _open_frame(X, table, limit):
        if isinstance(source, DaskSource) and missing_chunks != "fill":
            source.check_written(wanted.marks)
        return source
    if can_be_sliced(X):
        return SlicedSource(X, Packing.of(getattr(X, "attrs", {}), X.dtype, "X"), band_bytes)
    cube = cube_in(array := _as_array(X), wanted)
    return cube_source(cube, wanted, band_bytes, weights) if cube else ArraySource(array)


def _open_array(X: Any, missing_chunks: str, band_bytes: int) -> Source | None:
    """For the arrays of NumPy, xarray, Dask and Zarr."""
    if isinstance(X, np.ndarray) and (X.dtype.kind in "biuf" or is_bfloat16(X.dtype)) and X.size:
        return ArraySource(X)
    if is_instance(X, "xarray", "DataArray"):
        return _open_data_array(X, band_bytes)
    if is_instance(X, "dask.array", "Array"):
        return DaskSource(X, Packing())
    if is_instance(X, "zarr", "Array") or is_instance(X, "zarr", "Group"):
        from streamcluster.sources.zarr_array import ZarrSource

        return ZarrSource(X, missing_chunks == "fill", band_bytes)
    return None


def _open_frame(X: Any, table: Any, limit: Any) -> Source | None:
    if is_instance(X, "polars", "LazyFrame"):
        raise InputError(
            "A lazy Polars frame cannot be read in chunks: collect it, or sink it to Parquet."
        )
    is_lazy = is_instance(X, "dask.dataframe", "DataFrame")
    if not is_lazy and not (hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")):
        return None
    from streamcluster.sources.tables.frames import DaskTable, MemoryTable

    index = TableOptions.parse(table, "table").id
    return DaskTable(X, index, limit) if is_lazy else MemoryTable(X, index)


def _as_array(X: Any) -> np.ndarray:
    """Whatever else scikit-learn takes, such as nested lists."""
    from sklearn.utils import check_array

    try:
        array = check_array(X, ensure_all_finite=False, ensure_2d=False, allow_nd=True)
        return array.astype(np.float64) if array.dtype == object else array
    except ValueError as error:
        raise InputError(str(error)) from None


def _open_data_array(X: Any, band_bytes: int) -> Source:
    values, packing = values_of(X), packing_of(X, "X")
    source: Any
    if is_instance(values, "dask.array", "Array"):
        source = DaskSource(values, packing)
    else:
        source = SlicedSource(values, packing, band_bytes) if packing else open_source(values)
    source.row_names, source.column_names = names_of(X)
    return source


def _alone(X: Any) -> Any:
    return X[0] if isinstance(X, list | tuple) and len(X) == 1 else X


def _located(X: Any) -> Location | list[Location] | None:
    """For a path or URL of files, or a list of them."""
    paths = X if isinstance(X, list | tuple) else [X]
    if not paths or not all(isinstance(path, str | os.PathLike | Location) for path in paths):
        return None
    for database in filter(None, map(database_at, paths)):
        if len(paths) > 1:
            raise InputError(f"{database} is a database, so it must be the only input.")
        return None
    return Location.of(paths[0]) if len(paths) == 1 else list(map(Location.of, paths))


def _is_npz(where: Location | list[Location] | None) -> bool:
    return isinstance(where, Location) and ending_of(where) == "npz"


def _inside_zip(where: Location) -> bool:
    archive, inside, _ = where.path.partition(".zip/")
    return bool(inside) and where.is_local and os.path.isfile(f"{archive}.zip")


def _table_at(where: Location | list[Location]) -> TableFiles | None:
    """The files of a table, or shards. None for one stored array."""
    places = where if isinstance(where, list) else [where]
    first = places[0]
    several = len(places) > 1 or (has_magic(without_query(first)) and not first.exists())
    for store in (place for place in places if several and ending_of(place) == "zarr"):
        raise InputError(
            f"Several Zarr stores cannot be read as one input ({store}). Name one, or join them "
            "with dask.array.concatenate."
        )
    is_npy = ending_of(first) == "npy"
    if (is_npy and not several) or (len(places) == 1 and _inside_zip(first)):
        return None
    if (found := table_files(where)) is None and is_npy:
        raise InputError(f"No file matches {first}.")
    return found


def _open_stored(
    where: Any,
    missing_chunks: str,
    band_bytes: int,
    table: Any,
    limit: Any,
    wanted: Wanted,
    weights: Any,
) -> Source:
    found = _table_at(where)
    if found is None:
        if ending_of(where) == "npy":
            return NpySource(where)
        from streamcluster.sources.zarr_opening import open_zarr

        return open_source(
            open_zarr(where), missing_chunks, band_bytes, None, None, wanted, weights
        )
    if found.format == "npy":
        return NpyShards(found)
    if found.format == "parquet":
        from streamcluster.sources.tables.parquet import ParquetTable

        return ParquetTable(found, TableOptions.parse(table, "table").id)
    from streamcluster.sources.tables.csv import CsvTable

    return CsvTable(found, TableOptions.parse(table, "table"), limit)


def stamp_of(X: Any, wanted: Wanted = Wanted(), table: Any = None) -> str | None:  # noqa: B008
    """Identifies the present content of stored input, without reading it; None for other input."""
    where = _located(X)
    if (stamp := warehouse_stamp(where or X, table)) or not where:
        return stamp
    if _is_npz(where):
        return npz_stamp(where)  # type: ignore[arg-type]
    wanted = wanted._replace(allow_missing=True)
    if cube := cube_at(where, wanted):
        return cube_source(cube, wanted, 1 << 30, None).stamp()
    found = _table_at(where)
    return found.stamp if found else open_source(X, "fill", wanted=wanted).stamp()
