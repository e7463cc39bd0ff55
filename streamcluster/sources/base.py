"""What every source of rows offers."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from streamcluster.errors import InputError
from streamcluster.kernels.gaps import count_gaps, zero_rows
from streamcluster.kernels.rowwise import sum_of_squares
from streamcluster.sources.floats import as_floats, is_bfloat16, nearest_bfloat16
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.sparse.rows import INDEX_BYTES, contiguous

CHUNK_BYTES = 8 << 20  # small stored chunks are grouped up to this, to repay a task
CHUNK_ROWS = 1 << 19  # bounds the per-row results of narrow data
LARGEST_VALUE = 1e140  # squares of larger values, summed, could overflow float64

Given = Mapping[Any, Any]


class Chunk(NamedTuple):
    """One task's rows."""

    X: np.ndarray  # C-contiguous, finite, float32 or float64; `SparseRows` if `is_sparse`
    weights: np.ndarray | None  # float64
    start: int  # the number of its first row
    records: Any = None  # the table that the rows come from; parts and caches drop it
    left_out: np.ndarray | None = None  # a code of `gaps.REASONS` a row; such rows hold zeros
    numbers: np.ndarray | None = None  # of its rows, if some between them were dropped
    given: np.ndarray | None = None  # its rows before `standardize` and `pca`; dropped likewise

    def part(self, start: int, stop: int) -> Chunk:
        weights = None if self.weights is None else self.weights[start:stop]
        numbers = None if self.numbers is None else self.numbers[start:stop]
        return Chunk(self.X[start:stop], weights, self.start + start, numbers=numbers)

    def row_numbers(self) -> np.ndarray:
        return self.start + np.arange(len(self.X)) if self.numbers is None else self.numbers

    def kept(self) -> Chunk:
        """Without the rows that are left out."""
        if self.left_out is None:
            return self
        which = np.flatnonzero(self.left_out == 0)
        records = None if self.records is None else self.records.take(which)
        given = None if self.given is None else self.given.take(which, axis=0)
        X = self.X.take(which, axis=0)
        weights = None if self.weights is None else self.weights.take(which)
        return Chunk(X, weights, self.start, records, None, self.start + which, given)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Results for the `kept` rows as results for all."""
        return values if self.left_out is None else spread(values, self.left_out == 0)

    def map(self, function: Callable[[Chunk], np.ndarray], none: np.ndarray) -> np.ndarray:
        """A result for each row. `none` stands for the function's result if no row is kept."""
        kept = self.kept()
        return self.spread(function(kept) if kept.X.shape[0] else none)

    def tiles(self, size: int) -> Iterator[Chunk]:
        return (self.part(start, start + size) for start in range(0, len(self.X), size))

    def select(self, which: Any) -> Chunk:
        """By positions, a mask or a slice."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[which])
        return Chunk(contiguous(self.X[which]), weights, 0)

    def masses(self) -> np.ndarray:
        """The weights, or ones."""
        return np.ones(len(self.X)) if self.weights is None else self.weights


def spread(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Put results where a mask is true. A row that was left out gets -1, NaN or false."""
    absent = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
    out = np.full((len(kept), *values.shape[1:]), absent, values.dtype)
    out[kept] = values
    return out


class Place(IntEnum):
    """Where a source's rows are, from near to far."""

    DECODED = 1  # in this process's memory, as the kernels take them
    MEMORY = 2  # in the user's hands, so results for each row fit in memory too
    PROCESS = 3  # where only this process can read them
    SHARED = 4  # where workers can
    REMOTE = 5  # likewise, and reading is mostly waiting


class Source(ABC):
    """Rows in chunks that can be read in any order, any number of times."""

    name: str
    bounds: np.ndarray  # chunk i holds rows bounds[i] to bounds[i + 1]; none is empty
    n_features: int  # 0 for a table, until it is prepared
    dtype: np.dtype
    place = Place.SHARED
    gaps = Gaps()
    column_names: list[str] | None = None  # of an array, if it has a coordinate for them
    row_names: list[str] | None = None  # likewise, which shows that it is transposed
    ready: np.ndarray | None = None  # all rows, if they need no conversion
    part_rows = 0  # if `parts` splits chunks
    scratch_bytes = 0  # what reading a chunk needs beside the chunk
    is_projected = False  # whether its chunks have `given`
    group = 0  # the chunks that a task must take, if the engine may not choose
    sparse_values: float | None = None  # if its chunks hold `SparseRows`: the mean stored in a row

    @property
    def is_sparse(self) -> bool:
        return self.sparse_values is not None

    @property
    def values_per_row(self) -> float:
        """How many are stored, on average."""
        return self.n_features if self.sparse_values is None else self.sparse_values

    @property
    def row_bytes(self) -> int:
        """What a row takes in memory, on average."""
        if self.sparse_values is None:
            return self.n_features * self.dtype.itemsize
        return 8 + math.ceil(self.sparse_values * (self.dtype.itemsize + INDEX_BYTES))

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def n_chunks(self) -> int:
        return len(self.bounds) - 1

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.row_bytes

    @property
    def is_table(self) -> bool:
        """Whether its chunks hold only records, and no numbers yet."""
        return not self.n_features

    def featured(self) -> Any:
        """The `Featured` table that these rows were made from, if any."""
        return None

    def cube(self) -> Any:
        """The `CubeSource` that these rows were made from, if any."""
        return None

    def surveyed(self) -> Any:
        """The `Surveyed` source behind this one, if a pass has been over the rows already."""
        return None

    def position_of(self, row: int, column: int) -> str:
        """For messages."""
        return f"row {row}, column {column}"

    @abstractmethod
    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        """Chunk `index`: whole, or in pieces of `part_rows` if it is large and can be streamed.

        `given` holds the results of the tasks that it `needs`.
        """

    def set_gaps(self, gaps: Gaps) -> None:
        self.gaps = gaps
        if gaps.marks or gaps.policy == "fill":  # the rows are no longer the stored values
            self.ready, self.place = None, max(self.place, Place.MEMORY)

    def read_into(self, out: np.ndarray, index: int, given: Given) -> Chunk:
        """A chunk that comes whole. Its rows may be decoded into `out`, which spares a copy."""
        (chunk,) = self.parts(index, given)
        return chunk

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks behind the chunks, if any."""
        return {}

    def needs(self, index: int) -> list[Any]:
        return []

    def locations(self) -> list[Any]:
        """Paths that a worker must be able to see."""
        return []

    def provenance(self) -> dict[str, Any]:
        """What is read, for the log and the summary: its `format`, and which array or files."""
        return {}

    def passed_over(self) -> dict[str, int]:
        """Lines of a file that are not rows, such as its totals, counted by reason."""
        return {}

    def stamp(self) -> str | None:
        """A token that changes whenever the data does; None if only reading it can tell."""
        return None

    def verify(self) -> None:  # noqa: B027
        """Raise if the data has changed since it was opened."""


def described(source: Source) -> str:
    """What is read, for the log."""
    facts = [f"{name} {value}" for name, value in source.provenance().items() if value is not None]
    return f"{source.name}: {', '.join([f'{source.n_rows:,} rows', *facts])}."


def working_dtype(dtype: Any, name: str) -> np.dtype:
    """The narrower float that holds every value of a real dtype."""
    dtype = np.dtype(dtype)
    if is_bfloat16(dtype):
        return np.dtype("f4")
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype} values; clustering needs real numbers.")
    return np.dtype("f4" if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else "f8")


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise InputError(
            f"{name} is {len(shape)}-D, with shape {shape}; clustering needs a 2-D array of rows "
            "by columns. Reshape your data: reshape(-1, 1) makes one column."
        )
    if 0 in shape:
        raise InputError(f"{name} is empty: it has {shape[0]} rows and {shape[1]} columns.")


def regular_bounds(n_rows: int, step: int) -> np.ndarray:
    return np.append(np.arange(0, n_rows, step), n_rows)


def runs_within(sizes: Iterable[int], limit: int) -> list[list[int]]:
    """Group the positions of consecutive blocks up to a limit, leaving out empty ones."""
    runs: list[list[int]] = []
    total = 0
    for position, size in enumerate(sizes):
        if not size:
            continue
        if not runs or total + size > limit:
            runs.append([])
            total = 0
        runs[-1].append(position)
        total += size
    return runs


def rows_within(nbytes: int, row_bytes: int) -> int:
    return max(1, min(CHUNK_ROWS, nbytes // row_bytes))


def describe_value(value: float) -> str:
    if np.isnan(value):
        return "NaN (a missing value)"
    return "infinity" if np.isinf(value) else f"{value:g}"


def marked_floats(values: np.ndarray, gaps: Gaps, dtype: np.dtype) -> np.ndarray:
    """In the kernels' layout, with NaN for masks and marks."""
    masked, values = np.ma.getmask(values), np.ma.getdata(values)
    X = as_floats(values, dtype)
    if gaps.marks and is_bfloat16(values.dtype):
        masked = np.isin(X, nearest_bfloat16(gaps.marks)) | masked
    elif gaps.marks:
        masked = gaps.marked(values) | masked
    return np.where(masked, np.nan, X) if masked.any() else X


def checked_chunk(values: np.ndarray, source: Source, start: int) -> Chunk:
    """Bring raw values into the kernels' layout, deal with gaps, and refuse what is left over."""
    gaps = source.gaps
    X = marked_floats(values, gaps, source.dtype)
    if sum_of_squares(X) < LARGEST_VALUE**2:
        return Chunk(X, None, int(start))
    counts = np.empty(len(X), np.int64)
    beyond = count_gaps(X, LARGEST_VALUE, counts)
    left_out, given = gaps.left_out(counts, X.shape[1]), X
    if left_out is not None:
        zero_rows(given, left_out, X := np.empty_like(X))
        counts[left_out > 0] = 0
    if not (beyond or counts.any()):
        return Chunk(X, None, int(start), left_out=left_out)
    if gaps.fills is not None:
        X = np.where(np.isnan(X), gaps.fills.astype(X.dtype), X)
    bad = np.abs(X) > np.float64(LARGEST_VALUE)
    if gaps.policy != "fill":
        bad |= np.isnan(X)
    if bad.any():
        row, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        advice = f"Values must be finite and no larger than {LARGEST_VALUE:g}."
        if np.isnan(given[row, column]):
            advice = "gaps='skip' (--gaps skip) leaves such rows out, and 'fill' takes the median."
        value, place = (
            describe_value(float(X[row, column])),
            source.position_of(start + row, column),
        )
        raise InputError(f"{source.name} has {value} at {place}. {advice}")
    return Chunk(X, None, int(start), left_out=left_out)


def imported(name: str) -> Any:
    """A module, if the program uses it; else None. Waits while another thread is importing it."""
    return import_module(name) if sys.modules.get(name) else None


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing a library that the user has not."""
    return bool(library := imported(module)) and isinstance(value, getattr(library, name))


def changed(name: str) -> InputError:
    return InputError(f"{name} changed after it was opened. Run again once it is at rest.")
