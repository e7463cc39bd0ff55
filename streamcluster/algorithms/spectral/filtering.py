"""Nearly the lowest eigenpairs of a normalised Laplacian, from a guess at them.

Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky 2006). It only multiplies
by the links, and so takes a fraction of the time of an exact solution. The links must be positive
semi-definite, as those among landmarks are, which keeps the eigenvalues between 0 and 1.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from streamcluster.algorithms.spectral.graphs import scaled, with_fixed_signs

# Of the eigenvalue above which a filter damps. Lower takes too many steps; higher damps too little.
_CUTOFFS = 0.05, 0.7
_SHARPNESS = 4.0  # steps times the root of the cutoff: the lowest eigenvectors gain 1,000-fold


class Filter:
    """For one graph's sparse links. Blocks have a row for each node."""

    def __init__(self, links: Any) -> None:
        self.roots = np.sqrt(links.sum(axis=1))
        self.walk = scaled(links, 1 / np.where(self.roots > 0, self.roots, np.inf))

    def best_within(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rising Ritz values, and their vectors among the block's columns."""
        basis = linalg.qr(block, mode="economic", check_finite=False)[0]
        values, turn = np.linalg.eigh(-basis.T @ (self.walk @ basis))
        return np.maximum(1 + values, 0), with_fixed_signs(basis @ turn)

    def refined(self, block: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """The same, once the block has lost most of its part in eigenvalues above `cutoff`."""
        cutoff = float(np.clip(cutoff, *_CUTOFFS))
        stretched = self.walk * (4 / (1 - cutoff)) - 2 * sparse.eye_array(len(block))
        before, block = block, stretched @ block / 2
        for _ in range(round(_SHARPNESS / cutoff**0.5) - 1):
            before, block = block, stretched @ block - before
        return self.best_within(block)
