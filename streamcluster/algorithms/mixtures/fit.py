"""A Gaussian mixture as a model, and the stages of its fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamcluster.algorithms.clustering import joined
from streamcluster.algorithms.groups import largest_first
from streamcluster.algorithms.mixtures.choosing import bic_of, check_size, ladder
from streamcluster.algorithms.mixtures.em import Family, em, em_on_sample, index_of, sum_over
from streamcluster.algorithms.mixtures.sample import Sample, sample_for
from streamcluster.algorithms.mixtures.search import (
    Candidate,
    has_faint_components,
    improved,
    settled,
)
from streamcluster.algorithms.mixtures.start import (
    as_shown,
    completed,
    expanded,
    given_parts,
    seeded,
    shape_of,
)
from streamcluster.algorithms.model import ClusterModel, Result, stored
from streamcluster.algorithms.sampling import NO_WEIGHT
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.gaussians import Gaussians, Mixture
from streamcluster.parameters import USUAL_KS, MixtureParameters
from streamcluster.storage.shapes import Shapes, need

_USUAL_TOL = 1e-3  # scikit-learn's
_FINE_TOL, _POLISH_STEPS = 2e-5, 100  # on the sample, where iterations are cheap
_POLISH_WORK = 2e10  # multiply-adds: about a second
_LARGER = 5  # times the rows, for a second search
_STEPS_ON_ALL = 2  # with the sample and the labels, four passes


@dataclass(frozen=True, kw_only=True)
class MixtureModel(ClusterModel):
    has_probabilities = True

    covariance_type: str
    weights: np.ndarray = stored("f k")
    means: np.ndarray = stored("f k d")
    covariances: np.ndarray = stored("floats")  # whose shape follows the type
    converged: bool = stored("flag")
    lower_bound: float = stored("real")
    lower_bounds: np.ndarray = stored("f steps")

    @classmethod
    def fit(cls, rows: Rows, settings: MixtureParameters, loop: Loop) -> Result:
        given = given_parts(settings, rows.n_features)
        start, family, from_sample = _start(rows, given, settings, loop)
        max_iter, tol = settings.max_iter, _USUAL_TOL if settings.tol is None else settings.tol
        if brief := from_sample and settings.tol is None:
            max_iter = min(max_iter, _STEPS_ON_ALL)
        found = em(rows, start, family, loop, max_iter, tol)
        measure = partial(index_of(found.mixture, rows.dtype).measure, rows.keeps_labels)
        likelihood, mass, sizes, cost, labels = sum_over(
            rows, measure, loop, "measure", found.mixture
        )
        if not mass:
            raise InputError(NO_WEIGHT)
        reached = float(likelihood / mass)
        bound = found.history[-1] if found.history else reached
        model = cls(
            covariance_type=settings.covariance_type,
            weights=found.weights,
            means=found.means,
            covariances=as_shown(found.covariances, settings.covariance_type),
            converged=found.converged or (brief and max_iter > 0 and abs(reached - bound) < tol),
            lower_bound=bound,
            lower_bounds=np.array(found.history),
            cluster_sizes=sizes,
            inertia=float(cost),
            n_iter=len(found.history),
        )
        labels, order = joined(labels), np.arange(len(sizes)) if given else largest_first(sizes)
        if labels is not None:
            labels = np.argsort(order).astype(np.int32).take(labels)
        return Result(model.reordered(order), labels)

    @property
    def mixture(self) -> Mixture:
        arrays = (
            np.asarray(own, np.float64) for own in (self.weights, self.means, self.covariances)
        )
        weights, means, shown = arrays
        return Mixture(weights, means, expanded(shown, self.covariance_type, means.shape[1]))

    @property
    def cluster_centers(self) -> np.ndarray:
        return self.means

    def index(self, dtype: Any) -> Gaussians:
        return index_of(self.mixture, dtype)

    def reordered(self, order: np.ndarray) -> Self:
        covariances = as_shown(self.mixture.take(order).covariances, self.covariance_type)
        return replace(super().reordered(order), covariances=covariances)

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        shape = shape_of(self.covariance_type, *self.means.shape)
        need(self.covariances.shape == shape, "covariances_")
        need(all(np.isfinite(own).all() for own in self.mixture), "the mixture")
        self.index(np.float64)


def _start(
    rows: Rows, given: dict[str, Any], settings: MixtureParameters, loop: Loop
) -> tuple[Mixture, Family, bool]:
    """With whether it was fitted to fewer than all rows."""
    k = settings.clusters_wanted or max(1, min(USUAL_KS[-1], rows.n_rows // 4))
    check_size(rows, k, settings)
    is_whole, reg_covar = len(given) == len(Mixture._fields), settings.reg_covar
    as_told = None if reg_covar is None else Family(settings.covariance_type, reg_covar, guard=0)
    if is_whole and as_told:
        return Mixture(**given), as_told, False
    sample = sample_for(rows, k, settings, loop)
    family = as_told or sample.family
    if is_whole:
        return Mixture(**given), family, False
    if given:
        start = completed(given, sample, settings, loop)
        if sample.complete or settings.tol is not None:
            return start, family, False
        return Mixture(*loop.once("polishing", partial(_polished, sample, start))), family, True

    def restart(number: int) -> Candidate:
        search = partial(_searched, sample, k, settings, loop.inner(f"restart {number}"))
        mixture, *scores = loop.once(f"search {number + 1}", search)
        return Candidate(Mixture(*mixture), *scores)

    found = map(restart, range(settings.n_init))
    if settings.clusters_wanted is None:
        best = min(found, key=partial(bic_of, sample=sample))
    else:
        best = max(found, key=lambda own: own.merit)
    again = partial(_searched_again, sample, best.mixture, loop.inner("larger search"))
    mixture = Mixture(*loop.once("larger search", again)) if settings.local_search else best.mixture
    start = loop.once("polishing", partial(_polished, sample, mixture))
    return Mixture(*start), family, not sample.complete


def _searched(sample: Sample, k: int, settings: MixtureParameters, loop: Loop) -> Candidate:
    if settings.clusters_wanted is None:
        return min(ladder(sample, k, settings, loop), key=partial(bic_of, sample=sample))
    found = settled(sample, seeded(sample, k, settings.init_params, loop))
    return improved(sample, found, loop) if settings.local_search else found


def _searched_again(sample: Sample, mixture: Mixture, loop: Loop) -> Mixture:
    n = len(sample.few.X)
    if n == len(sample.rows.X) or not has_faint_components(sample, mixture):
        return mixture
    larger = sample.with_few(_LARGER * n, len(mixture.weights), loop.stream("thinning"))
    if len(larger.few.X) < 2 * n:
        return mixture
    return improved(larger, settled(larger, mixture), loop).mixture


def _polished(sample: Sample, mixture: Mixture) -> Mixture:
    a_step = len(sample.rows.X) * (mixture.covariances.size // 2 + 32 * len(mixture.weights))
    steps = int(np.clip(_POLISH_WORK // a_step, 3, _POLISH_STEPS))
    return em_on_sample(sample.rows, mixture, sample.family, steps, _FINE_TOL).mixture
