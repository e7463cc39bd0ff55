"""Sparse rows for the cosine metric."""

import numpy as np

from streamcluster.kernels.sparse_rows import scale_to_unit
from streamcluster.sources.base import Chunk, Given
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import EMPTY
from streamcluster.sources.sparse.rows import sparse_of


class WithoutEmpty(Derived):
    """A row of zeros has no direction, so it is left out."""

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = sparse_of(chunk.X)
        counts = X.counts() if X.data.all() else np.bincount(X.owners(), X.data != 0, len(X))
        if counts.all():
            return chunk
        return chunk._replace(left_out=(counts == 0).astype(np.uint8) * np.uint8(EMPTY))


class UnitRows(Derived):
    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = sparse_of(chunk.X)
        scale_to_unit(X.indptr, X.data, data := np.empty_like(X.data))
        return chunk._replace(X=X.with_data(data))  # type: ignore[arg-type]
