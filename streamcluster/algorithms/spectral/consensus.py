"""A consensus of many fine clusterings of the landmarks (after U-SENC, Huang et al. 2020).

The lowest eigenvectors vary smoothly, so they would rather cross a long cluster than follow a
narrow, noisy gap beside it. Fine clusterings each cut clusters in different places, but all cut
along the gap. So links between landmarks that often share a piece show the gap far more clearly.

U-SENC gives each member its own landmarks and passes. Here they share one graph, and read no rows.
"""

from typing import Any

import numpy as np
from scipy import sparse

from streamcluster.algorithms.kmeans.seeding import quick_fit, seed_centers
from streamcluster.algorithms.sampling import with_weight
from streamcluster.algorithms.spectral.filtering import Filter
from streamcluster.algorithms.spectral.graphs import (
    directions,
    has_clear_gap,
    spare_scales,
    with_spares,
)
from streamcluster.algorithms.spectral.landmarks import Graph
from streamcluster.engine.loop import Loop
from streamcluster.indexes.euclidean import search
from streamcluster.sources.base import Chunk

_MEMBERS = 30  # more gain little
_FEWEST_PIECES, _MOST_PIECES = 20, 60  # as in U-SENC
_LANDMARKS_A_PIECE = 8  # with fewer, the members can hardly differ
_ROWS_A_PIECE = 50  # with fewer, the members agree on chance gaps between single rows
_GRAPH_SHARE = 0.25  # of the plain links, which join what no member happens to join
_FADE = 0.5  # of spare eigenvectors: gentle, as the consensus has already widened the gaps
_TRIES = 8  # of k-means, for a clustering that must stand alone
_GUARDS = 8  # further vectors in a filtered block, whose last few are the least accurate
_SMOOTHING = 5  # steps of a random walk, which straighten the ragged edges of pieces


def memberships(graph: Graph, k: int, loop: Loop) -> np.ndarray | None:
    """Each landmark's share in each of k clusters, or None if the eigenvectors serve better."""
    links, masses, own = graph.links, graph.masses, graph.spectrum
    most = max(_MOST_PIECES, with_spares(k))
    too_few = len(masses) < _LANDMARKS_A_PIECE * most or graph.n_sampled < _ROWS_A_PIECE * most
    if k == 1 or too_few or has_clear_gap(own.values, k):
        return None
    vectors = _more_vectors(graph, most, loop)
    counts = np.linspace(max(_FEWEST_PIECES, k), most, _MEMBERS).astype(int)
    members = [
        _pieces(vectors[:, :count], masses, loop.inner(f"member {number}"))
        for number, count in enumerate(counts)
    ]
    joined = Filter(_agreement(members, own.degrees) + _GRAPH_SHARE * links)
    # The plain graph's eigenvectors, as functions of the landmarks, span much of the joined one's.
    guess = vectors * (joined.roots / np.sqrt(own.degrees + 1e-300))[:, None]
    (values, vectors), size = joined.best_within(guess), with_spares(k) + _GUARDS
    values, vectors = joined.refined(vectors[:, :size], values[:size][-1])
    agreed = _clusters(vectors, spare_scales(values, k, _FADE), masses, k, loop)
    plain = _clusters(own.vectors, spare_scales(own.values, k), masses, k, loop)
    allowed = _allowed_cut(graph.landmarks.shape[1]) * normalized_cut(links, plain)
    if normalized_cut(links, agreed) >= allowed:
        return None
    shares = np.eye(k)[agreed]
    for _ in range(_SMOOTHING):
        shares = links @ shares / (own.degrees[:, None] + 1e-300)
    return shares


def _more_vectors(graph: Graph, count: int, loop: Loop) -> np.ndarray:
    """At least `count` of the lowest eigenvectors. Those that the graph lacks are rough, which is
    enough to cut pieces by."""
    values, known = graph.spectrum.values, graph.spectrum.vectors
    if len(values) >= count:
        return known
    size = count + _GUARDS
    block = np.c_[known, loop.rng("guess").standard_normal((len(known), size - len(values)))]
    # In a plane, eigenvalues rise in step with their number (Weyl's law), and else more slowly.
    return Filter(graph.links).refined(block, values[-1] * size / len(values))[1]


def _allowed_cut(n_features: int) -> float:
    """The consensus's normalised cut, over that of the eigenvectors, up to which it is used.

    In a plane or a space, landmarks cover the rows closely and the cut is a good judge: without a
    clear gain, the eigenvectors' smoother edges are better. In more dimensions, stray links make
    the cut of a better clustering a little higher, so it only shows a consensus that has failed.
    """
    return 0.8 if n_features <= 3 else 2.0


def _pieces(vectors: np.ndarray, masses: np.ndarray, loop: Loop) -> np.ndarray:
    """A piece for each eigenvector, around k-means++ seeds.

    Lloyd's steps would make the members more alike, and their consensus no better.
    """
    count = vectors.shape[1]
    points = directions(vectors, np.ones(count))
    seeds = seed_centers(with_weight(Chunk(points, masses, 0)), count, "k-means++", loop)
    return search(points, seeds).labels


def _agreement(members: list[np.ndarray], degrees: np.ndarray) -> Any:
    """Links by a walk to a piece and back, times the share of members that keep the two together.

    Dividing by a piece's volume keeps large pieces from outweighing small ones.
    """
    nodes = np.arange(len(degrees))
    pieces = sparse.hstack(
        [sparse.csr_array((np.ones(len(nodes)), (nodes, labels))) for labels in members], "csr"
    )
    steps = sparse.csr_array(pieces * degrees[:, None] / np.sqrt(degrees @ pieces + 1e-300))
    return (steps @ steps.T) * (pieces @ pieces.T) / len(members) ** 2


def _clusters(
    vectors: np.ndarray, scales: np.ndarray, masses: np.ndarray, k: int, loop: Loop
) -> np.ndarray:
    points = directions(vectors[:, : len(scales)], scales)
    weighted = with_weight(Chunk(points, masses, 0))
    tries = (quick_fit(weighted, k, loop.inner(f"try {number}")) for number in range(_TRIES))
    return search(points, min(tries, key=lambda found: found.cost).centers).labels


def normalized_cut(links: Any, labels: np.ndarray) -> float:
    """The sum over clusters of the share of their links that leave them (Shi and Malik 2000)."""
    pairs = links.tocoo()
    own = labels[pairs.row]
    leaving = np.bincount(own, pairs.data * (own != labels[pairs.col]))
    return float(np.sum(leaving / (np.bincount(own, pairs.data) + 1e-300)))
