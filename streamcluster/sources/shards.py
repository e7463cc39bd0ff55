"""Several `.npy` files as one array."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import CHUNK_BYTES, Place, check_shape, marked_floats, working_dtype
from streamcluster.sources.files import InFiles, TableFiles, one_width
from streamcluster.sources.npy import Header
from streamcluster.sources.stored import StoredArray


class NpyShards(InFiles, StoredArray):
    """Cut into chunks as one file of the same rows would be, whatever the sizes of the shards."""

    def __init__(self, found: TableFiles) -> None:
        self.found, self.name = found, found.name
        self.place = Place.SHARED if all(file.is_local for file in found.files) else Place.REMOTE
        with ThreadPoolExecutor(16) as pool:  # headers are many small requests
            headers = zip(found.files, pool.map(Header.at, found.files), strict=True)
            self._shards = [(file, own) for file, own in headers if own.shape[:1] != (0,)]
        if not self._shards:
            raise InputError(f"{self.name} is empty: it has no rows.")
        dtypes = set()
        for file, header in self._shards:
            dtypes.add(working_dtype(header.dtype, str(file)))
            check_shape(header.shape, str(file))
            header.check_size(file)
        self._starts = np.cumsum([0, *(header.shape[0] for _, header in self._shards)])
        width = one_width({file: header.shape[1] for file, header in self._shards}, "columns")
        self.describe((int(self._starts[-1]), width), np.result_type(*dtypes))
        self.cut(CHUNK_BYTES)

    def _shard_of(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, side="right")) - 1

    def values(self, start: int, stop: int) -> np.ndarray:
        pieces = []
        for shard in range(self._shard_of(start), self._shard_of(stop - 1) + 1):
            (file, header), first = self._shards[shard], int(self._starts[shard])
            pieces.append(
                header.rows(file, max(0, start - first), min(header.shape[0], stop - first))
            )
        if len({piece.dtype for piece in pieces}) > 1:  # each has rounded the marks in its own way
            pieces = [marked_floats(piece, self.gaps, self.dtype) for piece in pieces]
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def position_of(self, row: int, column: int) -> str:
        shard = self._shard_of(row)
        return f"row {row - self._starts[shard]}, column {column} of {self._shards[shard][0]}"
