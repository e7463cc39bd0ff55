"""A job's results for an array: `labels.zarr` and `distances.zarr`."""

from typing import Any

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.layouts.base import Layout, Writer
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.location import Location


class ArrayLayout(Layout):
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        return _Stores(self.rows, folder, resumed)


class _Stores(Writer):
    def __init__(self, rows: Rows, folder: Location, resumed: bool) -> None:
        from streamcluster.storage.arrays import ArrayWriter  # only a job needs Zarr here

        shape, step = (rows.origin.n_rows,), min(CHUNK_ROWS, int(np.diff(rows.source.bounds).max()))
        kinds = {"labels.zarr": np.int32, "distances.zarr": rows.dtype}

        def writer(name: str) -> ArrayWriter:
            return ArrayWriter(folder / name, shape, kinds[name], step, again=True, resumed=resumed)

        self.folder, (self.labels, self.distances) = folder, folder.together(writer, kinds)

    def write(
        self, chunk: Chunk, segments: np.ndarray, distances: np.ndarray, far: np.ndarray
    ) -> Any:
        both = (self.labels, segments), (self.distances, distances)
        return self.folder.together(lambda own: own[0].write(chunk.start, own[1]), both)

    def merge(self, a: Any, b: Any) -> Any:
        return self.labels.merge(a[0], b[0]), self.distances.merge(a[1], b[1])


def renumber_labels(folder: Location, numbers: np.ndarray) -> None:
    """In a run that is being written. A row that was left out stays -1."""
    from streamcluster.storage.arrays import rewrite

    rewrite(folder / "labels.zarr", np.append(numbers, -1).take)
