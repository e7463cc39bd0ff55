import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from streamcluster import KMedians, KMedoids
from tests.customers import groups
from tests.helpers import CORNERS, blobs, column, four_blobs, labelled, write_store


def chebyshev(a, b):
    return np.abs(a - b).max()


@pytest.mark.parametrize("kind", [KMedians, KMedoids])
def test_one_cluster_with_an_outlier(kind):
    model = kind(1).fit(column(0, 1, 2, 3, 100))
    assert (model.cluster_centers_[0, 0], model.inertia_) == (2, 102)


@pytest.mark.parametrize("kind", [KMedians, KMedoids])
def test_offsets_weights_and_too_few_rows(kind):
    X, y = four_blobs()
    far = np.r_[X, X + 1e5].astype("f4")
    assert adjusted_rand_score(np.r_[y, y + 4], kind(8, random_state=0).fit_predict(far)) == 1
    weighted = kind(2).fit(column(0, 0, 4, 4, 1000), sample_weight=[1, 1, 1, 1, 0])
    assert sorted(weighted.cluster_centers_[:, 0]) == [0, 4]
    with pytest.warns(UserWarning, match="3 distinct rows"):
        kind(5).fit(np.repeat(column(1, 2, 3), 100, axis=0))


@pytest.mark.parametrize("seed", range(8))
def test_centers_are_true_medians(tmp_path, seed):
    rng = np.random.default_rng(seed)
    X = blobs(rng.choice([301, 40_000]), 5, 4, seed, dtype="f8") * 10.0 ** rng.integers(-3, 2, 5)
    X = X.round(1) if seed % 2 else X
    held = KMedians(5, random_state=0).fit(X)
    streamed = KMedians(5, random_state=0, memory_limit=1).fit(
        write_store(tmp_path / "x", X, (7000, 5))
    )
    medians = [np.median(X[held.labels_ == j], axis=0) for j in range(5)]
    np.testing.assert_array_equal(held.cluster_centers_, medians)
    np.testing.assert_array_equal(streamed.cluster_centers_, medians)
    distances = cdist(X, held.cluster_centers_, "cityblock")
    np.testing.assert_array_equal(held.labels_, distances.argmin(axis=1))
    assert held.inertia_ == pytest.approx(distances.min(axis=1).sum())


@pytest.mark.parametrize("far", [1e2, 1e9])
def test_gross_outliers_barely_move_medians(far):
    X, y = four_blobs(80_000)
    X[np.flatnonzero(y == 3)[:200]] += far
    assert (
        cdist(CORNERS, KMedians(4, random_state=0).fit(X).cluster_centers_).min(axis=1).max() < 0.05
    )


@pytest.mark.parametrize("n", [300, 12_000])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", chebyshev])
def test_medoids_are_rows_and_the_cost_is_exact(metric, n):
    X = blobs(min(n, 1100) if callable(metric) else n, 4, 6)
    model = KMedoids(4, metric=metric, random_state=0, n_init=2).fit(X)
    np.testing.assert_array_equal(X[model.medoid_indices_], model.cluster_centers_)
    distances = cdist(X, model.cluster_centers_, {"manhattan": "cityblock"}.get(metric, metric))
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-5)


def test_no_swap_improves_small_data():
    X = blobs(60, 2, 5, dtype="f8")
    model, D = KMedoids(4, random_state=0).fit(X), cdist(X, X)
    for j in range(4):
        rest = D[np.delete(model.medoid_indices_, j)].min(axis=0)
        assert np.minimum(D, rest).sum(axis=1).min() >= model.inertia_ * (1 - 1e-6)


def test_pendigits_is_level_with_fasterpam():
    X = labelled("uci_pendigits")[0]
    assert (
        max(KMedoids(10, random_state=seed).fit(X).inertia_ for seed in range(5)) <= 1.005 * 717_300
    )


def test_medoids_of_a_table_have_ids():
    frame = groups()
    model = KMedoids(4, table={"id": "id"}).fit(frame)
    assert model.medoid_ids_ == frame.id[model.medoid_indices_].tolist()
