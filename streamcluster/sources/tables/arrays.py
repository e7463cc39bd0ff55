"""An array as a table with one column of vectors."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import Table


class VectorTable(Derived, Table):
    """Gaps reach the table as NaN, so that they are treated as those of any vector column."""

    def __init__(self, array: Source, column: str, marks: tuple[float, ...]) -> None:
        array.set_gaps(Gaps("fill", marks))
        super().__init__(array)
        kind = pa.list_(pa.from_numpy_dtype(array.dtype), array.n_features)
        self.describe(array.name, pa.schema([(column, kind)]), np.diff(array.bounds))
        self.n_features, self.gaps, self.column_names = 0, Gaps(), None
        self.part_rows = array.part_rows or int(np.diff(array.bounds).max())
        self.scratch_bytes += self.part_rows * array.n_features * array.dtype.itemsize

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = chunk.X
        if chunk.left_out is not None:
            X = np.where(chunk.left_out[:, None], np.nan, X)
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(X.reshape(-1)), X.shape[1])
        return Chunk(X[:, :0], None, chunk.start, pa.table([vectors], list(self.types)))

    def records(self, index: int, given: Given) -> Iterable[pa.Table]:
        return (chunk.records for chunk in self.parts(index, given))
