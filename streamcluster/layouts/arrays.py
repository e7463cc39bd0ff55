"""A job's results for an array: `labels.zarr` and `distances.zarr`."""

from typing import Any

import numpy as np

from streamcluster.layouts.base import TOP_VALUES, Layout, Top, Writer
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.location import Location


class ArrayLayout(Layout):
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        from streamcluster.storage.arrays import ArrayWriter  # only a job needs Zarr here

        shape = (self.rows.origin.n_rows,)
        step = min(CHUNK_ROWS, int(np.diff(self.rows.source.bounds).max()))
        kinds = {"labels.zarr": np.int32, "distances.zarr": self.rows.dtype}
        forms: dict[str, Any] = {name: (shape, kind, step) for name, kind in kinds.items()}
        if n := self.extras.top:
            step = max(1, min(step, TOP_VALUES // n))
            forms |= {f"top_{name}": ((*shape, n), kind, step) for name, kind in kinds.items()}

        def writer(name: str) -> ArrayWriter:
            shape, kind, step = forms[name]
            return ArrayWriter(folder / name, shape, kind, step, again=True, resumed=resumed)

        return Stores(folder, *folder.together(writer, forms))

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        from streamcluster.storage.arrays import renumber

        renumber(folder / "labels.zarr", numbers)
        if self.extras.top:
            renumber(folder / "top_labels.zarr", numbers)


class Stores(Writer):
    """A `SlabWriter` for labels and one for distances; then two more for any `top`."""

    def __init__(self, folder: Location, *writers: Any) -> None:
        self.folder, self.writers = folder, writers

    def write(
        self,
        chunk: Chunk,
        segments: np.ndarray,
        distances: np.ndarray,
        far: np.ndarray,
        top: Top | None = None,
    ) -> Any:
        pairs = list(zip(self.writers, (segments, distances, *(top or ())), strict=True))
        return self.folder.together(lambda own: own[0].write(chunk.start, own[1]), pairs)

    def merge(self, a: Any, b: Any) -> Any:
        return [writer.merge(*ends) for writer, *ends in zip(self.writers, a, b, strict=True)]
