"""What all estimators share: opening input, seeds, checkpoints, per-row results, saving."""

import dataclasses
import logging
import operator
import os
import secrets
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import NotFittedError

from streamcluster import __version__
from streamcluster.algorithms.clustering import Clustering
from streamcluster.algorithms.labelling import Labeller, NearestCenter, Renumbered, cost_of
from streamcluster.engine.left_out import warn_of
from streamcluster.engine.loop import Loop, fingerprint
from streamcluster.engine.memory import Budget
from streamcluster.engine.native import one_blas_thread
from streamcluster.engine.per_row import known_rows, map_rows
from streamcluster.engine.progress import Printer, listening
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import current_client
from streamcluster.errors import FewerClustersWarning, InputError
from streamcluster.estimators.gaps import apply_gaps, listed_marks, with_gaps
from streamcluster.estimators.signatures import present
from streamcluster.estimators.tables import as_features, table_options
from streamcluster.parameters import Parameters, checked, checked_value
from streamcluster.sources.base import Source, described
from streamcluster.sources.names import matched
from streamcluster.sources.opening import open_source
from streamcluster.sources.weighted import weighted
from streamcluster.storage.archive import write_archive
from streamcluster.storage.checkpoints import Checkpoints
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions

log = logging.getLogger(__name__)


def draw_seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not str(random_state).isdecimal():
        raise InputError(f"random_state must be a whole number from 0 up; got {random_state!r}.")
    return int(random_state)


def check_enough_rows(rows: Rows, wanted: int | None) -> None:
    if wanted is not None and wanted > rows.n_rows:
        raise InputError(
            f"n_clusters={wanted} is above the number of rows in {rows.origin.name} "
            f"(n_samples={rows.n_rows})."
        )


def check_found(rows: Rows, wanted: int | None, found: int, what: str = "the data") -> None:
    if wanted is not None and found < wanted:
        few = "1 distinct row" if found == 1 else f"{found} distinct rows"
        message = (
            f"n_clusters={wanted}, but {what} has only {few} (rows of zero weight aside), which "
            "is as many clusters as it can have."
        )
        if rows.in_job:
            raise InputError(message)
        warnings.warn(message, FewerClustersWarning, stacklevel=4)


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return xxhash.xxh3_128_hexdigest(value.tobytes())
    if callable(value):
        from dask.base import tokenize

        return tokenize(value)
    return repr(value)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("streamcluster.")


class Estimator(Parameters, BaseEstimator):
    """Subclasses name their parameters class and stored attributes, and write `_fit`."""

    _parameters: ClassVar[type[Parameters]] = Parameters
    _stored: ClassVar[tuple[str, ...]] = ()
    _binding: ClassVar[tuple[str, ...]] = ("metric", "affinity", "laplacian")
    n_features_in_: int
    n_passes_: int
    seed_: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _is_ours(cls):  # users' subclasses are theirs
            present(cls, cls._parameters)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X: an array or frame, or a path or URL. `y` is ignored."""
        shown = listening(Printer()) if self.verbose else nullcontext()
        with shown, self.open_rows(X, sample_weight, fitting=True) as rows:
            return self.fit_rows(rows)

    def open_rows(
        self,
        X: Any,
        sample_weight: Any = None,
        fitting: bool = False,
        cache: bool | None = None,
        earlier: Any = None,
    ) -> Rows:
        """X as this estimator sees it. Jobs use this to fit and label from one cache.

        `earlier` holds the features of the last run on a table like this.
        """
        if fitting:
            self._settings()
        else:
            self._check_fitted()
        budget = Budget(self.memory_limit, current_client())
        options = with_gaps(table_options(self, fitting), self.missing_values, self.gaps)
        given: Any = open_source(X, self.missing_chunks, budget.band_bytes, options)
        if given.is_table and sample_weight is not None:
            sample_weight = given.in_order(sample_weight)
        if log.isEnabledFor(logging.INFO):
            log.info("Reading %s", described(given))
        if not fitting and not given.is_table:
            given = matched(given, getattr(self, "column_names_", None))
        if options and not given.is_table and (fitting or not hasattr(self, "features_")):
            fills = None if fitting else getattr(self, "gap_fills_", None)
            if options.gaps == "fill" and not fitting and fills is None:
                raise InputError("gaps='fill' needs a model that was fitted with it.")
            apply_gaps(given, options, budget, fills)
        source = as_features(given, self, fitting, options, budget, earlier)
        if (
            not fitting
            and not hasattr(self, "features_")
            and source.n_features != self.n_features_in_
        ):
            raise InputError(
                f"X has {source.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if sample_weight is not None:
            source = weighted(source, sample_weight, self.missing_chunks == "fill")
        rows = Rows(self.prepared(source), budget, cache=fitting if cache is None else cache)
        rows.passes += given.surveys
        return rows

    def fit_rows(self, rows: Rows) -> Self:
        """`fit` for what `open_rows` gave. A failed fit leaves the estimator as it was."""
        return rows.attempt(partial(self._fit_and_keep, rows))

    def _fit_and_keep(self, rows: Rows) -> Self:
        settings = self._settings()
        loop = self._loop(rows, settings)
        loop.share_left_out(rows)
        with one_blas_thread():
            fitted = self._fit(rows, settings, loop)
        rows.origin.verify()
        return self._keep(rows, fitted, loop)

    def _keep(self, rows: Rows, fitted: dict[str, Any], loop: Loop) -> Self:
        resumed = loop.checkpoints is not None and loop.checkpoints.resumed
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(fitted, seed_=loop.seed, resumed_=resumed)
        self._note_passes(rows)
        self._note_columns(rows)
        return self

    def _note_passes(self, rows: Rows) -> None:
        self.n_passes_, self.n_left_out_ = rows.passes, sum(rows.reasons().values())
        if not rows.in_job:
            warn_of(rows.reasons())

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        for name, value in self._bound.items():
            if getattr(self, name) != value:
                raise InputError(f"{name} was {value!r} at the fit: set it back, or fit again.")

    def _bind(self) -> None:
        """Note the parameters that give the fitted attributes their meaning."""
        self._bound = {name: getattr(self, name) for name in self._binding if hasattr(self, name)}

    def save(self, path: str | os.PathLike[str] | Location) -> None:
        """Write the model, atomically, to one small `.npz` file that `load_model` reads."""
        self._check_fitted()
        parameters = vars(self._settings())
        for name in ("checkpoint", "callback", "verbose"):  # of one run; URLs may hold secrets
            parameters.pop(name, None)
        # Code is never stored: `load_model` asks for a user's function again.
        functions = [name for name, value in parameters.items() if callable(value)]
        parameters = {name: value for name, value in parameters.items() if name not in functions}
        if self.random_state is not None:
            parameters["random_state"] = self.seed_
        names = ("n_features_in_", "n_passes_", "seed_", "segment_ids_", "segments_", *self._stored)
        names += ("n_left_out_", "gap_fills_", "column_names_")
        content = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if hasattr(self, "features_"):
            content["features"] = self.features_.stored()
        content |= {
            "estimator": next(kind for kind in type(self).__mro__ if _is_ours(kind)).__name__,
            "parameters": parameters,
            "functions": functions,
        }
        write_archive(Location.of(path), "model", {**content, "written_by": __version__})

    def _settings(self) -> Any:
        """The parameters, validated."""
        settings = checked(self._parameters, self)
        if settings.missing_values is not None:
            settings.missing_values = listed_marks(settings.missing_values)
        if settings.table is not None:
            settings.table = TableOptions.parse(settings.table, "table").model_dump(
                exclude_defaults=True
            )
        return settings

    def _note_columns(self, rows: Rows) -> None:
        self._bind()
        self.n_features_in_ = rows.n_features
        if rows.origin.column_names is not None:
            self.column_names_ = rows.origin.column_names
        if rows.origin.gaps.fills is not None:
            self.gap_fills_ = rows.origin.gaps.fills
        if (features := rows.origin.features) is not None:
            self.features_ = features
            self.feature_names_in_ = np.array(features.given, object)
            self.n_features_in_ = len(features.given)

    def _restore(self) -> None:
        """Rebuild what follows from the stored attributes, after loading."""
        self._bind()

    def prepared(self, source: Source) -> Source:
        """The rows that the model works on, given those of the input or its features."""
        return source

    def _fit(self, rows: Rows, settings: Any, loop: Loop) -> dict[str, Any]:
        """Return the fitted attributes."""
        raise TypeError(f"{type(self).__name__} is abstract")

    def _loop(self, rows: Rows, settings: Any) -> Loop:
        seed = draw_seed(settings.random_state)
        callback = getattr(settings, "callback", None)
        if settings.checkpoint is None:
            return Loop(seed, callback=callback)
        values = {**vars(settings), "random_state": None if settings.random_state is None else seed}
        # Defaults are left out, so that a later version's new parameters do not count as changes.
        shaping = {
            f"parameters ({field.name})": _describe(values[field.name])
            for field in dataclasses.fields(settings)
            if field.metadata["shapes_result"] and repr(values[field.name]) != repr(field.default)
        }
        identity = {"data": fingerprint(rows), "estimator": type(self).__name__, **shaping}
        checkpoints = Checkpoints(Location.of(settings.checkpoint), identity, seed)
        return Loop(checkpoints.seed, checkpoints, callback)


class Clusterer(ClusterMixin, Estimator):
    """An estimator that labels rows."""

    _by_cluster: ClassVar[tuple[str, ...]] = ("cluster_centers_", "cluster_sizes_")
    _clustered: ClassVar[str] = "the data"
    labels_: Any
    cluster_sizes_: np.ndarray

    def labeller(self, dtype: Any) -> Labeller:
        """The fitted model as a function of chunks of `open_rows`."""
        raise TypeError(f"{type(self).__name__} is abstract")

    def segmenter(self, dtype: Any) -> Labeller:
        """As `labeller`, with the lasting numbers that a job gave to the clusters."""
        ids = getattr(self, "segment_ids_", None)
        return self.labeller(dtype) if ids is None else Renumbered(self.labeller(dtype), ids)

    def renumber(self, ids: np.ndarray) -> None:
        """Give cluster i the number `ids[i]`. Attributes follow the order of rising numbers."""
        order = np.argsort(ids)
        self._reorder(order)
        self.segment_ids_ = ids[order].astype(np.int32)
        self.__dict__.pop("labels_", None)

    def _reorder(self, order: np.ndarray) -> None:
        for name in self._by_cluster:
            setattr(self, name, getattr(self, name)[order])

    def predict(self, X: Any) -> Any:
        """Each row's cluster: a NumPy array for input in memory, else a lazy Dask array."""
        rows = self.open_rows(X)
        labeller = self.segmenter(rows.dtype)
        if (
            isinstance(labeller, NearestCenter)
            and rows.origin.ready is not None
            and rows.n_rows > 10_000
        ):
            return labeller.label_array(rows)
        return map_rows(rows, labeller.labels, np.int32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of X under this model, in one pass."""
        rows = self.open_rows(X, sample_weight)
        cost = partial(cost_of, self.labeller(rows.dtype))
        return -rows.attempt(lambda: rows.reduce(cost, operator.add))

    def _fit_and_keep(self, rows: Rows) -> Self:
        check_enough_rows(rows, self._wanted())
        return super()._fit_and_keep(rows)

    def adopt(self, rows: Rows, result: Clustering, loop: Loop) -> Self:
        """Become fitted with a result that was computed elsewhere."""
        return self._keep(rows, self._attributes(result), loop)

    def _wanted(self) -> int | None:
        wanted = checked_value(self._parameters, "n_clusters", getattr(self, "n_clusters", None))
        return None if wanted == "auto" else wanted

    def _keep(self, rows: Rows, fitted: dict[str, Any], loop: Loop) -> Self:
        super()._keep(rows, fitted, loop)
        if not rows.in_job:
            self._set_labels(rows, fitted.get("labels_"))
        check_found(rows, self._wanted(), len(self.cluster_sizes_), self._clustered)
        return self

    def _attributes(self, result: Clustering, centers: str = "cluster_centers_") -> dict[str, Any]:
        scale = 0.5 if result.spherical else 1.0
        return {
            centers: result.centers,
            "cluster_sizes_": result.sizes,
            "inertia_": result.cost * scale,
            "n_iter_": result.n_iter,
            "cost_history_": np.array(result.history) * scale,
            "labels_": result.labels,
        }

    def _set_labels(self, rows: Rows, known: np.ndarray | None) -> None:
        if known is None:
            self.labels_ = map_rows(rows, self.segmenter(rows.dtype).labels, np.int32)
        else:
            known = self.segment_ids_[known] if hasattr(self, "segment_ids_") else known
            self.labels_ = known_rows(rows, known)
