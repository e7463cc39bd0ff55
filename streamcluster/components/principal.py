"""The principal components of scaled rows, and how many of them to keep."""

from typing import NamedTuple

import numpy as np

from streamcluster.components.moments import Moments
from streamcluster.components.subspace import leading_eigenpairs
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError

_FIRST_GUESS = 16  # components that may hold a share of the variance
_WIDE = 512  # columns, from which leaving out most eigenvectors repays importing SciPy's solver


class Principal(NamedTuple):
    components: np.ndarray  # (k, d) orthonormal; the largest entry of each is positive
    variances: np.ndarray  # (k,) of a sample, falling
    ratios: np.ndarray  # (k,) their shares of the whole
    noise: float  # the mean variance along the components that are not kept


def rounded(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """To about 2^-36 of their scale: far above the bits in which sums differ with the chunking."""
    exponent = np.frexp(scale)[1] - 36
    return np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)


def check_count(name: str, wanted: float | None, n_rows: int, n_features: int) -> None:
    if wanted is not None and wanted > min(n_rows, n_features):
        what = "columns" if wanted > n_features else "rows that count"
        raise InputError(
            f"{name}={wanted} is above the number of {what} (n_samples={n_rows}, "
            f"n_features={n_features})."
        )


def check_mass(moments: Moments, name: str) -> None:
    if not moments.count:
        raise InputError(f"The sample weights of {name} are all zero.")


def _highest(covariance: np.ndarray, wanted: float) -> tuple[np.ndarray, np.ndarray]:
    """Rising eigenvalues and their vectors, of which at least the `wanted` highest."""
    d = len(covariance)
    if d >= _WIDE and 1 <= wanted <= d / 8:
        from scipy.linalg import eigh

        values, vectors = eigh(covariance, subset_by_index=(d - int(wanted), d - 1))
        if len(values) == wanted:  # LAPACK finds fewer if they are among many equal ones
            return values, vectors
    return np.linalg.eigh(covariance)


def principal(rows: Rows, moments: Moments, scaling: np.ndarray, wanted: float | None) -> Principal:
    """Of `(X - mean) * scaling`. `wanted` is a number, a share of the variance, or None for all.

    The rows are read only if the moments lack the covariances.
    """
    most = min(moments.count, len(scaling))
    wanted = wanted or most
    total = float((moments.variances * scaling * scaling).sum())
    if moments.scatter.ndim == 2:
        covariance = moments.scatter / moments.mass * scaling * scaling[:, None]
        values, vectors = _highest(covariance / (total or 1), wanted)
        ratios, vectors = np.maximum(values[::-1][:most], 0), vectors.T[::-1]
    else:
        count = min(most, _FIRST_GUESS) if wanted < 1 else int(wanted)
        unit = scaling / np.sqrt(total or 1)
        ratios, vectors = leading_eigenpairs(rows, moments, unit, count)
        while wanted < 1 and total and ratios.sum() <= wanted and count < most:
            del vectors
            count = min(most, 2 * count)
            ratios, vectors = leading_eigenpairs(rows, moments, unit, count)
    if wanted < 1:
        wanted = np.searchsorted(ratios.cumsum(), wanted, side="right") + 1.0 if total else 1
    ratios = ratios[: int(wanted)].copy()
    k, whole = len(ratios), total * moments.mass / moments.freedom
    components = np.array(vectors[:k], order="C", copy=True if k < len(vectors) else None)
    for component in components:  # rounded, so that the first of equal entries decides
        component *= np.sign(component[np.abs(rounded(component, 1.0)).argmax()])
    noise = whole * max(0, 1 - ratios.sum()) / (most - k) if k < most else 0
    return Principal(components, whole * ratios, ratios, float(noise))
