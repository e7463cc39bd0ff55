"""Write prepared columns into rows."""

import numpy as np

from streamcluster.kernels.jit import kernel

SOFT_LIMIT = 4.0  # deviations, beyond which a value grows only logarithmically


@kernel("out")
def assemble(
    numbers: np.ndarray,
    recipes: np.ndarray,
    codes: np.ndarray,
    slots: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, (n, width) zeros, from (p, n) numbers and (q, n) category codes.

    A recipe is a fill for NaN, a centre, a factor, a limit and a weight. Numbers take the first p
    columns. Code c >= 0 of category j sets column `slots[j] + c` to `heights[j]`.
    """
    for start in range(0, len(out), 512):
        stop = min(start + 512, len(out))
        for j in range(len(numbers)):
            fill, center, factor = recipes[j, 0], recipes[j, 1], recipes[j, 2]
            limit, weight = recipes[j, 3], recipes[j, 4]
            for i in range(np.uintp(start), np.uintp(stop)):
                value = numbers[j, i]
                z = ((fill if value != value else value) - center) * factor
                if abs(z) > limit:
                    z = np.copysign(limit + np.log1p(abs(z) - limit), z)
                out[i, j] = z * weight
        for j in range(len(codes)):
            for i in range(np.uintp(start), np.uintp(stop)):
                if codes[j, i] >= 0:
                    out[i, np.uintp(slots[j] + codes[j, i])] = heights[j]
