"""A fitted model: a frozen result that labels, reorders, describes and stores itself."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.algorithms.clustering import Clustering
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index
from streamcluster.indexes.metrics import index_by
from streamcluster.storage.shapes import Shapes


def stored(form: Any) -> Any:
    """A field that is saved, and that estimators show with a trailing `_`. See `Shapes`."""
    return dataclasses.field(metadata={"form": form})


class Result(NamedTuple):
    model: Any
    labels: np.ndarray | None = None  # if `Rows.keeps_labels`, and they came at no cost
    by_row: np.ndarray | None = None  # likewise, what else the family has for each row


@dataclass(frozen=True, kw_only=True)
class Model:
    """A field that is not `stored` is the parameter of that name, which gives the rest meaning."""

    @classmethod
    def fit(cls, rows: Rows, settings: Any, loop: Loop) -> Result:
        raise TypeError(f"{cls.__name__} is abstract")

    @classmethod
    def forms(cls) -> dict[str, Any]:
        """By field; None for a parameter."""
        return {name: own.metadata.get("form") for name, own in cls.__dataclass_fields__.items()}

    @classmethod
    def of(cls, attributes: Mapping[str, Any], settings: Any) -> Self:
        """From an estimator's attributes, or those in a file."""
        return cls(
            **{
                name: attributes.get(f"{name}_") if form else getattr(settings, name)
                for name, form in cls.forms().items()
            }
        )

    def attributes(self) -> dict[str, Any]:
        values = {f"{name}_": getattr(self, name) for name, form in self.forms().items() if form}
        return {name: value for name, value in values.items() if value is not None}

    def check(self, shapes: Shapes) -> None:
        """Kernels trust shapes, so a model from a file is checked before any sees it."""
        for name, form in self.forms().items():
            if form:
                shapes.check(f"{name}_", getattr(self, name), form)

    def with_ids(self, layout: Any) -> Self:
        """A model that names rows of the input looks up their ids."""
        return self


@dataclass(frozen=True, kw_only=True)
class ClusterModel(Model):
    """A model that labels rows."""

    has_noise = False  # whether its index may call a row noise, with the label -1
    has_probabilities = False  # whether its index gives them

    cluster_sizes: np.ndarray = stored("iuf k")
    inertia: float = stored("number")
    n_iter: int = stored("count")

    def index(self, dtype: Any) -> Index:
        raise TypeError(f"{type(self).__name__} is abstract")

    def fitted_index(self, rows: Rows) -> Index:
        """For the very input that was fitted, whose rows a model may place by their numbers."""
        return self.index(rows.dtype)

    def reordered(self, order: np.ndarray) -> Self:
        """With cluster `order[i]` as cluster i."""
        changes: dict[str, Any] = {}
        for name, form in self.forms().items():
            value = getattr(self, name)
            if isinstance(form, str) and form.split()[1:2] == ["k"] and value is not None:
                changes[name] = [value[i] for i in order] if form[-6:] == "list k" else value[order]
        return replace(self, **changes)

    def describe(self) -> dict[str, list[Any]]:
        """What a job's summary says of each cluster, beside what it says for every family."""
        return {}


@dataclass(frozen=True, kw_only=True)
class CenterModel(ClusterModel):
    """A row is in the cluster of the nearest centre."""

    metric: Any
    cluster_centers: np.ndarray = stored("f k d")
    cost_history: np.ndarray = stored("f steps")

    @classmethod
    def result(cls, found: Clustering, metric: Any, **more: Any) -> Result:
        model = cls(
            metric=metric,
            cluster_centers=found.centers,
            cluster_sizes=found.sizes,
            inertia=found.cost,
            n_iter=found.n_iter,
            cost_history=np.array(found.history),
            **more,
        )
        return Result(model, found.labels)

    def measured(self, sizes: np.ndarray, cost: float) -> Self:
        """With what the caller found, if the fit left that to it: `inertia` is NaN until then."""
        history = np.append(self.cost_history, cost)
        return replace(self, cluster_sizes=sizes, inertia=cost, cost_history=history)

    def index(self, dtype: Any) -> Index:
        return index_by(self.metric, self.cluster_centers, dtype)


def check_enough_rows(rows: Rows, wanted: int | None, name: str = "n_clusters") -> None:
    if wanted is not None and wanted > rows.n_rows:
        raise InputError(
            f"{name}={wanted} is above the number of rows in {rows.origin.name} "
            f"(n_samples={rows.n_rows})."
        )
