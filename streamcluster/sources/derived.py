"""Sources made from other sources."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, Place, Source
from streamcluster.sources.gaps import EMPTY, Gaps


class Derived(Source):
    """The same chunks as its parent, unless a subclass says otherwise."""

    def __init__(self, parent: Source) -> None:
        self.parent, self.name, self.bounds = parent, parent.name, parent.bounds
        self.n_features, self.dtype = parent.n_features, parent.dtype
        self.place, self.gaps = max(parent.place, Place.MEMORY), parent.gaps
        self.part_rows, self.scratch_bytes = parent.part_rows, parent.scratch_bytes
        self.group, self.column_names = parent.group, parent.column_names
        self.is_projected, self.sparse_values = parent.is_projected, parent.sparse_values

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        """What becomes of the parent's chunk `index`, or of a part of it."""
        return chunk

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        return (self.change(part, index, given) for part in self.parent.parts(index, given))

    def set_gaps(self, gaps: Gaps) -> None:
        super().set_gaps(gaps)
        self.parent.set_gaps(gaps)

    def featured(self) -> Any:
        return self.parent.featured()

    def cube(self) -> Any:
        return self.parent.cube()

    def surveyed(self) -> Any:
        return self.parent.surveyed()

    def position_of(self, row: int, column: int) -> str:
        return self.parent.position_of(row, column)

    def graph(self) -> dict[Any, Any]:
        return self.parent.graph()

    def needs(self, index: int) -> list[Any]:
        return self.parent.needs(index)

    def locations(self) -> list[Any]:
        return self.parent.locations()

    def provenance(self) -> dict[str, Any]:
        return self.parent.provenance()

    def passed_over(self) -> dict[str, int]:
        return self.parent.passed_over()

    def stamp(self) -> str | None:
        return self.parent.stamp()

    def verify(self) -> None:
        self.parent.verify()


class Mapped(Derived):
    """Each chunk's rows replaced by `function(chunk)`."""

    def __init__(
        self,
        parent: Source,
        function: Callable[[Chunk], np.ndarray],
        n_features: int | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(parent)
        self.function, self.n_features = function, n_features or parent.n_features
        self.dtype = np.dtype(dtype or parent.dtype)
        self.sparse_values = None

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = chunk.map(self.function, np.empty((0, self.n_features), self.dtype))
        if chunk.left_out is not None:
            X[chunk.left_out > 0] = 0
        return chunk._replace(X=np.ascontiguousarray(X, self.dtype))


class WithoutZeros(Derived):
    """Rows of zeros are left out, as empty."""

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        return without_zeros(chunk)


def without_zeros(chunk: Chunk) -> Chunk:
    codes = np.where(chunk.X.any(axis=1), 0, EMPTY).astype(np.uint8)
    if chunk.left_out is not None:
        codes = np.where(chunk.left_out, chunk.left_out, codes)
    return chunk._replace(left_out=codes) if codes.any() else chunk


def unit_rows(chunk: Chunk) -> np.ndarray:
    """Rows scaled to length 1, among which the nearest by distance is the nearest by angle."""
    lengths = np.sqrt(np.einsum("ij,ij->i", chunk.X, chunk.X, dtype=np.float64))
    if not lengths.all():
        row = chunk.row_numbers()[lengths.argmin()]
        raise InputError(
            f"Row {row} is all zeros, so it has no direction for the cosine metric. "
            "gaps='skip' (--gaps skip) leaves such rows out. If every 0 marks missing data, say "
            "so with missing_values (--missing-values)."
        )
    return np.divide(chunk.X, lengths[:, None], out=np.empty_like(chunk.X), casting="same_kind")
