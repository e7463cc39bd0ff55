"""Exact searches among very many points. They are quick in few dimensions."""

import numpy as np

from streamcluster.kernels.kdtree import arrange, fill_tree, nearest_points, radii_holding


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
        fill_tree(np.ascontiguousarray(points, np.float64), self.leaves, self.boxes)

    def nearest(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest point, and its distance."""
        found, squares = np.empty(len(X), np.int32), np.empty(len(X))
        nearest_points(X, self.leaves, self.boxes, found, squares)
        return found, squares

    def radii(self, X: np.ndarray, masses: np.ndarray, wanted: float) -> np.ndarray:
        """How far each row must look until the points weigh `wanted`, or are all seen."""
        squares = np.empty(len(X))
        radii_holding(X, self.leaves, self.boxes, masses, float(wanted), squares)
        return squares
