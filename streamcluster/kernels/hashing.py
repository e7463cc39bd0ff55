"""128-bit hashes of strings."""

import numpy as np

from streamcluster.kernels.jit import kernel
from streamcluster.kernels.rowwise import mixed


@kernel("out")
def hash_strings(content: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill the first two words of each row of `out`, from strings in Arrow's layout."""
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        a = mixed(np.uint64(stop - start) + np.uint64(0x9E3779B97F4A7C15))
        b = mixed(a)
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for place in range(first, min(first + 8, stop)):
                word = (word << np.uint64(8)) | np.uint64(content[np.uintp(place)])
            a, b = mixed(a ^ word), mixed(b + word)
        out[i, 0], out[i, 1] = a, b
