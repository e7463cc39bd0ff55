"""Turn a table's columns into rows of features, and total them by cluster."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel

SOFT_LIMIT = 4.0  # deviations, beyond which a value grows only logarithmically
_BLOCK = 96  # rows that stay in the cache while each column is written
_ROOT_HALF_BITS, _LOG_2 = int(np.sqrt(0.5).view(np.int64)), float(np.log(2))


@inline
def _log(value: float) -> float:
    """Of a value of at least 1, within 1e-10. Unlike the library's, it becomes vector code."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (near_one - 1) / (near_one + 1)  # the logarithm is 2 artanh(s)
    t = s * s
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * (1 / 11)))))
    return 2 * s * series + np.int32(exponent) * _LOG_2


@inline
def _take_logs(values: np.ndarray, knee: float, out: np.ndarray, count: int) -> None:
    """`signed_log1p` of the first `count` values, but anything for NaN."""
    factor, negatives = 1 / knee, 0
    for i in range(count):
        out[i] = _log(min(abs(values[i]) * factor + 1, 1e38))
        negatives += values[i] < 0
    for i in range(count if negatives else 0):
        out[i] = -_log(1 + out[i]) if values[i] < 0 else out[i]


def signed_log1p(values: np.ndarray, knee: float) -> np.ndarray:
    """log1p(|x| / knee), with the sign of x. Refunds and other negatives take log1p twice."""
    values, out = np.ascontiguousarray(values, np.float64), np.empty(len(values))
    _signed_log1p(values, float(knee), out)
    return np.where(np.isnan(values), np.nan, out)


@kernel("out")
def _signed_log1p(values: np.ndarray, knee: float, out: np.ndarray) -> None:
    _take_logs(values, knee, out, len(values))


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
            if knee:
                _take_logs(values, knee, scores, count)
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
