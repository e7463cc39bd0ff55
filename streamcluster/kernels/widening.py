"""16-bit floats as float32. NumPy converts them one at a time, or not at all."""

import numpy as np

from streamcluster.kernels.jit import kernel


@kernel("out")
def widen_float16(bits: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out`. Both are flat. No step meets a subnormal float32, which would be slow."""
    for i in range(len(bits)):
        size, sign = np.int32(bits[i] & 0x7FFF), np.int32((bits[i] & 0x8000) << 16)
        rebias = 224 if size >= 0x7C00 else 112  # infinity and NaN keep the largest exponent
        normal = np.int32((size << 13) + (rebias << 23))
        tiny = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.int32)
        out[i] = np.int32((tiny if size < 0x400 else normal) | sign).view(np.float32)
