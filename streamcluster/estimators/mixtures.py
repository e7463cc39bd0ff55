"""Gaussian mixtures."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import DensityMixin

from streamcluster.algorithms.mixtures.choosing import bic
from streamcluster.algorithms.mixtures.em import n_parameters
from streamcluster.algorithms.mixtures.start import as_shown
from streamcluster.algorithms.sampling import NO_WEIGHT
from streamcluster.engine.passes import add_each
from streamcluster.errors import InputError
from streamcluster.estimators.base import Labeller
from streamcluster.fitting.fits import Fit, fit_model
from streamcluster.fitting.opening import Opened, open_input
from streamcluster.fitting.settings import draw_seed
from streamcluster.indexes.gaussians import Gaussians
from streamcluster.parameters import MixtureParameters
from streamcluster.storage.shapes import Shapes


class GaussianMixture(MixtureParameters, DensityMixin, Labeller):
    """Soft, elliptical clusters: a mixture of Gaussians, fitted by EM.

    By default it searches on a sample by splitting and merging components, and then iterates on
    all rows: four passes in all for large input. From a given start it is scikit-learn's EM, at a
    pass an iteration. Memory grows with the covariances, and not with the rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : float64 arrays
        As in scikit-learn, in the units that `standardize`, `pca` or a table's features give.
        Components are numbered by falling size, unless a start was given.
    converged_, n_iter_, lower_bound_, lower_bounds_
        As in scikit-learn, of the iterations on all rows.
    n_components_ : int
        The number of components, which "auto" chooses.
    labels_, cluster_sizes_, original_centers_, n_passes_
        As for `KMeans`. A row is in its likeliest component.
    inertia_ : float
        The weighted sum of the rows' squared Mahalanobis distances from their own components.
    """

    def _fit_model(self, opened: Opened, settings: Any) -> Any:
        if not (settings.warm_start and "_fitted" in vars(self)):
            return fit_model(opened, settings)
        if opened.preparation.projection is not None or opened.preparation.features is not None:
            raise InputError(
                "warm_start needs rows in the same units as before, which standardize, pca and a "
                "table's features would fit anew."
            )
        model = self._fit().model
        start = {"weights_init": model.weights, "means_init": model.means}
        start |= {"precisions_init": self.precisions_, "n_init": 1}
        if settings.n_components == "auto":
            start["n_components"] = len(model.weights)
        fit, result = fit_model(opened, replace(settings, **start))
        return replace(fit, settings=settings), result

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of every component, in the order of their rising labels.

        A NumPy array for input in memory, else a lazy Dask array.
        """
        opened, index = self._open_mixture(X)
        return opened.layout.map(index.probabilities, opened.rows.dtype, index.n_clusters)

    def score_samples(self, X: Any) -> Any:
        """Each row's log density: a NumPy array for input in memory, else a lazy Dask array."""
        opened, index = self._open_mixture(X)
        return opened.layout.map(index.log_densities, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of X, in one pass."""
        return self._likelihood(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on X, in one pass. Lower is better."""
        return bic(*self._likelihood(X, sample_weight), self._n_parameters())

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on X, in one pass. Lower is better."""
        likelihood, count = self._likelihood(X, sample_weight)
        return 2 * self._n_parameters() - 2 * count * likelihood

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from the mixture, in the units of `means_`, and their rising labels."""
        fit = self._checked_fit()
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise InputError(f"n_samples must be a whole number from 1 up; got {n_samples!r}.")
        rng, mixture = np.random.default_rng(draw_seed(self.random_state)), fit.model.mixture
        counts = rng.multinomial(n_samples, mixture.weights / mixture.weights.sum())
        X = rng.standard_normal((n_samples, mixture.means.shape[1]))
        for j, own in enumerate(np.split(X, np.cumsum(counts)[:-1])):
            spread = mixture.take(np.array([j])).covariances[0]
            own[:] = (
                own * np.sqrt(spread) if spread.ndim == 1 else own @ np.linalg.cholesky(spread).T
            )
            own += mixture.means[j]
        return X, np.repeat(fit.ids, counts)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        return as_shown(self._fit().model.mixture.factors(), self.covariance_type)

    @property
    def precisions_(self) -> np.ndarray:
        factors = self._fit().model.mixture.factors()
        held = factors**2 if factors.ndim == 2 else factors @ factors.mT
        return as_shown(held, self.covariance_type)

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._fit().model.means

    @property
    def n_components_(self) -> int:
        return len(self.cluster_centers_)

    def _n_parameters(self) -> int:
        return n_parameters(self.covariance_type, *self.cluster_centers_.shape)

    def _checked_fit(self) -> Fit:
        """Kernels trust shapes, and users may have replaced an array."""
        fit = self._fit()
        if fit is not self._fitted:
            k, d = self._fitted.model.means.shape
            try:
                fit.model.check(Shapes(k=k, d=d))
            except ValueError as error:
                raise InputError(
                    f"The edited attributes are no mixture like the fitted one: {error}"
                ) from None
        return fit

    def _open_mixture(self, X: Any, sample_weight: Any = None) -> tuple[Opened, Gaussians]:
        fit = self._checked_fit()
        opened = open_input(X, self, fit.preparation, weights=sample_weight)
        return opened, fit.model.index(opened.rows.dtype)

    def _open(self, X: Any, sample_weight: Any = None) -> Any:
        opened, index = self._open_mixture(X, sample_weight)
        return opened, self._fitted.numbered(index)

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The mean for a row, and the rows' weight."""
        (rows, *_), index = self._open_mixture(X, sample_weight)
        likelihood, mass = rows.attempt(lambda: rows.reduce(index.likelihood, add_each))
        if not mass:
            raise InputError(NO_WEIGHT)
        return likelihood / mass, mass
