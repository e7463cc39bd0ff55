"""The attributes by which an array stores floats as integers and declares its gaps."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Source, checked_chunk, working_dtype
from streamcluster.sources.gaps import Gaps

_NODATA = ("_FillValue", "nodata", "nodatavals")  # CF's name, and those of raster libraries
QUANTIZATION = "geoemb:quantization"  # of the geo-embeddings Zarr convention
_SIGNED_UNIT = 127.5  # the code of 1 in AlphaEarth's embeddings (Brown et al. 2025)


@dataclass(frozen=True)
class Packing:
    """CF decoding, as xarray does it. It is false if it changes nothing."""

    nodata: tuple[float, ...] = ()  # as stored, or after `kind`
    missing: tuple[float, ...] = ()  # after `kind`
    kind: str | None = None  # "i" or "u", if integers are stored as the other kind
    scale: float = 1
    offset: float = 0
    undone: tuple[float, float] | None = None  # a scale and offset that xarray has applied already
    stored: np.dtype | None = field(default=None, compare=False)  # if xarray has made floats of it
    valid: tuple[float, float] | None = None  # after `kind`; anything outside is a gap
    power: float = 1  # of the magnitude, after the scale
    scaled_by: tuple[str, tuple[float, ...]] | None = None  # an array of factors, and its nodata

    @classmethod
    def of(cls, attrs: Mapping[str, Any], dtype: np.dtype, name: str) -> Packing:
        unsigned = attrs.get("_Unsigned")
        unsigned = unsigned.decode() if isinstance(unsigned, bytes) else str(unsigned)
        return cls(
            tuple(mark for key in _NODATA for mark in _numbers(attrs.get(key))),
            tuple(_numbers(attrs.get("missing_value"))),
            {("i", "true"): "u", ("u", "false"): "i"}.get((dtype.kind, unsigned)),
            _factor(attrs, "scale_factor", 1, name),
            _factor(attrs, "add_offset", 0, name),
        ).quantized(attrs, dtype, name)

    def with_nodata(self, *marks: float) -> Packing:
        return replace(self, nodata=tuple(dict.fromkeys((*self.nodata, *marks))))

    def quantized(self, attrs: Mapping[str, Any], dtype: np.dtype, name: str) -> Packing:
        """With the scheme of satellite embeddings, if `attrs` declare one for this dtype."""
        if not is_quantized(attrs, self.stored or dtype):
            return self
        scheme = _scheme(attrs)
        method, scale = scheme.get("method"), scheme.get("scale")
        factors = scale if isinstance(scale, Mapping) else scheme
        packing = self.with_nodata(*_numbers(scheme.get("nodata")))
        if method in ("signed_square", "signed_power"):
            stated = re.search(r"/\s*([1-9]\d*\.?\d*)", str(scheme.get("formula")))
            unit = float(stated[1]) if stated else _SIGNED_UNIT
            packing = packing if "nodata" in scheme else packing.with_nodata(-128)
            return replace(packing, scale=1 / unit, power=_factor(scheme, "power", 2, name))
        if method in ("linear", "per_pixel_scale") and factors.get("array_name"):
            nodata = tuple(_numbers(factors.get("nodata")))
            return replace(packing, scaled_by=(str(factors["array_name"]), nodata))
        if method == "linear" and factors.get("scale") is not None:
            scale, offset = _factor(factors, "scale", 1, name), _factor(factors, "offset", 0, name)
            packing = packing.with_nodata(*_numbers(factors.get("nodata")))
            return packing if self.undone else replace(packing, scale=scale, offset=offset)
        raise InputError(
            f"{name} is quantised in a way that we cannot decode: {QUANTIZATION} is "
            f"{attrs[QUANTIZATION]!r}. We know signed_square, signed_power, linear with a scale, "
            "and per_pixel_scale with an array_name. Decode it to floats first."
        )

    def limited(self, attrs: Mapping[str, Any], dtype: np.dtype) -> Packing:
        """With CF's valid range, if it is of the stored kind: one in other units would mask all."""
        ends = np.ravel(attrs.get("valid_range", ())).tolist()
        if len(ends) != 2:
            ends = [
                np.ravel(attrs.get(key, [None])).tolist()[0] for key in ("valid_min", "valid_max")
            ]
        kind = float if (self.stored or dtype).kind == "f" else int
        if {type(end) for end in ends if end is not None} != {kind}:
            return self
        low, high = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
        if not low < high:
            return self
        if self.undone:
            low, high = np.sort(
                np.array([low - 0.5, high + 0.5]) * self.undone[0] + self.undone[1]
            ).tolist()
        return replace(self, valid=(low, high))

    def __bool__(self) -> bool:
        return self != Packing()

    @property
    def scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def dtype(self, stored: np.dtype, name: str) -> np.dtype:
        """What the decoded values are computed in."""
        if self.scaled_by:
            raise InputError(
                f"{name} holds codes that are nothing without their scales, in the array "
                f"{self.scaled_by[0]!r}. Pass the group or Dataset that holds both."
            )
        working = working_dtype(stored, name)
        return np.dtype("f8") if self.scales and self.power == 1 else working

    def _gaps(self, stored: np.ndarray, marks: tuple[float, ...]) -> tuple[np.ndarray, Any]:
        """The values in their right kind, and which of them are gaps."""
        values, marks = np.asarray(stored), self.nodata + marks
        found = [np.ma.getmask(stored)] if np.ma.is_masked(stored) else []
        if marks:
            found.append(Gaps(marks=marks).marked(values))
        if marks and self.undone:
            integers = np.rint((values - np.float64(self.undone[1])) / self.undone[0])
            found.append(Gaps(marks=marks).marked(integers))
        if self.kind:
            values = values.view(values.dtype.str.replace(values.dtype.kind, self.kind))
        if self.kind or self.missing:
            found.append(Gaps(marks=marks + self.missing).marked(values))
        if self.valid:
            with np.errstate(over="ignore"):  # the ends are rounded as float values were
                found += [values < self.valid[0], values > self.valid[1]]
        return values, reduce(np.logical_or, found) if found else np.ma.nomask

    def _meant(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        """Always a copy."""
        out = np.array(values, dtype)
        if self.scales:
            out *= self.scale
        if self.offset:
            out += self.offset
        if self.power != 1:
            np.copysign(np.abs(out) ** self.power, out, out=out)
        return out

    def decode(self, stored: np.ndarray, marks: tuple[float, ...] = ()) -> np.ndarray:
        """The values meant, with gaps masked. `marks` are more stored numbers that mean a gap."""
        if not self:
            return stored
        values, gaps = self._gaps(stored, marks)
        if self.scales:
            values = self._meant(values, self.dtype(values.dtype, "X"))
        return np.ma.masked_array(values, gaps)

    def filled(self, stored: np.ndarray, dtype: Any, marks: tuple[float, ...] = ()) -> np.ndarray:
        """To assign to floats of `dtype`: the values meant, and NaN. It may be `stored` itself."""
        values, gaps = self._gaps(stored, marks)
        has_gaps = gaps.any()
        if not (has_gaps or self.scales):
            return values
        out = self._meant(values, dtype)
        if has_gaps:
            np.copyto(out, np.nan, where=gaps)
        return out

    def marks_alone(self, stored: np.ndarray, marks: tuple[float, ...]) -> np.ndarray | None:
        """The stored values that are gaps, if `filled` would do no more than make those NaN."""
        if self != Packing(self.nodata, self.missing) or np.ma.is_masked(stored):
            return None
        wanted = np.array(self.nodata + self.missing + marks)
        with np.errstate(over="ignore", invalid="ignore"):
            own = wanted.astype(stored.dtype)
        return own if own.dtype.kind == "f" else own[own == wanted]

    def floats(self, stored: np.ndarray) -> np.ndarray:
        """The values meant, with NaN for gaps."""
        return self.filled(stored, np.float64).astype(np.float64, copy=False)

    def chunk(self, stored: np.ndarray, source: Source, start: int) -> Chunk:
        return checked_chunk(self.decode(stored, source.gaps.marks), source, start)


def is_quantized(attrs: Mapping[str, Any], dtype: np.dtype) -> bool:
    """A group declares it for all that it holds, and decoded values may keep the attribute."""
    if not attrs.get(QUANTIZATION):
        return False
    declared = _scheme(attrs).get("quantized_dtype") or attrs.get("geoemb:data_type")
    if declared in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        return dtype.name == declared
    return dtype.kind in "iu"


def _scheme(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    scheme = attrs[QUANTIZATION]
    with suppress(TypeError, ValueError):  # NetCDF and HDF5 can hold it only as text
        scheme = json.loads(scheme)
    return scheme if isinstance(scheme, Mapping) else {"method": scheme}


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
