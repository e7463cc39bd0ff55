"""The rows on which a mixture is searched for. Nothing here depends on the columns' units."""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.groups import weighted_quantile
from streamcluster.algorithms.mixtures.em import Family, n_parameters
from streamcluster.algorithms.summaries import SAMPLE_VALUES, summarize
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.kernels.rowwise import scattered, uniform
from streamcluster.parameters import MixtureParameters
from streamcluster.sources.base import Chunk

# Of a column's squared scale: a component may be 30,000 times narrower than the column.
_FLOOR = 1e-9
_TABLE_FLOOR = 0.01  # of its variance, where one value such as 0 may be common among many others
# Parameters fitted to r rows each lose about 1 / 2r a row in log-likelihood. EM on all rows wins
# most of that back; the search only has to tell good optima from poor ones.
_ROWS_A_PARAMETER, _LEAST_ROWS = 60, 100_000
_SEARCH_ROWS_A_PARAMETER, _LEAST_SEARCH_ROWS = 8, 16_000
_MOST_RESPONSIBILITIES = 4_000_000  # of the search's rows, which it holds a few times over
_SCALE_ROWS = 4096  # whose medians are within 2% of a deviation
_FARTHEST = 1e12  # in scales, so that squares fit float32


class Sample(NamedTuple):
    """Weights add up to the number of rows that they are worth as evidence."""

    rows: Chunk
    few: Chunk  # of those, for the search
    complete: bool  # whether `rows` are all that have weight
    center: np.ndarray
    scales: np.ndarray
    family: Family

    def scaled(self, X: np.ndarray) -> np.ndarray:
        scaled = ((X - self.center) / self.scales).clip(-_FARTHEST, _FARTHEST)
        return scaled.astype(self.rows.X.dtype)

    def with_few(self, size: int, k: int, seed: int) -> Sample:
        """With about `size` rows for a search of k components, if their table can be held."""
        size = max(8 * k, min(size, _MOST_RESPONSIBILITIES // max(k, len(self.scales))))
        if len(self.rows.X) <= 1.5 * size:
            return self._replace(few=self.rows)
        return self._replace(few=_as_evidence(draw(self.rows, size, k, seed), False))


def draw(block: Chunk, size: float, k: int, seed: int) -> Chunk:
    """About `size` weighted rows: most by weight, and some by squared distance from the mean.

    This lightweight coreset (Bachem, Lucic and Krause 2018), in standardised columns, keeps the
    small far clusters that would otherwise stretch a component.
    """
    masses = block.masses()
    if not masses.any():
        return block.select(slice(0))
    shares, ones = masses / masses.sum(), np.ones(len(masses), block.X.dtype)
    squares = block.X - block.X[0]
    with np.errstate(all="ignore"):  # a column whose squares leave float32's range has no say
        squares -= shares.astype(ones.dtype) @ squares
        squares *= squares
        inverses = 1 / (shares.astype(ones.dtype) @ squares)
        far = np.nan_to_num(squares @ np.where(inverses < np.inf, inverses, 0), nan=1e30) * shares
    chances = np.minimum(
        size * (0.75 * shares + 0.25 * (far / far.sum() if far.any() else shares)), 1
    )
    drawn = np.flatnonzero(uniform(seed, block.start, len(masses)) < chances)
    return Chunk(block.X.take(drawn, axis=0), masses[drawn] / chances[drawn], 0)


def _center_and_scales(sample: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and its median distance from that where there is any; else 0."""
    some = sample.select(scattered(len(sample.X), _SCALE_ROWS))
    center = weighted_quantile(some.X, some.masses(), 0.5).astype(np.float64)
    scales = np.zeros(len(center))
    for f, middle in enumerate(center):
        for rows in (some, sample):
            if (gaps := np.abs(rows.X[:, f] - middle)).any():
                scales[f] = weighted_quantile(gaps, rows.masses() * (gaps > 0), 0.5)
                break
    return center, scales


def _is_prepared_table(rows: Rows) -> bool:
    table = rows.origin.featured()
    columns = [] if table is None else table.features.columns
    return any(column.kind in ("category", "cycle") or column.limit for column in columns)


def _table_floor(sample: Chunk) -> np.ndarray:
    """Variances at which a component gains nothing by shrinking onto one value of a column.

    Else it would, and categories, ratings and filled gaps would decide the clusters. A Gaussian of
    variance step² / 2π gives one value a probability of 1. A category says the same thing in
    several columns of two values each, which step² / 2 makes up for.
    """
    floor = _TABLE_FLOOR * sample.X.var(axis=0, dtype=np.float64)
    for f, column in enumerate(sample.select(scattered(len(sample.X), _SCALE_ROWS)).X.T):
        values, counts = np.unique(column.astype(np.float64), return_counts=True)
        if len(values) > 1:
            step = weighted_quantile(
                np.diff(values), 1.0 * np.minimum(counts[1:], counts[:-1]), 0.5
            )
            floor[f] = max(floor[f], step**2 / (2 if len(values) == 2 else 2 * np.pi))
    return floor


def _as_evidence(sample: Chunk, complete: bool) -> Chunk:
    """Whole weights count rows. Others are worth Kish's effective sample size."""
    weights = sample.weights
    if weights is None or (complete and not (weights % 1).any()):
        return sample
    weights = weights / weights.max()
    return sample._replace(weights=weights * (weights.sum() / (weights @ weights)))


def sample_for(rows: Rows, k: int, settings: MixtureParameters, loop: Loop) -> Sample:
    """One pass."""
    d = rows.n_features
    wanted = n_parameters(settings.covariance_type, k, d)
    size = max(8 * k, min(max(_ROWS_A_PARAMETER * wanted, _LEAST_ROWS), SAMPLE_VALUES // (d + 4)))
    summary = summarize(rows, k, size, loop, draw)
    sample = summary.sample
    center, scales = _center_and_scales(sample)
    if settings.covariance_type == "spherical":  # whose columns share their unit
        scales[:] = np.sqrt(np.square(scales).mean())
    # A constant column gives every component the same variance, so any scale serves.
    scales = np.where(scales > 0, scales, np.maximum(np.abs(center), 1))
    sample = _as_evidence(sample, summary.complete)
    floor, given = np.maximum(_FLOOR * scales**2, 1e-280), settings.reg_covar
    if given is None and _is_prepared_table(rows):
        floor = np.maximum(floor, _table_floor(sample))
    # Whatever is given, a trial component that collapses must not end the search.
    floor = floor if given is None else np.maximum(given, _FLOOR * floor)
    family = Family(settings.covariance_type, floor)
    size = max(_SEARCH_ROWS_A_PARAMETER * wanted, _LEAST_SEARCH_ROWS)
    whole = Sample(sample, sample, summary.complete, center, scales, family)
    return whole.with_few(size, k, loop.stream("thinning"))
