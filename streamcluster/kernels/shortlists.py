"""The few nearest of many centres, or of those in some cells.

A first look at coded rows and centres gives each pair a score with an error bound. A row's
*shortlist* holds the centres that may still be among its nearest, and direct differences in
float64 decide among those. So the coding changes the speed, never the result.
"""

from typing import Any, NamedTuple

import numpy as np

from streamcluster.kernels.codes import (
    ERROR,
    LENGTH,
    STEP,
    SUM,
    Strips,
    code_space,
    encode,
    square_slack,
)
from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.strips import (
    STRIP,
    add_word_products,
    as_floats,
    least,
    load_strip,
    lowest_bit,
    not_above,
)
from streamcluster.kernels.tiles import locate_rows, squared_distance
from streamcluster.kernels.vectors import at, fma, full_like, if_less, prefetch, store

_CODED_BYTES = 512 << 10  # of rows that meet the centres together: half of a second-level cache
_SPARE = 14  # places on a shortlist beyond those wanted; when it fills up, it is decided early
_NO_PROBES, _ALL_ROWS = np.empty((0, 0), np.uint16), np.empty(0, np.int64)


class Shortlist(NamedTuple):
    labels: np.ndarray  # (n, few) int32, nearest first, and the lowest among equals
    squares: np.ndarray  # (n, few) float64
    measured: int  # direct differences, which tell how well the coding suits the data
    ties: int  # above 0 if some row is equally near its two nearest


def shortlist(
    X: np.ndarray,
    rows: np.ndarray | None,
    strips: Strips,
    few: int,
    distances: bool,
    probes: np.ndarray | None = None,
) -> Shortlist:
    """The `few` nearest centres of the rows of X, or of its `rows`.

    With (n, p) `probes`, a row meets only the centres of those cells, and -1 at infinity makes up
    for any that these lack. Without `distances`, the squares and the order may be wrong.
    """
    n, d, in_bytes = len(X if rows is None else rows), X.shape[1], strips.words.dtype == np.int32
    labels, squares = np.full((n, few), -1, np.int32), np.full((n, few), np.inf)
    # Each cell gets only a share of the rows, so probing needs more of them at a time.
    group = min(384 if probes is None else 4096, _CODED_BYTES // (d if in_bytes else 4 * d))
    codes, counters = code_space(max(1, min(n, max(96, group))), d, in_bytes), np.zeros(2, np.int64)
    rows, probes = _ALL_ROWS if rows is None else rows, _NO_PROBES if probes is None else probes
    coded = codes.view(strips.words.dtype)
    _search(X, rows, probes, *strips, distances, codes, coded, labels, squares, counters)
    return Shortlist(labels, squares, *counters.tolist())


@inline
def _decide(
    X: np.ndarray, row: int, centers: np.ndarray, lists: Any, r: int, found: Any, i: int
) -> None:
    """Measure the centres on a shortlist, enter them in row i of `found`, and empty the list."""
    (listed, _, counts, _), (labels, squares, counters) = lists, found
    few = labels.shape[1]
    for place in range(r * listed.shape[1], r * listed.shape[1] + at(counts, r)):
        j, rank = at(listed, place), few
        square = squared_distance(X, row, centers, j)
        counters[1] += square == squares[i, 0]
        while rank and (
            square < squares[i, rank - 1]
            or (square == squares[i, rank - 1] and j < labels[i, rank - 1])
        ):
            rank -= 1
            if rank + 1 < few:
                labels[i, rank + 1], squares[i, rank + 1] = labels[i, rank], squares[i, rank]
        if rank < few:
            labels[i, rank], squares[i, rank] = j, square
    counters[0] += counts[r]
    counts[r] = 0


@inline
def _prune(lists: Any, r: int) -> None:
    """Drop from a shortlist what lies beyond the row's limit, and put the likeliest first."""
    listed, lows, counts, limits = lists
    kept = best = np.uintp(0)
    for place in range(np.uintp(counts[r])):
        listed[r, kept], lows[r, kept] = listed[r, place], lows[r, place]
        best = kept if lows[r, kept] < lows[r, best] else best
        kept += np.uintp(not lows[r, kept] > at(limits, r))
    if best < kept:
        listed[r, 0], listed[r, best] = listed[r, best], listed[r, 0]
        lows[r, 0], lows[r, best] = lows[r, best], lows[r, 0]
    counts[r] = kept


@inline
def _tighten(high: Any, highs: np.ndarray, limits: np.ndarray, r: int) -> None:
    """Keep the `few` lowest of the most that a row's scores can be. The last is its limit."""
    few, endless = highs.shape[1], full_like(high, np.inf)
    high = if_less(high, endless, high, endless)
    for _ in range(few):  # equals count once, which errs on the safe side
        lowest, rank = least(high), few - 1
        if not lowest < at(limits, r):
            break
        high = if_less(full_like(high, lowest), high, high, endless)
        while rank and lowest < at(highs, r * few + rank - 1):
            highs[r, rank], rank = highs[r, rank - 1], rank - 1
        highs[r, rank] = lowest
        limits[r] = highs[r, few - 1]


@inline
def _bounds(products: Any, own: np.ndarray, r: int, facts: np.ndarray, strip: int) -> Any:
    """The least that row r's scores can be, and their error bounds."""
    place, scores = strip * 4 * STRIP, as_floats(products)
    error = fma(
        full_like(scores, at(own, 4 * r + ERROR)),
        load_strip(facts, place + LENGTH * STRIP),
        full_like(scores, at(own, 4 * r + LENGTH)) * load_strip(facts, place + ERROR * STRIP),
    )
    scores = fma(
        scores * full_like(scores, at(own, 4 * r + STEP)),
        load_strip(facts, place + STEP * STRIP),
        load_strip(facts, place + 3 * STRIP),
    )
    return fma(error, full_like(error, -2), scores), error


@inline
def _products(words: np.ndarray, strip: int, coded: np.ndarray, own: np.ndarray, rows: Any) -> Any:
    """Of six coded rows with a strip of centres."""
    count, stride, like = words.shape[1], coded.shape[1], load_strip(words, 0)
    p, q, r, s, t, u = rows
    # The centres' bytes are 128 above their codes.
    a = full_like(like, -128 * at(own, 4 * p + SUM))
    b = full_like(like, -128 * at(own, 4 * q + SUM))
    c = full_like(like, -128 * at(own, 4 * r + SUM))
    e = full_like(like, -128 * at(own, 4 * s + SUM))
    g = full_like(like, -128 * at(own, 4 * t + SUM))
    h = full_like(like, -128 * at(own, 4 * u + SUM))
    for f in range(count):
        lanes = load_strip(words, (strip * count + f) * STRIP)
        a = add_word_products(lanes, at(coded, p * stride + f), a)
        b = add_word_products(lanes, at(coded, q * stride + f), b)
        c = add_word_products(lanes, at(coded, r * stride + f), c)
        e = add_word_products(lanes, at(coded, s * stride + f), e)
        g = add_word_products(lanes, at(coded, t * stride + f), g)
        h = add_word_products(lanes, at(coded, u * stride + f), h)
    return a, b, c, e, g, h


@inline
def _within(
    products: Any, own: np.ndarray, r: int, facts: np.ndarray, strip: int, limits: np.ndarray
) -> int:
    low = _bounds(products, own, r, facts, strip)[0]
    return not_above(low, full_like(low, at(limits, r))) != 0


@inline
def _group_by_cell(
    probes: np.ndarray, start: int, count: int, ends: np.ndarray, members: np.ndarray
) -> None:
    """A counting sort of rows by probed cell. Nearest cells go first, which tightens the limits."""
    cells, p = len(ends) // 2, probes.shape[1]
    for visit in range(len(ends)):
        ends[visit] = 0
    for r in range(count):
        for rank in range(p):
            ends[np.uintp(at(probes, (start + r) * p + rank) + cells * (rank > 0))] += 1
    before = 0
    for visit in range(len(ends)):
        ends[visit], before = before, before + ends[visit]
    for r in range(count):
        for rank in range(p):
            place = np.uintp(at(probes, (start + r) * p + rank) + cells * (rank > 0))
            members[np.uintp(ends[place])] = r
            ends[place] += 1


@kernel("codes", "labels", "squares", "counters")
def _search(
    X: np.ndarray,
    rows: np.ndarray,
    probes: np.ndarray,
    centers: np.ndarray,
    shift: np.ndarray,
    unit: float,
    words: np.ndarray,
    facts: np.ndarray,
    numbers: np.ndarray,
    starts: np.ndarray,
    distances: bool,
    codes: np.ndarray,
    coded: np.ndarray,
    labels: np.ndarray,
    squares: np.ndarray,
    counters: np.ndarray,
) -> None:
    (n, few), d, group, cells = labels.shape, X.shape[1], len(codes), len(starts) - 1
    values, own = np.zeros(codes.shape[1], np.float32), np.empty((group, 4), np.float32)
    listed, offsets = np.empty((group, 3 * few + _SPARE), np.int32), np.empty(group, np.intp)
    lows, counts = np.empty(listed.shape, np.float32), np.empty(group, np.intp)
    highs, limits = np.empty((group, few), np.float32), np.empty(group, np.float32)
    lists, found = (listed, lows, counts, limits), (labels, squares, counters)
    members = np.arange(group * max(1, probes.shape[1]))
    ends = np.empty(2 * cells if len(probes) else 1, np.intp)
    held, bounds = np.empty(6 * STRIP, words.dtype), np.empty(2 * STRIP, np.float32)
    slack = np.float32(2.1 * square_slack(d))
    for start in range(0, n, group):
        count = min(group, n - start)
        locate_rows(rows, start, count, d, offsets)
        for r in range(count):
            for f in range(0, d, 64 // X.itemsize):
                prefetch(X, at(offsets, min(r + 3, count - 1)) + f)
            encode(X, at(offsets, r), shift, unit, values, codes, own, r)
            counts[r], limits[r] = 0, np.inf
            for rank in range(few):
                highs[r, rank] = np.inf
        ends[0] = count
        if len(probes):
            _group_by_cell(probes, start, count, ends, members)

        for visit in range(len(ends)):
            first, last = ends[visit - 1] if visit else 0, ends[visit] - 1
            cell = visit % cells
            for strip in range(starts[cell], starts[cell + 1 if len(probes) else cells]):
                for m in range(first, last + 1, 6):
                    six = (
                        at(members, m),
                        at(members, min(m + 1, last)),
                        at(members, min(m + 2, last)),
                        at(members, min(m + 3, last)),
                        at(members, min(m + 4, last)),
                        at(members, min(m + 5, last)),
                    )
                    a, b, c, e, g, h = _products(words, strip, coded, own, six)
                    hopeful = (
                        _within(a, own, six[0], facts, strip, limits)
                        | _within(b, own, six[1], facts, strip, limits) << 1
                        | _within(c, own, six[2], facts, strip, limits) << 2
                        | _within(e, own, six[3], facts, strip, limits) << 3
                        | _within(g, own, six[4], facts, strip, limits) << 4
                        | _within(h, own, six[5], facts, strip, limits) << 5
                    ) & ((2 << min(5, last - m)) - 1)
                    if not hopeful:
                        continue
                    store(held, 0, a)
                    store(held, STRIP, b)
                    store(held, 2 * STRIP, c)
                    store(held, 3 * STRIP, e)
                    store(held, 4 * STRIP, g)
                    store(held, 5 * STRIP, h)
                    while hopeful:
                        which = lowest_bit(hopeful)
                        r, hopeful = at(members, m + which), hopeful & (hopeful - 1)
                        low, error = _bounds(load_strip(held, which * STRIP), own, r, facts, strip)
                        length = load_strip(facts, (strip * 4 + LENGTH) * STRIP)
                        high = fma(
                            length * length,
                            full_like(low, slack),
                            fma(error, full_like(low, 4), low),
                        )
                        _tighten(high, highs, limits, r)
                        store(bounds, 0, low)
                        lanes = not_above(low, full_like(low, at(limits, r)))
                        while lanes:
                            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                            if at(counts, r) == listed.shape[1]:
                                _prune(lists, r)
                                if counts[r] + 2 > listed.shape[1]:
                                    _decide(X, at(offsets, r), centers, lists, r, found, start + r)
                            size, j = np.uintp(at(counts, r)), at(numbers, strip * STRIP + lane)
                            listed[r, size], lows[r, size] = j, at(bounds, lane)
                            counts[r] += j >= 0

        for r in range(count):
            _prune(lists, r)
            if counts[r] == few and not distances and labels[start + r, 0] < 0:
                for rank in range(few):
                    labels[start + r, rank] = listed[r, rank]
                counts[r] = 0
        for r in range(count):
            if r + 2 < count and counts[r + 2]:
                for f in range(0, d, 64 // X.itemsize):
                    prefetch(X, at(offsets, r + 2) + f)
                for place in range(counts[r + 2]):
                    for f in range(0, d, 64 // centers.itemsize):
                        prefetch(centers, listed[r + 2, place] * centers.shape[1] + f)
            _decide(X, at(offsets, r), centers, lists, r, found, start + r)
