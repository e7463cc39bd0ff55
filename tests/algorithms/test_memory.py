"""Wide rows and many centres: what is held is sized by the shape, or refused."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy.spatial.distance import cdist

import streamcluster as sc
from streamcluster.errors import ClusterError, InputError


def blobs(n, d, k):
    rng, labels = np.random.default_rng(0), np.arange(n) % k
    return rng.random((n, d), "f4") + 3 * rng.random((k, d), "f4")[labels], labels


@pytest.mark.parametrize(
    "model",
    [
        sc.AgglomerativeClustering(3, linkage="single"),
        sc.AgglomerativeClustering(3, exact_limit=0, n_micro_clusters=800),
        sc.SpectralClustering(3, n_landmarks=800),
        sc.KMedoids(100),
    ],
)
def test_what_cannot_fit_is_refused_with_both_sizes(model):
    with pytest.raises(InputError, match=r"takes 0\.\d+ GB, but memory_limit is 0\.1 GB"):
        model.set_params(memory_limit="100MB").fit(np.zeros((1000, 10_000), "f4"))


def test_very_wide_rows_get_fewer_landmarks_and_leaves():
    X, labels = blobs(240, 12_000, 3)
    spectral = sc.SpectralClustering(3, random_state=0).fit(X)
    tree = sc.AgglomerativeClustering(3, exact_limit=0, random_state=0).fit(X)
    assert len(spectral.extension_["landmarks"]) <= 85
    assert len(tree.linkage_matrix_) < 170
    for model in (spectral, tree):
        assert len({*model.labels_}) == len({*zip(model.labels_, labels, strict=True)}) == 3


def test_medians_are_the_same_when_columns_take_turns():
    X = blobs(90, 4000, 3)[0]
    tight, roomy = (
        sc.KMedians(3, init=X[:3], tol=0, memory_limit=limit).fit(X) for limit in ("1MB", "2GB")
    )
    np.testing.assert_array_equal(tight.cluster_centers_, roomy.cluster_centers_)
    np.testing.assert_allclose(tight.cluster_centers_[0], np.median(X[::3], axis=0), rtol=1e-6)


def test_lazy_distances_come_in_blocks_of_bounded_size(tmp_path):
    X = np.random.default_rng(0).random((20_000, 2))
    model = sc.KMeans(1000, init=X[:1000], max_iter=1, gaps="skip").fit(X[:1000])
    X[12_345] = np.nan
    np.save(tmp_path / "x.npy", X)
    distances = model.transform(tmp_path / "x.npy")
    assert max(distances.chunks[0]) * 1000 * 8 < 60e6
    expected = cdist(X, model.cluster_centers_[:2])
    np.testing.assert_allclose(distances[:, :2].compute(), expected, atol=1e-7)


def test_distances_that_only_the_client_could_hold_are_refused(tmp_path, on_cluster):
    table = pd.DataFrame(np.random.default_rng(0).random((100_000, 2)), columns=["a", "b"])
    table.to_csv(tmp_path / "x.csv", index=False)
    model = sc.KMeans(1000, random_state=0, memory_limit="100MB").fit(table[:1100])
    with on_cluster(), pytest.raises(InputError, match=r"memory_limit is 0\.1 GB.*ingest"):
        model.transform(tmp_path / "x.csv")


def test_a_worker_that_would_pause_for_good_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", blobs(100, 2, 2)[0])
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, memory_limit="500MB", host="127.0.0.1", **loopback
        ) as small,
        Client(small),
        pytest.raises(ClusterError, match=r"limit of 500 MB.*needs 750 MB"),
    ):
        sc.KMeans(2).fit(tmp_path / "x.npy")
