"""Neither the order of the rows nor their scale may cost a cluster."""

from functools import partial

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import streamcluster as sc
from streamcluster.engine.batches import Schedule
from streamcluster.kernels.rowwise import scattered


def fitted(kind, X, k, **settings):
    return kind(k, random_state=0, **settings).fit(X)


ESTIMATORS = {
    "kmeans": partial(fitted, sc.KMeans),
    "minibatch": partial(fitted, sc.MiniBatchKMeans),
    "kmedians": partial(fitted, sc.KMedians),
    "kmedoids": partial(fitted, sc.KMedoids),
    "agglomerative": partial(
        fitted, sc.AgglomerativeClustering, exact_limit=0, n_micro_clusters=200
    ),
    "spectral": partial(fitted, sc.SpectralClustering, n_landmarks=400),
    "choose_k": lambda X, k: sc.choose_k(X, [k - 1, k], random_state=0).model,
}


def cycling(n, sites, each):
    """Row i is at site i % sites, in one of its blobs."""
    rng = np.random.default_rng(sites)
    truth = np.arange(n) % sites * each + rng.integers(each, size=n)
    centers = rng.normal(0, 1000, (sites, 8)).repeat(each, axis=0)
    centers += 30 * np.tile(np.eye(each, 8), (sites, 1))
    return (centers[truth] + rng.standard_normal((n, 8))).astype("f4"), truth


@pytest.mark.parametrize("name", ESTIMATORS)
def test_cycling_sorted_and_shuffled_rows_give_the_blobs(name):
    X, truth = cycling(60_000, 4, 6)
    orders = np.arange(len(X)), truth.argsort(), np.random.default_rng(0).permutation(len(X))
    models = [ESTIMATORS[name](X[order], 24) for order in orders]
    for model, order in zip(models, orders, strict=True):
        assert adjusted_rand_score(truth[order], model.labels_) == 1
        assert model.inertia_ == pytest.approx(models[0].inertia_, rel=0.02, abs=1)


@pytest.mark.parametrize(
    ("n", "period"), [(12_000, 2), (20_000, 3), (36_000, 5), (45_000, 6), (60_000, 2), (55_000, 7)]
)
def test_any_period_and_number_of_rows(n, period):
    X, truth = cycling(n, period, 6)
    assert adjusted_rand_score(truth, fitted(sc.KMeans, X, 6 * period).labels_) == 1


@pytest.mark.parametrize("period", [2, 3, 8, 24])
def test_samples_and_batches_meet_every_phase_evenly(period):
    n = 4800 * period
    batches = Schedule.of(n, 4800, 2, seed=0).numbers(range(2), 0, n)
    for positions in (scattered(n, 4800), *(numbers for _, numbers in batches)):
        assert (np.diff(positions) > 0).all()
        np.testing.assert_allclose(np.bincount(positions % period), 4800 / period, rtol=0.25)


def three_blobs():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1500)
    return 20 * np.eye(3, 4)[truth] + rng.standard_normal((1500, 4)), truth


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("scale", "outlier", "row"),
    [(1, 1e20, 77), (1, 1e30, 0), (1e-3, -3e38, 77), (1e-30, 1, 77), (1e-36, 1e-33, 77)],
)
def test_an_outlier_in_float32_spoils_no_cluster(name, scale, outlier, row):
    X, truth = three_blobs()
    X = (X * scale).astype("f4")
    X[row], truth[row] = outlier, 3
    if name == "spectral":  # where isolated rows join their neighbours
        labels = np.delete(ESTIMATORS[name](X, 3).labels_, row)
        assert adjusted_rand_score(np.delete(truth, row), labels) == 1
        return
    narrow, wide = (ESTIMATORS[name](own, 4) for own in (X, X.astype("f8")))
    np.testing.assert_array_equal(narrow.labels_, wide.labels_)
    assert narrow.inertia_ == pytest.approx(wide.inertia_, rel=1e-4, abs=0)
    if name != "kmedians":  # which spends no centre on an outlier
        assert adjusted_rand_score(truth, narrow.labels_) == 1


def test_means_keep_the_digits_of_small_and_constant_columns():
    X, truth = three_blobs()
    X = np.c_[X * [1e9, 1e9, 1e9, 1e-9], np.full(len(X), 0.1)]
    model = sc.KMeans(3, init=X[np.unique(truth, return_index=True)[1]], tol=0).fit(X)
    means = [X[truth == j].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-10)
    assert (model.cluster_centers_[:, -1] == 0.1).all()
