"""The dense Nystrom method (Fowlkes et al. 2004).

With C the similarities of rows to landmarks and W those among landmarks, the affinity of all rows
is taken to be C W^+ C'. One pass gives the approximate degrees D, and a second the small matrices
from which orthogonal eigenvectors follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from streamcluster.algorithms.spectral.graphs import extension_table, spectrum, with_fixed_signs
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import sum_in_tiles
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.euclidean import Euclidean, distances_between
from streamcluster.indexes.metrics import between
from streamcluster.kernels.rowwise import scattered
from streamcluster.sources.base import Chunk

_TILE_VALUES = 1 << 19  # similarities at hand together: 4 MB, enough for BLAS to run at speed
_ROW_VALUES = 2_048_000  # of rows at hand together, as float64


class Similarity:
    """Of rows to the landmarks: "rbf", "exponential", or a function of two arrays of rows."""

    def __init__(
        self, affinity: str | Callable[..., Any], gamma: float, landmarks: np.ndarray
    ) -> None:
        self.affinity, self.gamma, self.landmarks = affinity, gamma, landmarks
        self._index = Euclidean(landmarks, np.float64)
        m, d = landmarks.shape
        self.tile_rows = min(max(256, _TILE_VALUES // m), max(16, _ROW_VALUES // d))

    def tiles(self, chunk: Chunk) -> Any:
        return chunk.tiles(self.tile_rows)

    def of(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Similarities as a matrix times a scale a row, so that far rows do not vanish."""
        X = np.ascontiguousarray(X, np.float64)
        if callable(self.affinity):
            values = between(self.affinity, X, self.landmarks, "affinity")
            return values, np.ones(len(X))
        values = self._index.distances(Chunk(X, None, 0), portable=True)
        if self.affinity == "rbf":
            values *= values
        least = values.min(axis=1, keepdims=True)
        values -= least
        values *= -self.gamma
        # Floored so that products of two never become denormal, which is slow.
        np.exp(np.maximum(values, -200, out=values), out=values)
        return values, np.exp(-self.gamma * least[:, 0])


def default_gamma(affinity: Any, sample: Chunk, landmarks: np.ndarray, k: int) -> float:
    """A bandwidth that reaches a few landmarks, and a small part of a cluster, from most rows."""
    # Copies count once, or a far block of them would set the bandwidth for all.
    count = min(2000, max(16, _ROW_VALUES // landmarks.shape[1]))
    X = np.unique(sample.X[scattered(len(sample.X), count)], axis=0).astype(np.float64)
    landmarks = np.unique(landmarks, axis=0)
    distances = np.sort(distances_between(X, landmarks, portable=True), axis=1)
    rank = min(len(landmarks) - 1, max(3, min(12, len(landmarks) // (8 * k))))
    reach = float(np.median(distances[:, rank])) or 1.0
    return reach**-2 if affinity == "rbf" else 3 / reach


def without_isolated(similarity: Similarity, sample: Chunk, k: int) -> np.ndarray:
    """The landmarks, less those on outliers: each would claim an eigenvector, and so a cluster."""
    own = similarity.of(similarity.landmarks)
    company = _column_sums(similarity, sample._replace(weights=None))[0] / (
        own[0].diagonal() * own[1] + 1e-300
    )
    keep = company >= max(1.5, min(4, 0.1 * np.median(company)))
    return (
        similarity.landmarks[keep]
        if keep.sum() >= max(k, 0.7 * len(keep))
        else similarity.landmarks
    )


@dataclass(frozen=True)
class DenseEmbedder:
    similarity: Similarity
    reach: np.ndarray  # similarities times this give the degree
    table: np.ndarray
    normalized: bool
    shifts: np.ndarray | None = None  # eigenvalues, for extending an exact solution of D - W

    def __call__(self, chunk: Chunk) -> np.ndarray:
        return np.concatenate([self._embed(part.X) for part in self.similarity.tiles(chunk)])

    def _embed(self, X: np.ndarray) -> np.ndarray:
        values, scales = self.similarity.of(X)
        degrees, pulls = _degrees(values, self.reach), values @ self.table
        # Rows that no eigenvector reaches get only rounding noise, which must give no direction.
        noise = 1e-10 * np.abs(self.table).max() * values.max(axis=1)
        pulls[np.abs(pulls).max(axis=1) < noise] = 0
        if self.normalized:
            return pulls * np.sqrt(np.maximum(scales, 1e-60) / degrees)[:, None]
        if self.shifts is None:
            return pulls / degrees[:, None]
        room = degrees[:, None] - self.shifts / np.maximum(scales, 1e-60)[:, None]
        return pulls / np.where(room != 0, room, np.inf)


def _degrees(values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Far from the landmarks the estimate can turn negative, so it has a floor."""
    return np.maximum(values @ reach[:, 0], values @ reach[:, 1]) + 1e-300


def _column_sums(similarity: Similarity, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    sums, owned = np.zeros((2, len(similarity.landmarks)))
    for part in similarity.tiles(chunk):
        values, scales = similarity.of(part.X)
        sums += (scales * part.masses()) @ values
        owned += np.bincount(values.argmax(axis=1), part.masses(), len(owned))
    return sums, owned


def _grams(
    similarity: Similarity, reach: np.ndarray, normalized: bool, chunk: Chunk
) -> tuple[np.ndarray]:
    """C' D^-1 C and, for the unnormalised Laplacian, C' D^-2 C."""
    grams = np.zeros((1 if normalized else 2, len(reach), len(reach)))
    for part in similarity.tiles(chunk):
        values, scales = similarity.of(part.X)
        degrees = _degrees(values, reach)
        for gram, factors in zip(grams, (np.maximum(scales, 1e-60), 1 / degrees), strict=False):
            scaled = values * np.sqrt(factors * part.masses() / degrees)[:, None]
            gram += scaled.T @ scaled
    return (grams,)


def _whitening(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """P and signs such that P diag(signs) P' is the pseudo-inverse."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    keep = np.abs(values) > floor * np.abs(values).max()
    return vectors[:, keep] / np.sqrt(np.abs(values[keep])), np.sign(values[keep])


def _among_landmarks(similarity: Similarity) -> np.ndarray:
    values, scales = similarity.of(similarity.landmarks)
    values *= scales[:, None]
    if not values.any():
        raise InputError("The affinity function gave zero for every pair of rows.")
    return (values + values.T) / 2


def nystrom(
    rows: Rows, similarity: Similarity, count: int, normalized: bool, loop: Loop
) -> tuple[np.ndarray, DenseEmbedder]:
    """Two passes: up to `count` eigenvalues, and what gives any row's eigenvector entries."""
    root, signs = _whitening(_among_landmarks(similarity), 1e-7)
    size = similarity.tile_rows  # the whitening magnifies any difference in rounding
    sums, owned = loop.once(
        "degrees", lambda: sum_in_tiles(rows, partial(_column_sums, similarity), size)
    )
    reach = np.c_[root @ (signs * (root.T @ sums)), 0.2 * owned]
    grams = loop.once(
        "affinities",
        lambda: sum_in_tiles(rows, partial(_grams, similarity, reach, normalized), size)[0],
    )
    # Rayleigh-Ritz on the span of D^-1 C. It holds the normalised eigenvectors exactly.
    gram, metric = (root.T @ grams[i] @ root for i in (0, -1))
    basis = _whitening(metric, 1e-12)[0]
    pulled = gram @ basis
    values, vectors = linalg.eigh(
        basis.T @ pulled - pulled.T @ (signs[:, None] * pulled), driver="evd"
    )
    table = with_fixed_signs(root @ (basis @ vectors[:, :count]))
    return np.r_[0, np.maximum(values[1:count], 0)], DenseEmbedder(
        similarity, reach, table, normalized
    )


def exact(similarity: Similarity, count: int, normalized: bool) -> tuple[np.ndarray, DenseEmbedder]:
    """As `nystrom`, when the landmarks are the rows."""
    found = spectrum(_among_landmarks(similarity), count, normalized)
    reach = np.ones((len(found.degrees), 2))
    if not normalized:
        return found.values, DenseEmbedder(similarity, reach, found.vectors, False, found.values)
    table = extension_table(found.values, found.vectors, found.degrees)
    return found.values, DenseEmbedder(similarity, reach, table, True)
