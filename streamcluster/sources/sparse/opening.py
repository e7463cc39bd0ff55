"""Recognise sparse input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Source, imported, is_instance
from streamcluster.sources.sparse.compressed import SparseMatrix
from streamcluster.sources.sparse.rows import SparseRows


def _is_scipy(X: Any) -> bool:
    return bool(sparse := imported("scipy.sparse")) and sparse.issparse(X)


def sparse_source(X: Any, allow_missing: bool) -> Source | None:
    """For a SciPy matrix, a Dask array of such, or a Zarr group that holds one."""
    if isinstance(X, SparseRows):
        X = X.to_scipy()
    if _is_scipy(X):
        return SparseMatrix(X)
    if is_instance(X, "dask.array", "Array"):
        from dask.array.utils import meta_from_array

        from streamcluster.sources.sparse.dask_blocks import SparseBlocks

        return SparseBlocks(X) if _is_scipy(meta_from_array(X)) else None
    if is_instance(X, "zarr", "Group"):
        from streamcluster.sources.sparse.zarr_group import sparse_in

        return sparse_in(X, allow_missing)
    return None


def annotated_source(data: Any, opened: Callable[[Any], Source]) -> Source:
    """The `X` of an AnnData object, with its variables' names."""
    from streamcluster.sources.annotations import variable_names

    if data.isbacked or data.X is None:
        raise InputError(
            "The AnnData object has no X in memory. Pass one of its layers, load it with "
            "to_memory(), or pass the path of a store that write_zarr wrote."
        )
    source = opened(data.X)
    source.column_names = variable_names(np.asarray(data.var_names, object))
    return source
