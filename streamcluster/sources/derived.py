"""Sources made from other sources."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xxhash

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.dask_array import with_known_chunks


class Derived(Source):
    """The same chunks as its parent, unless a subclass says otherwise."""

    def __init__(self, parent: Source) -> None:
        self.parent, self.name, self.bounds = parent, parent.name, parent.bounds
        self.n_features, self.dtype = parent.n_features, parent.dtype
        self.remote = parent.remote
        self.given_in_memory, self.part_rows = parent.given_in_memory, parent.part_rows
        self.features = parent.features
        self.id_column = parent.id_column
        self.spills = parent.spills
        self.local = parent.local
        self.scratch_bytes = parent.scratch_bytes
        self.group = parent.group

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        """What becomes of the parent's chunk `index`, or of a part of it."""
        return chunk

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        return (self.change(part, index, given) for part in self.parent.parts(index, given))

    def graph(self) -> dict[Any, Any]:
        return self.parent.graph()

    def needs(self, index: int) -> list[Any]:
        return self.parent.needs(index)

    def locations(self) -> list[Any]:
        return self.parent.locations()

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

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        return chunk._replace(X=np.ascontiguousarray(self.function(chunk), self.dtype))


def unit_rows(chunk: Chunk) -> np.ndarray:
    """Rows scaled to length 1, among which the nearest by distance is the nearest by angle."""
    lengths = np.sqrt(np.einsum("ij,ij->i", chunk.X, chunk.X, dtype=np.float64))
    if not lengths.all():
        row = chunk.start + lengths.argmin()
        raise InputError(f"Row {row} is all zeros, so it has no direction for the cosine metric.")
    return np.divide(chunk.X, lengths[:, None], out=np.empty_like(chunk.X), casting="same_kind")


class Weighted(Derived):
    """Rows with a weight each, from a NumPy, Dask or Zarr array."""

    def __init__(self, parent: Source, weights: Any) -> None:
        super().__init__(parent)
        self.resident, self.ready, self._graph, self._key = parent.resident, parent.ready, {}, None
        if hasattr(weights, "to_dask_array"):
            weights = weights.to_dask_array()
        if hasattr(weights, "__dask_graph__"):
            weights = with_known_chunks(weights)
        elif not hasattr(weights, "store_path"):
            weights = np.asarray(weights)
            weights = np.broadcast_to(weights, self.n_rows) if weights.ndim == 0 else weights
        if weights.shape != (self.n_rows,) or weights.dtype.kind not in "biuf":
            raise InputError(
                f"sample_weight must hold one number for each of the {self.n_rows} rows, not "
                f"{weights.dtype} values of shape {weights.shape}."
            )
        self._weights = weights
        if hasattr(weights, "__dask_graph__"):
            weights = weights.rechunk((tuple(np.diff(self.bounds).tolist()),))
            self._graph = dict(weights.dask)
            self._key = weights.name
            self._weights = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_graph": {}}

    def graph(self) -> dict[Any, Any]:
        return {**super().graph(), **self._graph}

    def needs(self, index: int) -> list[Any]:
        return super().needs(index) + ([(self._key, index)] if self._key else [])

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        start = chunk.start
        stop = chunk.start + len(chunk.X)
        first = self.bounds[index]
        raw = (
            given[self._key, index][start - first : stop - first]
            if self._key
            else self._weights[start:stop]
        )
        weights = np.ascontiguousarray(raw, np.float64)
        valid = (weights >= 0) & (weights < np.inf)
        if not valid.all():
            row = valid.argmin()
            raise InputError(
                f"sample_weight is {weights[row]} at row {start + row}; weights must be finite "
                "and not negative."
            )
        return chunk._replace(weights=weights)

    def stamp(self) -> str | None:
        stamp = super().stamp()
        if stamp is None or not isinstance(self._weights, np.ndarray):
            return None
        return stamp + xxhash.xxh3_128_hexdigest(
            np.ascontiguousarray(self._weights, np.float64).data
        )
