"""Values that lie in a file as they would in memory, read by byte ranges."""

import math
from itertools import product

import numpy as np

from streamcluster.sources.cubes.opened import File, FileValues
from streamcluster.storage.slabs import Box, shape_of

# Bytes that are read in the time that it takes to start another read.
_LOCAL_SKIP, _REMOTE_SKIP = 1 << 16, 1 << 20
_MOST_BYTES = 16 << 20  # of a range that holds unwanted values too


class RawValues(FileValues):
    def __init__(
        self, file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: str = "C"
    ) -> None:
        super().__init__([file], offset)
        self.shape, self.dtype, self.chunks = shape, dtype.newbyteorder("="), (1,) * len(shape)
        self._offset, self._stored, self._step = offset, dtype, 1 if order == "C" else -1
        stored = shape[:: self._step]  # from the slowest axis to the fastest, as are the strides
        self.strides = [math.prod(stored[i + 1 :]) * dtype.itemsize for i in range(len(shape))]

    @property
    def end(self) -> int:
        """The size of a file that holds them all."""
        last = sum(
            (n - 1) * s for n, s in zip(self.shape[:: self._step], self.strides, strict=True)
        )
        return 0 if 0 in self.shape else self._offset + last + self.dtype.itemsize

    def read(self, box: Box) -> np.ndarray:
        """One range for each index of the outer axes; it spans the box along the inner ones."""
        file, strides, box = self.files[0], self.strides, box[:: self._step]
        out = np.empty(shape_of(box), self.dtype)
        skip = _LOCAL_SKIP if file.where.is_local else _REMOTE_SKIP
        axis, span = out.ndim, out.itemsize
        while axis:
            gap, longer = strides[axis - 1] - span, (out.shape[axis - 1] - 1) * strides[axis - 1]
            if longer and (gap > skip or span + longer > _MOST_BYTES):
                break
            axis, span = axis - 1, span + longer
        # The axis that did not fit is taken in runs, unless its gaps are too long.
        run = max(1, _MOST_BYTES // strides[axis - 1]) if axis and gap <= skip else 1
        corner = self._offset + sum(s.start * n for s, n in zip(box, strides, strict=True))

        def fill(index: tuple[int, ...]) -> None:
            start = int(corner + sum(i * n for i, n in zip(index, strides, strict=False)))
            target = out[index[:-1]][index[-1] : index[-1] + run] if index else out
            more = (len(target) - 1) * strides[axis - 1] if index else 0
            content = file.read(start, start + span + more)
            own = strides[out.ndim - target.ndim :]
            target[...] = np.ndarray(target.shape, self._stored, content, 0, own)

        starts = [range(0, out.shape[i], run if i == axis - 1 else 1) for i in range(axis)]
        if out.size:
            file.where.together(fill, product(*starts))
        return out if self._step == 1 else out.T
