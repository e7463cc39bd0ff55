"""Bounded samples that depend on the seed and row numbers alone, never on the chunking."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.importance import draw_important
from streamcluster.kernels.rowwise import scattered, uniform
from streamcluster.sources.base import Chunk

_ROUGH_CENTERS = 16  # enough to tell far rows from the bulk, and cheaper than decoding
NO_WEIGHT = "sample_weight is zero for every row."


def uniform_sample(rows: Rows, size: int, rng: np.random.Generator) -> Chunk:
    """One pass: `size` rows in their order, or all if there are no more."""
    if size >= rows.n_rows:
        return rows.take(np.arange(rows.n_rows))
    return rows.take(np.sort(rng.choice(rows.n_rows, size, replace=False, shuffle=False)))


def with_weight(chunk: Chunk) -> Chunk:
    """The rows that count."""
    if chunk.weights is None or (chunk.weights.all() and len(chunk.X)):
        return chunk
    if not chunk.weights.any():
        raise InputError(NO_WEIGHT)
    return chunk.select(chunk.weights > 0)


class Drawn(NamedTuple):
    """The rows of highest priority (score over a uniform number), in row order."""

    priorities: np.ndarray
    scores: np.ndarray
    X: np.ndarray
    weights: np.ndarray


class Draw(NamedTuple):
    """Priority sampling (Duffield, Lund and Thorup 2007) by weight * (distance^2 + floor)."""

    centers: Euclidean | None  # to measure from
    floor: float
    seed: int
    most: int

    def of(self, chunk: Chunk) -> list[Drawn]:
        n = len(chunk.X)
        scores = (
            np.zeros(n) if self.centers is None else self.centers.search(chunk.X, distances=1).first
        )
        scores += self.floor
        if chunk.weights is not None:
            scores *= chunk.weights
        priorities = uniform(self.seed, chunk.start, n)
        keep = self._highest(np.divide(scores, priorities, out=priorities))
        weights = np.ones(len(keep)) if chunk.weights is None else chunk.weights[keep]
        return [Drawn(priorities[keep], scores[keep], chunk.X.take(keep, axis=0), weights)]

    def merge(self, a: list[Drawn], b: list[Drawn]) -> list[Drawn]:
        return a + b if sum(len(part.X) for part in a + b) <= self.most else [self.finish(a + b)]

    def finish(self, parts: list[Drawn]) -> Drawn:
        drawn = Drawn(*map(np.concatenate, zip(*parts, strict=True)))
        keep = self._highest(drawn.priorities)
        return drawn if len(keep) == len(drawn.X) else Drawn(*(column[keep] for column in drawn))

    def over(self, rows: Rows) -> Drawn:
        """One pass."""
        return self.finish(rows.reduce(self.of, self.merge))

    def _highest(self, priorities: np.ndarray) -> np.ndarray:
        keep = np.flatnonzero(priorities > 0)
        if len(keep) > self.most:
            keep = np.sort(keep[np.argpartition(priorities[keep], -self.most)[-self.most :]])
        return keep


def importance_sample(block: Chunk, size: float, k: int, seed: int) -> Chunk:
    """About `size` weighted rows whose cost, for any k centres, estimates that of the block.

    Rows are drawn by their squared distance from a few rough centres, as in a k-means|| round,
    which finds small far clusters, and by their weight alone (Bachem, Lucic and Krause 2018).
    """
    n, weights = len(block.X), np.empty(0) if block.weights is None else block.weights
    if block.weights is not None and not weights.any():
        return block.select(slice(0))
    # Copies of one row would be ties for every row near them.
    distinct = {row.tobytes(): row for row in block.X[scattered(n, min(k + 1, _ROUGH_CENTERS))]}
    rough = np.array(list(distinct.values()))
    index = Euclidean(rough.astype(np.float64), block.X.dtype)
    labels, squares, *_ = index.search(block.X, distances=1)
    gaps = np.minimum(index.search(rough, distances=2).second, 1e290) * (len(rough) > 1)
    draws, drawn = uniform(seed, block.start, n), np.empty(n, np.int64)
    count = draw_important(weights, squares, labels, gaps, float(size), draws, drawn)
    return Chunk(block.X.take(drawn[:count], axis=0), draws[:count].copy(), 0)


def fair_sample(rows: Rows, size: int, rng: np.random.Generator) -> Chunk:
    """Up to `size` rows that have weight. Weights cost a second pass, which draws by them."""
    sample = uniform_sample(rows, size, rng)
    if sample.weights is None or size >= rows.n_rows:
        return with_weight(sample)
    drawn = Draw(None, 1.0, int(rng.integers(1 << 62)), size).over(rows)
    least = drawn.priorities.min() if len(drawn.X) == size else 0.0
    return with_weight(Chunk(drawn.X, np.maximum(drawn.weights, least), 0))


def subsample(sample: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """A smaller importance sample of a sample."""
    if len(sample.X) <= 2 * size:
        return sample
    return importance_sample(sample, size, 11, int(rng.integers(1 << 62)))


def _masses_nearest(index: Euclidean, chunk: Chunk) -> np.ndarray:
    return np.bincount(index.labels(chunk), chunk.weights, index.n_clusters).astype(np.float64)


def count_nearest(rows: Rows, centers: np.ndarray) -> np.ndarray:
    """One pass: the weight of the rows nearest each centre."""
    return rows.reduce(partial(_masses_nearest, Euclidean(centers, rows.dtype)), np.add)
