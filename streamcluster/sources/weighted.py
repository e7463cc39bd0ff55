"""Rows with a weight each."""

from typing import Any

import numpy as np
import xxhash

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, Place, Source, changed
from streamcluster.sources.dask_array import Blocks, compute, with_known_chunks
from streamcluster.sources.derived import Derived
from streamcluster.sources.packing import Packing
from streamcluster.sources.xarrays import packing_of, values_of


def weighted(parent: Source, weights: Any, allow_missing: bool = False) -> Source:
    """By a NumPy, Dask, Zarr or xarray array, or a series. Weights meet rows by position."""
    packing = Packing()
    if hasattr(weights, "variable") and hasattr(weights, "dims"):
        packing = packing_of(weights, "sample_weight")
        weights = values_of(weights)
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    if hasattr(weights, "__dask_graph__"):
        if not allow_missing:
            Blocks(weights).check_written(())
        if parent.place >= Place.SHARED:
            return _DaskWeights(parent, with_known_chunks(weights), packing)
        (weights,) = compute(weights)
    if hasattr(weights, "store_path"):
        return _ZarrWeights(parent, weights, allow_missing)
    weights = np.asanyarray(weights)
    if not weights.ndim:
        weights = np.broadcast_to(np.ma.filled(weights, np.nan), parent.n_rows)
    return _Weights(parent, weights, packing)


def checked_weights(weights: np.ndarray, chunk: Chunk) -> np.ndarray:
    """A row without data often has no weight either. A cube's gaps are still NaN here."""
    if chunk.left_out is not None:
        weights = np.where(chunk.left_out, 0, weights)
    invalid = np.flatnonzero(~((weights >= 0) & (weights < np.inf)))
    if not len(invalid):
        return weights
    is_dense = isinstance(chunk.X, np.ndarray)
    if len(faults := invalid[~np.isnan(chunk.X[invalid]).any(axis=1)] if is_dense else invalid):
        raise InputError(
            f"sample_weight is {weights[faults[0]]} at row {chunk.start + faults[0]}; weights must "
            "be finite, not negative and not masked."
        )
    weights = weights.copy()
    weights[invalid] = 0
    return weights


class _Weights(Derived):
    def __init__(self, parent: Source, weights: Any, packing: Packing) -> None:
        super().__init__(parent)
        self.place, self.ready, self._weights = parent.place, parent.ready, weights
        self._packing = packing
        if weights.shape != (self.n_rows,) or weights.dtype.kind not in "biuf":
            raise InputError(
                f"sample_weight must hold one number for each of the {self.n_rows} rows, not "
                f"{weights.dtype} values of shape {weights.shape}."
            )

    def _of(self, span: slice, index: int, given: Given) -> np.ndarray:
        return self._weights[span]

    def _own_stamp(self) -> str | None:
        floats = np.ascontiguousarray(self._packing.floats(self._weights))
        return xxhash.xxh3_128_hexdigest(floats.data)

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        span = slice(chunk.start, chunk.start + len(chunk.X))
        weights = np.ascontiguousarray(self._packing.floats(self._of(span, index, given)))
        return chunk._replace(weights=checked_weights(weights, chunk))

    def stamp(self) -> str | None:
        stamp = super().stamp()
        own = stamp and self._own_stamp()
        return stamp + own if stamp and own else None


class _ZarrWeights(_Weights):
    def __init__(self, parent: Source, weights: Any, allow_missing: bool) -> None:
        from streamcluster.sources import zarr_array, zarr_listing, zarr_opening

        with zarr_opening.opening("sample_weight", remote=True):
            weights = zarr_opening.current(weights)
            super().__init__(parent, weights, zarr_array.packing_of(weights, "sample_weight"))
            self._stamp = zarr_listing.check_complete(weights, "sample_weight", allow_missing)
        self._opening = zarr_opening.opening
        self._stamp_of, self._locations = zarr_listing.stamp_of, zarr_listing.locations_of(weights)

    def _of(self, span: slice, index: int, given: Given) -> np.ndarray:
        with self._opening("sample_weight", remote=True):
            return self._weights[span]

    def _own_stamp(self) -> str | None:
        return self._stamp

    def locations(self) -> list[Any]:
        return super().locations() + self._locations

    def verify(self) -> None:
        super().verify()
        if self._stamp is not None and self._stamp_of(self._weights) != self._stamp:
            raise changed("sample_weight")


class _DaskWeights(_Weights):
    def __init__(self, parent: Source, weights: Any, packing: Packing) -> None:
        super().__init__(parent, weights, packing)
        self._blocks = Blocks(weights.rechunk((tuple(np.diff(self.bounds).tolist()),)))
        self._weights = None

    def _of(self, span: slice, index: int, given: Given) -> np.ndarray:
        first = self.bounds[index]
        return given[self._blocks.key, index][span.start - first : span.stop - first]

    def _own_stamp(self) -> None:
        return None

    def graph(self) -> dict[Any, Any]:
        return {**super().graph(), **self._blocks.graph}

    def needs(self, index: int) -> list[Any]:
        return [*super().needs(index), (self._blocks.key, index)]

    def locations(self) -> list[Any]:
        return super().locations() + self._blocks.locations()

    def verify(self) -> None:
        super().verify()
        self._blocks.verify("sample_weight")
