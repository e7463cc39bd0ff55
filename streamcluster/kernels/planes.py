"""From one plane for each band, as rasters are stored, to one row for each pixel."""

import numpy as np

from streamcluster.kernels.jit import kernel

_TILE_ROWS, _TILE_COLUMNS = 128, 64  # both sides of such a tile stay in the first-level cache


@kernel("out")
def interleave(planes: np.ndarray, marks: np.ndarray, first: int, out: np.ndarray) -> None:
    """Write `planes.T` to the columns of `out` from `first` on, with NaN for the `marks`."""
    d, n = planes.shape
    line, flat, width = np.empty(_TILE_ROWS, out.dtype), out.reshape(-1), np.uintp(out.shape[1])
    for left in range(0, d, _TILE_COLUMNS):
        for start in range(0, n, _TILE_ROWS):
            for f in range(left, min(d, left + _TILE_COLUMNS)):
                own = planes[f, start : start + _TILE_ROWS]
                for i in range(len(own)):
                    line[i] = own[i]
                for mark in marks:
                    for i in range(len(own)):
                        line[i] = np.nan if own[i] == mark else line[i]
                place = np.uintp(start * out.shape[1] + first + f)
                for i in range(len(own)):
                    flat[place] = line[i]
                    place += width
