"""Carried columns, exemplars, centres and nearest segments, against NumPy."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

from streamcluster import KMeans, KMedians, KMedoids, load_model, run_job
from streamcluster.engine import resuming
from streamcluster.errors import InputError
from streamcluster.storage.unfinished import Unfinished


def blobs(n=3000, d=4, k=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)) + 4 * rng.normal(size=(k, d))[rng.integers(k, size=n)]


def documents(n=3000):
    X = blobs(n)
    X[n // 2 :] = X[: n // 2]  # every distance is tied
    columns = {
        "key": [f"d{i}" for i in range(n)],
        "vector": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]),
        "text": [f"<b>text</b> {i}" if i % 7 else None for i in range(n)],
        "year": np.arange(n) % 30,
        "meta": [{"tags": ["a"] * (i % 3), "price": Decimal(i)} for i in range(n)],
        "lang": pa.array(["en", "fr"] * (n // 2)).dictionary_encode(),
    }
    return X, pa.table(columns)


def job(tmp_path, source, **settings):
    summary = run_job({"input": source, "output": tmp_path / "out", "n_clusters": 5} | settings)
    return summary, Path(summary["path"])


def nearest_rows(labels, distances, each):
    order, segments = np.lexsort((distances, labels)), np.unique(labels[labels >= 0])
    return np.concatenate([order[labels[order] == s][:each] for s in segments])


@pytest.mark.parametrize("more", [{}, {"workers": 2}])
def test_a_table_keeps_its_columns_beside_each_row(tmp_path, monkeypatch, more):
    monkeypatch.setattr("streamcluster.jobs.labelling.TOP_VALUES", 1000)
    X, table = documents()
    (tmp_path / "in").mkdir()
    for i in range(3):
        pq.write_table(table[1000 * i : 1000 * (i + 1)], tmp_path / "in" / f"{i}.parquet")
    carry = ["text", "year", "meta", "lang", "vector"]
    settings = {"id": "key", "columns": ["vector"], "carry": carry, "top": 3}
    summary, run = job(tmp_path, tmp_path / "in", **settings, **more)
    found, centers = pq.read_table(run / "assignments"), np.load(run / "centers.npy")
    assert found.select(["key", *carry]).to_pylist() == table.select(["key", *carry]).to_pylist()
    D = cdist(X, centers)
    assert found["top_segments"].to_pylist() == D.argsort(axis=1)[:, :3].tolist()
    np.testing.assert_allclose(found["top_distances"].to_pylist(), np.sort(D)[:, :3], atol=1e-5)
    rows = nearest_rows(D.argmin(axis=1), D.min(axis=1), 10)
    exemplars = pq.read_table(run / "exemplars.parquet")
    assert exemplars.column_names == ["segment", "rank", "distance", "key", *carry]
    shared = ["segment", "distance", "key", *carry]
    assert exemplars.select(shared).equals(found.take(rows).select(shared))
    assert exemplars["rank"].to_pylist() == [*range(10)] * 5
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;text" in page
    assert "<b>text" not in page
    assert "close to the average" not in page + json.dumps(summary)


def test_lists_of_text_as_polars_keeps_them_are_carried(tmp_path):
    tags = pa.array(
        [[{"tag": str(i)}] for i in range(3000)],
        pa.large_list(pa.struct({"tag": pa.string_view()})),
    )
    _, run = job(tmp_path, pa.table({"vector": list(blobs()), "tags": tags}), carry=["tags"])
    assert pq.read_table(run / "assignments")["tags"].to_pylist() == tags.to_pylist()


def test_a_carried_column_is_no_feature_and_scoring_carries_too(tmp_path):
    X, table = documents()
    summary, run = job(tmp_path, table.select(["vector", "year"]), carry=["YEAR"])
    assert list(summary["columns"]) == ["vector"]
    scoring = {"mode": "score", "model": run / "model.npz", "carry": ["text"], "top": 5}
    _, run = job(tmp_path / "scored", table, **scoring, exemplars=2)
    D, exemplars = cdist(X, np.load(run / "centers.npy")), pq.read_table(run / "exemplars.parquet")
    rows = nearest_rows(D.argmin(1), D.min(1), 2)
    assert exemplars["row"].to_pylist() == rows.tolist()
    assert exemplars["text"].equals(table["text"].take(rows))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"carry": ["txet"]}, "no column 'txet'. Did you mean 'text'"),
        ({"carry": ["Rank"]}, "Cannot carry 'Rank'"),
        ({"carry": ["text"], "exclude": ["vector"], "id": "Rank"}, "only if columns names it"),
        ({"carry": ["text"], "input": blobs()}, "is for tables"),
        ({"top": 6}, "only 5 segments"),
        ({"top": 2, "algorithm": "spectral"}, "does not apply"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, settings, message):
    table = documents()[1].select(["vector", "text", "year"])
    with pytest.raises(InputError, match=message):
        job(tmp_path, table.rename_columns(["vector", "text", "Rank"]), **settings)
    assert not (tmp_path / "out" / "checkpoint").exists()


@pytest.mark.parametrize("limit", [None, "32MB"])
def test_an_array_with_rows_left_out(tmp_path, limit):
    X = blobs(100_000, 50, 9)
    X[::11] = np.nan
    zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(7000, 50))
    settings = {"top": 2, "n_clusters": 9, "memory_limit": limit}
    summary, run = job(tmp_path, tmp_path / "X.zarr", **settings)
    D, kept = cdist(X, np.load(run / "centers.npy")), ~np.isnan(X[:, 0])
    top = np.where(kept[:, None], D.argsort(axis=1)[:, :2], -1)
    np.testing.assert_array_equal(zarr.open_array(run / "top_labels.zarr")[:], top)
    np.testing.assert_allclose(zarr.open_array(run / "top_distances.zarr")[:], np.sort(D)[:, :2])
    exemplars = pq.read_table(run / "exemplars.parquet")
    rows = nearest_rows(top[:, 0], D.min(1), 10)
    assert exemplars["row"].to_pylist() == rows.tolist()
    assert exemplars["segment"].to_pylist() == top[rows, 0].tolist()
    assert summary["segments"][0]["sets_apart"] == "like row {}, {}, {}".format(*rows[:3])
    assert job(tmp_path, tmp_path / "X.zarr", **settings)[0]["skipped"]
    job(tmp_path, blobs(d=50), keep_runs=1)
    assert not run.exists()


def test_a_cube_has_its_nearest_segments_on_the_map(tmp_path):
    X = blobs()
    X[5] = np.nan
    cube = xr.DataArray(X.reshape(50, 60, 4), dims=("y", "x", "band"))
    _, run = job(tmp_path, cube, feature_dims="band", top=2)
    top = cdist(X, np.load(run / "centers.npy")).argsort(axis=1)[:, :2]
    top[5] = -1
    found = xr.open_zarr(run / "map.zarr", mask_and_scale=False)["top_label"]
    assert found.dims == ("y", "x", "top_rank")
    np.testing.assert_array_equal(found, top.reshape(50, 60, 2))
    np.testing.assert_array_equal(load_model(run / "model.npz").nearest_centers(cube, 2)[0], found)


def test_centres_are_in_the_units_of_the_input(tmp_path):
    X = blobs() * [1, 10, 100, 1000] + 50
    plain = {name: {"transform": "standardize"} for name in "abcd"}
    table = pa.table(dict(zip("abcd", X.T, strict=True)))
    for name, source, more in ("t", table, {"features": plain}), ("a", X, {"standardize": True}):
        _, run = job(tmp_path / name, source, **more, parameters={"tol": 0})
        labels = load_model(run / "model.npz").predict(source)
        means = [X[labels == segment].mean(axis=0) for segment in range(5)]
        np.testing.assert_allclose(np.load(run / "centers.npy"), means, rtol=1e-3)
    summary, run = job(tmp_path, documents()[1].select(["year", "lang"]))
    assert summary["centers"] is None
    assert not (run / "centers.npy").exists()


def test_a_run_from_before_these_files_is_whole_and_keeps_what_people_added(tmp_path):
    np.save(tmp_path / "X.npy", blobs())
    _, run = job(tmp_path, tmp_path / "X.npy")
    summary = json.loads((run / "summary.json").read_text())
    del summary["centers"], summary["exemplars"], summary["top"]
    (run / "summary.json").write_text(json.dumps(summary))
    (run / "exemplars.parquet").unlink()
    assert job(tmp_path, tmp_path / "X.npy")[0]["skipped"]
    job(tmp_path, blobs(), keep_runs=1)
    assert [path.name for path in run.rglob("*") if path.is_file()] == ["centers.npy"]


@pytest.mark.parametrize(
    ("model", "metric"),
    [
        (KMeans(7), "euclidean"),
        (KMeans(7, metric="cosine"), "cosine"),
        (KMedians(7), "cityblock"),
        (KMedoids(7, metric="cosine"), "cosine"),
        (KMedoids(7, metric=lambda A, B: cdist(A, B, "chebyshev")), "chebyshev"),
    ],
)
def test_nearest_centers(tmp_path, model, metric):
    X = blobs(600)
    model.set_params(random_state=0).fit(X)
    X[3] = np.nan
    np.save(tmp_path / "X.npy", X)
    D = cdist(X, model.cluster_centers_, metric)
    wanted = np.where(np.isnan(X[:, :1]), -1, D.argsort(axis=1)[:, :3])
    D[3] = np.nan
    for source in (X, tmp_path / "X.npy"):
        labels, distances = model.nearest_centers(source, 3)
        assert isinstance(labels, np.ndarray) == (source is X)
        np.testing.assert_array_equal(labels, wanted)
        np.testing.assert_allclose(distances, np.sort(D)[:, :3], atol=1e-9)
    with pytest.raises(InputError, match="from 1 to the 7"):
        model.nearest_centers(X, 8)


@pytest.mark.parametrize("kind", ["table", "array", "cube"])
def test_an_interrupted_labelling_resumes(tmp_path, monkeypatch, caplog, kind):
    table = documents()[1]
    source, settings = tmp_path / "in.zarr", {"top": 2}
    if kind == "table":
        (source := tmp_path / "in").mkdir()
        for i in range(30):
            pq.write_table(table[100 * i : 100 * (i + 1)], source / f"{i:02}.parquet")
        settings |= {"columns": ["vector"], "carry": ["text", "meta"]}
        monkeypatch.setattr("streamcluster.sources.tables.parquet.TABLE_BYTES", 30_000)
    else:
        shape = (22_000, 4) if kind == "array" else (220, 100, 4)
        zarr.create_array(
            source, data=blobs(22_000).reshape(shape), chunks=(shape[0] // 11, *shape[1:])
        )
        for module in ("zarr_array", "cubes.source"):
            monkeypatch.setattr(f"streamcluster.sources.{module}.CHUNK_BYTES", 64_000)
        monkeypatch.setattr("streamcluster.layouts.maps.CHUNK_POSITIONS", 1500)
        settings |= {"memory_limit": "300kB"} | ({"feature_dims": [2]} if kind == "cube" else {})
    _, whole = job(tmp_path / "whole", source, **settings)
    monkeypatch.setattr(resuming, "ROUND_SECONDS", 0)
    monkeypatch.setattr(resuming, "_WORK_TO_SAVING", 0)
    save = Unfinished.save

    def interrupted(self, state):
        save(self, state)
        if self.where.name.startswith("labelling"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Unfinished, "save", interrupted)
        with pytest.raises(KeyboardInterrupt):
            job(tmp_path, source, **settings)
    with caplog.at_level("INFO", "streamcluster"):
        _, run = job(tmp_path, source, **settings)
    assert "Resuming a pass" in caplog.text
    for name in ["exemplars.parquet"] + ["assignments"] * (kind == "table"):
        assert pq.read_table(run / name).equals(pq.read_table(whole / name))
    if name := {"array": "top_labels.zarr", "cube": "map.zarr/top_label"}.get(kind):
        top = cdist(blobs(22_000), np.load(run / "centers.npy")).argsort(axis=1)[:, :2]
        np.testing.assert_array_equal(zarr.open_array(run / name)[:].reshape(-1, 2), top)


@pytest.mark.parametrize("assign", ["exact", "fast"])
def test_nearest_of_many_centers(assign):
    X = blobs(3000, 128, 50).astype(np.float32)
    model = KMeans(900, assign=assign, max_iter=1, random_state=0).fit(X)
    labels, distances = model.nearest_centers(X[:200], 900 if assign == "fast" else 4)
    D = cdist(X[:200], model.cluster_centers_)
    np.testing.assert_array_equal(labels, D.argsort(axis=1, kind="stable")[:, : labels.shape[1]])
    np.testing.assert_allclose(distances, np.take_along_axis(D, labels, 1), rtol=1e-5)


def test_a_carried_vector_is_still_clustered(tmp_path):
    table = documents()[1].select(["vector", "text"])
    job = {"input": table, "output": tmp_path, "n_clusters": 5, "carry": ["vector", "text"]}
    run = run_job(job)["path"]
    assert [own.name for own in load_model(run).features_.columns] == ["vector"]
    assert pq.read_table(f"{run}/assignments")["vector"].to_pylist() == table["vector"].to_pylist()
