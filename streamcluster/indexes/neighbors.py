"""Each row's few nearest among some points."""

import numpy as np

from streamcluster.engine.scheduling import in_parallel
from streamcluster.kernels.links import nearest_few
from streamcluster.kernels.nearest import nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import pack


class Neighbors:
    """Looks around a row's nearest point: exact in few dimensions, nearly so in many."""

    def __init__(self, points: np.ndarray, few: int) -> None:
        self.few = min(few, len(points))
        double = pack(points, "f8")
        self._panels = {8: double, 4: pack(points, "f4")._replace(centers=double.centers)}
        width, step = (
            min(len(points), 6 * self.few + 30),
            max(1, min(512, (1 << 21) // len(points))),
        )
        spare = (1 << len(points).bit_length()) - 1

        def surroundings(start: int) -> tuple[np.ndarray, np.ndarray]:
            distances = pairwise(points[start : start + step], self._panels[8], portable=True)
            # NumPy's partition orders equals by the processor, so the last bits hold the number.
            keys = distances.view(np.int64) & ~spare | np.arange(len(points))
            near = np.sort(np.partition(keys, width - 1, axis=1)[:, :width], axis=1) & spare
            return near, np.take_along_axis(distances, near, axis=1)

        around, gaps = zip(*in_parallel(surroundings, range(0, len(points), step)), strict=True)
        self.around, self.gaps = np.concatenate(around).astype(np.int32), np.concatenate(gaps)

    def of(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points' numbers and squared distances, nearest first."""
        numbers, squares = np.empty((len(X), self.few), np.int32), np.empty((len(X), self.few))
        panel = self._panels[X.itemsize]
        labels = nearest(X, panel).labels
        nearest_few(X, labels, panel.centers, self.around, self.gaps, numbers, squares)
        return numbers, squares
