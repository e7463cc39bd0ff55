"""Stored numbers as the floats that are computed in."""

from typing import Any

import numpy as np

from streamcluster.kernels.widening import widen_float16


def is_bfloat16(dtype: Any) -> bool:
    """That of `ml_dtypes`, or the two nameless bytes as which NumPy saves it."""
    return isinstance(dtype, np.dtype) and (dtype.name == "bfloat16" or dtype == np.dtype("V2"))


def as_floats(values: np.ndarray, dtype: Any) -> np.ndarray:
    """C-contiguous; `values` itself if it is so already."""
    if is_bfloat16(values.dtype):  # the upper half of a float32
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    elif values.dtype == np.float16:
        bits = np.ascontiguousarray(values).view(np.uint16).reshape(-1)
        values = np.empty(values.shape, np.float32)
        widen_float16(bits, values.reshape(-1))
    return np.ascontiguousarray(values, dtype)


def nearest_bfloat16(numbers: tuple[float, ...]) -> tuple[float, ...]:
    """Ties go to the even one."""
    fractions, exponents = np.frexp(numbers)
    return tuple(np.ldexp(np.rint(fractions * 256), exponents - 8).tolist())
