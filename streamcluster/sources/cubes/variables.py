"""Which arrays of a group are features, which are coordinates, and which are neither."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from streamcluster.errors import InputError, suggestion
from streamcluster.sources.cubes.cube import Variable, Wanted
from streamcluster.sources.files import natural
from streamcluster.sources.groups import describing, is_coordinate, is_mask, named_in
from streamcluster.sources.packing import is_quantized

EDGES = ("bounds", "climatology")
LINKS = ("coordinates", "grid_mapping", *EDGES)  # CF attributes that name coordinates


def chosen(
    arrays: Mapping[str, Variable],
    attrs: Mapping[str, Any],
    wanted: Wanted,
    name: str,
    coordinates: Collection[str] = (),
) -> tuple[dict[str, Variable], dict[str, Variable], tuple[str, ...]]:
    """The features, the coordinates and the names of the rest. No values are read.

    `attrs` are the group's, and `coordinates` those that are known as such already. The features
    gain their valid range, and the quantisation that the group declares.
    """
    arrays = {key: arrays[key] for key in sorted(arrays, key=lambda key: (natural(key), key))}
    places = _coordinates(arrays, attrs) | set(coordinates)
    weight, names = wanted.weight_name, wanted.variables
    if names is None:
        names = _data(arrays, attrs, {*places, weight or ""})
    if not names:
        listed = ", ".join(f"{key} {own.values.shape}" for key, own in [*arrays.items()][:20])
        raise InputError(
            f"{name} has no variable of data. Name some with variables (--variables). It holds: "
            f"{listed or 'nothing that can be listed'}."
        )
    for key in (*names, *([weight] if weight else [])):
        if key not in arrays:
            raise InputError(f"{name} has no variable {key!r}.{suggestion(key, arrays)}")
    if len(set(names)) < len(names):
        raise InputError(f"variables names one twice: {', '.join(names)}.")
    variables = {key: _feature(key, arrays, attrs, name) for key in names}
    sizes = {size for own in variables.values() for size in _sizes(own)}
    kept = {key for key in places & arrays.keys() if _sizes(arrays[key]) <= sizes}
    kept |= {edge for key in kept for edge in named_in(arrays[key].attrs, EDGES)}
    coords = {key: own for key, own in arrays.items() if key in kept or key == weight}
    scales = [own.scales.values for own in variables.values() if own.scales is not None]
    unused = (key for key, own in arrays.items() if own.values not in scales)
    return variables, coords, tuple(key for key in unused if key not in {*names, *coords, *places})


def only(key: str, wanted: Wanted, name: str) -> Wanted:
    """For input that is one array: it is the feature, whatever it is called."""
    if wanted.variables not in (None, (key,)):
        raise InputError(
            f"{name} is one array, so variables does not apply: it is for datasets and groups."
        )
    return wanted._replace(variables=(key,))


def _sizes(variable: Variable) -> set[tuple[str, int]]:
    return set(variable.sizes.items())


def _coordinates(arrays: Mapping[str, Variable], attrs: Mapping[str, Any]) -> set[str]:
    named = named_in(attrs, LINKS).union(
        *(named_in(own.attrs, LINKS) - {key} for key, own in arrays.items())
    )
    gridded = any(len(own.dims) > 1 for own in arrays.values())
    return {
        key
        for key, own in arrays.items()
        if key in named or own.dims in ((), (key,)) or (gridded and is_coordinate(key))
    }


def _data(
    arrays: Mapping[str, Variable], attrs: Mapping[str, Any], aside: set[str]
) -> tuple[str, ...]:
    """The features, if the user names none."""
    described = {
        key: SimpleNamespace(attrs=own.attrs, dtype=own.values.dtype, ndim=len(own.dims))
        for key, own in arrays.items()
    }
    aside = aside | describing(described, attrs)
    data = {
        key: own
        for key, own in arrays.items()
        if key not in aside and own.values.dtype.kind in "biuf" and not is_mask(key, own)
    }
    # Beside a grid, what has one dimension describes it: wavelengths, or weights by latitude.
    data = {key: own for key, own in data.items() if len(own.dims) > 1} or data
    # And beside embeddings are their scales and previews.
    embeddings = (
        key
        for key, own in data.items()
        if is_quantized({**attrs, **own.attrs}, own.packing.stored or own.values.dtype)
    )
    return tuple(embeddings) or tuple(data)


def _feature(
    key: str, arrays: Mapping[str, Variable], attrs: Mapping[str, Any], name: str
) -> Variable:
    own, which = arrays[key], f"{key} in {name}"
    dtype = own.values.dtype
    packing = own.packing.limited(own.attrs, dtype).quantized({**attrs, **own.attrs}, dtype, which)
    if packing.scaled_by is None or packing.scaled_by[0] not in arrays:
        packing.dtype(dtype, which)  # it refuses text, and codes without their scales
        return own._replace(packing=packing)
    sibling, nodata = packing.scaled_by
    scales = arrays[sibling]
    if not _sizes(scales) <= _sizes(own):
        raise InputError(
            f"The scales of {which} do not fit it: it is {own.sizes}, and {sibling} is "
            f"{scales.sizes}. Give both the names of their dimensions."
        )
    scales = scales._replace(packing=scales.packing.with_nodata(*nodata))
    return own._replace(packing=replace(packing, scaled_by=None), scales=scales)
