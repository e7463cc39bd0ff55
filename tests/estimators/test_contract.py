"""What holds for every clusterer."""

import shutil
import time

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamcluster
from streamcluster import InputError, load_model
from streamcluster.parameters import ALGORITHMS
from tests.helpers import blobs, four_blobs, run_python, write_store

CLUSTERERS = [getattr(streamcluster, name) for name, _ in ALGORITHMS.values()]
ESTIMATORS = [*CLUSTERERS, streamcluster.SpectralEmbedding]
each_clusterer = pytest.mark.parametrize("kind", CLUSTERERS)


def for_clusters(kind, k, n_rows, **options):
    if kind is streamcluster.HDBSCAN:  # which takes a size instead, and here a small sample
        options |= {"min_samples": 15, "exact_limit": 0, "pca": 2}
        return kind(n_rows // k // 4, random_state=0, **options)
    return kind(k, random_state=0, **options)


def random_draws_differ(estimator):
    reason = "a row of weight 2 is drawn differently from two rows, as in scikit-learn's KMeans"
    return {f"check_sample_weight_equivalence_on_{own}_data": reason for own in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::streamcluster.errors.FewerClustersWarning")
@parametrize_with_checks(
    [kind() for kind in ESTIMATORS], expected_failed_checks=random_draws_differ
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_with_checks([streamcluster.PCA(2), streamcluster.PCA(0.9, standardize=True)])
def test_scikit_learn_checks_of_pca(estimator, check):
    check(estimator)


def test_models_work_in_another_process_without_their_data(tmp_path):
    store = write_store(tmp_path / "x", four_blobs(30_000)[0], (7000, 2))
    expected = {}
    for kind in CLUSTERERS:
        model, path = for_clusters(kind, 4, 30_000).fit(store), tmp_path / f"{kind.__name__}.npz"
        model.save(path)
        expected[str(path)] = model.labels_.compute()
        assert path.stat().st_size < (8000 if hasattr(model, "transform") else 300_000), kind
        assert load_model(path).get_params() == model.get_params()
    shutil.rmtree(store)
    run_python(
        "import numpy; from streamcluster import load_model; from tests.helpers import four_blobs\n"
        f"for path in {[*expected]}:\n"
        "    numpy.save(path + '.npy', load_model(path).predict(four_blobs(30_000)[0]))"
    )
    for path, labels in expected.items():
        np.testing.assert_array_equal(np.load(path + ".npy"), labels, path)


def test_a_damaged_model_is_refused(tmp_path):
    path = tmp_path / "model.npz"
    streamcluster.KMeans(2).fit(four_blobs()[0]).save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        load_model(path)


@each_clusterer
def test_a_cluster_gives_the_threads_labels_beyond_a_sample(kind, tmp_path, on_cluster):
    store = write_store(tmp_path / "x", blobs(200_000, 12, 5), (40_000, 12))
    expected = for_clusters(kind, 5, 200_000).fit(store).labels_.compute()
    with on_cluster():
        for limit in (None, "1MB"):
            model = for_clusters(kind, 5, 200_000, memory_limit=limit).fit(store)
            np.testing.assert_array_equal(model.labels_.compute(), expected)


def test_repeated_fits_run_on_the_workers_and_leave_nothing(tmp_path, on_cluster):
    store = write_store(tmp_path / "x", blobs(5000, 4, 5), (500, 4))
    with on_cluster() as client:
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        models = [
            streamcluster.KMeans(3).fit(store if i % 2 else da.from_zarr(store)) for i in range(6)
        ]
        after = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert after > before + len(models)
        deadline = time.monotonic() + 10
        while any(client.run(lambda dask_worker: len(dask_worker.data)).values()):
            assert time.monotonic() < deadline
            time.sleep(0.05)


class Subclass(streamcluster.KMeans):
    pass


def test_a_subclass_is_saved_as_our_estimator(tmp_path):
    X = four_blobs()[0]
    model = Subclass(4).fit(X)
    model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "m.npz").predict(X), model.labels_)


@each_clusterer
def test_named_bands_are_matched_after_loading(kind, tmp_path):
    X = xr.DataArray(blobs(600, 3, 4), {"band": ["r", "g", "b"]}, ("pixel", "band"))
    model = kind(4, random_state=0).fit(X)
    model.save(tmp_path / "m.npz")
    labels = load_model(tmp_path / "m.npz").predict(X.sel(band=["b", "r", "g"]))
    np.testing.assert_array_equal(labels, model.labels_)
