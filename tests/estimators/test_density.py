"""HDBSCAN: as scikit-learn's where it is exact, and true to the rows where it samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from streamcluster import HDBSCAN, InputError, load_model
from streamcluster.algorithms.density.hierarchy import link
from streamcluster.algorithms.density.summary import Summary
from streamcluster.indexes.kdtree import tree_order
from streamcluster.parameters import HDBSCANParameters
from tests.engine.test_checkpoints import KilledError, die_after
from tests.helpers import column, four_blobs, write_store


def in_noise(n, d, seed=0):
    """Four blobs of unlike widths, and a tenth of noise."""
    rng = np.random.default_rng(seed)
    y = rng.choice(5, n, p=[0.1, 0.35, 0.25, 0.2, 0.1]) - 1
    centers = np.tile([[-9, 9], [9, 9], [9, -9], [-9, -9]], d)[:, :d]
    X = centers[y] + np.array([1.5, 1, 0.5, 0.2])[y, None] * rng.normal(size=(n, d))
    X[y < 0] = rng.uniform(-20, 20, ((y < 0).sum(), d))
    return X, y


def theirs(X, **options):
    return cluster.HDBSCAN(copy=True, **options).fit(X)


def assert_same_clusters(a, b):
    assert adjusted_rand_score(a, b) == 1
    np.testing.assert_array_equal(a < 0, b < 0)


def test_eight_rows_by_hand():
    model = HDBSCAN(3, min_samples=1).fit(column(0, 1, 2, 3, 10, 11, 12, 40))
    assert model.labels_.tolist() == [0, 0, 0, 0, 1, 1, 1, -1]
    assert (model.cluster_centers_.ravel().tolist(), model.inertia_) == (
        pytest.approx([1.5, 11]),
        pytest.approx(5 + 2),
    )
    assert model.predict(column(-6, -8, 13, 1e9)).tolist() == [0, -1, 1, -1]


@pytest.mark.parametrize("d", [1, 2, 5, 19])
@pytest.mark.parametrize(("min_samples", "alpha"), [(1, 1), (7, 1), (7, 0.6), (200, 1.5)])
def test_the_tree_is_the_least(d, min_samples, alpha):
    rng = np.random.default_rng(d)
    X = np.unique(rng.normal(size=(500, d)).round(1 if d > 1 else 2), axis=0)  # with many ties
    X, masses = X[tree_order(X)], rng.integers(1, 4, len(X)).astype(float)
    settings = HDBSCANParameters(min_samples=min_samples, alpha=alpha)
    tree, D = link(Summary(X, masses, masses, 0), settings), cdist(X, X)
    cores = np.sort(D.repeat(masses.astype(int), axis=1))[:, min_samples - 1]
    reaches = np.maximum(D / alpha, np.maximum.outer(cores, cores))
    np.testing.assert_allclose(tree.cores, cores)
    np.testing.assert_allclose(tree.heights, reaches[tuple(tree.ends.T)])
    np.testing.assert_allclose(tree.heights, np.sort(minimum_spanning_tree(reaches).data))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_cluster_size": 40},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 100},
        {"metric": "cosine", "min_cluster_size": 20},
        {"metric": "haversine"},
        {"allow_single_cluster": True, "min_cluster_size": 600},
    ],
    ids=str,
)
def test_without_ties_it_is_scikit_learns(options):
    X, options = in_noise(1000, 2)[0] / 20, {**options, "min_samples": 1}
    ours, expected = HDBSCAN(**options).fit(X), theirs(X, **options)
    assert_same_clusters(ours.labels_, expected.labels_)
    np.testing.assert_allclose(ours.probabilities_, expected.probabilities_, atol=1e-4)
    np.testing.assert_array_equal(ours.predict(X), ours.labels_)


@pytest.mark.parametrize("d", [2, 8, 60])
def test_ties_move_few_rows(d):
    X, options = in_noise(1200, d)[0], {"min_cluster_size": 25, "store_centers": "both"}
    X = np.vstack([X, X[:300], X[:100]])
    ours, expected = HDBSCAN(**options).fit(X), theirs(X, **options)
    assert adjusted_rand_score(ours.labels_, expected.labels_) > 0.99
    same = cdist(ours.centroids_, expected.centroids_).argmin(axis=1)
    np.testing.assert_allclose(ours.centroids_, expected.centroids_[same], atol=0.03)
    np.testing.assert_array_equal(ours.medoids_, expected.medoids_[same])
    cuts = [own.dbscan_clustering(0.6 * d**0.5, 10) for own in (ours, expected)]
    assert_same_clusters(*cuts)


def test_copies_of_a_row_are_a_cluster():
    X = np.vstack([in_noise(300, 2)[0], np.tile([30.0, 30.0], (12, 1))])
    ours, expected = HDBSCAN(10).fit(X), theirs(X, min_cluster_size=10)
    assert adjusted_rand_score(ours.labels_, expected.labels_) > 0.97
    assert ours.labels_[-1] >= 0
    assert (ours.probabilities_[-12:] == 1).all()


@pytest.mark.parametrize("limit", [None, 0])
@pytest.mark.parametrize(("epsilon", "k"), [(0, 4), (0.5, 4), (2, 3), (20, 2)])
def test_epsilon_keeps_near_clusters_together(epsilon, k, limit):
    n = 400 if limit is None else 40_000
    X = (np.resize([0, 2, 8, 50], n) + np.random.default_rng(0).random(n))[:, None]
    model = HDBSCAN(n // 6, min_samples=3, cluster_selection_epsilon=epsilon, exact_limit=limit)
    assert model.fit(X).n_clusters_ == k


def test_weights_are_repeated_rows_in_any_order():
    X, rng = in_noise(800, 3)[0], np.random.default_rng(0)
    weights = rng.integers(4, size=len(X))
    weighted = HDBSCAN(12).fit(X, sample_weight=weights)
    repeated = HDBSCAN(12).fit(rng.permutation(X.repeat(weights, axis=0)))
    np.testing.assert_array_equal(weighted.labels_, repeated.predict(X))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("shape", [make_moons, make_circles])
def test_shapes_in_noise_come_out_whole(shape):
    options = {"factor": 0.5} if shape is make_circles else {}
    X, y = shape(180_000, noise=0.04, random_state=0, **options)
    X = np.vstack([X, np.random.default_rng(0).uniform(-2, 3, (20_000, 2))])
    model = HDBSCAN(1500, min_samples=15, exact_limit=0, random_state=0).fit(X)
    assert (model.n_clusters_, len(model.points_) < 12_000) == (2, True)
    assert adjusted_rand_score(y, model.labels_[: len(y)]) > 0.99
    assert (model.labels_[len(y) :] < 0).mean() > 0.7
    assert model.predict([[50.0, 50.0]]).tolist() == [-1]
    with pytest.raises(InputError, match="exact_limit"):
        model.dbscan_clustering(0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_counts_small_clusters_in_rows(seed):
    """Chance would put either on the wrong side of min_cluster_size."""
    rng = np.random.default_rng(seed)
    small = [rng.normal(at, 0.01, (n, 2)) for at, n in ((30, 1000), (-30, 990))]
    X = np.vstack([four_blobs(160_000)[0], *small])
    model = HDBSCAN(1000, min_samples=15, exact_limit=0, random_state=seed).fit(X)
    assert len(model.points_) < 12_000
    assert model.cluster_sizes_[4:].tolist() == [1000]
    assert (model.labels_[-1990:-990] == 4).all()


def test_a_sample_heeds_weights():
    X = np.vstack([four_blobs(60_000)[0], np.random.default_rng(0).normal(30, 0.1, (20, 2))])
    weights = np.append(np.full(60_000, 0.1), np.full(20, 10))
    model = HDBSCAN(150, exact_limit=0, random_state=0).fit(X, sample_weight=weights)
    assert model.cluster_sizes_[4:].tolist() == [20]


def test_clusters_that_a_sample_would_miss_are_refused():
    X = np.random.default_rng(0).random((41_000, 130), "f4")
    with pytest.raises(InputError, match="Raise min_cluster_size to 26 or more, or use pca"):
        HDBSCAN().fit(X)


def test_the_same_after_a_kill_on_workers_and_in_other_chunks(tmp_path, monkeypatch, on_cluster):
    X = in_noise(40_000, 4)[0].astype("f4")
    options = {"min_cluster_size": 900, "min_samples": 9, "exact_limit": 0, "random_state": 0}
    expected, store = HDBSCAN(**options).fit(X), write_store(tmp_path / "x", X, (7001, 4))
    options |= {"memory_limit": "1MB", "checkpoint": tmp_path / "c"}
    with monkeypatch.context() as patch:
        die_after(patch, 3)
        with pytest.raises(KilledError):
            HDBSCAN(**options).fit(store)
    resumed = HDBSCAN(**options).fit(store)
    assert (resumed.resumed_, resumed.n_passes_, expected.n_clusters_) == (True, 1, 4)
    with on_cluster():
        shared = HDBSCAN(**options | {"checkpoint": None}).fit(store)
        for model in resumed, shared:
            np.testing.assert_array_equal(model.labels_, expected.labels_)
            np.testing.assert_array_equal(model.probabilities_, expected.probabilities_)
            np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("size", [20, 400])
def test_a_saved_model_has_clusters_or_none(tmp_path, size):
    X = in_noise(500, 2)[0]
    model = HDBSCAN(size, store_centers="both").fit(X)
    assert model.n_clusters_ == (4 if size == 20 else 0)
    model.save(tmp_path / "m.npz")
    for twin in load_model(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(twin.predict(X), model.labels_)
        np.testing.assert_array_equal(twin.medoids_, model.medoids_)
        assert twin.score(X) == pytest.approx(-model.inertia_)


def test_a_cube_with_gaps():
    X = in_noise(900, 2)[0]
    X[5] = np.nan
    cube = xr.DataArray(X.reshape(30, 30, 2), dims=("y", "x", "band"))
    model, plain = HDBSCAN(20).fit(cube), HDBSCAN(20).fit(np.delete(X, 5, axis=0))
    np.testing.assert_array_equal(model.labels_.data.ravel(), np.insert(plain.labels_, 5, -1))
    assert np.isnan(model.probabilities_[0, 5])
    assert model.dbscan_clustering(1.0).dims == ("y", "x")


def test_a_table_of_places_across_the_date_line(tmp_path):
    rng = np.random.default_rng(0)
    X = np.radians(rng.normal(0, 1, (200, 2)) + np.tile([[10, 180], [-40, 20]], (100, 1)))
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    pd.DataFrame({"lon": X[:, 1], "lat": X[:, 0]}).to_parquet(path := tmp_path / "x.parquet")
    model = HDBSCAN(20, metric="haversine", table={"columns": ["lat", "lon"]}).fit(path)
    assert_same_clusters(np.asarray(model.labels_), np.tile([0, 1], 100))
    centers = np.abs(np.degrees(model.cluster_centers_))
    np.testing.assert_allclose(centers[centers[:, 0].argsort()], [[10, 180], [40, 20]], atol=0.4)
    with pytest.raises(InputError, match="'lon' comes first"):
        HDBSCAN(20, metric="haversine").fit(path)


def test_sparse_rows_need_pca():
    X = csr_array(in_noise(400, 6)[0])
    assert HDBSCAN(15, pca=2).fit(X).n_clusters_ == 4
    with pytest.raises(InputError, match="pca"):
        HDBSCAN().fit(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "haversine"}, "in radians"),
        ({"metric": "haversine", "standardize": True}, "no standardize"),
        ({"metric": "cosine", "alpha": 2}, "alpha is for"),
        ({"cluster_selection_method": "leaf", "max_cluster_size": 9}, "max_cluster_size is for"),
        ({"min_samples": 101}, "n_samples=100"),
    ],
)
def test_what_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        HDBSCAN(**options).fit(in_noise(100, 2)[0])
