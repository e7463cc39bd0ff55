"""The names that AnnData gives the columns of its matrices, dense or sparse."""

from typing import Any

import numpy as np
import zarr

from streamcluster.sources import zarr_opening
from streamcluster.sources.names import names_in

ENCODING = "encoding-type"  # an attribute of all that AnnData writes


def variable_names(names: np.ndarray) -> list[str] | None:
    """AnnData numbers the columns that have no names."""
    found = names_in(names)
    return None if found is None or all(own == str(i) for i, own in enumerate(found)) else found


def stored_variable_names(matrix: Any, width: int) -> list[str] | None:
    """The index of `var`, for `X` or a layer."""
    *_, folder, own = f"/{zarr_opening.name_of(matrix)}".split("/")
    place = zarr_opening.above(matrix.store_path)
    if place is not None and folder == "layers":
        place = zarr_opening.above(place)
    elif own != "X":
        return None
    if place is None or (var := zarr_opening.group_at(place / "var", matrix)) is None:
        return None
    index = var.get(str(var.attrs.get("_index", "_index")))
    if isinstance(index, zarr.Group):  # text that may be missing
        index = index.get("values")
    return variable_names(index[:]) if index is not None and index.shape == (width,) else None
