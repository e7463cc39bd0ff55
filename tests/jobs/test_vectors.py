"""Quantised vectors with rows of zeros, and one model for shards and tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from streamcluster import KMeans, run_job

X = np.random.default_rng(0).integers(-5, 6, (400, 8)).astype("i1")
X[[5, 300]] = 0


@pytest.mark.parametrize("name", ["in.npy", "in.parquet"])
def test_rows_of_zeros_are_skipped_under_cosine(tmp_path, name):
    np.save(tmp_path / "in.npy", X)
    pd.DataFrame({"emb": list(X)}).to_parquet(tmp_path / "in.parquet")
    job = {"input": str(tmp_path / name), "output": str(tmp_path / "out"), "partition": True}
    fit = {"n_clusters": 4, "gaps": "skip", "parameters": {"metric": "cosine"}, "top": 2}
    for settings in (fit, fit | {"n_clusters": 5}, {"mode": "score"}):
        summary = run_job(job | settings)
        rows = pd.read_parquet(f"{summary['path']}/assignments").astype({"segment": int})
        assert sorted(rows.row[rows.segment < 0]) == [5, 300]
        assert summary["n_rows"] == 398
        rows = rows[rows.segment >= 0]
        if "top" in settings:
            centers = np.load(f"{summary['path']}/centers.npy")
        nearest = cdist(X[rows.row], centers, "cosine").min(axis=1)
        np.testing.assert_allclose(rows.distance, nearest, atol=1e-5)


@pytest.mark.parametrize("n", [1, 400])
def test_a_matrix_model_takes_the_vector_of_a_table(n):
    model = KMeans(4, random_state=0).fit(X)
    frame = pd.DataFrame({"title": "a", "words": range(400), "emb": list(X)})
    np.testing.assert_array_equal(model.predict(frame[:n]), model.labels_[:n])
    split = pd.DataFrame({"first": X[:, 0], "rest": list(X[:, 1:])})
    np.testing.assert_array_equal(model.predict(split[:n]), model.labels_[:n])
