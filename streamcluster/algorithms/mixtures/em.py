"""Expectation maximisation (Dempster, Laird and Rubin 1977), on all rows or on a sample."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamcluster.algorithms.sampling import NO_WEIGHT
from streamcluster.engine.loop import Iteration, Loop
from streamcluster.engine.pieces import TILE_KINDS, sum_in_pieces, sum_in_tiles
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.gaussians import Gaussians, Mixture, Moments, moments_of
from streamcluster.sources.base import Chunk

# Of a component's own mean squares, added to its variances by default: far above the rounding of
# float64 sums, so that no covariance can fail to be positive definite.
_GUARD = 1e-10
# A tile is summed as one, whatever the chunking. It is large enough to repay its own sums, and
# small beside a chunk, as one that spans two chunks is copied.
_TILE_VALUES, _TILE_ROWS = 1 << 18, (1024, 16_384)


class Family(NamedTuple):
    """The covariances that a mixture may have."""

    covariance_type: str
    floor: np.ndarray | float  # added to each column's variance
    guard: float = _GUARD

    @property
    def diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    def maximize(self, packed: np.ndarray, origins: np.ndarray) -> Mixture:
        """The M step. A component without rows stays at its origin."""
        d = origins.shape[1]
        masses, sums, products = Moments.of(packed, d, self.diagonal)
        if not masses.any():
            raise InputError(NO_WEIGHT)
        weights, divisors = masses / masses.sum(), np.where(masses > 0, masses, 1)[:, None]
        moves = sums / divisors
        if self.diagonal:
            squares = products / divisors
            covariances = np.maximum(squares - moves**2, 0) + self.guard * squares + self.floor
            if self.covariance_type == "spherical":
                covariances[:] = covariances.mean(axis=1, keepdims=True)
        else:
            covariances = products / divisors[:, None]
            diagonals = np.einsum("kii->ki", covariances)
            diagonals *= 1 + self.guard
            covariances -= moves[:, :, None] * moves[:, None, :]
            diagonals += self.floor
            if self.covariance_type == "tied":
                covariances = np.tensordot(weights, covariances, 1)[None]
        return Mixture(weights, origins + moves, covariances)

    def fitted_to(self, sample: Chunk, table: np.ndarray, origins: np.ndarray) -> Mixture:
        """The M step for given responsibilities, whose rows lie around these origins."""
        return self.maximize(moments_of(sample, table, origins, self.diagonal), origins)


def n_parameters(covariance_type: str, k: int, d: int) -> int:
    triangle = d * (d + 1) // 2
    spreads = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
    return spreads[covariance_type] + k * d + k - 1


def index_of(mixture: Mixture, dtype: Any) -> Gaussians:
    try:
        if (mixture.variances() > 0).all():
            return Gaussians(mixture, dtype)
    except np.linalg.LinAlgError:
        pass
    raise InputError(
        "A component's covariance is not positive definite, as when its rows are copies or lie in "
        "a plane. Raise reg_covar, or leave it out to have it follow each column's scale."
    )


class Progress(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    history: list[float]  # the mean log-likelihood before each iteration
    converged: bool = False
    done: bool = False

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.weights, self.means, self.covariances)

    def report(self) -> Iteration:
        return Iteration(len(self.history), self.means, -self.history[-1])


def _advanced(
    state: Progress, sums: tuple[Any, ...], family: Family, max_iter: int, tol: float
) -> Progress:
    likelihood, packed = sums
    mixture = family.maximize(packed, state.means)
    mass = Moments.of(packed, state.means.shape[1], family.diagonal).masses.sum()
    history = [*state.history, float(likelihood / mass)]
    converged = len(history) > 1 and abs(history[-1] - history[-2]) < tol
    return Progress(*mixture, history, converged, converged or len(history) >= max_iter)


def sum_over(
    rows: Rows, function: Callable[[Chunk], Any], loop: Loop, name: str, mixture: Mixture
) -> Any:
    """One pass of a named function of the mixture. Its sums have the same bits for any chunking."""
    size = int(np.clip(_TILE_VALUES // rows.n_features, *_TILE_ROWS))

    def work(*shaping: Any) -> Any:
        return sum_in_tiles(rows, function, size)

    return loop.resuming(rows, TILE_KINDS, work, name, *mixture)


def em(
    rows: Rows, start: Mixture, family: Family, loop: Loop, max_iter: int, tol: float
) -> Progress:
    """A pass an iteration, until the mean log-likelihood changes by less than `tol`."""

    def step(state: Progress) -> Progress:
        sums = sum_over(rows, index_of(state.mixture, rows.dtype).step, loop, "step", state.mixture)
        return _advanced(state, sums, family, max_iter, tol)

    return loop.run("EM", step, Progress(*start, [], done=not max_iter), not rows.in_memory)


def em_on_sample(
    sample: Chunk, start: Mixture, family: Family, max_iter: int, tol: float
) -> Progress:
    state, (n, d) = Progress(*start, []), sample.X.shape
    # As so many centres would cost in a search, which decides how the rows are shared among cores.
    as_centers = len(start.weights) * (3 if family.diagonal else 3 + d // 2)

    def sums(index: Gaussians) -> tuple[Any, ...]:
        return sum_in_pieces(lambda own: index.step(sample.select(own)), n, d, as_centers)

    while not state.done:
        state = _advanced(
            state, sums(index_of(state.mixture, sample.X.dtype)), family, max_iter, tol
        )
    return state
