"""The order of partitioned rows, by segment, distance and row number, and where to cut it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SAMPLES_A_RANGE = 64  # so that ranges differ in bytes by about an eighth


class Keys(NamedTuple):
    """`coarse` holds the segment above the distance as a float32, and so decides all but ties."""

    coarse: np.ndarray
    distances: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, segments: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> Keys:
        distances = np.where(np.isnan(distances), np.inf, distances)  # of rows left out
        with np.errstate(over="ignore"):
            bits = (distances.astype(np.float32) + np.float32(0)).view(np.int32)  # without -0
        ordered = (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)
        return cls(segments.astype(np.int64) << 32 | ordered, distances, rows)

    @property
    def segments(self) -> np.ndarray:
        return self.coarse >> 32

    def take(self, places: np.ndarray) -> Keys:
        return Keys._make(own[places] for own in self)

    def order(self) -> np.ndarray:
        """As `lexsort`, which is several times slower than sorting one word."""
        order = self.coarse.argsort()
        equal = np.diff(self.coarse[order]) == 0
        tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        if equal.any():
            order[tied] = order[tied][np.lexsort(self.take(order[tied])[::-1])]
        return order

    def count_up_to(self, keys: Keys) -> np.ndarray:
        """For each of `keys`, how many of these, which are in order, do not exceed it."""
        counts = np.searchsorted(self.coarse, keys.coarse, "right")
        tied = np.flatnonzero((counts > 0) & (np.append(0, self.coarse)[counts] == keys.coarse))
        if len(tied):
            both = joined([self, keys.take(tied)])
            order = np.lexsort(both[::-1])  # stable, so that a cut precedes its equal
            is_cut = order < len(self.rows)
            counts[tied[order[~is_cut] - len(self.rows)]] = is_cut.cumsum()[~is_cut]
        return counts


def joined(parts: list[Keys]) -> Keys:
    return Keys._make(map(np.concatenate, zip(*parts, strict=True)))


def _row_bytes(table: pa.Table) -> np.ndarray:
    """Texts and lists count by their lengths, as the long ones may all be in one segment."""
    sizes = np.zeros(len(table))
    for column in table.columns:
        kind, shares = column.type, np.ones(1)
        if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            shares = pc.binary_length(column).fill_null(0).to_numpy() + 4.0
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
            shares = pc.list_value_length(column).fill_null(0).to_numpy() + 1.0
        sizes += shares * (column.nbytes / len(table) / shares.mean())
    return sizes


def sampled(table: pa.Table, range_bytes: int, seed: int) -> np.ndarray:
    """Places of rows, each drawn in proportion to its bytes."""
    ends = _row_bytes(table).cumsum() * (SAMPLES_A_RANGE / range_bytes)
    draws = np.arange(int(ends[-1]) + 1) + np.random.default_rng(seed).random(int(ends[-1]) + 1)
    return np.searchsorted(ends, draws[draws < ends[-1]])


def cuts_of(sample: Keys) -> Keys:
    """The first key of each range but the first. Only a large segment is cut inside."""
    sample = sample.take(sample.order())
    places = np.arange(SAMPLES_A_RANGE, len(sample.rows), SAMPLES_A_RANGE)
    cuts, segments = sample.take(places), sample.segments
    whole = places - np.searchsorted(segments, cuts.segments) < SAMPLES_A_RANGE // 2
    cuts.coarse[whole] = cuts.segments[whole] << 32  # below any distance
    return cuts
