"""A run's `centers.npy`: the centres in the input's units, where those are all numbers."""

from typing import Any

import numpy as np

from streamcluster.fitting.fits import Fit
from streamcluster.indexes.tiled import spans
from streamcluster.preparation.steps import Preparation
from streamcluster.storage.location import Location


def write_centers(fit: Fit, means: np.ndarray, where: Location) -> dict[str, Any] | None:
    """Returns what the summary says of it. The rows' `means` serve a model without centres."""
    preparation, features = fit.preparation, fit.preparation.features
    if features is not None and features.of_kind("category", "date"):
        return None
    centers = getattr(fit.model, "cluster_centers", None)
    centers = means if centers is None else centers
    is_prepared = features and any(column.kind != "vector" for column in features.columns)
    as_given = preparation.projection is None and not is_prepared
    dtype = centers.dtype if as_given else np.dtype(np.float64)
    first = _original(preparation, centers[:1])
    shape = (len(centers), *first.shape[1:])
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}

    def write(file: Any) -> None:
        np.lib.format.write_array_header_1_0(file, header)
        for own in spans(len(centers), first.size):
            file.write(_original(preparation, centers[own]).astype(dtype).tobytes())

    where.write(write)
    found = {"shape": list(shape), "order": "by rising segment, as in segments"}
    return found | ({"columns": [c.name for c in _in_order(features)]} if features else {})


def _in_order(features: Any) -> list[Any]:
    """As the table has them."""
    places = {name: place for place, name in enumerate(features.given)}
    return sorted(features.columns, key=lambda column: places.get(column.name, -1))


def _original(preparation: Preparation, centers: np.ndarray) -> np.ndarray:
    rows = preparation.in_input_units(centers)
    if (cube := preparation.cube) is not None:
        first, *others = fields = list(cube.fields(rows).values())
        return np.hstack([own.reshape(len(rows), -1) for own in fields]) if others else first
    if (features := preparation.features) is None:
        return rows
    values = features.undo(rows)
    return np.column_stack([np.asarray(values[column.name]) for column in _in_order(features)])
