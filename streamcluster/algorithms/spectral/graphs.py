"""The lowest eigenpairs of a graph's Laplacian."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackError, eigsh

from streamcluster.algorithms.groups import largest_first
from streamcluster.errors import InputError
from streamcluster.parameters import MOST_LANDMARKS


class Spectrum(NamedTuple):
    values: np.ndarray  # rising from 0
    vectors: np.ndarray  # orthonormal columns
    degrees: np.ndarray
    components: np.ndarray  # each node's, numbered by falling volume


def checked_adjacency(matrix: Any) -> Any:
    """Square, symmetric and not negative, as float64."""
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"A precomputed affinity must be square; this has shape {matrix.shape}.")
    matrix = matrix.astype(np.float64)
    if matrix.min() < 0:
        place = _place(matrix.argmin(), matrix)
        raise InputError(f"Negative values in data: the affinity at {place} is {matrix.min()}.")
    differences = abs(matrix - matrix.T)
    if differences.max() > 1e-6 * matrix.max():
        raise InputError(
            f"The affinity is not symmetric at {_place(differences.argmax(), matrix)}. For a "
            "directed or nearest-neighbour graph A, pass A + A.T."
        )
    return (matrix + matrix.T) / 2


def _place(index: Any, matrix: Any) -> str:
    return "row {}, column {}".format(*divmod(int(index), matrix.shape[1]))


def spectrum(adjacency: Any, count: int, normalized: bool) -> Spectrum:
    """Of D - A or of I - D^-1/2 A D^-1/2, for a symmetric dense or sparse matrix.

    Each component is solved alone, since iterative solvers miss repeated eigenvalues. The zero
    eigenvalues come in the order of their components, largest first.
    """
    n, degrees = adjacency.shape[0], np.asarray(adjacency.sum(axis=1)).ravel()
    found, parts = connected_components(adjacency > 0, directed=False)
    parts = np.argsort(largest_first(np.bincount(parts, degrees)))[parts]
    values, columns = [], []
    for part in range(min(found, count)):
        nodes = np.flatnonzero(parts == part)
        wanted = min(len(nodes), max(1, count - found + 1))
        block = adjacency if found == 1 else adjacency[nodes][:, nodes]
        own, vectors = _connected(block, degrees[nodes], wanted, normalized)
        values += own.tolist()
        columns += [(nodes, vector) for vector in vectors.T]
    order = np.argsort(values, kind="stable")[:count]
    vectors = np.zeros((n, len(order)))
    for column, index in enumerate(order):
        vectors[columns[index][0], column] = columns[index][1]
    return Spectrum(np.array(values)[order], with_fixed_signs(vectors), degrees, parts)


def extension_table(values: np.ndarray, vectors: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """For the normalised Laplacian: a node's links times this, over its root degree, embed it."""
    strengths = np.where(np.abs(1 - values) > 1e-12, 1 - values, np.inf)
    return vectors / (np.sqrt(degrees + 1e-300)[:, None] * strengths)


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Make each column's first sizeable entry positive, so that results repeat."""
    sizes = np.abs(vectors)
    first = (sizes > 0.618 * sizes.max(axis=0)).argmax(axis=0)
    return vectors * np.where(vectors[first, np.arange(vectors.shape[1])] < 0, -1, 1)


def scaled(adjacency: Any, scale: np.ndarray) -> Any:
    """Each link times the scales of both its nodes."""
    if not sparse.issparse(adjacency):
        return scale[:, None] * adjacency * scale
    links = sparse.csr_array(adjacency)
    values = np.repeat(scale, np.diff(links.indptr)) * links.data * scale[links.indices]
    return sparse.csr_array((values, links.indices, links.indptr), links.shape)


def _connected(
    adjacency: Any, degrees: np.ndarray, count: int, normalized: bool
) -> tuple[np.ndarray, np.ndarray]:
    n = len(degrees)
    null = np.sqrt(degrees) if normalized and n > 1 else np.ones(n)
    null /= np.linalg.norm(null)
    if count == 1:
        return np.zeros(1), null[:, None]
    diagonal = sparse.diags_array(np.ones(n) if normalized else degrees)
    laplacian = diagonal - (scaled(adjacency, degrees**-0.5) if normalized else adjacency)
    values, vectors = _lowest(laplacian, count, 2.0 if normalized else 2 * degrees.max())
    # Nearly separate parts let the solver mix the null vector with others: turn it back out.
    turn = linalg.qr((vectors.T @ null)[:, None])[0][:, 1:]
    rest, rotation = linalg.eigh(turn.T @ (values[:, None] * turn))
    return np.r_[0, np.maximum(rest, 1e-300)], np.c_[null, vectors @ turn @ rotation]


def _lowest(laplacian: Any, count: int, bound: float) -> tuple[np.ndarray, np.ndarray]:
    n, is_sparse = laplacian.shape[0], sparse.issparse(laplacian)
    start = np.random.default_rng(0).random(n)
    if n > max(3000, 8 * count):
        with suppress(ArpackError):  # Lanczos suits well-mixed graphs, whose factors fill in
            flipped = bound * sparse.eye_array(n) - laplacian
            values, vectors = eigsh(
                flipped, count, which="LA", v0=start, ncv=2 * count + 30, maxiter=60
            )
            return bound - values, vectors
    if n > max(300, 8 * count) and is_sparse and laplacian.nnz < 0.1 * n * n:
        try:
            return eigsh(
                laplacian.tocsc(), count, sigma=-1e-9 * bound, v0=start, maxiter=50, tol=1e-10
            )
        except ArpackError:  # many parts that are all but separate
            if n > MOST_LANDMARKS:
                raise InputError(
                    "The graph's lowest eigenvalues are too close to tell apart. Remove links that "
                    "are many orders of magnitude weaker than the rest."
                ) from None
    return linalg.eigh(
        laplacian.toarray() if is_sparse else laplacian, subset_by_index=(0, count - 1)
    )


def eigengap(values: np.ndarray) -> int:
    """The number of clusters, from 2 up, after which the eigenvalues jump most."""
    if len(values) < 3:
        return len(values)
    # Ratios, as eigenvalues span decades; the floor keeps rounding among the zeros out of it.
    logs = np.log(values[1:] + 1e-2 * values[-1] + 1e-300)
    return int(np.diff(logs).argmax()) + 2 if values[-1] > 0 else len(values)


def has_clear_gap(values: np.ndarray, k: int) -> bool:
    """Whether the first k eigenvectors stand apart from the rest, or are whole components."""
    return not (len(values) > k and 0 < values[k] <= 30 * values[k - 1])


def with_spares(k: int) -> int:
    return k + max(1, min(k, 32))


def spare_scales(values: np.ndarray, k: int, fade: float = 1.5) -> np.ndarray:
    """Without a clear gap, the k-th eigenvector is no better than the next: fade them instead,
    as a diffusion map does (Coifman and Lafon 2006)."""
    if has_clear_gap(values, k):
        return np.ones(k)
    return np.exp(-fade * values[: with_spares(k)] / values[k])


def directions(embedding: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1 (Ng, Jordan and Weiss 2001), as float32; zero rows stay zero."""
    embedding = embedding * scales
    lengths = np.sqrt(np.einsum("ij,ij->i", embedding, embedding))
    return (embedding / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32)
