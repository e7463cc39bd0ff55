"""The upper level of a two-level index: a row meets only the centres of its nearest cells."""

from functools import cached_property
from typing import Any

import numpy as np

from streamcluster.engine.pieces import in_slices
from streamcluster.kernels.codes import Strips, lay_out
from streamcluster.kernels.shortlists import shortlist


class Cells:
    """Each centre belongs to the cell of its nearest point."""

    def __init__(self, points: np.ndarray, n_probes: int) -> None:
        self.points, self.n_probes = points, min(n_probes, len(points))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cells, (self.points, self.n_probes)  # a worker lays them out for its own processor

    @cached_property
    def _strips(self) -> Strips:
        # In float32, since among the nearest few of many, 8 bits would leave too many in doubt.
        return lay_out(self.points, np.zeros(len(self.points), np.int32), 1, in_bytes=False)

    def probes(self, X: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Each row's nearest cells, (n, n_probes) uint16."""
        chosen, strips = np.arange(len(X)) if rows is None else rows, self._strips

        def of(own: slice) -> np.ndarray:
            return shortlist(X, chosen[own], strips, self.n_probes, False).labels.astype(np.uint16)

        return np.concatenate(in_slices(of, len(chosen), 2 * self.points.size))

    def of(self, centers: np.ndarray) -> np.ndarray:
        return shortlist(centers, None, self._strips, 1, False).labels[:, 0].copy()
