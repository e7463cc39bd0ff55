"""Rows and centres in bytes, or in float32, with a bound on what the rounding lost."""

from typing import NamedTuple

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.strips import STRIP, least, load_strip, rounded
from streamcluster.kernels.tiles import padded_for_quads
from streamcluster.kernels.vectors import absolute, at, fma, full_like, if_less, store, total

# The facts kept of a coded vector, which is its step times its codes.
STEP, LENGTH, ERROR, SUM = range(4)
_LONGEST = 1e18  # beyond it, products overflow float32
_VOTERS = 63  # centres whose median is the shift: the shorter the vectors, the finer their codes
ROUNDING = 2.0**-20  # covers the few float32 operations that make a score of a product


class Strips(NamedTuple):
    """Centres, coded and transposed, cell after cell. Each cell is padded to whole strips."""

    centers: np.ndarray  # (k, d rounded up to a multiple of 4), for exact distances
    shift: np.ndarray  # (d,) float64, subtracted from rows and centres,
    unit: float  # which are then multiplied by this
    words: np.ndarray  # (strips, words, STRIP): int32 of four unsigned bytes, or float32
    facts: np.ndarray  # (strips, 4, STRIP) float32: -2 steps, length, error, least squared length
    numbers: np.ndarray  # (strips * STRIP,) int32: the centre in each slot, or -1
    starts: np.ndarray  # (cells + 1,) the first strip of each cell


def lay_out(
    centers: np.ndarray, cells: np.ndarray, n_cells: int, in_bytes: bool, d: int | None = None
) -> Strips:
    """`cells` has the cell of each centre. Centres that are padded already come with their `d`."""
    padded, d = padded_for_quads(centers) if d is None else centers, d or centers.shape[1]
    voters = centers[scattered(len(centers), _VOTERS), :d].astype(np.float64)
    shift = np.sort(voters, axis=0)[len(voters) // 2]
    unit = 2.0 ** -int(np.frexp(np.sort(np.abs(voters - shift).max(axis=1))[len(voters) // 2])[1])
    starts = np.r_[0, np.cumsum(-(-np.bincount(cells, minlength=n_cells) // STRIP))]
    words = np.zeros((starts[-1], -(-d // 4) if in_bytes else d, STRIP), "i4" if in_bytes else "f4")
    facts = np.zeros((starts[-1], 4, STRIP), np.float32)
    facts[:, 3] = np.inf
    numbers = np.full(starts[-1] * STRIP, -1, np.int32)
    codes = code_space(1, d, in_bytes)
    _lay_out(
        padded,
        shift,
        unit,
        cells,
        STRIP * starts,
        codes,
        codes.view(words.dtype),
        words,
        facts,
        numbers,
    )
    return Strips(padded, shift, unit, words, facts, numbers, starts)


def code_space(n: int, d: int, in_bytes: bool) -> np.ndarray:
    return np.empty((n, d + -d % STRIP), np.int8 if in_bytes else np.float32)


@kernel("slots", "codes", "words", "facts", "numbers")
def _lay_out(
    centers: np.ndarray,
    shift: np.ndarray,
    unit: float,
    cells: np.ndarray,
    slots: np.ndarray,
    codes: np.ndarray,
    code_words: np.ndarray,
    words: np.ndarray,
    facts: np.ndarray,
    numbers: np.ndarray,
) -> None:
    values, own = np.zeros(codes.shape[1], np.float32), np.empty((1, 4), np.float32)
    signs = codes.reshape(-1).view(np.uint8)
    for j in range(len(centers)):
        slot = slots[cells[j]]
        slots[cells[j]] += 1
        strip, lane = slot // STRIP, slot % STRIP
        square = encode(centers, j * centers.shape[1], shift, unit, values, codes, own, 0)
        for f in range(len(signs) * (codes.itemsize == 1)):
            signs[f] ^= np.uint8(128)
        for f in range(words.shape[1]):
            words[strip, f, lane] = code_words[0, f]
        facts[strip, STEP, lane], facts[strip, LENGTH, lane] = -2 * own[0, STEP], own[0, LENGTH]
        facts[strip, ERROR, lane] = own[0, ERROR]
        facts[strip, 3, lane], numbers[slot] = square * (1 - square_slack(len(shift))), j


@inline
def square_slack(d: int) -> float:
    """The relative error of a squared length, and of a score's rounding beside it."""
    return ROUNDING + d / STRIP * 2.0**-23


@inline
def encode(
    X: np.ndarray,
    row: int,
    shift: np.ndarray,
    unit: float,
    values: np.ndarray,
    codes: np.ndarray,
    facts: np.ndarray,
    i: int,
) -> float:
    """Overwrite `codes[i]` and `facts[i]` from the row at a flat offset; return its squared length.

    `values` is scratch space whose padding is zero. A vector that is too long has the length NaN.
    """
    d, padded = len(shift), len(values)
    for f in range(d):
        values[np.uintp(f)] = (at(X, row + f) - at(shift, f)) * unit
    zero = squares = errors = sums = lowest = full_like(load_strip(values, 0), 0)
    for f in range(0, padded, STRIP):
        x = load_strip(values, f)
        squares, size = fma(x, x, squares), zero - absolute(x)
        lowest = if_less(size, lowest, size, lowest)
    square, step = total(squares), np.float32(1)
    length = np.sqrt(square) + 1e-15 if square < _LONGEST**2 else np.nan
    if codes.itemsize == 1:
        step = np.float32(1e-20 - least(lowest) / 127)
        for f in range(0, padded, STRIP):
            x = load_strip(values, f)
            code = rounded(x * full_like(x, 1 / step))
            store(codes, i * padded + f, code)
            error = x - code * full_like(x, step)
            errors, sums = fma(error, error, errors), sums + code
    else:
        for f in range(padded):
            codes[i, f] = values[f]
    # Only float32 codes have rounded products.
    lost = 1.001 * np.sqrt(total(errors)) + length * (
        ROUNDING + d * 2.0**-25 * (codes.itemsize > 1)
    )
    facts[i, STEP], facts[i, LENGTH], facts[i, ERROR] = step, 1.001 * (length + lost), lost
    facts[i, SUM] = total(sums)
    return square
