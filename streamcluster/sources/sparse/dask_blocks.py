"""A Dask array of SciPy sparse blocks."""

from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import CHUNK_BYTES, Chunk, Given, changed, rows_within, runs_within
from streamcluster.sources.dask_array import Blocks, DaskSource, compute, with_known_chunks
from streamcluster.sources.sparse.checking import as_csr, check_indptr, checked_rows
from streamcluster.sources.sparse.compressed import SparseSource
from streamcluster.sources.sparse.rows import SparseRows


def _stored(block: Any) -> int:
    from scipy.sparse import issparse

    if not issparse(block):
        raise InputError(f"{DaskSource.name} is declared sparse, but has a block that is not.")
    return block.nnz


class SparseBlocks(SparseSource, DaskSource):
    """Opening it computes every block once, as only they know how much memory they take."""

    def __init__(self, array: Any) -> None:
        from dask import delayed

        array = with_known_chunks(array) if array.ndim == 2 else array
        self.describe(array.shape, array.dtype)
        counts = np.array(compute(*map(delayed(_stored), array.to_delayed().flat)))
        self.sparse_values = float(counts.sum() / array.shape[0])
        self._lengths, self._widths = (np.array(sizes, int) for sizes in array.chunks)
        self._groups = runs_within(self._lengths, rows_within(CHUNK_BYTES // 2, self.row_bytes))
        self.bounds = np.cumsum([0, *(self._lengths[group].sum() for group in self._groups)])
        self._columns = np.flatnonzero(self._widths).tolist()
        self._blocks = Blocks(array)
        # A block of long rows takes more than its share.
        largest = counts.reshape(array.numblocks).sum(axis=1).max()
        self.scratch_bytes = int(largest) * (8 + self.dtype.itemsize)

    def _band(self, i: int, start: int, given: Given) -> Any:
        from scipy.sparse import hstack

        blocks = []
        for j in self._columns:
            blocks.append(block := as_csr(given[self._blocks.key, i, j], self.name))
            if block.shape != (self._lengths[i], self._widths[j]):
                raise changed(self.name)
            check_indptr(block.indptr, len(block.data), self.name, start)
        band = hstack(blocks, "csr") if blocks[1:] else blocks[0]
        values = slice(band.indptr[0], band.indptr[-1])
        return checked_rows(band.indptr, band.indices[values], band.data[values], self, start).X

    def parts(self, index: int, given: Given) -> list[Chunk]:
        first, group = int(self.bounds[index]), self._groups[index]
        starts = np.cumsum([first, *self._lengths[group]]).tolist()
        bands = [self._band(i, start, given) for i, start in zip(group, starts, strict=False)]
        X: Any = SparseRows.joined(bands) if bands[1:] else bands[0]
        return [Chunk(X, None, first)]
