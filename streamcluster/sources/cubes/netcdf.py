"""NetCDF in its classic formats, CDF-1, 2 and 5. NetCDF-4 files are HDF5.

The header is read here, following "File Format Specifications" in the NetCDF User's Guide.
Unidata's library reads a truncated file as zeros, and SciPy's loads the whole of a remote one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.cubes.cube import Variable
from streamcluster.sources.cubes.opened import File, Group, Stream
from streamcluster.sources.cubes.raw import RawValues
from streamcluster.sources.packing import Packing

CLASSIC_MARKS = (b"CDF\1", b"CDF\2", b"CDF\5")
_TYPES = dict(enumerate(("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"), 1))
# Of values that were never written. Bytes have none that readers may assume.
DEFAULT_FILLS = {
    **{"i2": -(2**15) + 1, "i4": -(2**31) + 1, "i8": -(2**63) + 2},
    **{"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2},
    **dict.fromkeys(("f4", "f8"), 15 * 2.0**119),
}


def packing_of(attrs: dict[str, Any], dtype: np.dtype, name: str, filled: bool) -> Packing:
    """`filled` says that values which were never written have NetCDF's default."""
    packing, fill = Packing.of(attrs, dtype, name), DEFAULT_FILLS.get(dtype.str[1:])
    if not filled or fill is None or "_FillValue" in attrs or packing.kind:
        return packing
    return replace(packing, nodata=(*packing.nodata, float(fill)))


class _Header:
    def __init__(self, file: File) -> None:
        self._stream = Stream(file)
        version = self._bytes(4)[3]
        self.count_bytes, self._offset_bytes = (8 if version == 5 else 4), (8 if version > 1 else 4)
        self.records = self._number()
        self.dims = self._list(lambda: (self._name(), self._number()))
        self.attrs = dict(self._list(self._attribute))
        self.variables = self._list(self._variable)

    def _bytes(self, count: int) -> bytes:
        padded, stream = count + -count % 4, self._stream
        content = stream.read(padded) if padded <= stream.file.size - stream.tell() else b""
        if stream.failures:
            raise stream.failures[0]
        if len(content) < padded:
            raise EOFError("its header has no end")
        return content[:count]

    def _number(self, size: int = 0) -> int:
        return int.from_bytes(self._bytes(size or self.count_bytes))

    def _name(self) -> str:
        return self._bytes(self._number()).decode(errors="replace")

    def _list(self, item: Callable[[], Any]) -> list[Any]:
        if self._number(4) not in (0, 10, 11, 12):
            raise ValueError("its header is garbled")
        return [item() for _ in range(self._number())]

    def _dtype(self) -> np.dtype:
        return np.dtype(">" + _TYPES[self._number(4)])

    def _attribute(self) -> tuple[str, Any]:
        name, dtype = self._name(), self._dtype()
        content = self._bytes(self._number() * dtype.itemsize)
        if dtype.kind == "S":
            return name, content.rstrip(b"\0").decode(errors="replace")
        values = np.frombuffer(content, dtype).astype(dtype.newbyteorder("="))
        return name, values[0] if len(values) == 1 else values

    def _variable(self) -> tuple[Any, ...]:
        name, dims = self._name(), [self.dims[self._number()] for _ in range(self._number())]
        attrs, dtype, _ = dict(self._list(self._attribute)), self._dtype(), self._number()
        return name, dims, attrs, dtype, self._number(self._offset_bytes)


def classic_group(file: File, inner: str) -> Group:
    with file.opened("NetCDF"):
        header = _Header(file)
    # Variables along the unlimited dimension, whose length is given as 0, take turns in the file.
    slices = {
        name: math.prod(n for _, n in dims[1:]) * dtype.itemsize
        for name, dims, _, dtype, _ in header.variables
        if dims and not dims[0][1]
    }
    record_bytes = sum(n + -n % 4 * (len(slices) > 1) for n in slices.values())
    arrays = {}
    for name, dims, attrs, dtype, offset in header.variables:
        values = RawValues(file, offset, tuple(n or header.records for _, n in dims), dtype)
        if name in slices:
            values.strides[0] = record_bytes
        if values.end > file.size:
            raise InputError(
                f"{file.where} is truncated: it has {file.size} bytes, and {name} ends at "
                f"{values.end}."
            )
        packing = packing_of(attrs, dtype, f"{name} in {file.where}", True)
        arrays[name] = Variable(tuple(dim for dim, _ in dims), values, attrs, packing)
    if inner and inner not in arrays:
        raise InputError(f"{file.where} has nothing named {inner!r}. It has {', '.join(arrays)}.")
    return Group(arrays, header.attrs, inner or None)
