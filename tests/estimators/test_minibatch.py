import numpy as np
import pytest
import sklearn.cluster
from sklearn.metrics import adjusted_rand_score

from streamcluster import KMeans, MiniBatchKMeans, load_model
from tests.helpers import CORNERS, blobs, cost_of, four_blobs, write_store


@pytest.mark.parametrize("seeded", [True, False])
def test_sorted_stores_cost_no_more(tmp_path, seeded):
    X = blobs(300_000, 8, 25)
    ordered = X[np.argsort(KMeans(25, random_state=0).fit(X).labels_, kind="stable")]
    costs = []
    for name, rows in (("shuffled", X), ("sorted", ordered)):
        model = MiniBatchKMeans(
            25, memory_limit="1MB", random_state=0, init="k-means||" if seeded else rows[:25]
        )
        costs.append(model.fit(write_store(tmp_path / name, rows, (20_000, 8))).inertia_)
        assert costs[-1] == pytest.approx(cost_of(X, model.cluster_centers_))
    assert costs[1] < 1.01 * costs[0]
    assert costs[0] <= sklearn.cluster.MiniBatchKMeans(25, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("k", range(7, 17))
def test_sixteen_distinct_points(k):
    X = np.tile(np.indices((4, 4)).reshape(2, -1).T, (15_000, 1))
    assert len(np.unique(MiniBatchKMeans(k, random_state=k).fit(X).labels_)) == k


def test_a_rare_far_cluster_keeps_its_center():
    X = np.random.default_rng(0).standard_normal((1_000_020, 2)).astype("f4")
    X[:20] += 1e4
    assert MiniBatchKMeans(4, random_state=0).fit(X).cluster_sizes_[-1] == 20


def test_starved_centers_are_revived():
    X, y = four_blobs(50_000)
    model = MiniBatchKMeans(4, init=[[5, 5], [900, 0], [0, 900], [900, 900]], random_state=0)
    assert adjusted_rand_score(y, model.fit(X).labels_) == 1


@pytest.mark.parametrize("ordered", [False, True])
def test_a_stream_finds_the_clusters(ordered):
    X, y = four_blobs(40_000)
    model = MiniBatchKMeans(4, random_state=0)
    for part in np.array_split(X[np.argsort(y)] if ordered else X, 80):
        model.partial_fit(part)
    assert adjusted_rand_score(y, model.predict(X)) > 0.999
    assert model.cluster_masses_.sum() == pytest.approx(len(X))


def test_a_stream_continues_after_saving(tmp_path):
    parts = np.array_split(blobs(30_000, 5, 9), 30)
    whole, resumed = MiniBatchKMeans(6, random_state=1), MiniBatchKMeans(6, random_state=1)
    for part in parts:
        whole.partial_fit(part)
        resumed.partial_fit(part).save(tmp_path / "model.npz")
        resumed = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(resumed.cluster_centers_, whole.cluster_centers_)


def test_forgetting_follows_drift():
    forgetful, steady = (MiniBatchKMeans(4, half_life=h, random_state=0) for h in (2000, None))
    for day in range(60):
        for model in (forgetful, steady):
            model.partial_fit(four_blobs(1000, day)[0] + min(day, 40) * 0.05)
    assert cost_of(CORNERS + 2, forgetful.cluster_centers_) < 0.05
    assert cost_of(CORNERS + 2, steady.cluster_centers_) > 1
