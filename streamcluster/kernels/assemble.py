"""Turn a table's columns into rows of features, and total them by cluster."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel

SOFT_LIMIT = 4.0  # deviations, beyond which a value grows only logarithmically
_BLOCK = 96  # rows that stay in the cache while each column is written


@inline
def _signed_log1p(value: float, knee: float) -> float:
    log = np.log(np.float32(min(abs(value) * (1 / knee) + 1, 1e38)))  # float32's is faster
    return -np.log1p(log) if value < 0 else log


def signed_log1p(values: np.ndarray, knee: float) -> np.ndarray:
    """log1p(|x| / knee), with the sign of x. Refunds and other negatives take log1p twice."""
    out = np.array(values, np.float64)
    _signed_log1p_all(out, float(knee))
    return out


@kernel("values")
def _signed_log1p_all(values: np.ndarray, knee: float) -> None:
    for i in range(len(values)):
        values[i] = _signed_log1p(values[i], knee)


@kernel("out")
def assemble(
    numbers: np.ndarray,
    recipes: np.ndarray,
    codes: np.ndarray,
    slots: np.ndarray,
    heights: np.ndarray,
    largest: float,
    out: np.ndarray,
) -> int:
    """Overwrite `out`, (n, width), from (p, n) numbers and (q, n) category codes.

    A recipe is a knee (or 0), a fill for NaN, a centre, a factor, a limit and a weight. Numbers
    take the first p columns. Code c >= 0 of category j sets column `slots[j] + c` to `heights[j]`,
    and all else is 0. Returns how many numbers are above `largest` in size.
    """
    flat, width, too_large = out.reshape(-1), out.shape[1], 0
    scores = np.empty(_BLOCK)
    for start in range(0, len(out), _BLOCK):
        count = min(_BLOCK, len(out) - start)
        block = flat[start * width : (start + count) * width]
        for place in range(len(block)):
            block[place] = 0
        for j in range(len(numbers)):  # in separate loops, so that most become vector code
            knee, fill, center = recipes[j, 0], recipes[j, 1], recipes[j, 2]
            factor, limit, weight = recipes[j, 3], recipes[j, 4], recipes[j, 5]
            values, beyond = numbers[j, start:], 0
            for i in range(count):
                scores[i] = values[i]
                too_large += abs(values[i]) > largest
            for i in range(count if knee else 0):
                scores[i] = _signed_log1p(scores[i], knee)
            for i in range(count):
                scores[i] = ((scores[i] if values[i] == values[i] else fill) - center) * factor
                beyond += abs(scores[i]) > limit
            for i in range(count if beyond else 0):
                if abs(scores[i]) > limit:
                    scores[i] = np.copysign(limit + np.log1p(abs(scores[i]) - limit), scores[i])
            for i in range(count):
                block[np.uintp(i * width + j)] = scores[i] * weight
        for j in range(len(codes)):
            own, slot, height = codes[j, start:], slots[j], heights[j]
            for i in range(count):
                if own[i] >= 0:
                    block[np.uintp(i * width + slot + own[i])] = height
    return too_large


@kernel("totals", "counts")
def total_columns(
    numbers: np.ndarray,
    codes: np.ndarray,
    labels: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """By label, add the sum and count of (p, n) numbers that are not NaN to `totals`, (p, k, 2).

    (q, n) codes from -2 up are counted in `counts`, (q, k, 2 + the most levels).
    """
    for i in range(len(labels)):
        label = np.uintp(labels[i])
        for j in range(len(numbers)):
            value = numbers[j, i]
            if value == value:
                totals[j, label, 0] += value
                totals[j, label, 1] += 1
        for j in range(len(codes)):
            counts[j, label, np.uintp(codes[j, i] + 2)] += 1
