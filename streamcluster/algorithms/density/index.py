"""A row is in the cluster of its nearest point, unless it is too far to be linked to that."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.density.hierarchy import Selection
from streamcluster.algorithms.density.spaces import Space
from streamcluster.indexes.base import Assignment, Index, total
from streamcluster.indexes.kdtree import Finder, finder_of, tree_order
from streamcluster.sources.base import Chunk


class Members(NamedTuple):
    labels: np.ndarray
    strengths: np.ndarray


class Reach:
    """Places points of a space in the selected clusters."""

    def __init__(self, space: Space, points: np.ndarray, found: Selection, alpha: float) -> None:
        self.space, self.finder, self.alpha = space, finder_of(points), alpha
        self.clusters, self.falls = found.clusters, found.falls
        self.reaches, self.peaks = np.append(found.reaches, 0), np.append(found.peaks, 0)  # noise

    def members(self, points: np.ndarray) -> Members:
        nearest, squares = self.finder.nearest(points)
        labels, gaps = self.clusters[nearest], self.space.distances(squares) / self.alpha
        labels[gaps > self.reaches[labels]] = -1
        falls, peaks = np.maximum(self.falls[nearest], gaps), self.peaks[labels]
        strengths = np.divide(peaks, falls, out=np.ones(len(points)), where=falls > peaks)
        strengths[labels < 0] = 0
        return Members(labels, strengths)

    def strengths(self, chunk: Chunk) -> np.ndarray:
        return self.members(self.space.points(chunk)).strengths

    def own_points(self, chunk: Chunk) -> np.ndarray:
        """The point that each row is, or -1."""
        nearest, squares = self.finder.nearest(self.space.points(chunk))
        return np.where(squares == 0, nearest, np.int32(-1))


class DensityIndex(Index):
    """Distances are to the clusters' centres, and for noise to the nearest centre.

    Without any cluster they are to `middle`. Noise adds nothing to the cost.
    """

    def __init__(self, reach: Reach, means: np.ndarray, middle: np.ndarray) -> None:
        self.reach, self.space, self.n_clusters = reach, reach.space, len(means)
        self.means = means if len(means) else middle
        self.centers = self.space.nearest_inside(self.means)

    @cached_property
    def _among_centers(self) -> Finder:
        return finder_of(self.centers[tree_order(self.centers)])

    def labels(self, chunk: Chunk) -> np.ndarray:
        return self.reach.members(self.space.points(chunk)).labels

    def assign(self, chunk: Chunk) -> Assignment:
        points = self.space.points(chunk)
        labels, strengths = self.reach.members(points)
        noise = labels < 0
        cost = total(chunk, np.where(noise, 0, squared_lengths(points - self.means[labels])))
        squares = squared_lengths(points - self.centers[labels])
        squares[noise] = self._among_centers.nearest(points[noise])[1]
        return Assignment(labels, self.space.distances(squares), cost, 0, strengths)


def squared_lengths(offsets: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", offsets, offsets)
