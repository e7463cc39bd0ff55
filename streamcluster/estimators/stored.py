"""What a saved model must hold. Kernels trust shapes, so a model is checked before any sees it."""

import math
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter

# An array is its kinds of dtype and its axes. Axes of one name have one length: k clusters,
# d features, m leaves or landmarks, e dimensions of an embedding.
_ARRAYS = {
    "cluster_centers_": "f k d",
    "cluster_sizes_": "iuf k",
    "cluster_masses_": "f k",
    "cost_history_": "f steps",
    "segment_ids_": "i k",
    "medoid_indices_": "i k",
    "linkage_matrix_": "f merges 4",
    "leaf_clusters_": "i m",
    "gap_fills_": "f d",
    "eigenvalues_": "f eigenvalues",
    "embedding_centers_": "f k e",
    "embedding_scales_": "f e",
}
_LEAVES = ("f m d", "f m d", "iuf m", "f m", "f m")
_EXTENSION = {
    "landmarks": "f m d",
    "reach": "f m 2",
    "table": "f m e",
    "shifts": "f e",
    "caps": "f m",
}
_COUNTS = (
    "n_features_in_",
    "n_passes_",
    "seed_",
    "n_iter_",
    "n_steps_",
    "n_left_out_",
    "n_clusters_",
)
_OPTIONAL = ("medoid_ids_",)
_adapter: Any = cache(TypeAdapter)


class _Shapes(dict[str, int]):
    def check(self, name: str, value: Any, form: str) -> None:
        kinds, *axes = form.split()
        _need(isinstance(value, np.ndarray) and value.dtype.kind in kinds, name)
        _need(value.ndim == len(axes) and not np.isnan(value).any(), name)
        for axis, length in zip(axes, value.shape, strict=True):
            _need(
                length == (int(axis) if axis.isdecimal() else self.setdefault(axis, length)), name
            )


def _need(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} is not as it was saved")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def check_attributes(model: Any) -> None:
    """Raises `ValueError`, or whatever a value of the wrong type gives."""
    held = vars(model)
    for name in {"n_features_in_", "seed_", *model._stored}.difference(held, _OPTIONAL):
        raise KeyError(name)
    for name in held.keys() & _COUNTS:
        _need(type(held[name]) is int and held[name] >= 0, name)
    for name in held.keys() & {"inertia_", "batch_distortion_"}:
        _need(type(held[name]) in (int, float), name)
    shapes = _Shapes(d=_width(model.features_) if "features_" in held else model.n_features_in_)
    for name in held.keys() & _ARRAYS:
        shapes.check(name, held[name], _ARRAYS[name])
    _need(shapes["d"] and shapes.get("k", 1), "its shape")
    if "segment_ids_" in held:
        _need((np.diff(model.segment_ids_, prepend=-1) > 0).all(), "segment_ids_")
    if "medoid_ids_" in held:
        _need(
            isinstance(model.medoid_ids_, list) and len(model.medoid_ids_) == shapes["k"],
            "medoid_ids_",
        )
    if "column_names_" in held:
        _need(
            len(_adapter(list[str]).validate_python(list(model.column_names_))) == shapes["d"],
            "column_names_",
        )
    if "leaves_" in held:
        for value, form in zip(model.leaves_, _LEAVES, strict=True):
            shapes.check("leaves_", value, form)
        _need(shapes["merges"] == shapes["m"] - 1, "linkage_matrix_")
        _need(
            0 <= model.leaf_clusters_.min() <= model.leaf_clusters_.max() < shapes["k"], "leaves_"
        )
    if "extension_" in held:
        _check_extension(model.extension_, shapes)
        if model.affinity in ("rbf", "exponential"):
            _need(_is_number(model.extension_["gamma"]), "gamma")
    if "segments_" in held:
        _check_segments(model.segments_, shapes)


def _check_extension(extension: dict[str, Any], shapes: _Shapes) -> None:
    for name, value in extension.items():
        if name in _EXTENSION and (value is not None or name not in ("shifts", "caps")):
            shapes.check(name, value, _EXTENSION[name])
        elif name == "few":
            _need(type(value) is int and 0 < value < 2**31, name)
        elif value is not None or name == "typical":
            _need(_is_number(value) and value >= 0, name)


def _check_segments(segments: dict[str, Any], shapes: _Shapes) -> None:
    shapes.check("segments_", segments["means"], "f k d")
    if segments["fences"] is not None:
        shapes.check("segments_", segments["fences"], "f k")
    _need(isinstance(segments["names"], list), "segments_")
    _need(all(type(n) is int and type(name) is str for n, name in segments["names"]), "segments_")


def _width(features: Any) -> int:
    """Of a table's features, which are checked on the way."""
    for holder in (features, *features.columns):
        for field in fields(holder):
            if field.name != "columns":
                _adapter(field.type).validate_python(getattr(holder, field.name), strict=True)
    _need(features.dtype in ("f4", "f8"), "features")
    _need(len({column.name for column in features.columns}) == len(features.columns), "features")
    for column in features.columns:
        numbers = [column.weight, column.knee, column.center, column.scale, column.limit or 0]
        if column.kind == "vector":
            _Shapes().check(column.name, column.fill, "f width")
        elif column.fill is not None:
            numbers.append(column.fill)
        _need(all(map(_is_number, numbers)) and column.scale > 0 < column.weight, column.name)
    return sum(column.width for column in features.columns)
