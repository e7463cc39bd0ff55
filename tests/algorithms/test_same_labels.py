"""Labels depend on the data, the settings and the seed, and on nothing else."""

import os
import platform
from functools import cache

import dask
import dask.array as da
import numpy as np
import pytest

import streamcluster as sc
from tests.helpers import run_python, write_store


@cache
def data(name):
    rng = np.random.default_rng(0)
    if name == "far groups":  # whose distance makes 16 bits too few to tell neighbours apart
        centers = rng.normal(0, 3, (500, 32)) + rng.normal(0, 100, (4, 32)).repeat(125, axis=0)
        return (centers[rng.integers(500, size=60_000)] + rng.normal(size=(60_000, 32))).astype(
            "f4"
        )
    if name == "integers":
        return rng.integers(5, size=(24_000, 4)).astype("f4")
    # Every combination equally often, in steps that binary fractions cannot hold.
    return rng.permutation(np.indices((6, 6, 6, 40)).reshape(4, -1).T[:, :3] * 0.1).astype("f4")


class ChosenK:
    def __init__(self, **options):
        self.options = options

    def fit(self, X):
        return sc.choose_k(X, [4, 7, 10], **self.options).model


ESTIMATORS = {
    "kmeans": (sc.KMeans, {"n_clusters": 12, "n_init": 2}),
    "many centres": (sc.KMeans, {"n_clusters": 300}),
    "minibatch": (sc.MiniBatchKMeans, {"n_clusters": 12}),
    "kmedians": (sc.KMedians, {"n_clusters": 7}),
    "kmedoids": (sc.KMedoids, {"n_clusters": 7, "n_init": 2}),
    "agglomerative": (
        sc.AgglomerativeClustering,
        {"n_clusters": 7, "exact_limit": 0, "n_micro_clusters": 100},
    ),
    "spectral": (sc.SpectralClustering, {"n_clusters": 10}),
    "rbf": (sc.SpectralClustering, {"n_clusters": 5, "affinity": "rbf", "n_landmarks": 100}),
    "choose_k": (ChosenK, {}),
}
CASES = [("many centres", "far groups")] + [
    (name, ties)
    for name in ESTIMATORS
    if name != "many centres"
    for ties in ("integers", "lattice")
]
every_case = pytest.mark.parametrize("case", CASES, ids=" on ".join)


def labels(case, X=None, **options):
    kind, settings = ESTIMATORS[case[0]]
    model = kind(random_state=0, **settings, **options).fit(data(case[1]) if X is None else X)
    return np.asarray(model.labels_)


usual = cache(labels)


@every_case
def test_threads(case):
    for threads in (1, 5):
        with dask.config.set(num_workers=threads):
            np.testing.assert_array_equal(labels(case), usual(case))


@every_case
def test_memory_and_chunks(case, tmp_path):
    X = data(case[1])
    store = write_store(tmp_path / "x", X, (len(X) // 7, X.shape[1]))
    np.testing.assert_array_equal(labels(case, store, memory_limit=X.nbytes // 3), usual(case))
    np.testing.assert_array_equal(labels(case, da.from_array(X, len(X) // 3 + 5)), usual(case))


def test_workers(on_cluster):
    expected = {case: usual(case) for case in CASES if case[1] != "integers"}
    with on_cluster():
        for case, own in expected.items():
            X = data(case[1])
            found = labels(case, da.from_array(X, len(X) // 3 + 1))
            np.testing.assert_array_equal(found, own, str(case))


def test_one_core_with_narrow_vectors_and_no_fused_or_16_bit_arithmetic(tmp_path):
    """Each as far as this system can be made so."""
    path, code = tmp_path / "labels.npz", "import os\n"
    if hasattr(os, "sched_setaffinity"):
        code += "os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])\n"
    code += f"import numpy as np\nfrom {__name__} import CASES, labels\n"
    code += f"np.savez({str(path)!r}, *map(labels, CASES))"
    oldest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    run_python(code, **oldest if platform.machine() == "x86_64" else {})
    with np.load(path) as found:
        for case, own in zip(CASES, found.values(), strict=True):
            np.testing.assert_array_equal(own, usual(case), str(case))


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_an_embedding_with_repeated_eigenvalues_ignores_the_chunks(affinity):
    X = data("lattice")
    whole, chunked = (
        sc.SpectralEmbedding(4, affinity=affinity, random_state=0).fit_transform(own)
        for own in (X, da.from_array(X, 700))
    )
    np.testing.assert_allclose(chunked, whole, atol=1e-10)


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_equal_merges_of_weighted_leaves_ignore_the_chunks(linkage):
    X = data("lattice")[:, :2]
    model = sc.AgglomerativeClustering(3, linkage=linkage, exact_limit=0, random_state=0)
    whole, chunked = (
        np.asarray(model.fit(own, sample_weight=np.full(len(X), 0.1)).labels_)
        for own in (X, da.from_array(X, 700))
    )
    np.testing.assert_array_equal(chunked, whole)


@pytest.mark.parametrize("seed", range(6))
def test_rows_midway_between_means_fall_alike_in_any_chunks(seed):
    rng = np.random.default_rng(seed)
    X = rng.permutation(np.indices((7, 7, 30)).reshape(3, -1).T[:, :2] * 0.1)
    start = rng.permutation(np.unique(X, axis=0))[:9]
    model = sc.KMeans(9, init=start, tol=0, memory_limit=1)
    centers = model.fit(X).cluster_centers_
    for size in (101, 640):
        np.testing.assert_array_equal(model.fit(da.from_array(X, size)).cluster_centers_, centers)
