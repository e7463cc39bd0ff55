"""`size_min` and `size_max` hold exactly, wherever the rows are."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import streamcluster as sc
from streamcluster.algorithms.kmeans import limits, settling
from streamcluster.algorithms.kmeans.transport import Limits, transport
from streamcluster.errors import InputError


def uneven(n, seed=0, apart=4):
    rng = np.random.default_rng(seed)
    centers = apart * np.random.default_rng(0).normal(size=(5, 4))
    return centers[rng.choice(5, n, p=[0.5, 0.25, 0.15, 0.07, 0.03])] + rng.normal(size=(n, 4))


def copies(n):
    X = uneven(n)
    X[np.random.default_rng(1).random(n) < 0.6] = 1
    return X


KINDS = {
    "uneven": uneven,
    "far apart": lambda n: uneven(n, apart=1000),
    "copies": copies,
    "three rows": lambda n: np.eye(4)[np.arange(n) * 3 // n],
    "one row": lambda n: np.ones((n, 4)),
}


@pytest.fixture(params=["held", "streamed"])
def way(request, monkeypatch):
    """Small samples and pools send small input the way of large."""
    if request.param == "streamed":
        monkeypatch.setattr(limits, "_sample_size", lambda n, d, k: 40 * k)
        for module in limits, settling:
            monkeypatch.setattr(module, "pool_size", lambda k: 1000)


def stored(path, X, rows=700):
    zarr.create_array(path, data=X, chunks=(rows, X.shape[1]))
    return str(path)


def check(model, X, low, high):
    labels = np.asarray(model.labels_)
    kept = labels >= 0
    sizes = np.bincount(labels[kept], minlength=model.n_clusters)
    assert low <= sizes.min() <= sizes.max() <= high
    np.testing.assert_array_equal(sizes, model.cluster_sizes_)
    cost = np.square(X[kept] - model.cluster_centers_[labels[kept]]).sum()
    assert model.inertia_ == pytest.approx(cost / (1 + (model.metric == "cosine")), 1e-6, 1e-9)


@pytest.mark.parametrize(("low", "high"), [(20, 20), (1, 22), (18, 120), (17, 24)])
def test_the_flow_is_the_linear_programs_optimum(low, high):
    rng, n, k = np.random.default_rng(low), 120, 6
    table = (rng.random((n, k)) + rng.random(k)).round(2)
    for prices in np.zeros(k), rng.normal(size=k):
        options = np.argsort(table + prices, axis=1).astype(np.int32)
        costs, sizes = np.take_along_axis(table, options, 1), np.bincount(options[:, 0], None, k)
        labels, sizes, _ = transport(options, costs, Limits(low, high), sizes, prices, near=0)
        each, columns = np.kron(np.eye(n), np.ones(k)), np.tile(np.eye(k), n)
        bounds = np.repeat([high, -low], k)
        best = linprog(table.ravel(), np.r_[columns, -columns], bounds, each, np.ones(n))
        assert low <= sizes.min() <= sizes.max() <= high
        assert table[np.arange(n), labels].sum() == pytest.approx(best.fun)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("low", "high"), [(500, 500), (None, 560), (420, None)])
def test_limits_hold(way, kind, low, high):
    X = KINDS[kind](6000)
    model = sc.KMeans(12, size_min=low, size_max=high, random_state=0).fit(X)
    check(model, X, low or 1, high or 6000)


@pytest.mark.parametrize("kind", ["uneven", "copies"])
def test_lazy_labels_with_rows_left_out_equal_those_without_the_rows(
    way, kind, tmp_path, monkeypatch
):
    X = KINDS[kind](6000).astype("f4")
    X[::6] = np.nan
    settings = {"size_min": 625, "size_max": 625, "random_state": 0}
    plain = sc.KMeans(8, **settings).fit(X[~np.isnan(X[:, 0])])
    monkeypatch.setattr("streamcluster.engine.rows.Rows.keeps_labels", False)
    model = sc.KMeans(8, memory_limit="20kB", **settings).fit(stored(tmp_path / "x.zarr", X))
    check(model, X, 625, 625)
    labels = np.asarray(model.labels_)
    np.testing.assert_array_equal(labels[labels >= 0], plain.labels_)


def test_cosine_and_weights(way):
    X = uneven(3000)
    model = sc.KMeans(6, metric="cosine", size_max=500, random_state=0).fit(X)
    check(model, X / np.linalg.norm(X, axis=1, keepdims=True), 500, 500)
    weights = np.arange(3000) % 3
    model = sc.KMeans(6, size_max=500, random_state=0).fit(X, sample_weight=weights)
    assert (np.bincount(model.labels_) == 500).all()
    squares = np.square(X - model.cluster_centers_[model.labels_]).sum(axis=1)
    assert model.inertia_ == pytest.approx(squares @ weights)


def test_copies_that_fill_many_clusters_leave_the_prices_sound():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(120_000, 6)).astype(np.float32)
    copied = rng.random(len(X)) < 0.5
    X[copied] = X[0]
    model = sc.KMeans(8, size_min=15_000, size_max=15_000, random_state=0).fit(X)
    assert np.bincount(model.labels_).tolist() == [15_000] * 8
    assert (model.predict(X) == model.labels_)[~copied].mean() > 0.98


def test_new_rows_go_by_price_and_the_model_is_saved(tmp_path):
    X, new = uneven(3000), uneven(3000, 1)
    model = sc.KMeans(6, size_max=520, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(X), model.labels_)
    assert (model.predict(X) != model.labels_).mean() < 0.01
    model.save(tmp_path / "model.npz")
    priced = cdist(new, model.cluster_centers_, "sqeuclidean") + model.prices_
    labels = sc.load_model(tmp_path / "model.npz").predict(new)
    np.testing.assert_array_equal(labels, priced.argmin(axis=1))
    assert np.bincount(labels).max() < 620


@pytest.mark.parametrize("n", [3000, 300_000])
def test_limits_that_do_not_bind_change_nothing(n):
    X = uneven(n)
    free, model = (sc.KMeans(5, size_max=most, random_state=0).fit(X) for most in (None, n - 100))
    np.testing.assert_array_equal(free.labels_, model.labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_a_checkpoint_gives_the_same_labels(way, tmp_path):
    X, model = copies(4000), sc.KMeans(8, size_max=500, random_state=0, checkpoint=tmp_path)
    first = model.fit_predict(X)
    np.testing.assert_array_equal(model.fit_predict(X), first)
    assert model.resumed_


@pytest.mark.parametrize("table", [False, True])
def test_a_job_holds_to_them_every_night(way, table, tmp_path):
    config = {
        "output": str(tmp_path / "runs"),
        "n_clusters": 8,
        "parameters": {"size_min": 490, "size_max": 510},
    }
    for night in range(2):
        X = np.r_[uneven(2500, night), np.ones((1500, 4))]
        given = pd.DataFrame(X, columns=[*"abcd"]) if table else np.insert(X, [5, 900], np.nan, 0)
        path = sc.run_job({**config, "input": given})["path"]
        if table:
            labels = pd.read_parquet(f"{path}/assignments")["segment"].to_numpy()
        else:
            labels = zarr.open_array(f"{path}/labels.zarr")[:]
        sizes = np.unique(labels[labels >= 0], return_counts=True)[1]
        assert len(sizes) == 8
        assert 490 <= sizes.min() <= sizes.max() <= 510


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size_min": 30}, "4 x 30 = 120 rows, but .* has 100"),
        ({"size_max": 20}, "4 x 20 = 80 rows, but .* has 100.* 25 or more"),
        ({"size_min": 20, "size_max": 10}, "size_min=20 is above size_max=10"),
        ({"size_max": 30, "assign": "fast"}, "assign='exact'"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        sc.KMeans(4, **settings).fit(uneven(100))


def test_sparse_rows_and_an_open_number_of_clusters_are_refused(tmp_path):
    with pytest.raises(InputError, match="size_max need dense rows"):
        sc.KMeans(4, size_max=30).fit(sparse.csr_array(uneven(100)))
    config = {
        "input": uneven(100),
        "output": str(tmp_path),
        "n_clusters": "auto",
        "parameters": {"size_max": 30},
    }
    with pytest.raises(InputError, match="size_max needs a number of clusters"):
        sc.run_job(config)
