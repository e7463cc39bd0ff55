"""Questions about the ids in written assignments, answered by an external sort.

Dense integers are spared it: each has its place in an array.

An id becomes a *key*: one word for an integer, which is exact, or else a 128-bit hash. Keys are
spread evenly, so that equal ranges of their first word make partitions of equal size.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamcluster.errors import raise_if_outage
from streamcluster.indexes.base import NOISE
from streamcluster.indexes.tiled import spans
from streamcluster.kernels.hashing import hash_strings
from streamcluster.sources.base import runs_within
from streamcluster.storage.location import Location
from streamcluster.storage.runs import IN_ASSIGNMENTS
from streamcluster.storage.scratch import Scratch, scratch_can_hold

_SORTED_BYTES = 8 << 20  # of keys that a thread sorts at once, which takes four times as much
_DISKLESS_BYTES = 96 << 20  # of keys that are kept at once where no disk has room for all
_THREADS = 2  # each holds a part of the assignments
_ABSENT = 2**32 - 1  # in place of a segment, and above them all
_NOISE = _ABSENT - 1  # likewise
_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two integers have the same product

# Integer ids need no sorting if an array with a place for each value is small and not too empty.
_MOST_PLACES, _PLACES_A_ROW = _DISKLESS_BYTES // 2, 16

Moves = dict[tuple[int, ...], int]  # ids, by their earlier and present segment
Reader = Callable[[Location], np.ndarray]  # from a file to rows of words: a key, then any segments


def _files(run: Location) -> list[Location]:
    folder = run / "assignments"
    return [folder / name for name in folder.files() if IN_ASSIGNMENTS.fullmatch(name)]


def opened(file: Location) -> pq.ParquetFile:
    """Not through Arrow's datasets, whose many threads each keep memory of their own."""
    return pq.ParquetFile(
        file.path, pre_buffer=False, filesystem=None if file.is_local else file.fs
    )


def _columns(file: Location, *others: str) -> pa.Table:
    """The id, and others."""
    with opened(file) as parquet:
        return parquet.read([parquet.schema_arrow.names[0], *others], use_threads=False)


def _with_segments(file: Location, has_noise: bool) -> pa.Table:
    """The id, and the segment, which is `_ABSENT` for a row left out and `_NOISE` for noise."""
    _, partitioned, in_name = file.path.split("/")[-2].partition("segment=")
    names = ([] if partitioned else ["segment"]) + (["distance"] if has_noise else [])
    table = _columns(file, *names)
    given = np.full(len(table), int(in_name)) if partitioned else table["segment"].to_numpy()
    segments = given.astype(np.uint32)  # -1 becomes `_ABSENT`
    if has_noise:
        segments[(given < 0) & ~np.isnan(table["distance"].to_numpy())] = _NOISE
    return table.select([0]).append_column("segment", pa.array(segments))


def _n_rows(file: Location) -> int:
    with opened(file) as parquet:
        return parquet.metadata.num_rows


def _id_type(files: list[Location]) -> pa.DataType:
    with opened(files[0]) as parquet:
        return parquet.schema_arrow.types[0]


def count_clustered(run: Location, has_noise: bool) -> int | None:
    """The rows that were not left out; None if they or their ids cannot be read."""

    def count(file: Location) -> int:
        return int(np.count_nonzero(_with_segments(file, has_noise)[1].to_numpy() != _ABSENT))

    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            return sum(pool.map(count, _files(run))) or None
    except (pa.ArrowException, OSError, LookupError) as error:
        if not run.is_local:
            raise_if_outage(error, run)
        return None


def has_partitions(run: Location, summary: dict[str, Any]) -> bool:
    """Whether all that a partitioned run wrote is there, the rows left out included."""
    counted = len(_files(run)) == summary["partition_files"]
    return counted and count_clustered(run, bool(summary.get("n_noise"))) == summary["n_rows"]


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _as_text(ids: pa.Array) -> pa.Array:
    """So that an id reads the same in any type that can hold it."""
    if isinstance(ids, pa.ExtensionArray):
        ids = ids.storage
    if _is_text(ids.type) or pa.types.is_fixed_size_binary(ids.type):
        return ids
    if pa.types.is_nested(ids.type):
        return pa.array(map(repr, ids.to_pylist()), pa.large_string())
    if pa.types.is_floating(ids.type):  # Arrow writes large whole numbers with an exponent
        ids = ids.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(ids), ids), pc.less(pc.abs(ids), 2.0**63))
        digits = pc.if_else(whole, ids, 0).cast(pa.int64()).cast(pa.string())
        return pc.if_else(whole, digits, ids.cast(pa.string()))
    return ids.cast(pa.string())


def _keys(ids: pa.Array, words: int, mixed: bool, spare: int = 0) -> np.ndarray:
    """With `spare` words after each. `mixed` ids are to meet ids of another type."""
    out = np.empty((len(ids), words + spare), np.uint64)
    if words == 1:
        np.multiply(ids.to_numpy(), _SPREAD, out=out[:, 0], dtype=np.uint64, casting="unsafe")
    elif len(ids):
        text = _as_text(ids).cast(pa.large_binary())
        if mixed and not pa.types.is_integer(ids.type):
            # One missing id makes pandas write the others as floats.
            text = pc.replace_substring_regex(text, r"\.0+(Z?)$", r"\1")
        _, offsets, content = text.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
        hash_strings(np.frombuffer(content or b"", np.uint8), offsets, out)
    return out


def _with_ids(table: pa.Table) -> list[pa.Array]:
    """The columns, in the rows that have an id."""
    if table[0].null_count or pa.types.is_floating(table[0].type):
        table = table.filter(pc.invert(pc.is_null(table[0], nan_is_null=True)))
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def _distinct(rows: np.ndarray, words: int) -> np.ndarray:
    """One row for each key, in order, with the lowest of its segments."""
    order = None if rows.shape[1] == 1 else rows[:, 0].argsort()
    rows = np.sort(rows, axis=0) if order is None else rows.take(order, axis=0)
    repeats = np.flatnonzero(rows[1:, 0] == rows[:-1, 0]) + 1
    if words == 2 and (rows[repeats, 1] != rows[repeats - 1, 1]).any():  # half a hash is shared
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        repeats = repeats[rows[repeats, 1] == rows[repeats - 1, 1]]
    if not len(repeats):
        return rows
    first = np.ones(len(rows), bool)
    first[repeats] = False
    kept, places = rows.compress(first, axis=0), repeats - np.arange(1, len(repeats) + 1)
    for column in range(2 * words, 2 * rows.shape[1]):
        np.minimum.at(
            kept.view(np.uint32)[:, column], places, rows.view(np.uint32)[repeats, column]
        )
    return kept


def _by_partition(
    inputs: list[tuple[list[Location], Reader]],
    words: int,
    width: int,
    summary: Callable[[np.ndarray], Any],
) -> Iterator[Any]:
    """The `summary` of each partition's `_distinct` rows. Rows have `width` words."""
    files = [(file, read) for own, read in inputs for file in own]

    def write(scratch: Scratch, edges: np.ndarray, run: list[int]) -> np.ndarray:
        """Sort some files, and return where each partition of them starts, in bytes."""
        rows = _distinct(np.concatenate([files[i][1](files[i][0]) for i in run]), words)
        cuts = np.searchsorted(rows[:, 0] >> np.uint64(1), edges)
        start, _ = scratch.append(rows[cuts[0] : cuts[-1]].ravel())
        return start + 8 * width * (cuts - cuts[0])

    def merge(scratch: Scratch, starts: list[np.ndarray], i: int) -> Any:
        pieces = [scratch.read((own[i], own[i + 1] - own[i])) for own in starts]
        return summary(_distinct(np.concatenate(pieces).view(np.uint64).reshape(-1, width), words))

    with ThreadPoolExecutor(_THREADS) as pool:
        sizes = [8 * width * rows for rows in pool.map(_n_rows, (file for file, _ in files))]
        runs, nbytes = runs_within(sizes, _SORTED_BYTES), sum(sizes)
        small = nbytes <= _DISKLESS_BYTES
        rounds = 1 if small or scratch_can_hold(nbytes) else -(-nbytes // _DISKLESS_BYTES)
        each = -(-nbytes // (rounds * _SORTED_BYTES))  # partitions in a round
        for first in range(0, rounds * each, each or 1):
            edges = [2**63 * i // (rounds * each) for i in range(first, first + each + 1)]
            scratch = Scratch()
            starts = list(pool.map(partial(write, scratch, np.array(edges, np.uint64)), runs))
            yield from pool.map(partial(merge, scratch, starts), range(each))


def _dense_range(files: list[Location]) -> range | None:
    """That of integer ids, if it is short enough to give each value a place in an array."""
    ends, n_rows = [], 0
    for file in files:
        with opened(file) as parquet:
            kind, footer = parquet.schema_arrow.types[0], parquet.metadata
        if not pa.types.is_signed_integer(kind):
            return None
        for group in map(footer.row_group, range(footer.num_row_groups)):
            known = group.column(0).statistics
            if not (known and known.has_min_max):
                return None
            ends += [known.min, known.max]
        n_rows += footer.num_rows
    if not ends or max(ends) - min(ends) >= min(_MOST_PLACES, _PLACES_A_ROW * n_rows):
        return None
    return range(min(ends), max(ends) + 1)


def _places(ids: pa.Array, span: range) -> np.ndarray:
    return np.subtract(ids.to_numpy(), span.start, dtype=np.int64)


def id_problems(run: Location) -> dict[str, int]:
    """Rows without an id, and rows that repeat an earlier row's."""
    files = _files(run)
    words = 1 if pa.types.is_integer(_id_type(files)) else 2
    counts = {}  # of each file's rows, and of its ids

    def read(file: Location) -> pa.Array:
        (ids,) = _with_ids(table := _columns(file))
        counts[file.path] = len(table), len(ids)
        return ids

    if span := _dense_range(files):
        seen = np.zeros(len(span), bool)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda file: seen.put(_places(read(file), span), True), files))
        distinct = int(np.count_nonzero(seen))
    else:
        inputs: Any = [(files, lambda file: _keys(read(file), words, mixed=False))]
        distinct = sum(_by_partition(inputs, words, words, len))
    n_rows, given = map(sum, zip((0, 0), *counts.values(), strict=True))
    return {"missing_ids": n_rows - given, "duplicate_ids": given - distinct}


def migration(earlier: Location, run: Location, has_noise: bool = False) -> list[dict[str, Any]]:
    """Ids by their earlier and present segment; -1 is noise, and None absent or left out."""
    sides = [_files(earlier), _files(run)]
    moves = _moves_in_place(sides, has_noise) or _moves_by_sorting(sides, has_noise)
    shown = {_ABSENT: None, _NOISE: NOISE}
    return [
        {"from": shown.get(a, a), "to": shown.get(b, b), "rows": rows}
        for (a, b), rows in sorted(moves.items())
    ]


def _moves_in_place(sides: list[list[Location]], has_noise: bool) -> Moves | None:
    """For dense integer ids, with a byte for each on each side. None if that is too little."""
    if not (span := _dense_range([*sides[0], *sides[1]])):
        return None
    named = np.r_[:254, _NOISE, _ABSENT]  # by their lowest byte

    def lowest_segments(files: list[Location]) -> np.ndarray | None:
        lowest = np.full(len(span), 255, np.uint8)
        for file in files:
            ids, column = _with_ids(_with_segments(file, has_noise))
            segments = column.to_numpy()
            if segments.view(np.int32).max(initial=0) >= 254:
                return None
            np.minimum.at(lowest, _places(ids, span), segments.astype(np.uint8))
        return lowest

    with ThreadPoolExecutor(_THREADS) as pool:
        before, after = pool.map(lowest_segments, sides)
    if before is None or after is None:
        return None
    counts = np.zeros((256, 256), np.int64)
    for own in spans(len(span), 1):
        pairs = before[own].astype(np.uint16) << 8 | after[own]
        counts += np.bincount(pairs, minlength=counts.size).reshape(counts.shape)
    counts[255, 255] = 0  # values that are no id
    return {(int(named[a]), int(named[b])): int(counts[a, b]) for a, b in np.argwhere(counts)}


def _moves_by_sorting(sides: list[list[Location]], has_noise: bool) -> Moves:
    kinds = set(map(_id_type, sides))
    mixed = len(kinds) > 1 and not all(map(_is_text, kinds))
    # The largest unsigned integers have the bits of negative ones.
    exact = all(map(pa.types.is_integer, kinds)) and not (mixed and pa.uint64() in kinds)
    words = 1 if exact else 2

    def read(side: int, file: Location) -> np.ndarray:
        ids, segments = _with_ids(_with_segments(file, has_noise))
        rows, segments = _keys(ids, words, mixed, spare=1), segments.to_numpy()
        pairs = rows.view(np.uint32)[:, -2:]
        pairs[:, side], pairs[:, 1 - side] = segments, _ABSENT
        return rows[segments != _ABSENT] if (segments == _ABSENT).any() else rows

    def count(rows: np.ndarray) -> dict[tuple[int, ...], int]:
        pairs, counts = np.unique(rows[:, -1], return_counts=True)
        moves = map(tuple, pairs.view(np.uint32).reshape(-1, 2).tolist())
        return dict(zip(moves, counts.tolist(), strict=True))

    moves: Counter[tuple[int, ...]] = Counter()
    inputs: Any = [(files, partial(read, side)) for side, files in enumerate(sides)]
    for own in _by_partition(inputs, words, words + 1, count):
        moves.update(own)
    return moves
