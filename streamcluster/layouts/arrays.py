"""A job's results for an array: `labels.zarr` and `distances.zarr`."""

from typing import Any

import numpy as np

from streamcluster.layouts.base import Layout, Writer
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.location import Location


class ArrayLayout(Layout):
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        from streamcluster.storage.arrays import ArrayWriter  # only a job needs Zarr here

        shape = (self.rows.origin.n_rows,)
        step = min(CHUNK_ROWS, int(np.diff(self.rows.source.bounds).max()))
        kinds = {"labels.zarr": np.int32, "distances.zarr": self.rows.dtype}

        def writer(name: str) -> ArrayWriter:
            return ArrayWriter(folder / name, shape, kinds[name], step, again=True, resumed=resumed)

        return Stores(folder, *folder.together(writer, kinds))

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        from streamcluster.storage.arrays import renumber

        renumber(folder / "labels.zarr", numbers)


class Stores(Writer):
    """Two `SlabWriter`s."""

    def __init__(self, folder: Location, labels: Any, distances: Any) -> None:
        self.folder, self.labels, self.distances = folder, labels, distances

    def write(
        self, chunk: Chunk, segments: np.ndarray, distances: np.ndarray, far: np.ndarray
    ) -> Any:
        both = (self.labels, segments), (self.distances, distances)
        return self.folder.together(lambda own: own[0].write(chunk.start, own[1]), both)

    def merge(self, a: Any, b: Any) -> Any:
        return self.labels.merge(a[0], b[0]), self.distances.merge(a[1], b[1])
