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
    for i in range(len(out)):
        row = out[i]
        for j in range(len(numbers)):
            value, limit = numbers[j, i], recipes[j, 3]
            z = ((recipes[j, 0] if value != value else value) - recipes[j, 1]) * recipes[j, 2]
            if abs(z) > limit:
                z = np.copysign(limit + np.log1p(abs(z) - limit), z)
            row[j] = z * recipes[j, 4]
        for j in range(len(codes)):
            if codes[j, i] >= 0:
                row[np.uintp(slots[j] + codes[j, i])] = heights[j]
