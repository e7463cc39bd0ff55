import numpy as np
import pytest
import sklearn.cluster

from streamcluster import KMeans
from streamcluster.algorithms.kmeans.hartigan import transferred
from streamcluster.sources.base import Chunk
from tests.helpers import blobs, labelled, spambase, write_store

BEST_KNOWN = {
    "s1": (15, 8.91765e12),
    "s2": (15, 1.32792e13),
    "s4": (15, 1.57056e13),
    "a1": (20, 1.21463e10),
    "a3": (50, 2.89374e10),
    "unbalance": (8, 2.14492e11),
    "d31": (31, 3393.32),
    "birch1": (100, 9.27729e13),
}


@pytest.mark.parametrize("name", BEST_KNOWN)
def test_every_seed_reaches_the_best_known_cost(name):
    X, (k, best) = labelled(f"sipu_{name}")[0], BEST_KNOWN[name]
    assert max(KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(10)) <= 1.001 * best


@pytest.mark.parametrize(("k", "breathing"), [(20, 213.8e5), (50, 57.6e5), (100, 20.1e5)])
def test_spambase_is_level_with_breathing_kmeans(k, breathing):
    X = spambase()
    costs = [KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(10)]
    assert np.median(costs) <= 1.01 * breathing


def test_a_few_far_rows_take_the_centre_of_half_a_cluster():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 4)) + 6 * np.eye(4)[rng.integers(0, 3, 300_000)]
    X[rng.choice(len(X), 3, replace=False)] += 150
    assert [KMeans(4, random_state=seed).fit(X).cluster_sizes_[-1] for seed in range(10)] == [
        3
    ] * 10


def test_heavy_tails():
    X = labelled("kddcup99_10pct")[0]
    theirs = sklearn.cluster.KMeans(30, random_state=0).fit(X).inertia_
    assert KMeans(30, random_state=0).fit(X).inertia_ <= 1.001 * theirs


@pytest.mark.parametrize(("d", "k"), [(8, 300), (300, 40)])
def test_many_clusters_or_columns_are_all_found(d, k):
    X = blobs(60_000, d, k, spread=30 / d**0.5)
    assert KMeans(k, random_state=0).fit(X).inertia_ <= 1.005 * X.size


def test_three_passes_out_of_core(tmp_path):
    X = blobs(1_000_000, 16, 12, spread=1.1)
    store = write_store(tmp_path / "x", X, (50_000, 16))
    model = KMeans(12, memory_limit=X.nbytes // 8, random_state=0).fit(store)
    assert model.n_passes_ <= 3
    np.testing.assert_array_equal(model.labels_, KMeans(12, random_state=0).fit(X).labels_)


def test_mini_batch_refinement_ignores_the_memory_limit(tmp_path):
    X = blobs(150_000, 8, 30, spread=1)
    store = write_store(tmp_path / "x", X, (9000, 8))
    streamed = KMeans(200, memory_limit="1MB", max_iter=3, random_state=0).fit(store)
    held = KMeans(200, max_iter=3, random_state=0).fit(X)
    np.testing.assert_allclose(streamed.cluster_centers_, held.cluster_centers_, atol=1e-11)


@pytest.mark.parametrize("weighted", [False, True])
def test_transfers_escape_a_fixed_point_of_lloyd(weighted):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(1500, 9)), rng.uniform(0.2, 3, 1500) if weighted else None
    stuck = KMeans(100, init=X[:100], tol=0).fit(X, sample_weight=weights)
    centers = transferred(Chunk(X, weights, 0), stuck.cluster_centers_)
    squares = np.square(X[:, None] - centers).sum(axis=2).min(axis=1)
    assert np.average(squares, weights=weights) < 0.98 * stuck.inertia_ / np.sum(
        weights if weighted else 1500
    )
