"""Decoded chunks kept for later passes."""

import operator
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamcluster.engine.memory import Budget
from streamcluster.engine.passes import Pass, chunks_a_task
from streamcluster.sources.base import Chunk, Given, Place, Source
from streamcluster.sources.derived import Derived
from streamcluster.sources.memory import Decoded, rows_per_piece
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.scratch import Scratch, scratch_can_hold


class Cache(Derived):
    """The source that a first pass reads. It keeps what goes by."""

    def filled(self) -> Source:
        """What later passes read."""
        return self

    def release(self) -> None:
        """Let go of what the garbage collector cannot reach."""


def cache_for(source: Source, budget: Budget, client: Any) -> Cache | None:
    """With its bytes reserved; None to stream."""
    if isinstance(source, Decoded):
        return None
    if source.place is Place.DECODED or budget.reserve(source, on_cluster=client is not None):
        if client is not None:
            return OnWorkers(source, client)
        return SparseCache(source) if source.is_sparse else LocalCache(source)
    # A table's features are dearer to make again than to read back.
    if source.featured() is not None and client is None and scratch_can_hold(source.nbytes):
        return DiskCache(source)
    return None


class LocalCache(Cache):
    """Gathers the chunks into one array as a pass reads them."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        shape = (self.n_rows, self.n_features)
        self._X = np.empty(shape, self.dtype) if parent.ready is None else parent.ready
        self._weights, self._weighted = np.empty(self.n_rows), False  # costs nothing until written

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        if self.part_rows or self.parent.ready is not None:
            return super().parts(index, given)
        out = self._X[slice(*self.bounds[index : index + 2])]
        chunk = self.parent.read_into(out, index, given)
        if not np.may_share_memory(out, chunk.X):
            out[:] = chunk.X
        return [self.change(chunk, index, given)]

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        span = slice(chunk.start, chunk.start + len(chunk.X))
        if self.part_rows:
            self._X[span] = chunk.X
        if chunk.weights is not None:
            self._weights[span], self._weighted = chunk.weights, True
        return chunk

    def filled(self) -> Decoded:
        whole = Chunk(self._X, self._weights if self._weighted else None, 0)
        return Decoded(whole, rows_per_piece(self.n_rows, self._X[0].nbytes), self.name)


class SparseCache(Cache):
    """Keeps sparse chunks as a pass reads them, and then joins them."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self._chunks: dict[int, Any] = {}

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        self._chunks[chunk.start] = chunk[:2]
        return chunk

    def filled(self) -> Decoded:
        starts = sorted(self._chunks)
        weights = [self._chunks[start][1] for start in starts]
        X: Any = SparseRows.drained([self._chunks.pop(start)[0] for start in starts])
        whole = Chunk(X, None if weights[0] is None else np.concatenate(weights), 0)
        return Decoded(whole, rows_per_piece(self.n_rows, self.row_bytes), self.name)


class DiskCache(Cache):
    """Keeps each chunk in a temporary file as a pass reads it."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self._scratch = Scratch()
        self._places: dict[int, Any] = {}

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        self._places[chunk.start] = [
            self._scratch.append(part) for part in chunk[:2] if part is not None
        ]
        return chunk

    def filled(self) -> Source:
        return _OnDisk(self, self._scratch, self._places)


class _OnDisk(Source):
    place = Place.PROCESS

    def __init__(self, source: Source, scratch: Scratch, places: dict[int, Any]) -> None:
        self.name, self._scratch, self._places = source.name, scratch, places
        self.bounds = np.array([*sorted(places), source.n_rows])
        self.n_features, self.dtype = source.n_features, source.dtype

    def parts(self, index: int, given: Given) -> list[Chunk]:
        X, *weights = map(self._scratch.read, self._places[self.bounds[index]])
        X = X.view(self.dtype).reshape(-1, self.n_features)
        return [Chunk(X, weights[0].view(np.float64) if weights else None, int(self.bounds[index]))]


class OnWorkers(Cache):
    """Lists of `group` chunks held by a cluster, which reads them again if a worker dies."""

    def __init__(self, source: Source, client: Any) -> None:
        super().__init__(source)
        self.group = chunks_a_task(source, threads_of(client))
        reading = Pass(source, _without_records, operator.add)
        self._tasks = reading.tasks(f"rows-{uuid.uuid4().hex}", self.group)
        self._keys, self._client, self._futures = list(self._tasks.chunks), client, list[Any]()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, **dict.fromkeys(("parent", "_tasks", "_client", "_futures"))}

    def graph(self) -> dict[Any, Any]:
        self._futures = self._futures or self._client.get(self._tasks.graph, self._keys, sync=False)
        return {future.key: future for future in self._futures}

    def needs(self, index: int) -> list[Any]:
        return [self._keys[index // self.group]]

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        start, stop = self.bounds[index : index + 2]
        return [
            part for part in given[self._keys[index // self.group]] if start <= part.start < stop
        ]

    def release(self) -> None:
        for future in self._futures:
            future.release()


def threads_of(client: Any) -> int:
    return max(1, sum(client.nthreads().values()))


def _without_records(chunk: Chunk) -> list[Chunk]:
    return [chunk._replace(records=None)]
