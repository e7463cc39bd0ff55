"""Files of each format must open in every later version. Never write the fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from streamcluster import AgglomerativeClustering, InputError, KMeans, load_model, run_job
from streamcluster.storage import archive

FIXTURES = Path(__file__).parent / "format1"
TABLE = pd.read_csv(FIXTURES / "table.csv")
X = TABLE[["x", "y"]].to_numpy()
EXPECTED = json.loads((FIXTURES / "labels.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_models(name):
    model = load_model(FIXTURES / f"{name}.npz")
    found = (
        model.predict(X)
        if hasattr(model, "predict")
        else (model.transform(X)[:, 1] > 0).astype(int)
    )
    assert found.tolist() == EXPECTED[name]


def test_a_model_with_cells():
    folder = FIXTURES.with_name("format2")
    model = load_model(folder / "fast.npz")
    assert model.cells_.shape == (58, 2)
    assert model.predict(X).tolist() == json.loads((folder / "labels.json").read_text())


@pytest.mark.parametrize("name", ["agglomerative", "many-centres"])
def test_a_finished_checkpoint_gives_its_result(tmp_path, name):
    saved = shutil.copytree(FIXTURES / f"{name}-checkpoint", tmp_path / "c")
    rows = np.random.default_rng(0).random((30_000 if name == "agglomerative" else 300_000, 2))
    kinds = {
        "agglomerative": AgglomerativeClustering(3, n_micro_clusters=50),
        "many-centres": KMeans(400),
    }
    model = kinds[name].set_params(random_state=0, checkpoint=saved).fit(rows)
    assert model.resumed_
    assert model.cluster_sizes_.tolist() == json.loads((saved / "sizes.json").read_text())


def test_a_stream_goes_on():
    assert load_model(FIXTURES / "minibatch.npz").partial_fit(X).cluster_masses_.sum() == 2 * len(X)


def test_a_checkpoint_resumes(tmp_path):
    options = {"n_clusters": 4, "init": X[:4], "tol": 0}
    model = KMeans(
        **options, checkpoint=shutil.copytree(FIXTURES / "checkpoint", tmp_path / "c")
    ).fit(X)
    assert model.resumed_
    np.testing.assert_allclose(model.cluster_centers_, KMeans(**options).fit(X).cluster_centers_)


@pytest.mark.parametrize("kind", ["table", "array"])
def test_a_run_is_continued(tmp_path, kind):
    out = shutil.copytree(FIXTURES / f"{kind}-run", tmp_path / "out")
    (earlier,) = (out / "runs").iterdir()
    given = {"input": TABLE, "id": "id"} if kind == "table" else {"input": X}
    summary = run_job({**given, "output": out, "n_clusters": 4, "seed": 1})
    assert summary["earlier_run"] == earlier.name
    assert summary["segments"][0]["name"] == "First"
    assert all(move["from"] == move["to"] for move in summary["migration"])
    if kind == "array":
        np.testing.assert_array_equal(
            zarr.open_array(earlier / "labels.zarr"), load_model(out).predict(X)
        )


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", archive.FORMAT + 1)
        KMeans(2).fit(X).save(tmp_path / "m.npz")
    with pytest.raises(InputError, match="upgrade streamcluster"):
        load_model(tmp_path / "m.npz")
