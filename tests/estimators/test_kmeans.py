import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_info

from streamcluster import InputError, KMeans, kmeans_parallel
from tests.helpers import blobs, column, cost_of, four_blobs, spambase, write_store

INITS = ["k-means||", "k-means++", "farthest", "random"]


@pytest.mark.parametrize("max_iter", [1, 4, 300])
@pytest.mark.parametrize(("n", "d", "k"), [(500, 2, 3), (3000, 13, 20), (80_000, 5, 9)])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_scikit_learns_lloyd(n, d, k, max_iter, weighted):
    X = blobs(n, d, k, dtype="f8")
    weights = np.random.default_rng(0).random(n) if weighted else None
    options = {"init": X[:k], "n_init": 1, "max_iter": max_iter, "tol": 0}
    ours = KMeans(k, **options).fit(X, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(k, **options).fit(X, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize(
    "distort",
    [
        lambda X: (X + 1e5).astype("f4"),
        lambda X: X + 1e9,
        lambda X: X * 1e-4,
        lambda X: (X * 1e25).astype("f4"),
    ],
)
def test_offset_and_scale(distort):
    X, y = four_blobs()
    model = KMeans(4, random_state=0).fit(distort(X))
    assert adjusted_rand_score(y, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(distort(X)), model.labels_)


def test_two_far_copies():
    X, y = four_blobs()
    X = np.r_[X, X + 1e5].astype("f4")
    model = KMeans(8, random_state=0).fit(X)
    assert adjusted_rand_score(np.r_[y, y + 4], model.labels_) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_sums_of_twenty_million_float32_rows():
    model = KMeans(1, random_state=0).fit(np.tile(column(-1, 1, dtype="f4"), (10_000_000, 1)))
    assert model.cluster_centers_[0, 0] == pytest.approx(0, abs=1e-12)
    assert model.inertia_ == 2e7


@pytest.mark.parametrize("start", [(0, 100), (6, 106), (-50, 120), (52, 54)])
def test_four_points(start):
    assert KMeans(2, init=column(*start)).fit(column(0, 6, 100, 106)).inertia_ == 36


def test_integer_rows_have_fractional_centers():
    model = KMeans(2, random_state=0).fit(column(0, 1, 10, 11, dtype="i2"))
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]


@pytest.mark.parametrize("max_iter", [1, 300])
def test_an_empty_center_is_reseeded(max_iter):
    model = KMeans(3, init=column(100, 110, 500), max_iter=max_iter).fit(column(100, 101, 110, 111))
    assert model.cluster_sizes_.all()
    assert model.inertia_ == 0.5


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("max_iter", [1, 300])
@pytest.mark.parametrize("grid", [False, True])
def test_labels_sizes_and_cost_belong_to_the_centers(init, max_iter, grid):
    X = blobs(120_000, 3, 7)
    X = X.round() if grid else X
    model = KMeans(9, init=init, max_iter=max_iter, random_state=0).fit(X)
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))
    assert (np.diff(model.cluster_sizes_) <= 0).all()
    assert model.inertia_ == pytest.approx(cost_of(X, model.cluster_centers_), rel=1e-10)
    assert model.score(X) == pytest.approx(-model.inertia_, rel=1e-10)
    np.testing.assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-4)


def test_weights():
    model = KMeans(1).fit(column(0, 4), sample_weight=[3, 1])
    assert (model.cluster_centers_[0, 0], model.inertia_) == (1, 12)


@pytest.mark.parametrize("init", INITS)
def test_zero_weight_rows_attract_nothing(init):
    for seed in range(20):
        model = KMeans(2, init=init, random_state=seed)
        model.fit(column(0, 0, 4, 4, 1000), sample_weight=[1, 1, 1, 1, 0])
        assert sorted(model.cluster_centers_[:, 0]) == [0, 4]


def test_few_rows_carry_all_the_weight():
    X, weights = blobs(300_000, 2, 5), np.zeros(300_000)
    weights[[7, 100_000, 299_999]] = 1
    for given in (weights, da.from_array(weights, 70_000)):
        assert KMeans(3, random_state=0).fit(X, sample_weight=given).inertia_ < 1e-20


@pytest.mark.parametrize("init", [*INITS, column(1, 2, 3, 4, 5)], ids=str)
@pytest.mark.parametrize("copies", [100, 100_000])
def test_fewer_distinct_rows_than_clusters(init, copies):
    with pytest.warns(UserWarning, match="only 3 distinct rows"):
        model = KMeans(5, init=init).fit(np.repeat(column(0.1, 2, 3), copies, axis=0))
    assert model.cluster_sizes_.tolist() == [copies] * 3


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "1e\\+200")]
)
def test_bad_values_are_located(value, word):
    X = np.ones((400_000, 3))
    X[399_998, 2] = value
    for given in (X, da.from_array(X, (150_000, 3))):
        with pytest.raises(InputError, match=f"{word}.* row 399998, column 2"):
            KMeans(2).fit(given)


def test_a_rare_far_cluster_is_found():
    X = np.random.default_rng(0).standard_normal((1_000_020, 2)).astype("f4")
    X[500_000:500_020] += 1e4
    for seed in range(3):
        assert KMeans(2, random_state=seed).fit(X).cluster_sizes_.tolist() == [1_000_000, 20]


def test_cosine():
    X = np.array([[1, 0], [100, 0], [0, 1], [0, 100]])
    model = KMeans(2, metric="cosine", random_state=0).fit(X)
    assert adjusted_rand_score([0, 0, 1, 1], model.labels_) == 1
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    X = blobs(3000, 6, 5, dtype="f8")
    model = KMeans(5, metric="cosine", tol=0, random_state=0).fit(X)
    distances = cdist(X, model.cluster_centers_, "cosine")
    np.testing.assert_allclose(model.transform(X), distances, atol=1e-9)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
    with pytest.raises(InputError, match="Row 1 is all zeros"):
        model.predict(np.array([[1] * 6, [0] * 6]))


def test_dask_blocks_may_be_empty():
    X = da.from_array(column(0, 1, 10, 11), ((0, 2, 0, 2), 1))
    model = KMeans(2, random_state=0).fit(X)
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]
    np.testing.assert_array_equal(model.labels_.compute(), model.predict(X).compute())
    assert model.transform(X).compute().shape == (4, 2)


def test_predict_follows_edited_centers():
    model = KMeans(2, init=column(0, 9)).fit(column(0, 9))
    assert model.predict(column(1)) == 0
    model.cluster_centers_[:] = column(9, 0)
    assert model.predict(column(1)) == 1


def test_predict_takes_any_dtype():
    X = (four_blobs()[0] * 10).round()
    model = KMeans(4, random_state=0).fit(X)
    for dtype in ("f4", "i2", object):
        np.testing.assert_array_equal(model.predict(X.astype(dtype)), model.labels_)


def test_chunks_threads_and_memory_do_not_change_the_answer(tmp_path):
    X = blobs(300_000, 12, 15, spread=1)
    expected = KMeans(11, random_state=3).fit(X)
    for chunks, threads, limit in [(1, 1, None), (3, 4, "1MB"), (7, 1, "1MB"), (7, 4, None)]:
        store = write_store(tmp_path / f"{chunks}-{threads}", X, (-(-len(X) // chunks), 12))
        with dask.config.set(num_workers=threads):
            model = KMeans(11, random_state=3, memory_limit=limit).fit(store)
        np.testing.assert_array_equal(model.labels_, expected.labels_)
        np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-11)
        assert (model.n_passes_ == 1) == (limit is None)


def test_sorted_rows_cluster_as_well_as_shuffled():
    X = blobs(300_000, 4, 20, spread=8)
    shuffled = KMeans(20, random_state=0).fit(X)
    ordered = KMeans(20, random_state=0).fit(X[np.argsort(shuffled.labels_)])
    assert ordered.inertia_ == pytest.approx(shuffled.inertia_, rel=0.01)


def test_no_rows_by_centers_matrix():
    X = blobs(100_000, 4, 50)
    model = KMeans(2000, max_iter=2, random_state=0)
    model.fit(X)  # compiles the kernels, which takes minutes while memory is traced
    tracemalloc.start()
    model.fit(da.from_array(X, -1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 2000 * 4 / 8


def test_restarts_share_their_passes(tmp_path):
    store = write_store(tmp_path / "x", blobs(200_000, 8, 30), (50_000, 8))
    plain = {"init": "random", "local_search": False, "max_iter": 1, "memory_limit": "1MB"}
    one, many = (KMeans(12, n_init=n, random_state=0, **plain).fit(store) for n in (1, 12))
    assert many.inertia_ < 0.99 * one.inertia_
    assert many.n_passes_ <= one.n_passes_ + 2


@pytest.mark.parametrize(("k", "paper"), [(20, 260e5), (50, 69e5), (100, 24e5)])
def test_seed_cost_on_spambase(k, paper):
    X = spambase()
    costs = [cost_of(X, kmeans_parallel(X, k, random_state=seed)) for seed in range(11)]
    assert np.median(costs) <= 1.05 * paper


def test_seeding_ignores_the_chunking():
    X = blobs(400_000, 4, 9)
    expected = kmeans_parallel(X, 9, random_state=1)
    np.testing.assert_array_equal(
        kmeans_parallel(da.from_array(X, 170_001), 9, random_state=1), expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be greater than or equal to 1; got 0"),
        ({"n_clusters": 11}, "n_clusters=11 is above the number of rows"),
        ({"metric": "cos"}, "metric must be 'euclidean' or 'cosine'"),
        ({"init": "kmeans"}, "init must be 'k-means"),
        ({"init": np.zeros((3, 2))}, r"init has shape \(3, 2\)"),
        ({"memory_limit": "lots"}, "memory_limit must be a size"),
        ({"tol": -1}, "tol must be"),
        ({"random_state": 1.5}, "random_state must be"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(InputError, match=message):
        KMeans(**options).fit(four_blobs(10)[0])


def test_a_metric_changed_after_the_fit_is_refused(tmp_path):
    model = KMeans(2).fit(np.eye(3)).set_params(metric="cosine")
    for use, argument in ((model.predict, np.eye(3)), (model.save, tmp_path / "m.npz")):
        with pytest.raises(InputError, match="metric was 'euclidean'"):
            use(argument)


def test_overlapping_fits_give_blas_its_threads_back():
    before, X = threadpool_info(), np.random.default_rng(0).random((20_000, 4))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: KMeans(4).fit(X[:n]), (5000, 20_000, 9000, 20_000)))
    assert [pool for pool in before if pool not in threadpool_info()] == []


def test_other_libraries_arguments(capsys):
    KMeans(2, n_init="auto", verbose=True).fit(np.eye(3))
    assert "iteration 1" in capsys.readouterr().out
    for name, advice in {"n_cluster": "Did you mean 'n_clusters'", "copy_x": "Leave it"}.items():
        with pytest.raises(TypeError, match=f"^KMeans has no parameter '{name}'. {advice}"):
            KMeans(**{name: 2})


def test_a_subclass_keeps_its_constructor():
    class Three(KMeans):
        def __init__(self, seed=0):
            super().__init__(3, random_state=seed)
            self.seed = seed

    assert len(Three(seed=1).fit(np.eye(5)).cluster_centers_) == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("d", "k", "dtype"), [(3, 2, "f8"), (33, 50, "f4")])
def test_predict_finds_a_bad_value_among_many_rows(bad, d, k, dtype):
    X = blobs(50_001, d, k, dtype=dtype)
    model = KMeans(k, init=X[:k], max_iter=1).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    with pytest.raises(InputError, match="row 7, column 0"):
        model.predict(np.ma.masked_equal(X, X[7, 0]))
    X[-1, -1] = bad
    with pytest.raises(InputError, match=f"row 50000, column {d - 1}"):
        model.predict(X)
