"""A job's results for an array: `labels.zarr`, `distances.zarr` and any others."""

from typing import Any

import numpy as np

from streamcluster.layouts.base import TOP_VALUES, Layout, RowResults, Writer
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.location import Location


class ArrayLayout(Layout):
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        from streamcluster.storage.arrays import ArrayWriter  # only a job needs Zarr here

        shape = (self.rows.origin.n_rows,)
        step = min(CHUNK_ROWS, int(np.diff(self.rows.source.bounds).max()))

        def writer(name: str) -> ArrayWriter:
            where, n = folder / f"{name}.zarr", self.extras.top
            dtype = np.int32 if name.endswith("labels") else self.rows.dtype
            if not name.startswith("top_"):
                return ArrayWriter(where, shape, dtype, step, again=True, resumed=resumed)
            fewer = max(1, min(step, TOP_VALUES // n))
            return ArrayWriter(where, (*shape, n), dtype, fewer, again=True, resumed=resumed)

        return Stores(folder, self.extras.arrays, folder.together(writer, self.extras.arrays))

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        from streamcluster.storage.arrays import renumber

        renumber(folder / "labels.zarr", numbers)
        if self.extras.top:
            renumber(folder / "top_labels.zarr", numbers)


class Stores(Writer):
    """A `SlabWriter` for each of some fields of `RowResults`."""

    def __init__(self, folder: Location, fields: list[str], writers: list[Any]) -> None:
        self.folder, self.fields, self.writers = folder, fields, writers

    def write(self, chunk: Chunk, results: RowResults) -> Any:
        pairs = list(zip(self.writers, (getattr(results, own) for own in self.fields), strict=True))
        return self.folder.together(lambda own: own[0].write(chunk.start, own[1]), pairs)

    def merge(self, a: Any, b: Any) -> Any:
        return [writer.merge(*ends) for writer, *ends in zip(self.writers, a, b, strict=True)]
