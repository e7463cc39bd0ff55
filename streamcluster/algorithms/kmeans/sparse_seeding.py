"""Starting centres among sparse rows. They are named by position, and so stay sparse."""

import math
from typing import Any

import numpy as np

from streamcluster.indexes.sparse import Postings
from streamcluster.sources.base import Chunk

_ROUNDS = 3  # of k-means||, with k candidates each, as for dense rows
_AT_ONCE = 64  # candidates whose distances are held together


def seed_rows(sample: Chunk, k: int, method: str, rng: np.random.Generator) -> np.ndarray:
    """The positions of up to k distinct rows. All rows have weight."""
    X: Any = sample.X
    postings, weights = Postings(X), sample.masses()
    if method != "k-means||":
        return _spread(postings, weights, k, method, rng)
    candidates, masses = _candidates(postings, weights, k, rng)
    chosen = _spread(Postings(X[candidates]), masses, k, "k-means++", rng)
    if len(chosen) < k:  # the draws were mostly copies
        return _spread(postings, weights, k, "k-means++", rng)
    return candidates[chosen]


def _drawn(chances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    reached = np.cumsum(chances)
    return reached.searchsorted((1 - rng.random(count)) * reached[-1])


def _spread(
    postings: Postings, weights: np.ndarray, k: int, method: str, rng: np.random.Generator
) -> np.ndarray:
    """One by one. k-means++ (Arthur and Vassilvitskii 2007) keeps the best of a few draws."""
    chosen = list(_drawn(weights, 1, rng))
    nearest = postings.squares_from(np.array(chosen))[0]
    while len(chosen) < k and (chances := weights * nearest).any():
        if method == "farthest":
            trials = nearest.argmax(keepdims=True)
        elif method == "random":
            trials = _drawn(weights * (nearest > 0), 1, rng)
        else:
            trials = _drawn(chances, 2 + int(math.log(k)), rng)
        squares = np.minimum(postings.squares_from(trials), nearest)
        best = np.einsum("ij,j->i", squares, weights).argmin()
        nearest = squares[best]
        chosen.append(trials[best])
    return np.array(chosen)


def _candidates(
    postings: Postings, weights: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Those of k-means|| (Bahmani et al. 2012), and the weight that is nearest each."""
    owners = _drawn(weights, 1, rng).repeat(len(weights))
    nearest = postings.squares_from(owners[:1])[0]
    for _ in range(_ROUNDS):
        drawn = np.unique(_drawn(weights * nearest, k, rng))
        for some in np.array_split(drawn, -(-len(drawn) // _AT_ONCE)):
            squares = postings.squares_from(some)
            least = squares.min(axis=0)
            owners = np.where(least < nearest, some[squares.argmin(axis=0)], owners)
            nearest = np.minimum(least, nearest)
    masses = np.bincount(owners, weights)
    return np.flatnonzero(masses), masses[masses > 0]
