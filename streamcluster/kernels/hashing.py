"""128-bit hashes of strings."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel


@inline
def _mixed(z: np.uint64) -> np.uint64:
    """The last step of SplitMix64, which is one to one."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel("out")
def hash_strings(content: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill the first two words of each row of `out`, from strings in Arrow's layout."""
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        a = _mixed(np.uint64(stop - start) + np.uint64(0x9E3779B97F4A7C15))
        b = _mixed(a)
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for place in range(first, min(first + 8, stop)):
                word = (word << np.uint64(8)) | np.uint64(content[np.uintp(place)])
            a, b = _mixed(a ^ word), _mixed(b + word)
        out[i, 0], out[i, 1] = a, b
