"""K-means on sparse rows, against the same rows made dense."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from streamcluster import InputError, KMeans, MiniBatchKMeans, choose_k, load_model
from streamcluster.algorithms.kmeans import sparse as searching
from streamcluster.errors import FewerClustersWarning
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.sources.sparse.rows import SparseRows


def topics(n=1500, d=400, k=6, words=24, dtype=np.float64):
    """Unit rows, half of whose words are their topic's own."""
    rng = np.random.default_rng(0)
    truth = rng.integers(k, size=n)
    own = truth[:, None] * 20 + rng.integers(20, size=(n, words))
    columns = np.where(rng.random((n, words)) < 0.5, own, rng.integers(d, size=(n, words)))
    places = np.arange(n, dtype=np.int32).repeat(words), columns.ravel().astype(np.int32)
    X = sparse.csr_array((rng.uniform(0.5, 1.5, n * words), places), (n, d))
    return normalize(X).astype(dtype), truth


def check_measured(model, X, weights=1.0):
    cosine = model.metric == "cosine"
    table = cdist(X.toarray(), model.cluster_centers_, "cosine" if cosine else "sqeuclidean")
    assert np.array_equal(model.labels_, table.argmin(axis=1))
    assert model.inertia_ == pytest.approx((table.min(axis=1) * weights).sum(), rel=1e-6)


@pytest.mark.parametrize("k", [1, 5, 16, 40, 117])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-60, 0), (1e60, 0), (1, 1e7)])
def test_the_nearest_centers_are_true_at_any_scale(k, scale, offset):
    dense = topics(300)[0].toarray() * scale
    dense[:, 3] += offset
    dense[7] = 0
    centers = (dense[10 : 10 + k] + dense[150 : 150 + k]) / 2
    centers[-1] = centers[0]
    X, index = SparseRows.of(sparse.csr_array(dense)), Euclidean(centers, np.float64)
    table = cdist(dense, centers, "sqeuclidean")
    labels, squares, *_ = index.nearest_few(X, min(k, 3))
    np.testing.assert_allclose(squares, np.sort(table)[:, :3], rtol=1e-11)
    np.testing.assert_allclose(np.take_along_axis(table, labels, 1), squares, rtol=1e-11)
    assert np.array_equal(index.search(X).labels, labels[:, 0])
    assert k == 1 or k - 1 not in labels[:, 0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lloyd_equals_dense_lloyd(metric, dtype):
    X = topics(dtype=dtype)[0]
    weights = np.random.default_rng(1).integers(4, size=X.shape[0]) * 0.7
    init = (X[:9] + X[9:18]).toarray() * np.linspace(0.3, 0.5, 9)[:, None]
    init[8] = -5  # which wins no row
    ours, dense = (
        KMeans(9, init=init, tol=0, metric=metric).fit(own, sample_weight=weights)
        for own in (X, X.toarray())
    )
    assert np.array_equal(ours.labels_, dense.labels_)
    assert ours.n_iter_ == dense.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, dense.cluster_centers_, atol=1e-7)
    np.testing.assert_allclose(ours.cost_history_, dense.cost_history_, rtol=1e-6)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random", "farthest"])
def test_topics_are_found(kind, metric, init):
    X, truth = topics()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(truth))
    model = kind(6, init=init, n_init=3, metric=metric, random_state=0)
    check_measured(model.fit(X, sample_weight=weights), X, weights)
    assert adjusted_rand_score(truth, model.labels_) > 0.98


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_without_local_search(kind):
    X = topics()[0]
    check_measured(kind(6, local_search=False, random_state=0).fit(X), X)


def test_batches_start_from_given_centers_and_follow_their_settings():
    X, truth = topics()
    init = np.array([X[truth == j][:4].mean(axis=0) for j in range(6)])
    assert np.mean(MiniBatchKMeans(6, init=init).fit(X).labels_ == truth) > 0.98
    costs = {
        MiniBatchKMeans(30, local_search=False, random_state=0, **own).fit(X).inertia_
        for own in ({}, {"batch_size": 50}, {"max_iter": 1})
    }
    assert len(costs) == 3


def test_the_cost_is_below_scikit_learns():
    X = topics(k=18)[0]
    ours, theirs = (kind(40, random_state=0).fit(X) for kind in (KMeans, TheirKMeans))
    assert ours.inertia_ < theirs.inertia_


def test_a_column_far_from_zero_does_not_mislead_the_search():
    X, truth = topics()
    X = sparse.hstack([X, np.full((len(truth), 1), 1e5)], format="csr")
    model = KMeans(6, n_init=3, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.98


@pytest.mark.parametrize("unevenness", [0, 1, 30])
def test_a_sample_gives_one_answer_for_any_chunks(monkeypatch, unevenness):
    import dask.array as da

    monkeypatch.setattr(searching, "_ENOUGH_ROWS", 500)
    monkeypatch.setattr(searching, "_ROWS_A_CLUSTER", 50)
    X = sparse.csr_matrix(topics()[0])
    weights = np.random.default_rng(1).random(X.shape[0]) ** unevenness
    given = {"sample_weight": weights} if unevenness else {}
    whole = KMeans(8, random_state=0).fit(X, **given)
    check_measured(whole, X, weights)
    for size in (170, 700):
        cut = KMeans(8, random_state=0).fit(da.from_array(X, (size, -1), asarray=False), **given)
        np.testing.assert_allclose(cut.cluster_centers_, whole.cluster_centers_, atol=1e-11)
        assert cut.n_passes_ <= 3 + (unevenness > 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("fitted_dense", [False, True])
def test_a_saved_model_takes_both_forms(tmp_path, metric, fitted_dense):
    X = topics()[0]
    dense = X.toarray()
    KMeans(6, metric=metric, random_state=0).fit(dense if fitted_dense else X).save(tmp_path / "m")
    model = load_model(tmp_path / "m")
    assert np.array_equal(model.predict(X), model.predict(dense))
    np.testing.assert_allclose(model.transform(X), model.transform(dense), rtol=1e-6)
    assert model.score(X) == pytest.approx(model.score(dense))


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_few_distinct_rows_give_fewer_clusters(kind, metric):
    X = topics(dtype=np.float32)[0][np.arange(90) % 3]
    with pytest.warns(FewerClustersWarning):
        model = kind(5, metric=metric, random_state=0).fit(X)
    assert model.cluster_sizes_.tolist() == [30] * 3
    assert model.inertia_ < 1e-9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit_equals_the_dense_one(metric):
    X = topics()[0]
    init = (X[:6] + X[6:12]).toarray() * np.linspace(0.3, 0.5, 6)[:, None]
    ours, dense = (
        MiniBatchKMeans(6, init=init, batch_size=200, half_life=900, metric=metric, random_state=0)
        for _ in range(2)
    )
    for part in (X[:700], X[700:]):
        ours.partial_fit(part)
        dense.partial_fit(part.toarray())
    np.testing.assert_allclose(ours.cluster_centers_, dense.cluster_centers_, atol=1e-9)
    seeded = MiniBatchKMeans(6, metric=metric, random_state=0).partial_fit(X)
    check_measured(seeded, X)


def test_choose_k_finds_the_topics():
    X, truth = topics(600)
    choice = choose_k(X, range(1, 10), random_state=0)
    assert (choice.best_k, choice.has_structure) == (6, True)
    assert adjusted_rand_score(truth, choice.model.labels_) > 0.98
    assert choice.table["cost"].is_monotonic_decreasing


def test_wide_centers_come_beside_the_memory_limit():
    X = topics()[0].tocsr()
    X.resize(X.shape[0], 200_000)
    model = KMeans(50, metric="cosine", memory_limit="110MB", random_state=0)
    assert model.fit(X).cluster_centers_.shape == (50, 200_000)
    with pytest.raises(InputError, match="100 centres of 200,000 columns"):
        model.set_params(n_clusters=100).fit(X)


def test_fast_assignment_is_refused():
    with pytest.raises(InputError, match="assign='fast' needs dense rows"):
        KMeans(3, assign="fast").fit(topics()[0])
