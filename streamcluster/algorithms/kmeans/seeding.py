"""Starting centres."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.kmeans.lloyd import lloyd
from streamcluster.algorithms.model import Model, Result, stored
from streamcluster.algorithms.sampling import Draw, count_nearest, with_weight
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.spread import spread_rows
from streamcluster.sources.base import Chunk


class _Rounds(NamedTuple):
    candidates: np.ndarray
    rounds: int = 0
    done: bool = False


def _candidates(rows: Rows, k: int, loop: Loop, oversampling: float, rounds: int) -> np.ndarray:
    """Drawing a fixed number a round spares the pass that would total the cost first."""

    def step(state: _Rounds) -> _Rounds:
        seed, known = loop.stream(f"round {state.rounds}"), state.candidates
        if not len(known):
            drawn = Draw(None, 1.0, seed, 1).over(rows)
            return _Rounds(with_weight(Chunk(drawn.X, drawn.weights, 0)).X, 1)
        drawn = Draw(Euclidean(known, rows.dtype), 0.0, seed, math.ceil(oversampling * k)).over(
            rows
        )
        # By their random numbers, so that leaving off the last favours no part of sorted rows.
        new = drawn.X[np.argsort(drawn.scores / drawn.priorities, kind="stable")]
        # Copies of one row would be ties for every row near them.
        firsts = np.unique(new.view(f"V{new.itemsize * new.shape[1]}"), return_index=True)[1]
        new = new[np.sort(firsts)]
        enough = state.rounds >= rounds and len(known) + len(new) >= k
        return _Rounds(np.concatenate([known, new]), state.rounds + 1, enough or not len(new))

    none = _Rounds(np.empty((0, rows.n_features), rows.dtype))
    return loop.run("seeding rounds", step, none, every_step=True).candidates


def kmeans_parallel(rows: Rows, k: int, loop: Loop, oversampling: float, rounds: int) -> np.ndarray:
    """k-means|| (Bahmani et al. 2012), in `rounds` + 2 passes; fewer centres if rows run out.

    Each round draws `oversampling * k` rows by squared distance to the candidates so far.
    """
    candidates = _candidates(rows, k, loop, oversampling, rounds)

    def recluster() -> np.ndarray:
        weighted = with_weight(Chunk(candidates, count_nearest(rows, candidates), 0))
        return quick_fit(weighted, k, loop, 5, 1e-2).centers

    return loop.once("reclustering", recluster)


def seed_centers(sample: Chunk, k: int, method: str, loop: Loop, quick: bool = False) -> np.ndarray:
    """Up to k distinct centres for rows in memory, all of which have weight.

    A `quick` k-means|| draws just k candidates and so needs no reclustering.
    """
    if method == "k-means||":
        rows, quiet = held(sample, k if quick else 4 * k), loop.inner("seeding")
        if quick:
            return _candidates(rows, k, quiet, 0.25, 4)[:k].astype(np.float64)
        return kmeans_parallel(rows, k, quiet, 1, 3)
    if method == "random":
        keys = loop.rng(method).exponential(size=len(sample.X)) / sample.masses()
        chosen = np.argsort(keys)[:k]
        chosen = chosen[np.sort(np.unique(sample.X[chosen], axis=0, return_index=True)[1])]
    else:
        chosen = spread_rows(sample.X, sample.masses(), k, loop.rng(method), method == "farthest")
    return sample.X[chosen].astype(np.float64)


def quick_fit(
    sample: Chunk,
    k: int,
    loop: Loop,
    steps: int = 20,
    tol: float = 1e-3,
    seeds: Chunk | None = None,
) -> Clustering:
    """k-means++ on the sample, or on fewer `seeds`, then a few of Lloyd's steps."""
    centers = seed_centers(sample if seeds is None else seeds, k, "k-means++", loop)
    return lloyd(held(sample, k), centers, loop.inner("quick fit"), steps, tol)


def padded(centers: np.ndarray, k: int) -> np.ndarray:
    """Make up k centres with copies, which attract no rows and so are reseeded by `lloyd`."""
    return np.concatenate([centers, np.repeat(centers[:1], k - len(centers), axis=0)])


@dataclass(frozen=True, kw_only=True)
class Seeds(Model):
    centers: np.ndarray = stored("f k d")

    @classmethod
    def fit(cls, rows: Rows, settings: Any, loop: Loop) -> Result:
        k = settings.n_clusters
        centers = kmeans_parallel(rows, k, loop, settings.oversampling, settings.rounds)
        return Result(cls(centers=centers))
