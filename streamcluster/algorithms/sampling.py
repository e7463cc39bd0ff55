"""Bounded samples that depend on the seed and row numbers alone, never on the chunking."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.rowwise import scattered, uniform
from streamcluster.sources.base import Chunk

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
    threshold: float = 0.0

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
        keep = np.flatnonzero(priorities > self.threshold)
        if len(keep) > self.most:
            keep = np.sort(keep[np.argpartition(priorities[keep], -self.most)[-self.most :]])
        return keep


def importance_sample(rows: Rows, survey: Chunk, rough: np.ndarray, size: int, seed: int) -> Chunk:
    """One pass: about `size` weighted rows whose cost, for any centres, estimates that of all.

    Half are drawn by squared distance to the rough centres, as in a k-means|| round, which finds
    rare far clusters; half by weight alone (Bachem, Lucic and Krause 2018).
    """
    index, weights = Euclidean(rough, rows.dtype), survey.masses()
    distances = index.search(survey.X, distances=1).first
    mean = float(weights @ distances / weights.sum()) if weights.any() else 0.0
    # If the survey saw only copies of the centres, any row that differs should be drawn.
    floor = mean or 1e-30 * (float(np.square(rough, dtype=np.float64).mean()) or 1.0)
    scores = weights * (distances + floor)
    wanted = size * len(weights) / rows.n_rows
    threshold = float(scores.sum()) / wanted
    for _ in range(8 if threshold else 0):  # rows that are certain to be drawn count only once
        threshold *= float(np.minimum(scores / threshold, 1).sum()) / wanted
    draw = Draw(index, floor, seed, size + size // 4, threshold)
    drawn = draw.over(rows)
    if len(drawn.X) < size // 4 and threshold > 0:  # a few huge weights misled the survey
        draw = draw._replace(threshold=0.0)
        drawn = draw.over(rows)
    threshold = drawn.priorities.min() if len(drawn.X) == draw.most else draw.threshold
    return with_weight(Chunk(drawn.X, drawn.weights * np.maximum(1, threshold / drawn.scores), 0))


def fair_sample(rows: Rows, size: int, rng: np.random.Generator) -> Chunk:
    """Up to `size` rows that have weight. Weights cost a second pass, which draws by them."""
    sample = uniform_sample(rows, size, rng)
    if sample.weights is None or size >= rows.n_rows:
        return with_weight(sample)
    drawn = Draw(None, 1.0, int(rng.integers(1 << 62)), size).over(rows)
    least = drawn.priorities.min() if len(drawn.X) == size else 0.0
    return with_weight(Chunk(drawn.X, np.maximum(drawn.weights, least), 0))


def subsample(sample: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """A smaller importance sample of a sample, by distance to a few of its rows."""
    if len(sample.X) <= 2 * size:
        return sample
    survey = sample.select(scattered(len(sample.X), 8192))
    rough = survey.X[rng.choice(len(survey.X), 12, p=survey.masses() / survey.masses().sum())]
    return importance_sample(held(sample), survey, rough, size, int(rng.integers(1 << 62)))


def _masses_nearest(index: Euclidean, chunk: Chunk) -> np.ndarray:
    return np.bincount(index.labels(chunk), chunk.weights, index.n_clusters).astype(np.float64)


def count_nearest(rows: Rows, centers: np.ndarray) -> np.ndarray:
    """One pass: the weight of the rows nearest each centre."""
    return rows.reduce(partial(_masses_nearest, Euclidean(centers, rows.dtype)), np.add)
