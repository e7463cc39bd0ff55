"""`standardize`, the weights of features, and `pca`: one affine map of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamcluster.components.principal import check_count, check_mass, principal, rounded
from streamcluster.components.sparse import SparseAxes
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.kernels.projection import lay_out, project, rescale
from streamcluster.parameters import PCAParameters
from streamcluster.preparation.step import Request, Step
from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.shapes import Shapes, need

_FORMS = {
    "mean": "?f given",
    "scale": "?f given",
    "feature_weights": "?f given",
    "pca_components": "?f d given",
    "pca_explained_variance": "?f d",
    "pca_explained_variance_ratio": "?f d",
}


@dataclass(frozen=True)
class Projection(Step):
    """`(X - mean) / scale * sqrt(feature_weights) @ pca_components.T`, less the parts it lacks."""

    n_given: int
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    feature_weights: np.ndarray | None = None
    pca_components: np.ndarray | None = None
    pca_explained_variance: np.ndarray | None = None
    pca_explained_variance_ratio: np.ndarray | None = None

    @classmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        settings, wanted = request.settings, vars(request.settings).get("pca")
        step = cls(source.n_features, feature_weights=request.feature_weights)
        if wanted is None and not settings.standardize:
            return None if step.feature_weights is None else (step, step.apply(source, request))
        if settings.geometry == "graph":
            raise InputError("A precomputed affinity holds links: it takes no standardize or pca.")
        # `PCA` centres its rows itself, so for it they can stay sparse.
        only_scaled = source.is_sparse and wanted is None
        if only_scaled and not isinstance(settings, PCAParameters):
            raise _would_be_dense(source.name)
        from streamcluster.preparation.survey import surveyed

        check_count("pca", wanted, source.n_rows, source.n_features)
        with one_blas_thread():
            source = surveyed(source, request)
            moments = source.surveyed().moments
            check_mass(moments, source.name)
            check_count("pca", wanted, moments.count, source.n_features)
            deviations = np.sqrt(moments.variances)
            varies = deviations > 0
            mean = np.where(varies, rounded(moments.mean, deviations), moments.mean)
            scale = np.where(varies, rounded(deviations, deviations), 1.0)
            step = replace(step, scale=scale if settings.standardize else None)
            step = step if only_scaled else replace(step, mean=mean)
            if wanted is not None:
                rows = Rows(source, request.budget, cache=False)
                found = rows.attempt(partial(principal, rows, moments, step.scaling, wanted))
                for component in found.components:
                    component[:] = rounded(component, 1.0)
                step = replace(
                    step,
                    pca_components=found.components,
                    pca_explained_variance=rounded(found.variances, found.variances[0]),
                    pca_explained_variance_ratio=rounded(found.ratios, 1.0),
                )
        return step, step.apply(source, request)

    @property
    def width(self) -> int:
        """Of the rows that it makes."""
        return self.n_given if self.pca_components is None else len(self.pca_components)

    @property
    def origin(self) -> np.ndarray:
        return np.zeros(self.n_given) if self.mean is None else self.mean

    @property
    def scaling(self) -> np.ndarray:
        """What each centred column is multiplied by."""
        scaling = np.ones(self.n_given) if self.scale is None else 1 / self.scale
        return scaling if self.feature_weights is None else scaling * np.sqrt(self.feature_weights)

    def mapping(self, dtype: Any) -> Callable[[np.ndarray], np.ndarray]:
        """For C-contiguous rows of this dtype, which it keeps."""
        if self.pca_components is None:
            return partial(_rescaled, self.origin, self.scaling)
        return partial(project, axes=lay_out(self.origin, self.scaling, self.pca_components, dtype))

    def sparse_mapping(self, dtype: Any, name: str) -> Callable[[Any], Any]:
        """Likewise for sparse rows, which `pca` alone makes dense."""
        if self.pca_components is not None:
            return SparseAxes.of(self.origin, self.scaling, self.pca_components, dtype).project
        if self.mean is not None:
            raise _would_be_dense(name)
        return partial(_scaled, self.scaling)

    def of_columns(self, columns: np.ndarray) -> Projection:
        """For rows that have only these. The others are taken to be at their means."""
        parts = self._parts()
        given = {name: own[..., columns] for name, own in parts.items() if "given" in _FORMS[name]}
        return replace(self, n_given=len(columns), **given)

    def mapping_for(self, source: Source) -> Callable[[Any], Any]:
        if source.is_sparse:
            return self.sparse_mapping(source.dtype, source.name)
        return self.mapping(source.dtype)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """A few rows in the input's units, as they are clustered; in float64."""
        rows = np.ascontiguousarray(rows, np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.n_given:
            raise InputError(f"Expected rows of {self.n_given} features; got shape {rows.shape}.")
        return self.mapping(np.float64)(rows)

    def backward(self, centers: np.ndarray) -> np.ndarray:
        """In the input's units, in float64. A feature of no weight gets its mean."""
        rows, scaling = np.array(centers, np.float64), self.scaling
        if self.pca_components is not None:
            rows = rows @ self.pca_components
        rows /= np.where(scaling > 0, scaling, np.inf)
        rows += self.origin
        return rows

    def apply(self, source: Source, request: Request) -> Source:
        return Projected(source, self)

    @classmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        if "projection" not in content:
            return None
        parts = content["projection"]
        step, own = cls(shapes["d"], **parts), Shapes(given=shapes["d"])
        own.check("projection", parts, _FORMS)
        need(step.width and all(np.isfinite(part).all() for part in parts.values()), "projection")
        need(step.scale is None or (step.scale > 0).all(), "scale")
        need(step.feature_weights is None or (step.feature_weights >= 0).all(), "feature_weights")
        shapes["d"] = step.width
        return step

    def _parts(self) -> dict[str, np.ndarray]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: part for name, part in parts.items() if part is not None}

    def stored(self) -> dict[str, Any]:
        return {"projection": self._parts()}

    def attributes(self) -> dict[str, Any]:
        return {f"{name}_": part for name, part in self._parts().items()}


def _would_be_dense(name: str) -> InputError:
    return InputError(
        f"{name} is sparse, and standardize alone would make it dense. Pass pca too, as in pca=50 "
        "(--pca 50)."
    )


def _scaled(scaling: np.ndarray, X: SparseRows) -> SparseRows:
    return X.with_data((X.data * scaling[X.indices]).astype(X.dtype, copy=False))


def _rescaled(mean: np.ndarray, scaling: np.ndarray, X: np.ndarray) -> np.ndarray:
    out = np.empty_like(X)
    rescale(X, mean, scaling, out)
    return out


class Projected(Derived):
    """Its chunks keep the rows that they were made from, as `given`."""

    def __init__(self, parent: Source, step: Projection) -> None:
        super().__init__(parent)
        self.n_features, self._mapping = step.width, step.mapping_for(parent)
        self.is_projected = True
        if step.pca_components is not None:
            self.column_names = self.sparse_values = None
        rows = min(parent.part_rows or parent.n_rows, int(np.diff(parent.bounds).max()))
        self.scratch_bytes += rows * parent.row_bytes

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        X = self._mapping(chunk.X)
        if chunk.left_out is not None and not self.is_sparse:
            X[chunk.left_out > 0] = 0
        return chunk._replace(X=X, given=chunk.X)
