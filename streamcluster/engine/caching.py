"""Decoded chunks kept for later passes."""

from typing import Any

from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived
from streamcluster.sources.memory import Decoded, rows_per_piece


class LocalCache(Derived):
    """Keeps each chunk as a pass reads it."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self._chunks: dict[int, Chunk] = {}

    def read(self, index: int, given: Given) -> Chunk:
        self._chunks[index] = super().read(index, given)
        return self._chunks[index]

    def decoded(self) -> Decoded:
        step = rows_per_piece(self.n_rows, self.n_features * self.dtype.itemsize)
        # Only a step that divides the chunks keeps equal chunks equal, which writers rely on.
        size = int(self.bounds[1])
        if self.n_chunks > 1:
            least = -(-size // step)
            step = size // next((n for n in range(least, 4 * least) if size % n == 0), 1)
        return Decoded([self._chunks[i] for i in range(self.n_chunks)], step, self.name)


class OnWorkers(Source):
    """Lists of `group` chunks held by a cluster, which reads them again if a worker dies."""

    def __init__(self, source: Source, futures: list[Any], group: int) -> None:
        self.name, self.bounds, self.group = source.name, source.bounds, group
        self.n_features, self.dtype = source.n_features, source.dtype
        self._futures, self._keys = futures, [future.key for future in futures]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_futures": []}

    def graph(self) -> dict[Any, Any]:
        return {future.key: future for future in self._futures}

    def needs(self, index: int) -> list[Any]:
        return [self._keys[index // self.group]]

    def read(self, index: int, given: Given) -> Chunk:
        return given[self._keys[index // self.group]][index % self.group]

    def release(self) -> None:
        for future in self._futures:
            future.release()
