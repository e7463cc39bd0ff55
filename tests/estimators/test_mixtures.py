"""Gaussian mixtures: scikit-learn's EM, the search, units, and the passes."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.mixtures import TYPES, planted
from streamcluster import GaussianMixture, InputError, load_model
from streamcluster.errors import FewerClustersWarning
from streamcluster.indexes.gaussians import Gaussians
from tests.customers import customers
from tests.helpers import blobs, column, four_blobs, labelled, write_store

each_type = pytest.mark.parametrize("kind", TYPES)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def poor_start(X, k, kind):
    rough = mixture.GaussianMixture(
        k, covariance_type=kind, max_iter=2, init_params="random", random_state=0
    ).fit(X)
    start = {"weights_init": rough.weights_, "means_init": X[:k], "reg_covar": 1e-3}
    return start | {"precisions_init": rough.precisions_, "covariance_type": kind}


def test_four_points_by_hand():
    model = GaussianMixture(2, reg_covar=0, random_state=0).fit(column(0, 2, 100, 104))
    order = np.argsort(model.means_[:, 0])
    np.testing.assert_allclose(model.means_[order], [[1], [102]])
    np.testing.assert_allclose(model.covariances_[order], [[[1]], [[4]]])
    assert model.score_samples(column(1))[0] == pytest.approx(np.log(0.5 / np.sqrt(2 * np.pi)))
    assert model.inertia_ == pytest.approx(4)


@each_type
@pytest.mark.parametrize(("d", "dtype"), [(1, "f8"), (6, "f4"), (13, "f8"), (20, "f4")])
def test_em_equals_scikit_learns(kind, d, dtype):
    X = blobs(1501, d, 5, spread=1.0, dtype=dtype)
    wide, close = X.astype("f8"), {"rtol": 0, "atol": 1e-8 if dtype == "f8" else 2e-4}
    start = poor_start(wide, 5, kind)
    ours, theirs = GaussianMixture(5, **start).fit(X), mixture.GaussianMixture(5, **start).fit(wide)
    names = "weights means covariances precisions precisions_cholesky lower_bound lower_bounds"
    for name in [*names.split(), "n_iter", "converged"]:
        np.testing.assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), **close)
    for name in ("predict_proba", "score_samples", "score"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(wide), **close)
    assert (ours.bic(X), ours.aic(X)) == pytest.approx((theirs.bic(wide), theirs.aic(wide)))
    np.testing.assert_array_equal(ours.labels_, ours.predict_proba(X).argmax(axis=1))


@each_type
def test_weights_equal_repeated_rows(kind):
    X = blobs(600, 3, 3, dtype="f8")
    counts = np.random.default_rng(0).integers(4, size=len(X))
    start = poor_start(X, 3, kind) | {"reg_covar": None}
    weighted = GaussianMixture(3, **start).fit(X, sample_weight=counts)
    repeated = GaussianMixture(3, **start).fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-10)
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(X.repeat(counts, axis=0)))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_reaches_the_planted_optimum(seed):
    X, start = planted(12_000, 6, 12, seed)
    best = GaussianMixture(12, **start).fit(X).score(X)
    assert GaussianMixture(12, random_state=seed).fit(X).score(X) > best - 0.005
    plain = GaussianMixture(12, local_search=False, random_state=seed)
    assert plain.fit(X).score(X) < best - 0.005


def test_pendigits_beats_scikit_learn_at_its_own_regularisation():
    X = labelled("uci_pendigits")[0][:4000]
    with threadpool_limits(1):  # its threads spin for each other on a busy machine
        theirs = mixture.GaussianMixture(10, random_state=0).fit(X).score(X)
    assert GaussianMixture(10, reg_covar=1e-6, random_state=0).fit(X).score(X) > theirs


@each_type
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_units_offsets_and_constant_columns_change_no_label(kind, dtype):
    X = (np.round(blobs(3000, 4, 4, spread=4) * 16) / 16).astype(dtype)  # exact beside 2^19

    def labels(rows):
        return GaussianMixture(4, covariance_type=kind, random_state=0).fit(rows).labels_

    variants = [X * 1e-6, X * 1e25, X * 1e-25, X + 2**19]
    if kind != "spherical":  # whose one variance ties the columns together
        variants += [X * np.array([1e-6, 1, 1e6, 1], dtype), np.insert(X, [0, 2], [0, 1e9], axis=1)]
    expected = labels(X)
    for rows in variants:
        np.testing.assert_array_equal(labels(rows), expected)


@each_type
def test_copies_planes_and_far_rows_do_not_break_it(kind):
    X, y = four_blobs(1000)
    X = np.r_[X, np.full((300, 2), 30), [[1e30, -1e30]]].astype("f4")
    model = GaussianMixture(6, covariance_type=kind, random_state=0).fit(np.c_[X, X[:, 0]])
    assert adjusted_rand_score(np.r_[y, [4] * 300, 5], model.labels_) == 1
    far = np.array([[-3e38, 3e38, 0], [1e5, 0, 0]], "f4")
    np.testing.assert_allclose(model.predict_proba(far).sum(axis=1), 1, 1e-6)
    np.testing.assert_allclose(model.score_samples(far), model.score_samples(far.astype("f8")))


def test_few_distinct_rows_give_fewer_components():
    with pytest.warns(FewerClustersWarning, match="n_components=5"):
        model = GaussianMixture(5).fit(np.tile([[0.0, 1], [2, 3]], (50, 1)))
    np.testing.assert_allclose(model.weights_, [0.5, 0.5])


def test_a_small_far_cluster_survives_the_sample():
    X = blobs(400_000, 2, 3, spread=8)
    X[200_000:200_006] += 500
    labels = GaussianMixture(4, random_state=0).fit(X).labels_
    np.testing.assert_array_equal(np.flatnonzero(labels == 3), np.arange(200_000, 200_006))


@pytest.mark.parametrize(("kind", "n"), [*((kind, 2000) for kind in TYPES), ("full", 150)])
def test_auto_finds_the_number_of_components(kind, n):
    model = GaussianMixture("auto", covariance_type=kind, random_state=0).fit(four_blobs(n)[0])
    assert model.n_components_ == 4


def test_four_passes_and_the_same_bits_for_any_chunking(tmp_path):
    X = planted(200_000, 3, 4, 0)[0]
    held = GaussianMixture(4, random_state=0).fit(X)
    store = write_store(tmp_path / "x", X, (7001, 3))
    streamed = GaussianMixture(4, random_state=0, memory_limit="1MB").fit(store)
    assert (streamed.n_passes_, streamed.converged_) == (4, True)
    np.testing.assert_array_equal(streamed.covariances_, held.covariances_)
    for name in ("predict", "predict_proba", "score_samples"):
        lazy = getattr(streamed, name)(store)
        assert isinstance(lazy, da.Array)
        np.testing.assert_array_equal(lazy.compute(), getattr(held, name)(X))
    carried = GaussianMixture(4, means_init=held.means_[::-1], random_state=1, memory_limit="1MB")
    assert carried.fit(store).n_passes_ == 4
    np.testing.assert_allclose(carried.means_[::-1], held.means_, atol=0.05)
    assert (np.diff(held.cluster_sizes_) <= 0).all()
    np.testing.assert_array_equal(held.cluster_sizes_, np.bincount(held.labels_))


@pytest.mark.parametrize("stage", ["step", "measure"])
def test_an_interrupted_fit_resumes(tmp_path, monkeypatch, stage):
    store = write_store(tmp_path / "x", planted(200_000, 2, 3, 0)[0], (7001, 2))
    settings = {"n_components": 3, "random_state": 0, "memory_limit": "1MB"}
    expected, real = GaussianMixture(**settings).fit(store), getattr(Gaussians, stage)

    def interrupted(self, *args):
        if args[-1].start > 150_000:
            raise KeyboardInterrupt
        return real(self, *args)

    model = GaussianMixture(**settings, checkpoint=tmp_path / "saved")
    with monkeypatch.context() as patch:
        patch.setattr(Gaussians, stage, interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit(store)
    assert model.fit(store).resumed_
    assert model.n_passes_ < expected.n_passes_
    np.testing.assert_array_equal(model.covariances_, expected.covariances_)


@each_type
def test_saving_and_sampling(kind, tmp_path):
    X = planted(3000, 3, 3, 0, spread=10)[0]
    GaussianMixture(3, covariance_type=kind, random_state=0).fit(X).save(tmp_path / "m.npz")
    model = load_model(tmp_path / "m.npz")
    drawn, labels = model.sample(30_000)
    again = GaussianMixture(3, covariance_type=kind, means_init=model.means_).fit(drawn)
    np.testing.assert_allclose(again.covariances_, model.covariances_, rtol=0.1, atol=0.15)
    assert (again.labels_ == labels).mean() > 0.99


def test_cubes_keep_their_shape_and_gaps_are_left_out():
    X = blobs(600, 3, 2, spread=30, dtype="f8") * [1, 10, 100]
    X[0] = np.nan
    cube = xr.DataArray(X.reshape(20, 30, 3), dims=("y", "x", "band"))
    model = GaussianMixture(2, standardize=True, random_state=0).fit(cube)
    found = model.predict_proba(cube)
    assert (found.dims, found.shape) == (("y", "x", "cluster"), (20, 30, 2))
    assert np.isnan(found[0, 0]).all()
    assert model.labels_[0, 0] == -1
    own = X[model.labels_.values.ravel() == 1]
    np.testing.assert_allclose(model.original_centers_[1], own.mean(axis=0), 1e-4)


def test_edited_attributes_count():
    X = four_blobs(300)[0]
    model = GaussianMixture(2, random_state=0).fit(X)
    model.weights_ = np.array([0.9, 0.1])
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    logs = [np.log(w) + multivariate_normal(mean, own).logpdf(X) for w, mean, own in parts]
    np.testing.assert_allclose(model.score_samples(X), logsumexp(logs, axis=0))
    model.means_ = np.zeros((2, 5))
    with pytest.raises(InputError, match="means_"):
        model.predict(X)


def test_a_warm_start_continues():
    X = blobs(1000, 3, 4, spread=1.0, dtype="f8")
    start = poor_start(X, 4, "full") | {"tol": 0}
    twice = GaussianMixture(4, max_iter=3, warm_start=True, **start).fit(X).fit(X)
    once = GaussianMixture(4, max_iter=6, **start).fit(X)
    np.testing.assert_allclose(twice.means_, once.means_, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights_init": [0.5, 0.6]}, "add up to 1"),
        ({"means_init": [[0, 0]]}, r"shape \(1, 2\)"),
        ({"means_init": [[0, np.nan]] * 2}, "finite"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"precisions_init": [np.eye(2)] * 2, "standardize": True}, "input's units"),
        ({"n_components": "auto", "weights_init": [1]}, "not 'auto'"),
        ({"weights_init": [0.5, 0.5], "n_init": 2}, "a given start skips"),
        ({"n_components": 101}, "n_components=101"),
        ({"reg_covar": 0}, "Raise reg_covar"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        GaussianMixture(**{"n_components": 2} | settings).fit(np.c_[np.arange(100), np.zeros(100)])


def test_covariances_must_fit():
    with pytest.raises(InputError, match="use pca"):
        GaussianMixture(2).fit(np.eye(10, 3000))
    with pytest.raises(InputError, match="memory_limit is"):
        GaussianMixture(8, memory_limit="10MB").fit(np.eye(10, 1000))


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("seed", range(4))
def test_long_clusters_side_by_side_are_not_cut_across(kind, seed):
    rng = np.random.default_rng(seed)
    d, truth = 2 + 2 * seed, rng.integers(3, size=4000)
    X = rng.normal(size=(4000, d)) * np.r_[0.3, np.full(d - 1, 3.0)]
    X[:, 0] += 2.5 * truth
    X = X @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.98


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_random_category_or_rating_does_not_decide_a_table(kind):
    frame, truth = customers()
    frame["stars"] = np.random.default_rng(0).integers(1, 6, len(frame))
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(frame)
    assert adjusted_rand_score(truth, model.labels_) > 0.95


def test_singular_covariances_are_not_searched():
    X = np.random.default_rng(0).normal(size=(24, 30))
    plain, usual = (
        GaussianMixture(3, local_search=search, random_state=0).fit(X) for search in (False, True)
    )
    np.testing.assert_array_equal(usual.means_, plain.means_)
