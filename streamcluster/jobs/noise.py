"""Inside a job, noise is one more group of rows, which comes after the last segment.

Totals, samples and profiles thus need no case for it, and no label is negative. It becomes -1 again
only in what is written.
"""

from typing import Any

import numpy as np

from streamcluster.errors import InputError
from streamcluster.fitting.fits import Fit
from streamcluster.indexes.base import NOISE, Index, Renumbered


def by_group(model: Any, index: Index) -> Index:
    """An index of the model, whose labels are positions among `group_ids`."""
    k = len(model.cluster_sizes)
    return Renumbered(index, np.arange(k, dtype=np.int32), k) if model.has_noise else index


def group_ids(fit: Fit) -> np.ndarray:
    return np.append(fit.ids, np.int32(NOISE)) if fit.model.has_noise else fit.ids


def expected_sizes(model: Any, n_rows: int) -> np.ndarray:
    """Of each group, among so many rows."""
    sizes = model.cluster_sizes
    if model.has_noise:
        sizes = np.append(sizes, max(0, n_rows - sizes.sum()))
    return sizes * (n_rows / sizes.sum())


def check_has_segments(fit: Fit, name: str) -> None:
    if not len(fit.ids):
        raise InputError(
            f"There are no segments: every row of {name} is noise. Lower min_cluster_size or "
            "min_samples, or set allow_single_cluster."
        )
