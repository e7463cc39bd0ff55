"""The weighted points that a hierarchy is built on: all distinct rows, or else a counted sample."""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.density.spaces import SPACES, Space
from streamcluster.algorithms.sampling import NO_WEIGHT, with_weight
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import sum_in_tiles
from streamcluster.engine.rows import Rows, join
from streamcluster.errors import InputError
from streamcluster.indexes.kdtree import Finder, finder_of, tree_order
from streamcluster.indexes.tiled import spans
from streamcluster.kernels.rowwise import uniform
from streamcluster.parameters import HDBSCANParameters
from streamcluster.sources.base import Chunk

# Sampled rows for a cluster of min_cluster_size: the aim, and the fewest. With 25, about one such
# cluster in 5,000 has fewer than the ten that a density is told from.
_USUAL_DRAWS, _FEWEST_DRAWS = 64, 25
_WORTH_SAMPLING = 3  # rows for each sampled one, below which counting costs what it saves
_SMALLEST_SAMPLE = 5000
_TILE_ROWS = 1 << 16


class Limits(NamedTuple):
    """Numbers of points. A tree's searches slow down with the columns, until they see all pairs."""

    least: int  # in a sample
    exact: int  # up to which all rows are taken, whatever the settings
    most: int  # that are linked within minutes

    @classmethod
    def of(cls, d: int, exact_limit: int | None) -> Limits:
        if d <= 3:
            own = cls(100_000, 500_000, 4_000_000)
        elif d <= 8:
            own = cls(40_000, 100_000, 1_000_000)
        elif d <= 32:
            own = cls(10_000, 50_000, 250_000)
        else:
            own = cls(_SMALLEST_SAMPLE, 20_000, 100_000 if d <= 128 else 40_000)
        if exact_limit is None:
            return own
        least = min(own.least, max(exact_limit // 2, _SMALLEST_SAMPLE))
        return cls(least, exact_limit, max(own.most, exact_limit))


class Summary(NamedTuple):
    points: np.ndarray  # distinct, in the order of a tree
    masses: np.ndarray  # the weight of the rows that are nearest each
    drawn: np.ndarray  # the weight that each was drawn to stand for
    step: float  # a row is drawn for about so much weight; 0 if all are


def summarize(rows: Rows, settings: HDBSCANParameters, loop: Loop) -> Summary:
    """One pass if it is exact. Else three: to weigh the rows, draw some, and count the others."""
    space = SPACES[settings.metric]
    limits, step, size = Limits.of(rows.n_features, settings.exact_limit), 0.0, rows.n_rows
    if rows.n_rows > limits.exact:
        mass = loop.once("weighing", lambda: sum_in_tiles(rows, _mass, _TILE_ROWS)[0])
        step = _step(rows, mass, settings.min_cluster_size, limits)
        size = min(size, int(mass / step)) if step else size
    nbytes = size * (160 + 32 * rows.n_features)  # the points four times, and the hierarchy
    rows.make_room(nbytes)
    remedy = "allow a smaller sample with a higher min_cluster_size and a lower exact_limit"
    rows.require(nbytes, f"Linking {size:,} rows by their density", remedy)
    if not step:
        points, masses = loop.once("reading", lambda: _distinct(space, rows.whole()))
        return Summary(points, masses, masses, step)
    draw = partial(_drawn, step, loop.stream("sampling"))
    points, drawn = loop.once("sampling", lambda: _distinct(space, join(rows.collect(draw))))
    masses = loop.once(
        "counting", lambda: loop.resuming(rows, (), _counted, rows, points, step, settings.metric)
    )
    return Summary(points, masses, drawn, step)


def _mass(chunk: Chunk) -> tuple[float]:
    return (float(chunk.masses().sum()),)


def _step(rows: Rows, mass: float, min_cluster_size: int, limits: Limits) -> float:
    """So small that no cluster can be missed. It follows from the shape and the settings alone."""
    if not mass:
        raise InputError(NO_WEIGHT)
    size = max(limits.least, _USUAL_DRAWS * mass / min_cluster_size)
    if rows.n_rows <= min(limits.most, _WORTH_SAMPLING * size):
        return 0.0
    works = math.ceil(_FEWEST_DRAWS * mass / limits.most)
    if min_cluster_size < works:
        raise InputError(
            f"Clusters of min_cluster_size={min_cluster_size} could be missed among the "
            f"{rows.n_rows:,} rows of {rows.origin.name}. Raise min_cluster_size to {works} or "
            f"more{', or use pca to leave fewer columns' * (rows.n_features > 8)}. With time and "
            f"memory to spare, exact_limit={rows.n_rows} links all rows instead."
        )
    return mass / min(size, limits.most)


def _drawn(step: float, seed: int, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    masses = chunk.masses()
    taken = np.flatnonzero(uniform(seed, chunk.start, len(masses)) * step < masses)
    return chunk.X[taken], np.maximum(masses[taken], step)


def _distinct(space: Space, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Points and their weights. Sorting makes them the same for any order of the rows."""
    chunk = with_weight(chunk)
    points = space.points(chunk)
    order = np.argsort(points[:, 0])
    if not np.diff(points[order, 0]).all():
        order = np.lexsort(points.T[::-1])
    points = points.take(order, axis=0)
    firsts = np.flatnonzero(np.append(True, (points[1:] != points[:-1]).any(axis=1)))
    points, masses = points.take(firsts, axis=0), np.add.reduceat(chunk.masses()[order], firsts)
    order = tree_order(points)
    return points.take(order, axis=0), masses[order]


def _counted(rows: Rows, points: np.ndarray, step: float, metric: str) -> np.ndarray:
    """Weights are counted in whole grains, whose sums are the same for any chunking."""
    grain = 2.0 ** (math.floor(math.log2(step)) - 24)
    count = partial(_count, SPACES[metric], finder_of(points), len(points), grain)
    with rows.in_few_tasks(8 * len(points)):
        return rows.reduce(count, operator.add) * grain


def _count(space: Space, finder: Finder, size: int, grain: float, chunk: Chunk) -> np.ndarray:
    tiles = (chunk.part(own.start, own.stop) for own in spans(*chunk.X.shape))
    nearest = np.concatenate([finder.nearest(space.points(tile))[0] for tile in tiles])
    return np.bincount(nearest, np.rint(chunk.masses() / grain), size)
