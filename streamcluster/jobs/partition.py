"""Regroup a run's rows into `assignments/segment=N/`, nearest first, by a distribution sort.

A sample cuts the order into ranges that each fit a task (Frazer and McKellar, 1970). Rows reach
their range through Arrow files in the draft, which all workers share. Each range is then sorted.
"""

import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.task_spec import Task, TaskRef

from streamcluster.engine.memory import IN_FLIGHT
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import local_threads, on_cluster, on_threads
from streamcluster.jobs.assignments import opened
from streamcluster.jobs.partition_order import Keys, cuts_of, joined, sampled
from streamcluster.layouts.base import Layout
from streamcluster.sources.base import runs_within
from streamcluster.storage.location import Location, writing
from streamcluster.storage.runs import ASSIGNMENTS_PART

_RANGE_BYTES = 16 << 20  # of rows that a task holds
_COPIES = 6  # of them at a task's peak, as measured: read, ordered, encoded, and keys
_FAN_OUT = 128  # pieces that a task writes. More ranges take more rounds, not tinier reads.
_ROW = "\0row"  # the column of row numbers, named as no carried one is


class _Part(NamedTuple):
    """A file of a table's assignments."""

    file: Location

    def read(self) -> pa.Table:
        with opened(self.file) as parquet:
            table = parquet.read(use_threads=False)
        start = int(self.file.name.removeprefix("part-").removesuffix(".parquet"))
        return table.append_column(_ROW, pa.array(np.arange(start, start + len(table))))


class _Stretch(NamedTuple):
    """Of an array's results."""

    run: Location
    start: int
    stop: int
    has_probabilities: bool

    def read(self) -> pa.Table:
        from streamcluster.storage.arrays import reopened

        numbers = np.arange(self.start, self.stop)
        columns = {"row": numbers}
        stores = {"segment": "labels.zarr", "distance": "distances.zarr"}
        stores |= {"probability": "probabilities.zarr"} if self.has_probabilities else {}
        for name, store in stores.items():
            columns[name] = reopened(self.run / store)[self.start : self.stop]
        return pa.table(columns | {_ROW: numbers})


class _Piece(NamedTuple):
    """An Arrow stream within a file."""

    file: Location
    start: int
    stop: int

    def read(self) -> pa.Table:
        return pa.ipc.open_stream(self.file.read(self.start, self.stop)).read_all()


_Stored = _Part | _Stretch | _Piece


def _keys(table: pa.Table) -> Keys:
    return Keys.of(*(table[name].to_numpy() for name in ("segment", "distance", _ROW)))


def _read(stored: list[Any], where: Location) -> pa.Table:
    with writing(where):
        tables = where.together(lambda own: own.read(), stored)
    return pa.concat_tables(tables, promote_options="permissive")


def _survey(stored: _Stored, run: Location, range_bytes: int) -> tuple[int, list[Keys]]:
    table = _read([stored], run)
    if not len(table):
        return 0, []
    places = sampled(table, range_bytes, seed=table[_ROW][0].as_py())
    return table.nbytes, [_keys(table.select(["segment", "distance", _ROW]).take(places))]


def _stretches(values: np.ndarray) -> list[tuple[int, int, int]]:
    """Each value, and where its repeats start and stop."""
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    return list(zip(values[starts].tolist(), starts, [*starts[1:], len(values)], strict=True))


def _distribute(stored: list[_Stored], cuts: Keys, file: Location) -> dict[int, _Piece]:
    """Write the rows between each two cuts as a piece."""
    table = _read(stored, file)
    ranges = cuts.count_up_to(_keys(table)).astype(np.uint16)  # which NumPy sorts by radix
    order = ranges.argsort(kind="stable")
    table, sink, pieces = table.combine_chunks(), pa.BufferOutputStream(), {}
    for number, start, stop in _stretches(ranges[order]):
        before = sink.tell()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table.take(order[start:stop]))
        pieces[number] = _Piece(file, before, sink.tell())
    file.write(sink.getvalue(), flush=False)
    return pieces


def _write_range(stored: list[_Stored], folder: Location, first: dict[int, int]) -> int:
    """`first` numbers the file of a segment that began in an earlier range."""
    table = _read(stored, folder)
    table = table.take(_keys(table).order())
    segments = _stretches(table["segment"].to_numpy())
    table = table.drop_columns(["segment", _ROW])  # readers take it from the folder's name

    def write(stretch: tuple[int, int, int]) -> None:
        segment, start, stop = stretch
        sink = pa.BufferOutputStream()
        pq.write_table(table[start:stop], sink, use_dictionary=["segment_name"])
        file = folder / f"segment={segment}" / f"part-{first.get(segment, 0):013d}.parquet"
        file.write(sink.getvalue(), flush=False)  # publishing flushes them all at once

    folder.together(write, segments)
    return len(segments)


def _listed(*results: Any) -> list[Any]:
    return list(results)


def _run(rows: Rows, calls: Iterable[Callable[[], Any]]) -> list[Any]:
    """On the workers, or on the threads that memory allows. Any call may safely run twice."""
    name = f"partition-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {(name, i): Task((name, i), call) for i, call in enumerate(calls)}
    graph[name] = Task(name, _listed, *map(TaskRef, graph))
    if rows.client is not None:
        return on_cluster(rows.client, graph, name, [], lambda key: None)
    each = _COPIES * _RANGE_BYTES
    room = IN_FLIGHT + rows.budget.spare(each * local_threads())  # no chunk is in flight now
    return on_threads(graph, name, min(local_threads(), room // each))


def _unsorted(layout: Layout, run: Location) -> list[_Stored]:
    if layout.features is not None:
        names = filter(ASSIGNMENTS_PART.fullmatch, (run / "assignments").names())
        return [_Part(run / "assignments" / name) for name in names]
    n_rows, more = layout.rows.origin.n_rows, layout.extras.probabilities
    step = _RANGE_BYTES // (32 + 8 * more)  # a row takes 28 bytes at most, and its probability 8
    return [_Stretch(run, at, min(at + step, n_rows), more) for at in range(0, n_rows, step)]


def _remove(stored: Iterable[_Stored], run: Location) -> None:
    paths = {own.file.path for own in stored if not isinstance(own, _Stretch)}
    run.remove_files([path.removeprefix(f"{run.path}/") for path in paths])


def partition(layout: Layout, run: Location) -> int:
    """Replace a draft's assignments, or add them beside an array's labels. Counts the files."""
    listener.get().stage("partitioning")
    rows, spill, stored = layout.rows, run / ".partitioning", _unsorted(layout, run)
    surveys = _run(rows, (partial(_survey, own, run, _RANGE_BYTES) for own in stored))
    cuts = cuts_of(joined([keys for _, sample in surveys for keys in sample]))
    n_ranges, span = len(cuts.rows) + 1, 1
    while span < n_ranges:
        span *= _FAN_OUT
    # The bytes of all that holds rows of `span` ranges, by the first of these.
    held = {0: [(own, nbytes) for own, (nbytes, _) in zip(stored, surveys, strict=True)]}
    while span > 1:
        whole, span, firsts, calls = span, span // _FAN_OUT, [], list[Any]()
        for first, own in held.items():
            inside = cuts.take(np.arange(first + span, min(first + whole, n_ranges), span) - 1)
            for group in runs_within([nbytes for _, nbytes in own], _RANGE_BYTES):
                file = spill / f"{span}-{len(calls)}.arrows"
                calls.append(partial(_distribute, [own[i][0] for i in group], inside, file))
                firsts.append(first)
        held = {}
        for first, pieces in zip(firsts, _run(rows, calls), strict=True):
            for i, piece in pieces.items():
                held.setdefault(first + i * span, []).append((piece, piece.stop - piece.start))
        _remove(stored, run)
        stored = [piece for own in held.values() for piece, _ in own]
    calls, begun = [], _file_numbers(cuts)
    for number, own in held.items():
        pieces = [piece for piece, _ in own]
        calls.append(partial(_write_range, pieces, run / "assignments", begun[number]))
    n_files = sum(_run(rows, calls))
    _remove(stored, run)
    if n_ranges > 1 and spill.is_local:  # only there does a folder outlast its files
        spill.remove()
    return n_files


def _file_numbers(cuts: Keys) -> list[dict[int, int]]:
    """For each range, how many cuts inside its first segment precede it."""
    inside = cuts.coarse != cuts.segments << 32
    begun: list[dict[int, int]] = [{}]
    for segment, is_inside in zip(cuts.segments.tolist(), inside.tolist(), strict=True):
        begun.append({segment: begun[-1].get(segment, 0) + 1} if is_inside else {})
    return begun
