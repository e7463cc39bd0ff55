"""Principal component analysis."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from streamcluster.estimators.base import Transformer
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.opening import open_input
from streamcluster.parameters import PCAParameters
from streamcluster.preparation.arrays import ArrayColumns
from streamcluster.preparation.projection import Projection
from streamcluster.preparation.steps import Preparation
from streamcluster.sources.base import Chunk, is_instance
from streamcluster.storage.shapes import Shapes


class PCA(PCAParameters, ClassNamePrefixFeaturesOutMixin, Transformer):
    """The directions of greatest variance, for any number of rows.

    Up to 2,048 columns it is exact, in one pass. Wider rows take a randomised method and five
    passes, or more for a share of the variance; it is seeded by a constant, and memory grows with
    the columns times the components. `standardize` takes one more pass. Sparse rows are never made
    dense; `standardize` only scales them, so that `mean_` is then in units of `scale_`.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    components_ : (n_components, n_features)
        Orthonormal, by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components,) float64
        As in scikit-learn. Weights count as repeated rows, unless they average below 1.
    mean_ : (n_features,) float64
        Of the rows that were analysed. With `standardize` it is near 0, and the input's own means
        and deviations are in `input_mean_` and `scale_`.
    noise_variance_ : float
        The mean variance along the components that were not kept.
    n_components_, n_samples_ : int
    """

    components_: np.ndarray

    def transform(self, X: Any) -> Any:
        """Each row's scores: a NumPy array for input in memory, else a lazy Dask array.

        A cube's keep its shape, with the components as the last dimension.
        """
        fit = self._fit()
        rows, _, layout = open_input(X, self, fit.preparation)
        step = self._projection(fit, -1)
        return layout.map(
            partial(_on_rows, step.mapping_for(rows.origin)), rows.dtype, step.width, "component"
        )

    def inverse_transform(self, X: Any) -> Any:
        """From scores back to rows in the input's units or, for a table, to its features.

        The components are the last axis of X, and the features that of the result. Those that a
        cube never had are NaN.
        """
        fit = self._fit()
        step = self._projection(fit, 1)
        steps = [step, *(own for own in fit.preparation.steps if isinstance(own, Projection))]
        if is_instance(X, "xarray", "DataArray"):
            X = X.transpose(..., "component", missing_dims="ignore").data
        if len(places := getattr(X, "shape", ())[:-1]) > 1:
            rows = self.inverse_transform(X.reshape(-1, X.shape[-1]))
            return rows.reshape(*places, rows.shape[-1])
        if is_instance(X, "pandas", "DataFrame"):
            X = X.to_numpy()
        scores = Preparation((ArrayColumns(step.width, None, None),))
        rows, _, layout = open_input(X, PCAParameters(memory_limit=self.memory_limit), scores)
        cube = fit.preparation.cube
        columns, width = (cube.columns, cube.grid.width) if cube else (slice(None), step.n_given)
        return layout.map(partial(_undone, steps, columns, width), rows.dtype, width)

    def _projection(self, fit: Fit, power: int) -> Projection:
        """Whitening stretches each component by this power of its deviation."""
        model = fit.model
        model.check(Shapes(d=len(self._fitted.model.mean)))  # users may have replaced attributes
        components = model.components
        if self.whiten:
            components = components * model.deviations()[:, None] ** power
        return Projection(len(model.mean), model.mean, pca_components=components)

    def _become(self, fit: Fit, by_row: dict[str, Any]) -> Self:
        own = {"mean_": fit.model.mean, "n_components_": len(fit.model.components)}
        if (mean := fit.preparation.attributes().get("mean_")) is not None:
            own["input_mean_"] = mean
        return super()._become(fit, by_row | own)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _on_rows(function: Callable[[np.ndarray], np.ndarray], chunk: Chunk) -> np.ndarray:
    return function(chunk.X)


def _undone(steps: list[Projection], columns: Any, width: int, chunk: Chunk) -> np.ndarray:
    rows = chunk.X
    for step in steps:
        rows = step.backward(rows)
    out = np.full((len(rows), width), np.nan, chunk.X.dtype)
    out[:, columns] = rows
    return out
