"""What all estimators share. Each is parameters and attributes around the line in `fitting`."""

import operator
import os
import warnings
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError

from streamcluster.algorithms.model import Result
from streamcluster.engine.left_out import warn_of
from streamcluster.engine.memory import Budget
from streamcluster.engine.progress import listening_if
from streamcluster.errors import FewerClustersWarning, InputError
from streamcluster.estimators.signatures import present
from streamcluster.fitting.fits import Fit, fit_model, shortfall
from streamcluster.fitting.opening import Opened, open_input
from streamcluster.fitting.saving import save_fit
from streamcluster.fitting.settings import validated
from streamcluster.indexes.base import Index
from streamcluster.layouts.base import Layout
from streamcluster.parameters import ESTIMATORS, InputParameters, Parameters
from streamcluster.sources.tables.warehouses import repeatable
from streamcluster.storage.location import Location

# Making an index takes longer than labelling a few rows. It is kept outside the estimator, which
# `predict` may not change, and by the content of the centres, which users may edit.
_indexes: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Estimator(InputParameters, BaseEstimator):
    """A subclass also inherits the parameters of its algorithm.

    Attributes
    ----------
    n_features_in_ : int
        The input's width. Of a table, it counts every column, the id too.
    feature_names_in_, features_
        For a table: its columns' names, and how they became features.
    used_features_ : int array
        For a cube: the features that are not missing throughout.
    mean_, scale_ : float64 arrays
        With `standardize`: each feature's mean and standard deviation.
    pca_components_, pca_explained_variance_, pca_explained_variance_ratio_ : float64 arrays
        With `pca`: as `PCA` has them without the prefix.
    n_left_out_ : int
        The rows that were not clustered, and have the label -1.
    n_passes_ : int
        How often the fit read its input.
    seed_, resumed_ : int, bool
        The seed used, and whether a checkpoint was.
    segment_ids_ : int array
        For a job's model: the segments' numbers, in the order of the centres.
    """

    _parameters: ClassVar[type[InputParameters]]
    _fitted: Fit

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("streamcluster.") and cls.__name__ in ESTIMATORS:
            cls._parameters = ESTIMATORS[cls.__name__]
            present(cls, cls._parameters)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """The estimator that has this fit."""
        return cls(**vars(fit.settings))._become(fit, {})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X: an array or frame, or a path or URL. `y` is ignored.

        A failed fit leaves the estimator as it was.
        """
        settings = validated(self._parameters, self)
        with listening_if(self.verbose):
            opened = open_input(X, settings, weights=sample_weight, cache=True, labels=True)
            with opened.rows:
                return self._adopt(opened, *self._fit_model(opened, settings))

    def save(self, path: str | os.PathLike[str] | Location) -> None:
        """Write the model, atomically, to one small `.npz` file that `load_model` reads."""
        save_fit(replace(self._fit(), settings=validated(self._parameters, self)), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        centred = self.standardize and isinstance(self, Parameters)
        reduced = vars(self).get("pca") is not None
        tags.input_tags.sparse = reduced or (self.takes_sparse and not centred)
        return tags

    def _fit_model(self, opened: Opened, settings: Any) -> tuple[Fit, Result]:
        return fit_model(opened, settings)

    def _adopt(self, opened: Opened, fit: Fit, result: Result) -> Self:
        warn_of(opened.rows.reasons())
        return self._become(fit, self._by_row(opened.layout, fit, result))

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        """The attributes that have an entry for each row."""
        return {}

    def _become(self, fit: Fit, by_row: dict[str, Any]) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        attributes = fit.attributes() | fit.preparation.attributes() | by_row
        self.__dict__.update(attributes, resumed_=fit.resumed, _fitted=fit)
        return self

    def _fit(self) -> Fit:
        """As it is now: users may have replaced an attribute."""
        if "_fitted" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        fit, edited = self._fitted, False
        for name, form in fit.model.forms().items():
            value = getattr(fit.model, name)
            if form is None and getattr(self, name) != value:
                raise InputError(f"{name} was {value!r} at the fit: set it back, or fit again.")
            edited |= form is not None and vars(self).get(f"{name}_") is not value
        return replace(fit, model=fit.model.of(vars(self), self)) if edited else fit


class Transformer(TransformerMixin, Estimator):
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit to X and transform it. A stream or a query is read once for both."""
        rows = repeatable(X, self.table, lambda: Budget(self.memory_limit).limit)
        again = X if rows is X else copy(rows)  # a fit narrows its source to the columns it uses
        return self.fit(rows, sample_weight=sample_weight).transform(again)  # type: ignore[attr-defined]


class Labeller(Estimator):
    """An estimator that labels rows."""

    labels_: Any

    def predict(self, X: Any) -> Any:
        """Each row's cluster: a NumPy array for input in memory, else a lazy Dask array."""
        opened, index = self._open(X)
        return opened.layout.labels(index)

    @property
    def original_centers_(self) -> Any:
        """The centres in the input's units and form: an array, frame, DataArray or Dataset."""
        fit = self._fit()
        return fit.preparation.original(self.cluster_centers_, fit.ids)

    def to_sql(self, dialect: str | None = None) -> str:
        """`predict` as a query over a table named `input`, for a model that was fitted on a table.

        It runs in DuckDB and PostgreSQL. Another `dialect`, by its name in sqlglot, needs the
        dialects extra. `InputError` says why, if SQL cannot express the model.
        """
        from streamcluster.sql.scoring import model_query

        return model_query(self._fit(), self, dialect)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of X under this model, in one pass."""
        (rows, *_), index = self._open(X, sample_weight)
        return -rows.attempt(lambda: rows.reduce(index.cost, operator.add))

    def _open(self, X: Any, sample_weight: Any = None) -> tuple[Opened, Index]:
        fit = self._fit()
        opened = open_input(X, self, fit.preparation, weights=sample_weight)
        centers = np.ascontiguousarray(vars(self).get("cluster_centers_", ()))
        key = xxhash.xxh3_64_intdigest(centers.data), opened.rows.dtype
        known_fit, known_key, index = _indexes.get(self, (None,) * 3)
        if known_fit is not self._fitted or known_key != key:
            _indexes[self] = self._fitted, key, (index := fit.index(opened.rows.dtype))
        return opened, index

    def _by_row(self, layout: Layout, fit: Fit, result: Result) -> dict[str, Any]:
        if message := shortfall(fit.settings, len(fit.ids)):
            warnings.warn(message, FewerClustersWarning, stacklevel=4)
        if result.labels is None:
            index = fit.numbered(fit.model.fitted_index(layout.rows))
            return {"labels_": layout.map(index.labels, np.int32)}
        labels = result.labels if fit.segments is None else fit.ids[result.labels]
        return {"labels_": layout.known(labels)}


class Clusterer(ClusterMixin, Labeller):
    """One that scikit-learn takes for a clusterer, as it does not a mixture."""


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, Transformer, Clusterer):
    """A clusterer whose model is its centres."""

    cluster_centers_: np.ndarray

    def transform(self, X: Any) -> Any:
        """Distances to every centre: a NumPy array for input in memory, else a lazy Dask array."""
        opened, index = self._open(X)
        return opened.layout.map(index.distances, opened.rows.dtype, self._n_features_out)

    def nearest_centers(self, X: Any, n: int) -> tuple[Any, Any]:
        """The labels of each row's n nearest centres, and its distances to them, nearest first.

        Each is (rows, n): a NumPy array for input in memory, else a lazy Dask array. A row that is
        left out gets -1 and NaN. Under size limits, the first need not be the row's cluster.
        """
        k = len(self._fit().ids)
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or not 1 <= n <= k:
            raise InputError(f"n must be a whole number from 1 to the {k} clusters; got {n!r}.")
        opened, index = self._open(X)
        return opened.layout.nearest(index, int(n))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
