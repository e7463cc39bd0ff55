"""The nearest-centre search, fused with the partial sums of a Lloyd step."""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.kernels.coarse import coarse_bound, coarse_six, round_tile
from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import (
    BLOCK,
    Panel,
    aligned,
    build_tile,
    locate_rows,
    longest_within,
    rounding_bound,
    score_six,
    squared_distance,
)
from streamcluster.kernels.vectors import (
    at,
    broadcast,
    fma,
    full_like,
    if_less,
    lanes,
    load,
    load_quad,
    load_tail,
    prefetch,
    quad,
    store,
    tag,
    tag_of,
    total,
)

# A cluster's row of sums starts with d weighted differences from its centre and ends in these.
COUNT, MASS, COST = -8, -7, -4

VERY_WIDE = 1 << 16  # columns, as of a whole field: tiles of them would take 64 MB and more
_NOTHING = np.empty(0)
_NO_SUMS = np.empty((0, 0))
_ALL_ROWS = np.empty(0, np.int64)


class Nearest(NamedTuple):
    """What a search found; parts that were not asked for are empty."""

    labels: np.ndarray  # (n,) int32: the true nearest centre, the lowest among equals
    first: np.ndarray  # (n,) squared distance to it, exact in float64
    second: np.ndarray  # (n,) squared distance to the true second nearest, likewise
    ties: int  # rows that are equally near two centres


def nearest(
    X: np.ndarray,
    panel: Panel | np.ndarray,
    weights: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    distances: int = 0,
    sums: np.ndarray = _NO_SUMS,
    bound: bool = False,
) -> Nearest:
    """Search for the rows of X (C-contiguous, finite, of the panel's dtype), or for `rows` of it.

    `distances` is how many to return a row: 0, 1 or 2. `weights` has one float64 a searched row.
    Rows are added to `sums`, (k, padded d + 8) float64, unless that is empty.
    With `bound`, `second` is only a lower bound. That is quicker, but it varies with the processor
    and the chunking, so it may decide nothing but speed.

    For `VERY_WIDE` rows, `panel` may be just the centres, padded to quads.
    """
    n = len(X) if rows is None else len(rows)
    labels, ties = np.empty(n, np.int32), np.zeros(1, np.int64)
    first, second = (np.empty(n) if distances > rank else _NOTHING for rank in (0, 1))
    weights, rows = _NOTHING if weights is None else weights, _ALL_ROWS if rows is None else rows
    results = labels, first, second, sums, ties
    if isinstance(panel, np.ndarray):
        if panel.shape[1] != X.shape[1] + -X.shape[1] % 4:
            raise TypeError(f"centres were padded to {panel.shape[1]} columns")
        _search_directly(X, rows, weights, panel, *results)
    else:
        _check_panel(X, panel)
        _search(X, rows, weights, *panel, *results, distances > 1 and not bound)
    return Nearest(labels, first, second, int(ties[0]))


def label_unchecked(X: np.ndarray, panel: Panel, labels: np.ndarray) -> float:
    """Overwrite `labels` for rows that may not be finite.

    Returns their squared lengths from the panel's shift, summed: finite only if all values are.
    """
    _check_panel(X, panel)
    unwanted = _NOTHING, _NOTHING, _NO_SUMS, np.zeros(1, np.int64)
    return _search(X, _ALL_ROWS, _NOTHING, *panel, labels, *unwanted, False)


def _check_panel(X: np.ndarray, panel: Panel) -> None:
    if X.shape[1] != len(panel.shift) or X.dtype != panel.shift.dtype:
        raise TypeError(f"centres were packed for {len(panel.shift)} {panel.shift.dtype} columns")


@inline
def _ordered(a: Any, b: Any) -> Any:
    return if_less(a, b, a, b), if_less(b, a, a, b)


@inline
def _lowest_two(one: Any, other: Any) -> Any:
    """Of two ordered pairs."""
    best, loser = _ordered(one[0], other[0])
    return best, _ordered(loser, _ordered(one[1], other[1])[0])[0]


@inline
def _lowest_three(one: Any, other: Any, third: Any) -> Any:
    """Of two ordered pairs, and a `third` that two of their values are known not to exceed."""
    best, loser = _ordered(one[0], other[0])
    runner, rest = _ordered(loser, _ordered(one[1], other[1])[0])
    return (best, runner), _ordered(rest, third)[0]


@inline
def _rank_three(scores: Any, j: int, t: int, ranks: Any) -> Any:
    """Enter a block's scores among a tile's three lowest, and return the block's own lowest."""
    (a, b, c, e, g, h), (bests, seconds, thirds, winners, runners) = scores, ranks
    pair, third = _ordered(tag(a, 0), tag(b, 1)), load(thirds, t)
    two, third = _lowest_three(pair, _ordered(tag(c, 2), tag(e, 3)), third)
    two, third = _lowest_three(two, _ordered(tag(g, 4), tag(h, 5)), third)
    before = load(bests, t), load(seconds, t)
    (best, runner), third = _lowest_three(two, before, third)
    here, winner, other = full_like(a, j), load(winners, t), load(runners, t)
    follower = if_less(best, before[0], if_less(two[1], before[0], here, winner), here)
    zero = full_like(a, 0)
    store(runners, t, other + if_less(runner, before[1], follower - other, zero))
    store(winners, t, winner + if_less(best, before[0], here - winner, zero))
    store(bests, t, best)
    store(seconds, t, runner)
    store(thirds, t, third)
    return two[0]


@inline
def _settle(
    X: np.ndarray, row: int, centers: np.ndarray, lows: np.ndarray, group: int, limit: float
) -> tuple[int, float, float, int]:
    """Search by direct differences, for a row whose scores are too close to call.

    Blocks whose lowest score, `lows[block * group]`, is above the limit cannot win.
    """
    label, best, second, tried = 0, np.inf, np.inf, 0
    for start in range(0, len(centers), BLOCK):
        if limit < np.inf and at(lows, start // BLOCK * group) > limit:
            continue
        tried += BLOCK
        for j in range(start, min(start + BLOCK, len(centers))):
            distance = squared_distance(X, row, centers, j)
            if distance < best:
                label, best, second = j, distance, best
            elif distance < second:
                second = distance
    return label, best, second, tried


@inline
def add_row(
    X: np.ndarray, row: int, weight: float, centers: np.ndarray, j: int, sums: np.ndarray
) -> None:
    d, padded = X.shape[1], centers.shape[1]
    center, place, f = j * padded, j * (padded + 8), 0
    scale = quad(weight, weight, weight, weight)
    even = odd = quad(0.0, 0.0, 0.0, 0.0)
    while f + 8 <= d:
        a = load_quad(X, row + f) - load_quad(centers, center + f)
        b = load_quad(X, row + f + 4) - load_quad(centers, center + f + 4)
        store(sums, place + f, fma(a, scale, load_quad(sums, place + f)))
        store(sums, place + f + 4, fma(b, scale, load_quad(sums, place + f + 4)))
        even, odd, f = fma(a, a, even), fma(b, b, odd), f + 8
    while f < d:
        a = load_tail(X, row + f, d - f) - load_quad(centers, center + f)
        store(sums, place + f, fma(a, scale, load_quad(sums, place + f)))
        even, f = fma(a, a, even), f + 4
    place += padded
    store(sums, place, load_quad(sums, place) + quad(1.0, weight, 0.0, 0.0))
    store(sums, place + 4, fma(even + odd, scale, load_quad(sums, place + 4)))


@inline
def total_costs(sums: np.ndarray, first: int, last: int) -> None:
    """`add_row` gathers a cluster's cost in four lanes."""
    for j in range(first, last):
        place = (j + 1) * sums.shape[1] + COST
        store(sums, place, quad(total(load_quad(sums, place)), 0.0, 0.0, 0.0))


@kernel("labels", "first", "second", "sums", "ties")
def _search_directly(
    X: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    labels: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    sums: np.ndarray,
    ties: np.ndarray,
) -> None:
    for i in range(len(labels)):
        row = (rows[i] if len(rows) else i) * X.shape[1]
        labels[i], distance, other, _ = _settle(X, row, centers, weights, 0, np.inf)
        ties[0] += distance == other
        if len(first):
            first[i] = distance
        if len(second):
            second[i] = other
        if len(sums):
            add_row(X, row, weights[i] if len(weights) else 1.0, centers, labels[i], sums)
    total_costs(sums, 0, len(sums))


@kernel("labels", "first", "second", "sums", "ties")
def _search(
    X: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    shift: np.ndarray,
    factors: np.ndarray,
    norms: np.ndarray,
    pairs: np.ndarray,
    steps: np.ndarray,
    longest: float,
    labels: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    sums: np.ndarray,
    ties: np.ndarray,
    exact: bool,
) -> float:
    """Fill the parts of `Nearest` that are not empty.

    For an `exact` second, the runner-up must be as clear of the third as the winner is of it.
    """
    n, k, d, width = len(labels), len(centers), X.shape[1], lanes(X)
    blocks = len(factors)
    # Several tiles meet each block of centres, so that many centres need not stay in the cache.
    group = width * (4 if k > 256 else max(4, min(16, 16384 // (width * d * X.itemsize))))
    stride = 0 if len(rows) else (width + blocks - 1) // blocks
    narrowing = d >= 16 or exact  # else ties are too rare to pay for noting block minima
    overflow = not longest < (1e30 if X.itemsize == 4 else 1e300)
    tiles, lows = aligned(group * d, X), aligned(group * blocks if narrowing else group, X)
    lengths, bests = aligned(group, X), aligned(group, X)
    seconds, winners = aligned(group, X), aligned(group, X)
    thirds, runners = aligned(group, X), aligned(group, X)
    ranks = bests, seconds, thirds, winners, runners
    all_lengths = zero = full_like(broadcast(shift, 0), 0)
    coarse, wasted = len(pairs) > 0 and not overflow, 0
    rounded, row_steps = aligned(group * pairs.shape[1] * coarse, labels), aligned(group, X)
    offsets, found = np.empty(group, np.intp), np.empty(group, np.int32)
    for start in range(0, n, group):
        count = min(group, n - start)
        locate_rows(rows, start, count, d, offsets)
        for t in range(0, count, width):
            length = build_tile(X, offsets, t, shift, tiles, True)
            store(lengths, t, length)
            all_lengths = all_lengths + length
            if coarse:
                store(row_steps, t, round_tile(tiles, t, d, length, rounded))
            store(bests, t, full_like(length, np.inf))
            store(seconds, t, full_like(length, np.inf))
            store(winners, t, full_like(length, 0))
            if exact:
                store(thirds, t, full_like(length, np.inf))
                store(runners, t, full_like(length, 0))

        ahead = (start + group) * d
        for j in range(0, k, BLOCK):
            for t in range(0, count, width):
                if coarse:
                    a, b, c, e, g, h = coarse_six(
                        rounded, t, row_steps, pairs, steps, norms, j, X, ahead, stride
                    )
                else:
                    a, b, c, e, g, h = score_six(
                        tiles, t, factors, norms, j, X, ahead, stride, True
                    )
                ahead += d * stride if ahead < (start + 2 * group) * d else 0
                if exact:
                    low = _rank_three((a, b, c, e, g, h), j, t, ranks)
                    store(lows, j // BLOCK * group + t, low)
                    continue
                two = _lowest_two(_ordered(tag(a, 0), tag(b, 1)), _ordered(tag(c, 2), tag(e, 3)))
                two = _lowest_two(two, _ordered(tag(g, 4), tag(h, 5)))
                store(lows, j // BLOCK * narrowing * group + t, two[0])
                before = load(bests, t)
                best, runner = _lowest_two(two, (before, load(seconds, t)))
                # As a sum: a plain choice becomes a masked store, which is slow on AMD.
                block = load(winners, t)
                store(winners, t, block + if_less(best, before, full_like(a, j) - block, zero))
                store(bests, t, best)
                store(seconds, t, runner)

        doubts = zero
        for t in range(0, count, width):
            length, best, runner = load(lengths, t), load(bests, t), load(seconds, t)
            center = longest_within(length, runner + length, longest)
            error = rounding_bound(length, center, X)
            if coarse:
                error = error + coarse_bound(load(row_steps, t), center, d)
            limit, label = best + error + error, full_like(best, -1)
            if not overflow:
                label = if_less(limit, runner, load(winners, t) + tag_of(best), label)
            if exact:
                limit = runner + error + error
                label = if_less(limit, load(thirds, t), label, full_like(best, -1))
                store(runners, t, load(runners, t) + tag_of(runner))
            doubts = doubts + if_less(label, zero, label, zero)
            store(found, t, label)
            store(bests, t, limit)
            store(seconds, t, runner + length - error)
        if exact:
            for r in range(count):
                j, other = int(at(runners, r)), np.inf
                if at(found, r) >= 0 and j < k:
                    other = squared_distance(X, at(offsets, r), centers, j)
                second[np.uintp(start + r)] = other
        elif len(second):
            for r in range(count):
                second[np.uintp(start + r)] = at(seconds, r)
        if total(doubts) < 0:
            for r in range(count):
                if at(found, r) < 0:
                    bar = np.float64(at(bests, r)) if narrowing and not overflow else np.inf
                    j, distance, other, tried = _settle(
                        X, at(offsets, r), centers, lows[r:], group, bar
                    )
                    found[r], wasted = j, wasted + tried
                    if len(second):
                        second[start + r] = other
                    ties[0] += distance == other

        # A direct distance costs what 16 bits save on some twenty scores.
        coarse = coarse and wasted * 20 < (start + 4 * group) * k
        for r in range(count):
            labels[np.uintp(start + r)] = at(found, r)
        for r in range(start + group, min(start + 2 * group, len(rows))):
            for f in range(0, d, 64 // X.itemsize):
                prefetch(X, at(rows, r) * d + f)
        if len(first):
            for r in range(count):
                distance = squared_distance(X, at(offsets, r), centers, at(found, r))
                first[np.uintp(start + r)] = distance
        if len(sums):
            for r in range(count):
                weight = at(weights, start + r) if len(weights) else 1.0
                add_row(X, at(offsets, r), weight, centers, at(found, r), sums)

    total_costs(sums, 0, len(sums))
    return total(all_lengths)
