"""Every row is clustered, or left out and counted."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import streamcluster
from streamcluster import InputError, KMeans, KMedoids, MiniBatchKMeans, load_model, run_job
from tests.estimators.test_contract import each_clusterer
from tests.helpers import blobs, four_blobs, write_store


def with_gaps(n, seed, d=3):
    """Rows, and which have some gap and which nothing else. A whole stretch is empty."""
    rng = np.random.default_rng(seed)
    X = blobs(n, d, 4, seed, spread=8)
    X[rng.random(n) < rng.uniform(0.01, 0.5)] = np.nan
    X[n // 3 : n // 2] = np.nan
    X[rng.integers(n, size=20), rng.integers(d, size=20)] = np.nan
    return X, np.isnan(X).any(axis=1), np.isnan(X).all(axis=1)


@each_clusterer
@pytest.mark.parametrize("seed", range(3))
def test_a_fit_equals_that_of_the_other_rows(kind, seed, tmp_path):
    X, some, _ = with_gaps([900, 5001, 40_003][seed], seed)
    weights = np.random.default_rng(0).uniform(1, 2, len(X)) if seed == 1 else None
    by_hand = kind(4, random_state=0).fit(
        X[~some], sample_weight=None if weights is None else weights[~some]
    )
    store = write_store(tmp_path / "x", X, (len(X) // 13, 3))
    for given, limit in ((X, None), (store, None), (store, 1)):
        model = kind(4, random_state=0, gaps="skip", memory_limit=limit)
        labels = np.asarray(model.fit(given, sample_weight=weights).labels_)
        n_noise = (by_hand.labels_ < 0).sum()
        assert model.cluster_sizes_.sum() + n_noise + model.n_left_out_ == len(X) == len(labels)
        assert model.n_left_out_ == some.sum()
        assert (labels[some] == -1).all()
        np.testing.assert_array_equal(labels[~some], by_hand.labels_)
        np.testing.assert_array_equal(model.predict(given), labels)
    assert model.score(X) == pytest.approx(by_hand.score(X[~some]))


def test_workers_leave_out_the_same_rows(tmp_path, on_cluster):
    X, some, _ = with_gaps(30_000, 5)
    expected = KMeans(4, random_state=0, gaps="skip").fit(X).labels_
    with on_cluster():
        for given in (write_store(tmp_path / "x", X, (1001, 3)), da.from_array(X, 4000)):
            model = KMeans(4, random_state=0, gaps="skip").fit(given)
            np.testing.assert_array_equal(model.labels_.compute(), expected)
            assert model.n_left_out_ == some.sum()


def test_each_policy(tmp_path):
    X = np.array([[0, 0], [1, 0], [np.nan, np.nan], [10, 8], [11, 9], [12, np.nan]])
    options = {"n_clusters": 2, "init": [[0, 0], [9, 9]]}
    assert KMeans(**options).fit(X[:-1]).labels_.tolist() == [0, 0, -1, 1, 1]
    assert KMeans(**options, gaps="skip").fit(X).labels_.tolist() == [0, 0, -1, 1, 1, -1]
    with pytest.raises(InputError, match=r"row 5, column 1.*gaps='skip'"):
        KMeans(**options).fit(X)
    with pytest.raises(InputError, match="row 2, column 0"):
        KMeans(**options, gaps="error").fit(X)
    filled = KMeans(**options, gaps="fill").fit(X)
    assert filled.labels_.tolist() == [0, 0, -1, 1, 1, 1]
    assert filled.cluster_centers_[1].tolist() == [11, (8 + 9 + 4) / 3]
    filled.save(tmp_path / "m.npz")
    distances = load_model(tmp_path / "m.npz").transform([[0.5, np.nan], [np.nan, np.nan]])
    assert distances[0, 0] == 4
    assert np.isnan(distances[1]).all()
    with pytest.raises(InputError, match="every one is left out"):
        KMeans(1).fit(X[[2, 2]])
    with pytest.raises(InputError, match="n_samples=2"):
        KMeans(3).fit(X[:3])


@pytest.mark.parametrize(
    ("dtype", "mark"), [("f2", -9999), ("f4", -999.9), ("f4", -3.4028235e38), ("i2", -32768)]
)
def test_a_mark_is_matched_as_it_was_stored(dtype, mark):
    X = four_blobs(12_000)[0].astype(dtype)
    X[::7] = mark
    model = KMeans(4, missing_values=[mark]).fit(X)
    for labels in (model.labels_, model.predict(X)):
        np.testing.assert_array_equal(labels == -1, np.arange(len(X)) % 7 == 0)


def test_masks_and_many_rows_in_memory():
    X = four_blobs(20_000)[0]
    model, empty = KMeans(4).fit(X), np.arange(len(X)) % 9 == 0
    expected = np.where(empty, -1, model.labels_)
    np.testing.assert_array_equal(model.predict(np.where(empty[:, None], np.nan, X)), expected)
    np.testing.assert_array_equal(model.predict(np.ma.array(X, mask=np.c_[empty, empty])), expected)


def test_results_keep_the_numbering_of_the_input():
    X, some, _ = with_gaps(1500, 1)
    X[some] = np.nan
    medoids = KMedoids(4, metric="cosine", random_state=0).fit(X)
    np.testing.assert_array_equal(X[medoids.medoid_indices_], medoids.cluster_centers_)
    cut = streamcluster.AgglomerativeClustering(2).fit(X).cut(5)
    np.testing.assert_array_equal(cut == -1, some)
    embedding = streamcluster.SpectralEmbedding(2).fit_transform(X)
    np.testing.assert_array_equal(np.isnan(embedding).all(axis=1), some)
    stream = MiniBatchKMeans(4, metric="cosine").partial_fit(X).partial_fit(X[::-1])
    np.testing.assert_array_equal(stream.labels_ == -1, some[::-1])
    assert streamcluster.choose_k(X, range(2, 6)).model.n_left_out_ == some.sum()


def test_silhouettes_ignore_rows_left_out():
    from sklearn.metrics import silhouette_samples

    X, some, _ = with_gaps(900, 2)
    labels = KMeans(4, gaps="skip").fit(X).labels_
    expected = silhouette_samples(X[~some].astype(float), labels[~some])
    found = streamcluster.silhouette_samples(X, labels, gaps="skip")
    np.testing.assert_allclose(found[~some], expected, atol=1e-6)
    assert np.isnan(found[some]).all()
    score = streamcluster.silhouette_score(X, da.from_array(labels, 100), gaps="skip")
    assert score == pytest.approx(expected.mean())


def test_a_resumed_fit_knows_what_was_left_out(tmp_path):
    X, some, _ = with_gaps(200_000, 3)
    store = write_store(tmp_path / "x", X, (9000, 3))
    options = {"n_clusters": 6, "random_state": 0, "gaps": "skip", "checkpoint": tmp_path / "c"}
    first, again = KMeans(**options).fit(store), KMeans(**options, memory_limit="1MB").fit(store)
    assert again.resumed_
    assert again.n_left_out_ == some.sum()
    np.testing.assert_array_equal(again.labels_, first.labels_)


def test_a_job_on_an_array(tmp_path, cli):
    X, some, empty = with_gaps(6000, 4)
    store = write_store(tmp_path / "x.zarr", np.nan_to_num(X, nan=-9999), (500, 3))
    options = ("--missing-values", "-9999", "--gaps", "skip")
    for command in (
        ("fit", store, "-k", 4, "-o", tmp_path / "out", *options),
        ("fit", store, "-k", 4, "-o", tmp_path / "out", "--seed", 1, *options),
        ("predict", tmp_path / "out", store, "-o", tmp_path / "scored", *options),
    ):
        result = cli(*command, "--json")
        summary = json.loads(result.stdout)
        counts = {"empty": empty.sum(), "incomplete": (some & ~empty).sum()}
        assert summary["left_out"] == counts
        assert summary["read"]["rows"] == len(X) == summary["n_rows"] + some.sum()
        assert "6,000 rows" in result.stderr
        labels, distances = (
            zarr.open_array(f"{summary['path']}/{name}.zarr")[:] for name in ("labels", "distances")
        )
        np.testing.assert_array_equal(labels == -1, some)
        np.testing.assert_array_equal(np.isnan(distances), some)
    assert f"{empty.sum():,} empty" in (tmp_path / "out/latest/report.html").read_text()
    cli("ingest", store, tmp_path / "copy.zarr", *options)
    expected = np.where(some[:, None], np.nan, X)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "copy.zarr")[:], expected)


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedoids"])
def test_a_job_on_a_table(tmp_path, algorithm):
    X, _, empty = with_gaps(3000, 6)
    table = pd.DataFrame(X, columns=list("abc")).assign(id=np.arange(len(X)) + 50)
    config = {"input": table, "output": tmp_path, "id": "id", "n_clusters": 4, "names": {0: "A"}}
    for seed in range(2):
        summary = run_job({**config, "algorithm": algorithm, "seed": seed})
        found = pd.read_parquet(f"{summary['path']}/assignments")
        assert found["id"].tolist() == table["id"].tolist()
        np.testing.assert_array_equal(found["segment"] == -1, empty)
        np.testing.assert_array_equal(found["distance"].isna(), empty)
        assert found["segment_name"][empty].isna().all()
        assert summary["left_out"] == {"empty": empty.sum()}
        assert summary["missing_ids"] == 0
    for segment in summary["segments"] if algorithm == "kmedoids" else ():
        assert found["segment"][segment["medoid_row"]] == segment["segment"]
        assert segment["medoid_id"] == segment["medoid_row"] + 50
