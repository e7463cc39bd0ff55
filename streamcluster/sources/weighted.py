"""Rows with a weight each."""

from typing import Any

import numpy as np
import xxhash

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, Source, changed
from streamcluster.sources.dask_array import with_known_chunks
from streamcluster.sources.derived import Derived


def weighted(parent: Source, weights: Any, allow_missing: bool = False) -> Source:
    """By a NumPy, Dask or Zarr array."""
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    if hasattr(weights, "__dask_graph__") and not parent.local:
        return _DaskWeights(parent, with_known_chunks(weights))
    if hasattr(weights, "store_path"):
        return _ZarrWeights(parent, weights, allow_missing)
    weights = np.asarray(weights)
    return _Weights(parent, weights if weights.ndim else np.broadcast_to(weights, parent.n_rows))


class _Weights(Derived):
    def __init__(self, parent: Source, weights: Any) -> None:
        super().__init__(parent)
        self.resident, self.ready, self._weights = parent.resident, parent.ready, weights
        if weights.shape != (self.n_rows,) or weights.dtype.kind not in "biuf":
            raise InputError(
                f"sample_weight must hold one number for each of the {self.n_rows} rows, not "
                f"{weights.dtype} values of shape {weights.shape}."
            )

    def _of(self, span: slice, index: int, given: Given) -> np.ndarray:
        return self._weights[span]

    def _own_stamp(self) -> str | None:
        return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(self._weights, np.float64).data)

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        span = slice(chunk.start, chunk.start + len(chunk.X))
        weights = np.ascontiguousarray(self._of(span, index, given), np.float64)
        valid = (weights >= 0) & (weights < np.inf)
        if not valid.all():
            row = valid.argmin()
            raise InputError(
                f"sample_weight is {weights[row]} at row {chunk.start + row}; weights must be "
                "finite and not negative."
            )
        return chunk._replace(weights=weights)

    def stamp(self) -> str | None:
        stamp = super().stamp()
        own = stamp and self._own_stamp()
        return stamp + own if stamp and own else None


class _ZarrWeights(_Weights):
    def __init__(self, parent: Source, weights: Any, allow_missing: bool) -> None:
        from streamcluster.sources import zarr_listing

        super().__init__(parent, zarr_listing.anchored(weights))
        self._stamp = zarr_listing.check_complete(self._weights, "sample_weight", allow_missing)
        self._stamp_of, self._locations = (
            zarr_listing.stamp_of,
            zarr_listing.locations_of(self._weights),
        )

    def _own_stamp(self) -> str | None:
        return self._stamp

    def locations(self) -> list[Any]:
        return super().locations() + self._locations

    def verify(self) -> None:
        super().verify()
        if self._stamp is not None and self._stamp_of(self._weights) != self._stamp:
            raise changed("sample_weight")


class _DaskWeights(_Weights):
    def __init__(self, parent: Source, weights: Any) -> None:
        super().__init__(parent, weights)
        weights = weights.rechunk((tuple(np.diff(self.bounds).tolist()),))
        self._graph, self._key, self._weights = dict(weights.dask), weights.name, None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_graph": {}}

    def _of(self, span: slice, index: int, given: Given) -> np.ndarray:
        first = self.bounds[index]
        return given[self._key, index][span.start - first : span.stop - first]

    def _own_stamp(self) -> None:
        return None

    def graph(self) -> dict[Any, Any]:
        return {**super().graph(), **self._graph}

    def needs(self, index: int) -> list[Any]:
        return [*super().needs(index), (self._key, index)]
