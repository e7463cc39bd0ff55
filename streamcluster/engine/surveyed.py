"""A source that a preparation has passed over, so that the fit need not find out the same again."""

from collections.abc import Iterable
from typing import Any

from streamcluster.engine.left_out import LeftOut
from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived


class Surveyed(Derived):
    """With `keep`, the chunks of the first pass stay in this process until `release`."""

    left_out: LeftOut | None = None
    moments: Any = None
    is_done = False

    def __init__(self, parent: Source, keep: bool) -> None:
        super().__init__(parent)
        self._chunks: dict[int, list[Chunk]] | None = {} if keep else None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_chunks": None, "left_out": None, "moments": None}

    def surveyed(self) -> Surveyed | None:
        return self if self.is_done else None

    @property
    def holds_rows(self) -> bool:
        return self.is_done and self._chunks is not None

    def release(self) -> None:
        self._chunks = None

    def graph(self) -> dict[Any, Any]:
        return {} if self.holds_rows else super().graph()

    def needs(self, index: int) -> list[Any]:
        return [] if self.holds_rows else super().needs(index)

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        if self._chunks is not None and self.is_done:
            return self._chunks[index]
        return super().parts(index, given)

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        if self._chunks is not None:
            self._chunks.setdefault(index, []).append(chunk)
        return chunk
