"""Where EM starts: from k-means, from drawn rows, or from what the user gives."""

from typing import Any

import numpy as np

from streamcluster.algorithms.groups import weighted_means
from streamcluster.algorithms.kmeans.seeding import quick_fit, seed_centers
from streamcluster.algorithms.mixtures.sample import Sample
from streamcluster.engine.loop import Loop
from streamcluster.errors import InputError
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.indexes.gaussians import Mixture
from streamcluster.parameters import MixtureParameters


def shape_of(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    """Of covariances and precisions, as users see them."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[covariance_type]


def expanded(shown: np.ndarray, covariance_type: str, d: int) -> np.ndarray:
    """As a `Mixture` holds them."""
    if covariance_type == "spherical":
        return np.repeat(shown[:, None], d, axis=1)
    return shown[None] if covariance_type == "tied" else shown


def as_shown(held: np.ndarray, covariance_type: str) -> np.ndarray:
    if covariance_type == "spherical":
        return held[:, 0].copy()
    return held[0] if covariance_type == "tied" else held


def seeded(sample: Sample, k: int, method: str, loop: Loop) -> Mixture:
    """With fewer than k components, if the distinct rows run out."""
    few = sample.few
    scaled = few._replace(X=sample.scaled(few.X))
    if method == "kmeans":
        return _around(sample, quick_fit(scaled, k, loop, 10).centers)
    if method != "random":
        seeding = "random" if method == "random_from_data" else method
        return _around(sample, seed_centers(scaled, k, seeding, loop))
    table = loop.rng(method).random((k, len(few.X))).astype(few.X.dtype)
    return sample.family.fitted_to(few, table / table.sum(axis=0), np.tile(sample.center, (k, 1)))


def _around(sample: Sample, centers: np.ndarray) -> Mixture:
    """The components of the rows nearest these scaled centres."""
    few, k = sample.few, len(centers)
    labels = Euclidean(centers, few.X.dtype).labels(few._replace(X=sample.scaled(few.X)))
    table = (labels == np.arange(k)[:, None]).astype(few.X.dtype)
    origins = weighted_means(few.X - sample.center, labels, few.masses(), k)[0] + sample.center
    return sample.family.fitted_to(few, table, origins)


def given_parts(settings: MixtureParameters, d: int) -> dict[str, Any]:
    """The fields of a `Mixture` that the parameters ending in `_init` set."""
    k, kind = settings.clusters_wanted, settings.covariance_type
    given = {name: getattr(settings, f"{name}_init") for name in ("weights", "means", "precisions")}
    parts = {name: value for name, value in given.items() if value is not None}
    for name, value in parts.items():
        if k is None:
            raise InputError(f"{name}_init needs a number of components, not 'auto'.")
        shape = {"weights": (k,), "means": (k, d), "precisions": shape_of(kind, k, d)}[name]
        if value.shape != shape:
            raise InputError(
                f"{name}_init has shape {value.shape}, but n_components and X need {shape}."
            )
    if "weights" in parts and (
        parts["weights"].min() < 0 or abs(parts["weights"].sum() - 1) > 1e-6
    ):
        raise InputError("weights_init must not be negative, and must add up to 1.")
    if "precisions" in parts:
        parts["covariances"] = _inverted(expanded(parts.pop("precisions"), kind, d))
    return parts


def _inverted(precisions: np.ndarray) -> np.ndarray:
    full = precisions.ndim == 3
    diagonals = np.diagonal(precisions, axis1=1, axis2=2) if full else precisions
    if (diagonals > 0).all():
        if not full:
            return 1 / precisions
        units = np.sqrt(diagonals[:, :, None]) * np.sqrt(diagonals[:, None, :])
        scaled = precisions / units
        if np.allclose(scaled, scaled.mT, atol=1e-5) and np.linalg.eigvalsh(scaled).min() > 0:
            return np.linalg.inv((scaled + scaled.mT) / 2) / units
    raise InputError("precisions_init must be symmetric and positive definite.")


def completed(parts: dict[str, Any], sample: Sample, settings: Any, loop: Loop) -> Mixture:
    """What is not given comes from the rows nearest the given means, or from `init_params`."""
    k = settings.n_components
    if "means" in parts:
        found = _around(sample, sample.scaled(parts["means"]).astype(np.float64))
        if len(found.covariances) == k and not found.weights.all():  # no row is nearest some mean
            whole = _around(sample, np.zeros((1, len(sample.center))))
            found.covariances[found.weights == 0] = whole.covariances[0]
        weights = np.where(found.weights > 0, found.weights, 1 / len(sample.few.X))
        return found._replace(weights=weights / weights.sum())._replace(**parts)
    if settings.n_init > 1:
        raise InputError(f"n_init={settings.n_init} restarts a search, which a given start skips.")
    found = seeded(sample, k, settings.init_params, loop)
    if len(found.weights) < k:
        raise InputError(
            f"n_components={k}, but there are only {len(found.weights)} distinct rows."
        )
    return found._replace(**parts)
