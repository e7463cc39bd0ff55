"""Categories that have nothing to do with a table's groups.

A category's values are apart by their nature. One of three values makes twelve tight clusters of
four groups, and the variance ratio of all columns would take the twelve.
"""

import numpy as np

from streamcluster.algorithms.selection.choosing import Sweep
from streamcluster.indexes.euclidean import search
from streamcluster.sources.base import Chunk

_UNRELATED = 0.02  # the share of a feature's variance that the groups explain, beyond chance


def without_unrelated(sweep: Sweep) -> Sweep | None:
    """The same fits, judged without such features. None if there are none."""
    X, masses = sweep.sample.X, sweep.sample.masses()
    if not isinstance(X, np.ndarray):
        return None
    is_level = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)  # or yes and no
    ks = np.array([len(fit.centers) for fit in sweep.fits])
    if is_level.all() or not is_level.any() or ks[-1] >= len(X):
        return None
    X_centered = X - masses @ X / masses.sum()
    scatter = masses @ np.square(X_centered)
    explained = np.array(
        [_between(X_centered, masses, search(X, fit.centers).labels) for fit in sweep.fits]
    )

    def criteria(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each k, the unexplained share and the variance ratio."""
        left = np.maximum(1 - explained[:, features].sum(axis=1) / scatter[features].sum(), 1e-12)
        return left, (1 - left) / left * (len(X) - ks) / np.where(ks > 1, ks - 1, np.inf)

    groups = criteria(~is_level)[1].argmax()  # those that the measurements show
    chance = 4 * ks[groups] * (masses @ masses) / masses.sum() ** 2
    kept = ~is_level | (explained[groups] > (_UNRELATED + chance) * scatter)
    if kept.all():
        return None
    judged = [
        own | {"unexplained": left, "variance_ratio": ratio}
        for own, left, ratio in zip(sweep.criteria, *criteria(kept), strict=True)
    ]
    return sweep._replace(criteria=judged, typical=Chunk(sweep.typical.X[:, kept], None, 0))


def _between(X: np.ndarray, masses: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The scatter of the clusters' means, in each column of centred rows."""
    totals = np.maximum(np.bincount(labels, masses), 1e-300)
    return np.array([np.sum(np.bincount(labels, masses * own) ** 2 / totals) for own in X.T])
