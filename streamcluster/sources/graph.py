"""A SciPy sparse adjacency matrix, as one chunk that stays sparse."""

from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, check_shape, working_dtype
from streamcluster.sources.memory import Decoded


class SparseGraph(Decoded):
    def __init__(self, matrix: Any) -> None:
        self.name, self.dtype = "The adjacency matrix", np.dtype("f8")
        working_dtype(matrix.dtype, self.name)
        check_shape(matrix.shape, self.name)
        self.whole = Chunk(sparse.csr_array(matrix, dtype=np.float64, copy=True), None, 0)
        self.n_features = matrix.shape[1]
        self.bounds = np.array([0, matrix.shape[0]])
        if not np.isfinite(self.whole.X.data).all():
            raise InputError(f"{self.name} holds NaN or infinity.")

    def parts(self, index: int, given: Given) -> list[Chunk]:
        return [self.whole]

    def stamp(self) -> str:
        matrix: Any = self.whole.X
        arrays = matrix.data, matrix.indices, matrix.indptr
        return "".join(xxhash.xxh3_64_hexdigest(array.data) for array in arrays)
