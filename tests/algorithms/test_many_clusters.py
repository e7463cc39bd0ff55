"""Thousands of centres: three passes, exact labels by default, and the same answer anywhere."""

from functools import cache

import dask
import numpy as np
import pytest
import zarr
from scipy.spatial import KDTree

from streamcluster import InputError, KMeans, MiniBatchKMeans, load_model, run_job
from streamcluster.algorithms.kmeans import plan
from streamcluster.engine import batches
from streamcluster.engine.memory import Budget
from streamcluster.fitting.fits import fit_model
from streamcluster.fitting.opening import open_input
from streamcluster.parameters import KMeansParameters
from streamcluster.sources.zarr_array import ZarrSource
from tests.helpers import blobs, write_store

K = 1600
X = blobs(140_000, 32, 300, spread=1)
LIMIT = X.nbytes // 50


@cache
def fitted(assign="exact"):
    return KMeans(K, assign=assign, random_state=0).fit(X)


def nearest(rows, centers):
    halves = np.square(centers).sum(axis=1) / 2
    parts = np.array_split(rows.astype("f8"), 20)
    return np.concatenate([(halves - part @ centers.T).argmin(axis=1) for part in parts])


def cost(rows, centers, labels):
    return np.square(rows - centers[labels]).sum()


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "x.zarr", X, (7000, 32))


@pytest.fixture
def rows_read(monkeypatch):
    counts, values = [], ZarrSource.values

    def counting(self, start, stop):
        counts.append(stop - start)
        return values(self, start, stop)

    monkeypatch.setattr(ZarrSource, "values", counting)
    return counts


def test_labels_sizes_and_cost_are_exact():
    model = fitted()
    np.testing.assert_array_equal(model.labels_, nearest(X, model.cluster_centers_))
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))
    assert (np.diff(model.cluster_sizes_) <= 0).all()
    assert model.inertia_ == pytest.approx(cost(X, model.cluster_centers_, model.labels_))


def test_it_beats_lloyd_from_a_careful_seeding():
    plain = KMeans(K, local_search=False, max_iter=15, random_state=0).fit(X)
    assert fitted().inertia_ < plain.inertia_


def test_fast_labels_are_those_of_predict_and_say_how_true_they_are(tmp_path):
    model = fitted("fast")
    true = np.mean(model.labels_ == nearest(X, model.cluster_centers_))
    assert model.true_nearest_share_ == pytest.approx(true, abs=0.02)
    assert model.inertia_ == pytest.approx(cost(X, model.cluster_centers_, model.labels_))
    assert model.inertia_ < 1.03 * fitted().inertia_
    model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "m.npz").predict(X), model.labels_)


def test_fast_is_exact_with_few_centres():
    fast, exact = (KMeans(20, assign=way, random_state=0).fit(X) for way in ("fast", "exact"))
    assert fast.true_nearest_share_ == 1
    np.testing.assert_array_equal(fast.labels_, exact.labels_)


@pytest.mark.parametrize(
    ("algorithm", "k", "parameters"),
    [
        ("kmeans", 20, {}),
        ("kmeans", 256, {}),
        ("kmeans", K, {}),
        ("kmeans", K, {"assign": "fast"}),
        ("kmeans", 256, {"metric": "cosine"}),
        ("minibatch", 20, {}),
        ("minibatch", K, {}),
    ],
)
def test_a_job_reads_three_times_and_equals_the_estimator(
    store, rows_read, tmp_path, algorithm, k, parameters
):
    config = {"input": store, "output": tmp_path / "out", "n_clusters": k, "seed": 0}
    summary = run_job(
        config | {"algorithm": algorithm, "parameters": parameters, "memory_limit": LIMIT}
    )
    assert sum(rows_read) == summary["n_passes"] * len(X) <= 3 * len(X)
    kind = KMeans if algorithm == "kmeans" else MiniBatchKMeans
    expected, saved = kind(k, random_state=0, **parameters).fit(X), load_model(tmp_path / "out")
    labels = zarr.open_array(f"{summary['path']}/labels.zarr")
    np.testing.assert_array_equal(labels, expected.labels_)
    np.testing.assert_array_equal(saved.cluster_sizes_, expected.cluster_sizes_)
    np.testing.assert_allclose(saved.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert summary["sizes"] == expected.cluster_sizes_.tolist()
    assert saved.inertia_ == summary["inertia"] == pytest.approx(expected.inertia_)
    assert summary.get("true_nearest_share") == getattr(expected, "true_nearest_share_", None)


@pytest.mark.parametrize("seed", range(4))
def test_a_job_on_rows_with_ties_and_gaps_equals_the_estimator(tmp_path, seed):
    rows = np.random.default_rng(seed).integers(6, size=(300_000, 2)).astype("f4")
    rows[::1000] = np.nan
    store = write_store(tmp_path / "x", rows, (40_000, 2))
    config = {"input": store, "output": tmp_path / "out", "n_clusters": 9, "seed": seed}
    summary = run_job(config | {"memory_limit": 1000})
    expected = KMeans(9, random_state=seed).fit(rows).labels_
    np.testing.assert_array_equal(zarr.open_array(f"{summary['path']}/labels.zarr"), expected)


def test_a_job_refuses_more_clusters_than_distinct_rows(tmp_path):
    rows = np.random.default_rng(0).integers(3, size=(300_000, 2)).astype("f4")
    config = {"input": write_store(tmp_path / "x", rows, (40_000, 2)), "output": tmp_path / "out"}
    with pytest.raises(InputError, match="9 distinct rows"):
        run_job(config | {"n_clusters": 12, "memory_limit": 1000})


@pytest.mark.parametrize("disk", [True, False])
def test_batches_beyond_memory_wait_on_disk_or_cost_passes(store, monkeypatch, disk):
    expected = fitted().labels_
    monkeypatch.setattr(Budget, "spare", lambda self, wanted: min(wanted, X.nbytes // 2))
    monkeypatch.setattr(batches, "scratch_can_hold", lambda nbytes: disk)
    model = KMeans(K, memory_limit=LIMIT, random_state=0).fit(store)
    assert (model.n_passes_ == 3) == disk
    np.testing.assert_array_equal(model.labels_, expected)


@pytest.mark.parametrize("threads", [1, 5])
def test_threads(threads):
    with dask.config.set(num_workers=threads):
        labels = KMeans(K, random_state=0).fit(X).labels_
    np.testing.assert_array_equal(labels, fitted().labels_)


def test_batches_on_workers(store, on_cluster, monkeypatch):
    expected = fitted().labels_
    monkeypatch.setattr(batches, "_WORTH_SHIPPING", 0)
    with on_cluster():
        model = KMeans(K, memory_limit=LIMIT, random_state=0).fit(store)
        np.testing.assert_array_equal(model.labels_, expected)
    assert model.n_passes_ == 3


def test_large_centres_travel_beside_the_graph(tmp_path, on_cluster):
    """Dask's warning of a large graph would be an error here."""
    rows = blobs(3000, 1000, 10)
    model = KMeans(1500, init=rows[:1500], max_iter=1)
    expected, store = model.fit(rows).labels_, write_store(tmp_path / "x", rows, (500, 1000))
    with on_cluster():
        np.testing.assert_array_equal(model.fit(store).labels_, expected)
        np.testing.assert_array_equal(model.predict(store).compute(), expected)


def test_a_stopped_annealing_resumes(store, tmp_path, monkeypatch):
    run, steps = batches.Batches.run, []

    def stopping(self, state, some):
        steps.append(state.batch)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return run(self, state, some)

    expected = fitted().labels_
    monkeypatch.setattr(batches.Batches, "run", stopping)
    model = KMeans(K, memory_limit=LIMIT, random_state=0, checkpoint=tmp_path / "c")
    with pytest.raises(KeyboardInterrupt):
        model.fit(store)
    np.testing.assert_array_equal(model.fit(store).labels_, expected)
    assert steps[9:12] == [9, 9, 10]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n", "d", "exponent"), [(200_000, 16, 1.0), (60_000, 64, 1.4)])
def test_unequal_blobs_in_far_groups(seed, n, d, exponent):
    rng = np.random.default_rng(seed)
    planted = rng.normal(0, 100, (10, d)).repeat(10, axis=0) + rng.normal(0, 4, (100, d))
    shares = rng.permutation(np.arange(1, 101) ** -exponent)
    rows = planted[rng.choice(100, n, p=shares / shares.sum())] + rng.standard_normal((n, d))
    best = np.square(KDTree(planted).query(rows)[0]).sum()
    assert KMeans(100, random_state=seed).fit(rows.astype("f4")).inertia_ <= 1.001 * best


def test_an_ample_sample_spares_a_pass(tmp_path, monkeypatch):
    rows = blobs(600_000, 8, 10, spread=1)
    converged = KMeans(10, tol=0, random_state=0).fit(rows)
    monkeypatch.setattr(plan, "_DEAR_PASS", rows.size)
    store = write_store(tmp_path / "x", rows, (50_000, 8))
    config = {"input": store, "output": tmp_path / "out", "n_clusters": 10, "seed": 0}
    summary = run_job(config | {"memory_limit": 1000})
    assert summary["n_passes"] == 2
    assert summary["inertia"] <= 1.001 * converged.inertia_
    labels = zarr.open_array(f"{summary['path']}/labels.zarr")
    np.testing.assert_array_equal(labels, KMeans(10, random_state=0).fit(rows).labels_)


@pytest.mark.parametrize("seed", range(3))
def test_a_job_expects_a_freed_cluster_to_be_small(seed):
    """It samples each cluster at a rate that follows the size that it expects."""
    rng = np.random.default_rng(seed)
    planted = rng.normal(0, 100, (10, 64)).repeat(10, axis=0) + rng.normal(0, 4, (100, 64))
    shares = rng.permutation(np.arange(1, 101) ** -1.4)
    rows = planted[rng.choice(100, 60_000, p=shares / shares.sum())]
    rows = (rows + rng.standard_normal(rows.shape)).astype("f4")
    settings = KMeansParameters(100, random_state=seed)
    model = fit_model(open_input(rows, settings), settings, caller_measures=True)[0].model
    sizes = np.bincount(nearest(rows, model.cluster_centers), minlength=100)
    assert np.isnan(model.inertia)
    assert (model.cluster_sizes < 4 * sizes).all()
