"""The nearest centres by Euclidean distance: among all, or among those of a few cells."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.pieces import in_slices
from streamcluster.engine.rows import search_work
from streamcluster.indexes.base import Assignment, Index, Tally, total
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.sparse import SparseIndex
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.batch_sums import add_rows
from streamcluster.kernels.codes import Strips, lay_out
from streamcluster.kernels.nearest import VERY_WIDE, label_unchecked, nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.rowwise import scattered
from streamcluster.kernels.shortlists import Shortlist, shortlist
from streamcluster.kernels.strips import FAST_BYTES
from streamcluster.kernels.tiles import Panel, pack, padded_for_quads
from streamcluster.sources.base import LARGEST_VALUE, Chunk
from streamcluster.sources.sparse.rows import SparseRows

# Clusters times columns from which a first look in 8 bits repays coding each row, and from which a
# table of sums is too large to make for every chunk.
MANY_VALUES = 100_000
_LEAST_COLUMNS = 32  # with fewer, comparing scores takes longer than making them, in any width
_TRIAL_ROWS = 96  # that show whether 8 bits can tell the centres apart
_NOTHING = np.empty(0)


class Found(NamedTuple):
    """Parts that were not asked for are empty."""

    labels: np.ndarray  # the nearest centre, the lowest among equals
    first: np.ndarray  # the squared distance to it
    second: np.ndarray  # and to the next
    sums: Sums
    ties: int  # above 0 if some row is equally near two centres


class Euclidean(Index):
    """The cost is the sum of squared distances. It is exact, unless it is given `cells`."""

    def __init__(self, centers: np.ndarray, dtype: Any, cells: Cells | None = None) -> None:
        self.centers, self.dtype, self.cells = centers, np.dtype(dtype), cells
        self.n_clusters, self.is_large = len(centers), centers.size >= MANY_VALUES
        self._strips: list[Strips | None] = []  # once rows have shown which coding suits
        self.sparse = SparseIndex(centers)  # which takes sparse rows, and has no use for cells

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.centers, self.dtype, self.cells)  # a third of the layouts' size

    @property
    def work_a_row(self) -> int:
        """In multiply-adds."""
        share = self.cells.n_probes / len(self.cells.points) if self.cells else 1
        return search_work(1, self.centers.shape[1], int(share * self.n_clusters))

    @cached_property
    def _panel(self) -> Panel:
        return pack(self.centers, self.dtype)

    @cached_property
    def _padded(self) -> np.ndarray:
        whole = self.centers.shape[1] % 4 == 0 and self.centers.flags.c_contiguous
        return self.centers if whole else padded_for_quads(self.centers, self.centers.dtype)

    def _laid_out(self, in_bytes: bool) -> Strips:
        d = self.centers.shape[1]
        if self.cells is None:
            return lay_out(self._padded, np.zeros(self.n_clusters, np.int32), 1, in_bytes, d)
        return lay_out(self._padded, self._homes, len(self.cells.points), in_bytes, d)

    @cached_property
    def _homes(self) -> np.ndarray:
        """The cell of each centre."""
        cells, centers = self.cells, np.ascontiguousarray(self.centers)
        assert cells is not None
        work = len(cells.points) * centers.shape[1]
        return np.concatenate(in_slices(lambda own: cells.of(centers[own]), len(centers), work))

    def prepare(self, X: np.ndarray) -> Strips | None:
        """Choose a coding for rows like these; None for tiles. It changes only the speed."""
        if isinstance(X, SparseRows):
            return None
        if not self._strips:
            (k, d), cells, strips = self.centers.shape, self.cells, None
            if FAST_BYTES and d >= _LEAST_COLUMNS and (cells or (self.is_large and k > d // 4)):
                strips, rows = self._laid_out(True), scattered(len(X), _TRIAL_ROWS)
                found = shortlist(
                    X, rows, strips, 1, False, cells.probes(X, rows) if cells else None
                )
                # A direct difference costs what 8 bits save on 40 scores in float32, or 140 in 16.
                spared = k * cells.n_probes / len(cells.points) / 40 if cells else k / 140
                strips = strips if found.measured <= len(rows) * (1 + spared) else None
            self._strips.append(self._laid_out(False) if cells and strips is None else strips)
        return self._strips[0]

    def nearest_few(
        self,
        X: np.ndarray,
        few: int,
        rows: np.ndarray | None = None,
        probes: np.ndarray | None = None,
        distances: bool = True,
    ) -> Shortlist:
        """`probes` are those of `cells` for the searched rows, if they are known already."""
        if isinstance(X, SparseRows):
            return self.sparse.nearest_few(X if rows is None else X[rows], few, distances)
        strips = self.prepare(X) or self._laid_out(False)
        if self.cells is None:
            return shortlist(X, rows, strips, few, distances)
        probes = self.cells.probes(X, rows) if probes is None else probes
        # Rows of one cell probe much the same others, whose centres thus stay in the cache.
        order = np.argsort(probes[:, 0], kind="stable")
        searched = order if rows is None else rows[order]
        found = shortlist(X, searched, strips, few, distances, probes.take(order, axis=0))
        found.labels[order], found.squares[order] = found.labels.copy(), found.squares.copy()
        if len(lost := np.flatnonzero(found.labels[:, 0] < 0)):  # their cells have no centre
            again = shortlist(X, lost if rows is None else rows[lost], strips, few, True)
            found.labels[lost], found.squares[lost] = again.labels, again.squares
        return found

    def search(
        self,
        X: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        rows: np.ndarray | None = None,
        distances: int = 0,
        sums: Sums | bool = False,
        bound: bool = False,
        probes: np.ndarray | None = None,
    ) -> Found:
        """As `kernels.nearest`. Given `Sums`, it adds to them."""
        sums = Sums.zeros(*self.centers.shape) if sums is True else sums or Sums.none()
        direct = X.shape[1] > VERY_WIDE and not self.cells
        tiled = direct or not (self.is_large or self.cells) or self.prepare(X) is None
        if tiled and not isinstance(X, SparseRows):
            panel = np.asarray(self._padded, np.float64) if direct else self._panel
            *found, ties = nearest(X, panel, weights, rows, distances, sums.table, bound)
            return Found._make([*found, sums, ties])
        labels, squares, _, ties = self.nearest_few(
            X, max(1, distances), rows, probes, distances > 0
        )
        labels, parts = labels[:, 0].copy(), [*squares.T[:distances].copy(), _NOTHING, _NOTHING]
        if len(sums.table):
            self.add(X, np.arange(len(X)) if rows is None else rows, weights, labels, sums)
        return Found(labels, parts[0], parts[1], sums, ties)

    def add(
        self,
        X: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray | None,
        labels: np.ndarray,
        sums: Sums,
        axes: np.ndarray | None = None,
        sides: np.ndarray | None = None,
    ) -> None:
        """Rows whose labels are known: see `kernels.batch_sums`."""
        if axes is None or sides is None:
            axes, sides = np.empty((0, 0), self.centers.dtype), np.empty((0, 0))
        weights = np.ones(len(rows)) if weights is None else weights
        if isinstance(X, SparseRows):
            self.sparse.add(X[rows], weights, labels, sums)
        else:
            add_rows(X, rows, weights, labels, self._padded, axes, sums.table, sides)

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.search(chunk.X).labels

    def label_unchecked(self, X: np.ndarray, labels: np.ndarray) -> bool:
        plain = not (self.is_large or self.cells or X.shape[1] > VERY_WIDE)
        plain = plain and not isinstance(X, SparseRows)
        return plain and label_unchecked(X, self._panel, labels) < LARGEST_VALUE

    def assign(self, chunk: Chunk) -> Assignment:
        found = self.search(chunk.X, distances=1)
        return Assignment(found.labels, np.sqrt(found.first), total(chunk, found.first), found.ties)

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        if isinstance(chunk.X, SparseRows):
            return self.sparse.distances(chunk.X)
        return pairwise(chunk.X, self._panel, portable)

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        if chunk.X.shape[1] > VERY_WIDE and not self.cells:
            labels, squares = nearest_few(chunk.X, self.centers, n)
        else:
            labels, squares, *_ = self.nearest_few(chunk.X, n)
        if len(short := np.flatnonzero(labels[:, -1] < 0)):  # their cells have too few centres
            labels[short], squares[short] = nearest_few(chunk.X[short], self.centers, n)
        return labels, np.sqrt(squares)

    def tally(self, chunk: Chunk) -> tuple[Tally, np.ndarray]:
        if self.is_large or isinstance(chunk.X, SparseRows):
            return super().tally(chunk)
        found = self.search(chunk.X, chunk.weights, sums=True)
        return found.sums.tally(found.ties), found.labels


class Unsquared(Euclidean):
    """The cost is the sum of distances."""

    tally = Index.tally

    def assign(self, chunk: Chunk) -> Assignment:
        found = super().assign(chunk)
        return found._replace(cost=total(chunk, found.distances))


class Cosine(Euclidean):
    """For rows and centres of unit length, where 1 - cos is half the squared distance."""

    tally = Index.tally

    def assign(self, chunk: Chunk) -> Assignment:
        found = self.search(chunk.X, distances=1)
        return Assignment(found.labels, found.first / 2, total(chunk, found.first) / 2, found.ties)

    def distances(self, chunk: Chunk, portable: bool = False) -> np.ndarray:
        return np.square(super().distances(chunk, portable)) / 2

    def nearest(self, chunk: Chunk, n: int) -> tuple[np.ndarray, np.ndarray]:
        labels, distances = super().nearest(chunk, n)
        return labels, np.square(distances) / 2


def search(X: np.ndarray, centers: np.ndarray, **wanted: Any) -> Found:
    """For centres that are searched once."""
    return Euclidean(centers, X.dtype).search(X, **wanted)


def nearest_few(X: np.ndarray, centers: np.ndarray, few: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centres and its squared distances to them, (n, few), nearest first."""
    # Strips would pad a few very wide centres to hundreds of megabytes.
    if X.shape[1] > VERY_WIDE and not isinstance(X, SparseRows):
        table = np.stack([search(X, own[None], distances=1).first for own in centers], axis=1)
        order = table.argsort(axis=1, kind="stable")[:, :few]
        return order.astype(np.int32), np.take_along_axis(table, order, axis=1)
    index = Euclidean(centers, X.dtype)
    index.prepare(X)
    found = in_slices(lambda own: index.nearest_few(X[own], few)[:2], len(X), centers.size)
    labels, squares = map(np.concatenate, zip(*found, strict=True))
    return labels, squares


def distances_between(X: np.ndarray, centers: np.ndarray, portable: bool = False) -> np.ndarray:
    return pairwise(X, pack(centers, X.dtype), portable)
