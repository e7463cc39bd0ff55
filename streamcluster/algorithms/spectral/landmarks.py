"""Landmarks, and the sparse graph that ties each row to its nearest few.

With Z the row-by-landmark ties, each row summing to 1, R the rows' strengths and S the column sums
of R Z, the affinity is R Z S^-1 Z' R (after Chen and Cai 2011; Huang et al. 2020). Its degrees are
R, and its eigenproblem is landmark-sized. Rows in sparse places are weaker, so that noise between
clusters does not join them. For the unnormalised Laplacian every strength is 1.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamcluster.algorithms.kmeans.seeding import quick_fit
from streamcluster.algorithms.sampling import count_nearest
from streamcluster.algorithms.spectral.graphs import Spectrum, spectrum
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.indexes.euclidean import search
from streamcluster.indexes.neighbors import Neighbors
from streamcluster.indexes.tiled import spans
from streamcluster.kernels.links import add_products, blend
from streamcluster.kernels.rowwise import scattered
from streamcluster.sources.base import Chunk

_TILE_ROWS = 4096  # whose ties are at hand together: under a megabyte
_RANK = 6  # the landmark that sets a bandwidth: nearer ones are noisy, farther ones blur
_FADE = 8.0  # the exponent of a tie one bandwidth beyond the nearest
_WEAKEST = 20.0  # ties below exp(-this) of a row's strongest are dropped
_SLACK = 4.0  # a squared bandwidth at a crowded landmark, over those around it


def choose_landmarks(sample: Chunk, count: int, loop: Loop) -> np.ndarray:
    """K-means centres of the sample."""
    few = sample.select(np.sort(loop.rng("landmarks").permutation(len(sample.X))[: 4 * count]))
    found = quick_fit(sample, min(count, len(few.X)), loop, 6, 1e-2, seeds=few)
    # Where most landmarks have many rows, one with a row or two would only cut those off.
    keep = found.sizes >= min(3, np.median(found.sizes) // 2)
    return found.centers[keep if keep.sum() > 50 else slice(None)]


class Ties(NamedTuple):
    """Gaussian ties, whose bandwidth is each row's own distance to its sixth nearest landmark."""

    neighbors: Neighbors
    typical: float  # the squared bandwidth above which rows weaken; 0 if none does
    caps: np.ndarray | None  # of the squared bandwidth, at each landmark

    def bandwidths(self, numbers: np.ndarray, squares: np.ndarray) -> np.ndarray:
        own = squares[:, min(_RANK, squares.shape[1]) - 1]
        if self.caps is not None:
            own = np.minimum(own, self.caps[numbers[:, 0]] + _SLACK * squares[:, 0])
        return own + 1e-300

    def of(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Landmark numbers, falling values that sum to 1, and each row's strength."""
        numbers, squares = self.neighbors.of(X)
        bandwidths = self.bandwidths(numbers, squares)
        strengths = np.ones(len(X))
        if self.typical:
            strengths = np.maximum(self.typical / np.maximum(bandwidths, self.typical), 1e-4)
        squares -= squares[:, :1].copy()
        squares *= (-_FADE / bandwidths)[:, None]
        values = np.exp(np.maximum(squares, -2 * _WEAKEST).astype(np.float32)) * (
            squares > -_WEAKEST
        )
        values = values.astype(np.float64)
        values /= np.einsum("ij->i", values)[:, None]
        return numbers, values, strengths


def _caps(neighbors: Neighbors, masses: np.ndarray) -> np.ndarray:
    """A block of rows that are all but equal gets one landmark, however many they are.

    Its sixth nearest is then in another cluster, as for an outlier. So where a landmark has the
    rows of six, the bandwidth is held near that of the landmarks around it.
    """
    own = np.square(neighbors.gaps[:, min(_RANK, len(masses)) - 1])
    around = np.median(own[neighbors.around[:, : 3 * _RANK]], axis=1)
    return np.where(masses >= _RANK * np.median(masses), _SLACK * around, np.inf)


def _products(ties: Ties, unit: float, chunk: Chunk) -> Any:
    half = np.zeros((len(ties.neighbors.gaps),) * 2, np.int64)
    for part in chunk.tiles(_TILE_ROWS):
        numbers, values, strengths = ties.of(part.X)
        add_products(numbers, values, strengths * part.masses() / unit, half)
    return sparse.csr_array(half)


class Graph(NamedTuple):
    landmarks: np.ndarray
    n_sampled: int
    masses: np.ndarray  # of the sampled rows nearest each landmark
    ties: Ties
    links: Any  # Z' R Z, sparse
    spectrum: Spectrum

    def extension(self, table: np.ndarray) -> dict[str, Any]:
        """The arguments of `SparseEmbedder.of`."""
        return {
            "landmarks": self.landmarks,
            "few": self.ties.neighbors.few,
            "typical": self.ties.typical,
            "caps": self.ties.caps,
            "table": table,
        }


def solve(
    rows: Rows, sample: Chunk, landmarks: np.ndarray, few: int, count: int, weaken: bool, loop: Loop
) -> Graph:
    """One pass: the links among the landmarks, and their first `count` eigenpairs."""
    neighbors = Neighbors(landmarks, few)
    masses = count_nearest(held(sample, len(landmarks)), landmarks)
    ties = Ties(neighbors, 0.0, _caps(neighbors, masses))
    if weaken:
        some = scattered(len(sample.X), 4096)
        found = (neighbors.of(sample.X[some[own]]) for own in spans(len(some), rows.n_features))
        bandwidths = np.concatenate([ties.bandwidths(*own) for own in found])
        ties = ties._replace(typical=float(np.median(bandwidths)))

    def graph() -> tuple[np.ndarray, ...]:
        # Half the weight of all rows bounds the sums, which leaves int64 eight times that estimate.
        unit = (rows.n_rows if sample.weights is None else sample.weights.sum()) * 2.0**-61
        half = rows.reduce(partial(_products, ties, unit), operator.add)
        return half.data * unit, half.indices, half.indptr

    half = sparse.csr_array(tuple(loop.once("graph", graph)), shape=(len(landmarks),) * 2)
    links = half + half.T
    return Graph(landmarks, len(sample.X), masses, ties, links, spectrum(links, count, True))


def landmark_table(found: Spectrum, landmarks: np.ndarray, count: int) -> np.ndarray:
    """What Z is multiplied by to give the first `count` eigenvectors of the rows' graph.

    Components beyond the first `count` would be all zeros; they follow their nearest landmark.
    """
    degrees = np.where(found.degrees > 0, found.degrees, np.inf)
    strengths = np.maximum(1 - found.values[:count], 1e-9)
    table = found.vectors[:, :count] / np.sqrt(degrees[:, None] * strengths)
    left_out = (found.components >= count) | (found.degrees == 0)
    if left_out.any():
        kept = np.flatnonzero(~left_out)
        closest = search(landmarks, landmarks[kept], distances=1)
        for part in np.unique(found.components[left_out]):
            members = np.flatnonzero(found.components == part)
            table[members] = table[kept[closest.labels[members[closest.first[members].argmin()]]]]
    return table


@dataclass(frozen=True)
class SparseEmbedder:
    ties: Ties
    table: np.ndarray

    @classmethod
    def of(
        cls,
        landmarks: np.ndarray,
        few: int,
        typical: float,
        table: np.ndarray,
        caps: np.ndarray | None = None,
    ) -> SparseEmbedder:
        return cls(Ties(Neighbors(landmarks, few), typical, caps), np.ascontiguousarray(table))

    def __call__(self, chunk: Chunk) -> np.ndarray:
        out = np.zeros((len(chunk.X), self.table.shape[1]))
        for start in range(0, len(out), _TILE_ROWS):
            span = slice(start, start + _TILE_ROWS)
            numbers, values, strengths = self.ties.of(chunk.X[span])
            blend(numbers, values, self.table, out[span])
            out[span] *= np.sqrt(strengths)[:, None]
        return out
