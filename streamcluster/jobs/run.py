"""Fit or score, label every row, and publish the run."""

import json
import time
import warnings
from functools import partial
from typing import Any

import numpy as np

from streamcluster.algorithms.labelling import Labeller
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows, add_each
from streamcluster.errors import FewerClustersWarning, InputError
from streamcluster.estimators.loading import estimator_class, load_model
from streamcluster.parameters import algorithm_named
from streamcluster.sources.base import CHUNK_ROWS, Chunk
from streamcluster.storage.arrays import ArrayWriter
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder


def fit_job(X: Any, output: str, algorithm: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Fit a model, resuming from the output's checkpoint, and return the run's summary."""
    model = estimator_class(algorithm_named(algorithm, parameters)[0])(**parameters)
    return _run(model, X, output, fitting=True)


def predict_job(model_path: str, X: Any, output: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Label rows with a saved model, and return the run's summary."""
    return _run(load_model(model_path).set_params(**parameters), X, output, fitting=False)


def _run(model: Any, X: Any, output: str, fitting: bool) -> dict[str, Any]:
    began, folder = time.monotonic(), RunFolder(Location.of(output))
    with model.open_rows(X, fitting=fitting) as rows, folder.draft() as draft:
        if fitting:
            _fit(model.set_params(checkpoint=folder.checkpoint), rows)
        sizes, cost = _write_labels(rows, model, draft)
        rows.origin.verify()
        model.save(draft / "model.npz")
        summary = {
            "run": draft.name,
            "n_rows": rows.n_rows,
            "n_clusters": len(sizes),
            "inertia": cost,
            "distortion": cost / rows.n_rows,
            "sizes": sizes.tolist(),
            "n_iter": model.n_iter_ if fitting else 0,
            "n_passes": rows.passes,
            "seed": model.seed_,
            "resumed": fitting and model.resumed_,
            "seconds": round(time.monotonic() - began, 3),
        }
        (draft / "summary.json").write(json.dumps(summary, indent=2).encode())
        run = folder.publish(draft)
        if fitting:
            folder.clear_checkpoint()
    return {**summary, "path": str(run)}


def _fit(model: Any, rows: Rows) -> None:
    with warnings.catch_warnings(action="error", category=FewerClustersWarning):
        try:
            model.fit_rows(rows)
        except FewerClustersWarning as shortfall:  # nobody reads a scheduled job's warnings
            raise InputError(str(shortfall)) from None


def _write_labels(rows: Rows, model: Any, draft: Location) -> tuple[np.ndarray, float]:
    listener.get().stage("labelling")
    shape, step = (rows.n_rows,), min(CHUNK_ROWS, int(np.diff(rows.source.bounds).max()))
    writers = (
        ArrayWriter(draft / "labels.zarr", shape, np.int32, step),
        ArrayWriter(draft / "distances.zarr", shape, rows.dtype, step),
    )
    k = len(model.cluster_sizes_)
    function = partial(_label, model.labeller(rows.dtype), k, writers)
    return rows.reduce(function, partial(_merge, writers))[:2]


def _label(labeller: Labeller, k: int, writers: Any, chunk: Chunk) -> tuple[Any, ...]:
    labels, distances, cost = labeller.measure(chunk)
    ends = [
        w.write(chunk.start, values) for w, values in zip(writers, (labels, distances), strict=True)
    ]
    return np.bincount(labels, minlength=k), cost, ends


def _merge(writers: Any, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return *add_each(a[:2], b[:2]), list(map(ArrayWriter.merge, writers, a[2], b[2]))
