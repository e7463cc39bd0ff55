"""Check the values of a saved model against their forms."""

import math
from typing import Any

import numpy as np


class Shapes(dict[str, int]):
    """The length of each named axis: k clusters, d features, and whatever else forms name.

    A form is "count", "number", "list AXIS", or an array's kinds of dtype and its axes, as in
    "f k d". Beside these, "flag" is true or false, "real" may be negative, and "floats" have any
    shape. A leading "?" allows None. A tuple or dict of forms is that of a sequence or dict.
    """

    def check(self, name: str, value: Any, form: Any) -> None:
        if isinstance(form, tuple):
            for part, own in zip(value, form, strict=True):
                self.check(name, part, own)
        elif isinstance(form, dict):
            for key, part in value.items():
                self.check(key, part, form[key])
        elif value is not None or not form.startswith("?"):
            need(self._fits(value, *form.removeprefix("?").split()), name)

    def _fits(self, value: Any, kind: str, *axes: str) -> bool:
        if kind == "count":
            return type(value) is int and value >= 0
        if kind == "flag":
            return type(value) is bool
        if kind == "real":
            return type(value) is float and math.isfinite(value)
        if kind == "floats":
            return isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if kind == "number":
            return type(value) in (int, float) and not math.isnan(value) and value >= 0
        if kind == "list":
            shape = (len(value),) if isinstance(value, list) else ()
        elif isinstance(value, np.ndarray) and value.dtype.kind in kind:
            shape = () if np.isnan(value).any() else value.shape
        else:
            return False
        return len(shape) == len(axes) and all(
            length == (int(axis) if axis.isdecimal() else self.setdefault(axis, length))
            for axis, length in zip(axes, shape, strict=True)
        )


def need(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} is not as it was saved")
