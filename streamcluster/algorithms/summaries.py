"""The samples that stand for all rows while centres are searched for."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.kmeans.seeding import seed_centers
from streamcluster.algorithms.sampling import importance_sample, uniform_sample, with_weight
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.kernels.rowwise import scattered
from streamcluster.sources.base import Chunk

_SAMPLE_VALUES = 12_000_000  # 48 MB of float32
_ROUGH_CENTERS = 32  # enough to tell far rows from the bulk, and cheaper than decoding


def base_size(d: int, k: int) -> int:
    """Sample sizes follow from the shape alone, so memory cannot change the answer."""
    return max(4 * k, min(max(64 * k, 4096, 1_600_000 // (d + 10)), _SAMPLE_VALUES // d))


def is_complete(n_rows: int, size: int) -> bool:
    """Whether a sample would hold nearly all rows, and so may as well hold all."""
    return n_rows <= size + size // 4


class Summary(NamedTuple):
    """Samples that stand for all rows."""

    sample: Chunk  # weighted, so that its cost for any centres estimates that of all rows
    typical: np.ndarray  # drawn uniformly
    complete: bool  # the sample is all rows


def summarize(rows: Rows, k: int, size: int, loop: Loop) -> Summary:
    """Two passes, or one if there are hardly more rows than `size`."""

    def survey(count: int) -> Chunk:
        return Chunk(*loop.once("survey", lambda: uniform_sample(rows, count, loop.rng("survey"))))

    if is_complete(rows.n_rows, size):
        everything = rows.whole() if rows.in_memory else survey(rows.n_rows)
        return Summary(with_weight(everything), everything.X[scattered(rows.n_rows, 2048)], True)

    def draw() -> Chunk:
        unweighted, few = seen._replace(weights=None), min(k, _ROUGH_CENTERS)
        rough = seed_centers(
            unweighted, few, "k-means||", loop.inner("rough"), quick=rows.n_features > 100
        )
        return importance_sample(rows, seen, rough, size, loop.stream("importance"))

    seen = survey(min(size // 4, 4096, max(1024, 400_000 // rows.n_features)))
    return Summary(Chunk(*loop.once("importance sample", draw)), seen.X, False)
