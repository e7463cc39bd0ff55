"""The attributes by which an array stores floats as integers and declares its gaps."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Source, checked_chunk, working_dtype
from streamcluster.sources.gaps import Gaps

_NODATA = ("_FillValue", "nodata", "nodatavals")  # CF's name, and those of raster libraries


@dataclass(frozen=True)
class Packing:
    """CF decoding, as xarray does it. It is false if it changes nothing."""

    nodata: tuple[float, ...] = ()  # as stored, or after `kind`
    missing: tuple[float, ...] = ()  # after `kind`
    kind: str | None = None  # "i" or "u", if integers are stored as the other kind
    scale: float = 1
    offset: float = 0
    undone: tuple[float, float] | None = None  # a scale and offset that xarray has applied already

    @classmethod
    def of(cls, attrs: Mapping[str, Any], dtype: np.dtype, name: str) -> "Packing":
        unsigned = attrs.get("_Unsigned")
        unsigned = unsigned.decode() if isinstance(unsigned, bytes) else str(unsigned)
        return cls(
            tuple(mark for key in _NODATA for mark in _numbers(attrs.get(key))),
            tuple(_numbers(attrs.get("missing_value"))),
            {("i", "true"): "u", ("u", "false"): "i"}.get((dtype.kind, unsigned)),
            _factor(attrs, "scale_factor", 1, name),
            _factor(attrs, "add_offset", 0, name),
        )

    def __bool__(self) -> bool:
        return self != Packing()

    @property
    def scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def dtype(self, stored: np.dtype, name: str) -> np.dtype:
        """What the decoded values are computed in."""
        working = working_dtype(stored, name)
        return np.dtype("f8") if self.scales else working

    def decode(self, stored: np.ndarray, marks: tuple[float, ...] = ()) -> np.ndarray:
        """The values meant, with gaps masked. `marks` are more stored numbers that mean a gap."""
        if not self:
            return stored
        values = np.ma.getdata(stored)
        gaps = np.ma.getmask(stored) | Gaps(marks=self.nodata + marks).marked(values)
        if self.undone and (marks or self.nodata):
            integers = np.rint((values - np.float64(self.undone[1])) / self.undone[0])
            gaps |= Gaps(marks=self.nodata + marks).marked(integers)
        if self.kind:
            values = values.view(values.dtype.str.replace(values.dtype.kind, self.kind))
        if self.kind or self.missing:
            gaps |= Gaps(marks=self.nodata + self.missing + marks).marked(values)
        if self.scales:
            values = values * np.float64(self.scale) + self.offset
        return np.ma.masked_array(values, gaps)

    def floats(self, stored: np.ndarray) -> np.ndarray:
        """The values meant, with NaN for gaps."""
        return np.ma.filled(self.decode(stored).astype(np.float64, copy=False), np.nan)

    def chunk(self, stored: np.ndarray, source: Source, start: int) -> Chunk:
        return checked_chunk(self.decode(stored, source.gaps.marks), source, start)


def _numbers(attribute: Any) -> list[float]:
    """Those that a value can equal: not NaN, and not words."""
    numbers = [] if attribute is None else map(_number, np.ravel(np.array(attribute, object)))
    return [number for number in numbers if not np.isnan(number)]


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    with suppress(TypeError, ValueError):  # in Zarr format 3, xarray keeps a float in base64
        return np.frombuffer(base64.b64decode(value, validate=True), "<f8").item()
    return np.nan


def _factor(attrs: Mapping[str, Any], key: str, default: float, name: str) -> float:
    if attrs.get(key) is None:
        return default
    numbers = set(_numbers(attrs[key]))
    if len(numbers) != 1:
        raise InputError(f"{name} has the {key} {attrs[key]!r}; it must be one number.")
    return numbers.pop()
