"""Weights that meet a cube by the names of their dimensions."""

from typing import Any

import numpy as np

from streamcluster.errors import InputError, suggestion
from streamcluster.sources.cubes.cube import InMemory, Variable, Wanted
from streamcluster.sources.cubes.dask_values import DaskValues
from streamcluster.sources.cubes.framing import Framing


def is_by_dimension(weights: Any) -> bool:
    """Else they are one number, or one for each row in order."""
    return hasattr(weights, "dims") or len(getattr(weights, "shape", ())) > 1


def weights_for(framing: Framing, wanted: Wanted, given: Any) -> Variable | None:
    """On some dimensions of the rows, or on some of the features."""
    if given is None and wanted.weight is None:
        return None
    weights = _named(framing, wanted) if given is None else _given(framing, given)
    name, dims = "sample_weight" if given is not None else wanted.weight, set(weights.dims)
    for dim, n in weights.sizes.items():
        if framing.sizes.get(dim) != n:
            own = ", ".join(f"{dim}: {n}" for dim, n in framing.sizes.items())
            raise InputError(f"{name} has {dim}: {n}, but {framing.cube.name} has {own}.")
    if not (dims <= set(framing.row_dims) or dims <= set(framing.feature_dims)):
        raise InputError(
            f"{name} must weigh either rows ({', '.join(framing.row_dims)}) or features "
            f"({', '.join(framing.feature_dims)}), but is along {', '.join(weights.dims)}."
        )
    if weights.values.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {weights.values.dtype} values, not numbers.")
    if isinstance(weights.values, DaskValues) and not wanted.allow_missing:
        weights.values.blocks.check_written(())
    return weights


def _named(framing: Framing, wanted: Wanted) -> Variable:
    cube, name = framing.cube, wanted.weight_name or ""
    known = cube.variables | cube.coords
    if name not in known:
        raise InputError(f"{cube.name} has nothing named {name!r}.{suggestion(name, known)}")
    own = known[name]
    if name == wanted.weight:
        return own
    angles = own.packing.floats(own.load())
    radians = angles if str(own.attrs.get("units")).startswith("rad") else np.deg2rad(angles)
    if (np.abs(radians) > np.pi / 2 + 1e-6).any():
        raise InputError(
            f"{wanted.weight} needs latitudes, but {name} reaches {abs(angles).max():g}."
        )
    return Variable(own.dims, InMemory(np.maximum(np.cos(radians), 0)))


def _given(framing: Framing, weights: Any) -> Variable:
    if hasattr(weights, "dims"):
        from streamcluster.sources.cubes.from_xarray import xarray_variable

        for dim in set(weights.dims) & set(weights.coords) & set(framing.cube.coords):
            _check_places(framing, dim, weights[dim].values)
        return xarray_variable(weights, "sample_weight")
    rows = framing.row_dims
    if len(weights.shape) != len(rows):
        shape = tuple(framing.sizes[dim] for dim in rows)
        raise InputError(f"sample_weight has shape {weights.shape}, but the rows have {shape}.")
    if hasattr(weights, "store_path"):
        from dask.array import from_zarr

        weights = from_zarr(weights)
    along = [n > 1 for n in weights.shape]  # an axis of length 1 is broadcast
    weights = weights[tuple(slice(None) if own else 0 for own in along)]
    lazy = hasattr(weights, "dask")
    values = DaskValues(weights, "sample_weight") if lazy else InMemory(np.asanyarray(weights))
    return Variable(tuple(dim for dim, own in zip(rows, along, strict=True) if own), values)


def _check_places(framing: Framing, dim: str, places: np.ndarray) -> None:
    original, coordinate = framing.cube.original, framing.cube.coords[dim]
    own = coordinate.load() if original is None else original[dim].values
    if own.shape != places.shape or (original is None and places.dtype.kind in "mMO"):
        return
    numbers = own.dtype.kind in "iuf" and places.dtype.kind in "iuf"
    # A coordinate may have passed through float32.
    if not (np.allclose(own, places, 2e-7, 0) if numbers else (own == places).all()):
        raise InputError(
            f"sample_weight and {framing.cube.name} have different coordinates along {dim}. "
            "Align them first, as with `weights.reindex_like(cube)`."
        )
