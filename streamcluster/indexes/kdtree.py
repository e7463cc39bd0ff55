"""Exact searches among very many points. They are quick in few dimensions."""

import numpy as np

from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.kdtree import arrange, fill_tree, nearest_points, radii_holding

# Beyond these columns a tree sees most points, which k-means' search does far faster. Among more
# points than these, a tree still wins: the rows are then mostly the points, which it finds at once.
_MOST_TREE_COLUMNS, _MOST_SCANNED = 12, 50_000


def _shape(n: int, d: int) -> tuple[int, int]:
    """The points in a leaf, and a power of two of leaves that has room for all."""
    size = 16 if d <= 4 else 64  # boxes rule out less in more dimensions
    return size, 1 << ((n - 1) // size).bit_length()


def tree_order(points: np.ndarray) -> np.ndarray:
    """The order in which a `KDTree` searches these points fastest."""
    size, count = _shape(*points.shape)
    order = np.arange(len(points))
    arrange(np.array(points, np.float64, order="C"), order, size, size * count)
    return order


class KDTree:
    """Over points in `tree_order`. Rows are float64, and distances are squared."""

    def __init__(self, points: np.ndarray) -> None:
        n, d = points.shape
        size, count = _shape(n, d)
        self.leaves = np.full((-(-n // size), d, size), np.inf)
        self.boxes = np.zeros((2 * count, 2, d + -d % 4))
        self.boxes[:, 0, :d], self.boxes[:, 1, :d] = np.inf, -np.inf
        self.axes = np.zeros(count, np.int32)
        fill_tree(np.ascontiguousarray(points, np.float64), self.leaves, self.boxes, self.axes)

    def nearest(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest point, and its distance."""
        found, squares = np.empty(len(X), np.int32), np.empty(len(X))
        nearest_points(X, self.leaves, self.boxes, self.axes, found, squares)
        return found, squares

    def radii(self, X: np.ndarray, masses: np.ndarray, wanted: float) -> np.ndarray:
        """How far each row must look until the points weigh `wanted`, or are all seen."""
        squares = np.empty(len(X))
        radii_holding(X, self.leaves, self.boxes, masses, float(wanted), squares)
        return squares


class _Scan:
    def __init__(self, points: np.ndarray) -> None:
        self.index = Euclidean(points, np.float64)

    def nearest(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, squares, *_ = self.index.search(X, distances=1)
        return labels, squares


Finder = KDTree | _Scan


def finder_of(points: np.ndarray) -> Finder:
    """The quicker way to each row's `nearest` among points in `tree_order`."""
    n, d = points.shape
    return _Scan(points) if d > _MOST_TREE_COLUMNS and n <= _MOST_SCANNED else KDTree(points)
