"""The eigenvectors of any affinity, and how to embed a row in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.sampling import fair_sample
from streamcluster.algorithms.spectral import landmarks as sparse_family
from streamcluster.algorithms.spectral import nystrom
from streamcluster.algorithms.spectral.consensus import memberships
from streamcluster.algorithms.spectral.graphs import (
    checked_adjacency,
    directions,
    eigengap,
    extension_table,
    spare_scales,
    spectrum,
    with_spares,
)
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.indexes.tiled import in_tiles
from streamcluster.parameters import SpectralParameters
from streamcluster.sources.base import Chunk

Embedder = Callable[[Chunk], np.ndarray]
SPECTRUM_LENGTH = 21  # eigenvalues found at least, so that the eigengap can suggest up to 20
_ROWS_A_LANDMARK = 20  # in the sample: enough to average the noise out of each
_SAMPLE_VALUES = 20_480_000  # above 1,024 columns there are fewer landmarks, and then fewer rows
_LEAST_LANDMARKS = 50  # by default, however wide the rows: fewer cannot follow a shape


class Solution(NamedTuple):
    eigenvalues: np.ndarray
    extension: dict[str, Any]  # the arrays and numbers from which `embedder_for` embeds any row
    embedder: Embedder  # the same, ready for use
    width: int  # the eigenvectors asked for or suggested
    scales: np.ndarray | None = None  # for clustering: a weight for each column of the table
    exact: np.ndarray | None = None  # a given graph's eigenvectors


def solve(
    rows: Rows, settings: SpectralParameters, width: int | None, loop: Loop, clustering: bool
) -> Solution:
    """The first `width` eigenvectors, or as many as the eigengap suggests."""
    normalized = settings.laplacian == "normalized"
    if settings.affinity == "precomputed":
        return _solve_graph(rows, _count(width), width, normalized, clustering)
    dense = settings.affinity != "nearest_neighbors"
    wanted, size = _sizes(rows, settings, width or 0, dense)

    def survey() -> Chunk:
        return fair_sample(rows, size, loop.rng("survey"))

    sample = Chunk(*loop.once("survey", survey))
    everything = dense and rows.n_rows <= wanted and sample.weights is None
    if everything:
        landmarks = sample.X.astype(np.float64)
    else:
        landmarks = loop.once(
            "landmarks", lambda: sparse_family.choose_landmarks(sample, wanted, loop)
        )
    if dense:
        return _solve_dense(rows, sample, landmarks, everything, settings, width, loop, clustering)
    graph = sparse_family.solve(
        rows, sample, landmarks, settings.n_neighbors, _count(width), normalized, loop
    )
    return _from_graph(graph, width, loop, clustering)


def _from_graph(
    graph: sparse_family.Graph, width: int | None, loop: Loop, clustering: bool
) -> Solution:
    values = graph.spectrum.values
    width = width or eigengap(values)
    scales = spare_scales(values, width) if clustering else np.ones(width)
    table = sparse_family.landmark_table(graph.spectrum, graph.landmarks, len(scales))
    scales = scales[: table.shape[1]]
    shares = memberships(graph, width, loop) if clustering else None
    if shares is not None:
        # The eigenvectors stay for `embedding_`, but only the shares decide the labels.
        table, scales = np.c_[table[:, :width], shares], np.repeat([0.0, 1.0], width)
    embedder = sparse_family.SparseEmbedder(graph.ties, np.ascontiguousarray(table))
    return Solution(values, graph.extension(table), embedder, width, scales=scales)


def _sizes(rows: Rows, settings: SpectralParameters, width: int, dense: bool) -> tuple[int, int]:
    """The numbers of landmarks and of sampled rows."""
    n, d = rows.n_rows, rows.n_features
    usual = 500 if dense else min(1000, max(n // 2, min(n, 40)))
    usual = min(usual, max(_LEAST_LANDMARKS, _SAMPLE_VALUES // (_ROWS_A_LANDMARK * d)))
    wanted = max(settings.n_landmarks or max(usual, 4 * width), width)
    size = max(4 * wanted, min(_ROWS_A_LANDMARK * wanted, _SAMPLE_VALUES // d))
    m = min(wanted, n)
    # In float64: the landmarks with their indexes and sums, and the matrices among them.
    values = 8 * m * d + (10 if dense else 3) * m * m
    purpose = f"A graph of {m:,} landmarks in {d:,} columns"
    rows.require(8 * values + 4 * min(n, size) * d, purpose, "lower n_landmarks or n_clusters")
    return wanted, size


def _solve_dense(
    rows: Rows,
    sample: Chunk,
    landmarks: np.ndarray,
    everything: bool,
    settings: SpectralParameters,
    width: int | None,
    loop: Loop,
    clustering: bool,
) -> Solution:
    """With `everything`, the landmarks are the rows."""
    affinity, normalized = settings.affinity, settings.laplacian == "normalized"
    gamma = settings.gamma or nystrom.default_gamma(affinity, sample, landmarks, width or 2)
    similarity = nystrom.Similarity(affinity, gamma, landmarks)
    if clustering:
        landmarks = nystrom.without_isolated(similarity, sample, width or 2)
        similarity = nystrom.Similarity(affinity, gamma, landmarks)
    if everything:
        values, found = nystrom.exact(similarity, _count(width), normalized)
    else:
        values, found = nystrom.nystrom(rows, similarity, _count(width), normalized, loop)
    width = width or eigengap(values)
    extension = {
        "landmarks": landmarks,
        "gamma": gamma,
        "reach": found.reach,
        "table": found.table[:, :width],
        "shifts": None if found.shifts is None else values[:width],
    }
    return Solution(values, extension, embedder_for(affinity, settings.laplacian, extension), width)


def _count(width: int | None) -> int:
    """How many eigenpairs to find."""
    return max(SPECTRUM_LENGTH, with_spares(width or 0))


def _solve_graph(
    rows: Rows, count: int, width: int | None, normalized: bool, clustering: bool
) -> Solution:
    adjacency = checked_adjacency(rows.whole().X)
    found = shown = spectrum(adjacency, count, normalized)
    width = width or eigengap(found.values)
    linked = np.flatnonzero(np.bincount(found.components)[found.components] > 1)
    vectors = found.vectors[:, :width]
    if clustering and found.components.max() >= width and width <= len(linked) < rows.n_rows:
        # Too many components to give each a cluster: nodes without links go without first.
        found = spectrum(adjacency[linked][:, linked], width, normalized)
        vectors = np.zeros((rows.n_rows, width))
        vectors[linked] = found.vectors
    values = found.values[:width]
    extension: dict[str, Any] = {"table": vectors, "shifts": values}
    if normalized:
        extension = {"table": extension_table(values, vectors, shown.degrees), "shifts": None}
    return Solution(shown.values, extension, _GraphEmbedder(**extension), width, exact=vectors)


@dataclass(frozen=True)
class _GraphEmbedder:
    """For new nodes, given their links to the fitted ones."""

    table: np.ndarray
    shifts: np.ndarray | None

    def __call__(self, chunk: Chunk) -> np.ndarray:
        degrees = np.asarray(chunk.X.sum(axis=1, dtype=np.float64)).reshape(-1, 1)
        divisors = np.sqrt(np.abs(degrees)) if self.shifts is None else degrees - self.shifts
        return chunk.X @ self.table / np.where(divisors != 0, divisors, np.inf)


def embedder_for(affinity: Any, laplacian: str, extension: dict[str, Any]) -> Embedder:
    if affinity == "precomputed":
        return _GraphEmbedder(**extension)
    if affinity == "nearest_neighbors":
        return sparse_family.SparseEmbedder.of(**extension)
    similarity = nystrom.Similarity(affinity, extension["gamma"], extension["landmarks"])
    reach, table, shifts = (extension[name] for name in ("reach", "table", "shifts"))
    return nystrom.DenseEmbedder(similarity, reach, table, laplacian == "normalized", shifts)


def embedded_directions(embedder: Embedder, scales: np.ndarray, chunk: Chunk) -> np.ndarray:
    return in_tiles(lambda part: directions(embedder(part), scales), len(scales), chunk)
