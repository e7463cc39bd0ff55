"""Run an algorithm on opened input. A `Fit` is all that comes of it, and all that is saved."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import xxhash

from streamcluster.algorithms.model import ClusterModel, Result, check_enough_rows
from streamcluster.engine.loop import Loop, fingerprint
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.fitting.opening import Opened
from streamcluster.fitting.settings import draw_seed, table_options
from streamcluster.indexes.base import Index, Renumbered
from streamcluster.parameters import MixtureParameters, SpectralParameters, estimator_name
from streamcluster.preparation.steps import Preparation
from streamcluster.storage.checkpoints import Checkpoints
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions


class Segments(NamedTuple):
    """What a job knows of a model's clusters, which it keeps in the order of rising `ids`."""

    ids: np.ndarray  # their lasting numbers
    fences: np.ndarray | None = None  # the distance beyond which a row of a table is an outlier
    means: Any = None  # of their rows, once those are labelled
    names: Any = ()  # pairs of id and name
    tails: Any = None  # quantiles of their rows, as `jobs.tails` has them
    tail_rows: Any = None  # how many rows those come from

    def attributes(self) -> dict[str, Any]:
        rest = {"means": self.means, "fences": self.fences, "names": list(self.names)}
        if self.tails is not None:
            rest |= {"tails": self.tails, "tail_rows": self.tail_rows}
        return {"segment_ids_": self.ids, "segments_": rest}


@dataclass(frozen=True)
class Fit:
    settings: Any
    preparation: Preparation
    model: Any
    seed: int
    n_passes: int
    n_left_out: int
    resumed: bool = False
    segments: Segments | None = None

    @property
    def ids(self) -> np.ndarray:
        """The number that each cluster goes by."""
        k = len(self.model.cluster_sizes)
        return np.arange(k, dtype=np.int32) if self.segments is None else self.segments.ids

    def index(self, dtype: Any) -> Index:
        """Its labels are `ids`."""
        return self.numbered(self.model.index(dtype))

    def numbered(self, index: Index) -> Index:
        ids = self.ids
        return index if not len(ids) or ids[-1] == len(ids) - 1 else Renumbered(index, ids)

    def attributes(self) -> dict[str, Any]:
        """Those of an estimator, but for the preparation's."""
        own = {"seed_": self.seed, "n_passes_": self.n_passes, "n_left_out_": self.n_left_out}
        segments = {} if self.segments is None else self.segments.attributes()
        return own | self.model.attributes() | segments


def has_size_limits(settings: Any) -> bool:
    return any(vars(settings).get(name) is not None for name in ("size_min", "size_max"))


def model_class(settings: Any) -> Any:
    path = "kmeans.limits.LimitedModel" if has_size_limits(settings) else settings._model
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"streamcluster.algorithms.{module}"), name)


def fit_model(opened: Opened, settings: Any, caller_measures: bool = False) -> tuple[Fit, Result]:
    """`settings` must be validated. For `caller_measures`, see `CenterModel.measured`."""
    rows, kind = opened.rows, model_class(settings)
    prepared = _prepared(settings, opened.preparation)

    def work() -> tuple[Loop, Result]:
        loop = _loop(rows, settings)
        loop.caller_measures = caller_measures
        loop.share_left_out(rows)
        if issubclass(kind, ClusterModel):
            check_enough_rows(rows, settings.clusters_wanted, settings.k_name)
        return loop, kind.fit(rows, prepared, loop)

    return _finished(opened, settings, work)


def update_model(opened: Opened, settings: Any, before: Fit | None) -> tuple[Fit, Result]:
    """As `fit_model`, for a model that learns from one input after another."""
    loop = Loop(draw_seed(settings.random_state) if before is None else before.seed)
    if before is not None and before.preparation.features is not None:
        from streamcluster.features.fitting import check_no_late_columns

        options = table_options(settings, before.preparation) or TableOptions()
        table = opened.rows.origin.featured().table
        check_no_late_columns(table, before.preparation.features, options, opened.rows.budget)
    prepared = _prepared(settings, opened.preparation)
    learn = partial(model_class(settings).learn, before and before.model, opened.rows, prepared)
    fit, result = _finished(opened, settings, lambda: (loop, learn(loop)))
    return replace(fit, segments=before.segments if before else None), result


def _prepared(settings: Any, preparation: Preparation) -> Any:
    """Given centres are in the input's units."""
    name = "means_init" if isinstance(settings, MixtureParameters) else "init"
    init, projection = vars(settings).get(name), preparation.projection
    if projection is not None and vars(settings).get("precisions_init") is not None:
        raise InputError(
            "precisions_init is in the input's units, which standardize, pca and the weights of "
            "features change. Give means_init alone."
        )
    if not isinstance(init, np.ndarray):
        return settings
    if settings.n_init not in (1, "auto"):
        raise InputError(
            f"n_init={settings.n_init} restarts a search, which an array as {name} skips: leave "
            "out one of them."
        )
    if (cube := preparation.cube) and init.ndim and init.size == len(init) * cube.grid.width:
        init = init.reshape(len(init), -1)[:, cube.columns]
    return replace(settings, **{name: init if projection is None else projection.forward(init)})


def _finished(
    opened: Opened, settings: Any, work: Callable[[], tuple[Loop, Result]]
) -> tuple[Fit, Result]:
    rows = opened.rows
    with one_blas_thread():
        loop, result = rows.attempt(work)
    model = result.model.with_ids(opened.layout)
    rows.origin.verify()
    resumed = loop.checkpoints is not None and loop.checkpoints.resumed
    counts = rows.budget.passes, sum(rows.reasons().values())
    return Fit(settings, opened.preparation, model, loop.seed, *counts, resumed), result


def shortfall(settings: Any, found: int) -> str | None:
    """A message, if there are fewer clusters than were asked for."""
    wanted = settings.clusters_wanted
    if wanted is None or found >= wanted:
        return None
    what = "the spectral embedding" if isinstance(settings, SpectralParameters) else "the data"
    few = "1 distinct row" if found == 1 else f"{found} distinct rows"
    return (
        f"{settings.k_name}={wanted}, but {what} has only {few} (rows of zero weight aside), "
        "which is as many clusters as it can have."
    )


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return xxhash.xxh3_128_hexdigest(value.tobytes())
    if callable(value):
        from dask.base import tokenize

        return tokenize(value)
    return repr(value)


def _loop(rows: Rows, settings: Any) -> Loop:
    seed = draw_seed(settings.random_state)
    callback = vars(settings).get("callback")
    if settings.checkpoint is None:
        return Loop(seed, callback=callback)
    values = {**vars(settings), "random_state": None if settings.random_state is None else seed}
    # Defaults are left out, so that a later version's new parameters do not count as changes.
    shaping = {
        f"parameters ({field.name})": _describe(values[field.name])
        for field in dataclasses.fields(settings)
        if field.metadata["shapes_result"] and repr(values[field.name]) != repr(field.default)
    }
    identity = {"data": fingerprint(rows), "estimator": estimator_name(settings), **shaping}
    checkpoints = Checkpoints(Location.of(settings.checkpoint), identity, seed)
    return Loop(checkpoints.seed, checkpoints, callback)
