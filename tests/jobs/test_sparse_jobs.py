"""Jobs on sparse rows."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import streamcluster as sc
from streamcluster.engine.loop import Loop
from streamcluster.jobs.identity import drift_of
from streamcluster.jobs.strata import Sample
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.checkpoints import Checkpoints
from streamcluster.storage.location import Location
from streamcluster.storage.unfinished import Unfinished

pytestmark = pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr")
WIDTH = 3000


def texts(path, seed, words=slice(None)):
    """Topic t uses the words 10t to 10t + 9, and any others now and then. Row 0 is empty."""
    rng, n = np.random.default_rng(seed), 1500
    topics = rng.integers(4, size=n)
    columns = np.c_[
        10 * topics[:, None] + rng.integers(10, size=(n, 12)), rng.integers(WIDTH, size=(n, 4))
    ]
    counts = sparse.coo_array(
        (np.ones(columns[1:].size, "f4"), (np.arange(1, n).repeat(16), columns[1:].ravel())),
        (n, WIDTH),
    )
    names = pd.DataFrame(index=[f"word{i}" for i in range(WIDTH)])
    data = anndata.AnnData(counts.tocsr(), var=names)[:, words].copy()
    sc.ingest(data, path)
    return data.X, topics


def run(tmp_path, name, metric=None, **settings):
    job = {"input": str(tmp_path / name), "output": str(tmp_path / "out")}
    job |= {"parameters": {"metric": metric}} if metric else {}
    summary = sc.run_job(job | settings)
    return summary, zarr.open_array(Path(summary["path"], "labels.zarr"))[:]


@pytest.mark.parametrize("pca", [None, 5])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_three_nights(tmp_path, metric, pca):
    settings = {"n_clusters": 4, "metric": metric, "pca": pca}
    X, topics = texts(tmp_path / "a.zarr", 0)
    summary, labels = run(tmp_path, "a.zarr", **settings)
    assert adjusted_rand_score(topics[1:], labels[1:]) == 1
    assert summary["left_out"] == ({"empty": 1} if metric == "cosine" else {})
    assert run(tmp_path, "a.zarr", **settings)[0]["skipped"]
    ids = np.array([labels[1:][topics[1:] == topic][0] for topic in range(4)])
    profile = pd.read_csv(Path(summary["path"], "profile.csv")).set_index("segment")
    for topic, segment in enumerate(ids):
        assert (
            int(profile.sets_apart[segment].split(";")[0].removeprefix("high word")) // 10 == topic
        )
    if metric == "euclidean" or pca:
        mean = X[labels == ids[0]][:, 3].mean()
        assert profile.word3_mean[ids[0]] == pytest.approx(mean, rel=1e-3)
    assert "word3" in Path(summary["path"], "report.html").read_text()

    topics = texts(tmp_path / "b.zarr", 1)[1]
    summary, labels = run(tmp_path, "b.zarr", mode="score")
    assert np.array_equal(labels[1:], ids[topics[1:]])
    assert max(own["drift"] for own in summary["segments"]) < 1
    # All words, and then fewer in another order.
    for name, words in (("c.zarr", slice(None)), ("d.zarr", slice(2500, None, -1))):
        topics = texts(tmp_path / name, 2, words)[1]
        assert np.array_equal(run(tmp_path, name, **settings)[1][1:], ids[topics[1:]])


def test_pca_may_come_and_go(tmp_path):
    texts(tmp_path / "a.zarr", 0)
    first, *later = (run(tmp_path, "a.zarr", n_clusters=4, pca=own)[1] for own in (None, 5, None))
    assert all(np.array_equal(first[1:], own[1:]) for own in later)


@pytest.mark.parametrize("pca", [None, 5])
def test_on_workers(tmp_path, on_cluster, pca):
    topics = texts(tmp_path / "a.zarr", 0)[1]
    labels = run(tmp_path, "a.zarr", n_clusters=4, metric="cosine", pca=pca)[1]
    assert adjusted_rand_score(topics[1:], labels[1:]) == 1


def test_drift_equals_that_of_dense_rows():
    rng, X = np.random.default_rng(0), sparse.random_array((200, 30), density=0.2, rng=0).tocsr()
    rest = rng.integers(3, size=200), rng.random(200), *rng.random((2, 3, 30))
    assert np.allclose(drift_of(SparseRows.of(X), *rest), drift_of(X.toarray(), *rest))


def test_a_stage_of_sparse_rows_is_resumed(tmp_path):
    chunk = Chunk(SparseRows.of(sparse.eye_array(3).tocsr()), None, 0)
    for compute in (lambda: chunk, None):
        found = Loop(0, Checkpoints(Location.of(tmp_path), {}, 0)).once("sampling", compute)
        assert np.array_equal(Chunk(*found).X.toarray(), np.eye(3))


def test_a_sample_is_saved_within_a_pass(tmp_path):
    X = SparseRows.of(sparse.eye_array(3).tocsr())
    saved, again = (Unfinished(Location.of(tmp_path), "x", 0, (Sample, SparseRows)) for _ in "ab")
    saved.save([Sample(*np.zeros((3, 3)), X, None)])
    assert np.array_equal(again.load().state[0].X.toarray(), np.eye(3))
