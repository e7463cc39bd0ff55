"""Embeddings as they arrive: in shards, in narrow types, with weights, as arrays or columns."""

import json

import dask.array as da
import fsspec
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from distributed import Client

from streamcluster import KMeans, load_model, run_job
from streamcluster.errors import InputError
from streamcluster.sources.floats import as_floats
from streamcluster.sources.opening import open_source, stamp_of

rng = np.random.default_rng(0)
X = (rng.normal(size=(600, 6)) + 20 * rng.integers(3, size=(600, 1))).astype("f4")


def fit(data, **settings):
    return KMeans(3, random_state=0, **settings).fit(data)


def rows_of(data):
    source = open_source(data)
    return np.concatenate([c.X for i in range(source.n_chunks) for c in source.parts(i, {})])


def save(folder, pieces, name="emb_{}.npy"):
    paths = [folder / name.format(i) for i in range(len(pieces))]
    for path, piece in zip(paths, pieces, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, piece)
    return paths


def vectors(values, fixed=True, **others):
    column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    column = column if fixed else column.cast(pa.list_(column.type.value_type))
    return pa.table({"emb": column, **others})


def test_shards_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr("streamcluster.sources.shards.CHUNK_BYTES", 1000)
    pieces = np.split(X, [0, 1, 50, 50, *range(60, 600, 45)])
    pieces[3], pieces[2] = np.array([]), np.asfortranarray(pieces[2])
    paths = save(tmp_path, pieces)
    for stray in ("README.md", "stats.json", "_SUCCESS", ".emb_1.npy"):
        (tmp_path / stray).write_text("{}")
    for given in (tmp_path, tmp_path / "emb_*.npy", paths):
        np.testing.assert_array_equal(rows_of(given), X)
    np.testing.assert_array_equal(rows_of(paths[::-1])[-1], X[0])
    assert open_source(tmp_path).provenance()["ignored_files"] == 2
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    np.testing.assert_array_equal(rows_of(f"memory://{tmp_path.name}"), X)


def test_shards_on_workers(tmp_path):
    save(tmp_path, np.split(X, 200))
    expected, model = fit(X).labels_, fit(vectors(X))
    with Client(n_workers=1, processes=False, dashboard_address=None):
        np.testing.assert_array_equal(fit(tmp_path).labels_, expected)
        np.testing.assert_array_equal(model.predict(tmp_path), expected)


def test_a_new_shard_is_noticed(tmp_path):
    save(tmp_path, np.split(X, 2))
    source = open_source(tmp_path)
    source.verify()
    assert source.stamp() == stamp_of(tmp_path)
    np.save(tmp_path / "emb_2.npy", X)
    assert source.stamp() != stamp_of(tmp_path)
    with pytest.raises(InputError, match="changed"):
        source.verify()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("emb_2.npy", X[:, :5], r"emb_2.npy has 5 columns, but .*emb_0.npy has 6"),
        ("emb_2.npy", X[0], r"emb_2.npy is 1-D"),
        ("emb_2.npy", np.full((2, 6), "a"), r"emb_2.npy holds <U1"),
        ("emb_2.npy", np.full((2, 6), np.inf), r"row 0, column 0 of .*emb_2.npy"),
        ("centers.npy", X, r"several series, such as centers.npy and emb_\*.npy"),
        ("text/emb_0.npy", X, "several series"),
        ("metadata/metadata_0.parquet", X, r"metadata_0.parquet. Choose .* emb_\*.npy"),
    ],
)
def test_odd_files_are_named(tmp_path, name, content, message):
    save(tmp_path, np.split(X, 2))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with open(tmp_path / name, "wb") as file:
        np.save(file, content)
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path)
    with pytest.raises(InputError, match="No file matches"):
        rows_of(tmp_path / "other*.npy")


@pytest.mark.parametrize("fixed", [True, False])
def test_parquet_shards(tmp_path, fixed):
    narrow = X[:300].astype("f2")
    for i, piece in enumerate([narrow, X[:0], X[300:]]):
        pq.write_table(vectors(piece, fixed), tmp_path / f"{i}.parquet")
    expected = fit(np.concatenate([narrow, X[300:]])).cluster_centers_
    np.testing.assert_array_equal(fit(tmp_path).cluster_centers_, expected)
    pq.write_table(vectors(X[:, :5], fixed), tmp_path / "3.parquet")
    with pytest.raises(InputError, match=r"3\.parquet.* 5\b.*\b6\b"):
        fit(tmp_path)


def test_unlike_types_are_promoted(tmp_path):
    pieces = [X.astype(kind) for kind in ("i1", "f2", ml_dtypes.bfloat16, ">f4")]
    save(tmp_path, pieces)
    expected = np.concatenate([piece.astype("f4") for piece in pieces])
    np.testing.assert_array_equal(rows_of(tmp_path), expected, strict=True)


@pytest.mark.parametrize("kind", ["f2", ml_dtypes.bfloat16])
def test_every_16_bit_float(kind):
    values = np.arange(1 << 16, dtype="u2").view(kind)
    found, expected = as_floats(values, "f4"), values.astype("f4")
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("kind", ["i1", "f2", ml_dtypes.bfloat16])
def test_narrow_types_are_computed_in_float32(tmp_path, kind):
    narrow, mark = X.astype(kind), -99 if kind == "i1" else -9999
    narrow[5] = mark
    forms = [narrow, da.from_array(narrow, (100, 4)), *save(tmp_path, [narrow]), tmp_path]
    if kind in ("i1", "f2"):
        forms += [zarr.array(narrow), vectors(narrow), vectors(narrow, False)]
    expected = fit(np.delete(narrow, 5, 0).astype("f4")).cluster_centers_
    for form in forms:
        found = fit(form, missing_values=mark).cluster_centers_
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_vector_columns_model_takes_arrays(tmp_path):
    gappy = X.copy()
    gappy[3], gappy[4, 1] = np.nan, np.nan
    table = vectors(gappy, key=np.arange(600))
    model = fit(table, table={"id": "key"})
    save(tmp_path / "in", np.split(gappy, 3))
    for form in (gappy, da.from_array(gappy, 100), tmp_path / "in"):
        np.testing.assert_array_equal(model.predict(form), model.labels_)
        np.testing.assert_array_equal(model.transform(form), model.transform(table))
        assert model.score(form) == pytest.approx(model.score(table))
    with pytest.raises(InputError, match=r"matrix of 6 columns\. X has 5"):
        model.predict(X[:, :5])
    pq.write_table(table, tmp_path / "t.parquet")
    first = job(tmp_path, "t.parquet", id="key")
    np.testing.assert_array_equal(job(tmp_path, "in", mode="score").segment, first.segment)


def job(folder, name, **settings):
    run_job(
        {"input": str(folder / name), "output": str(folder / "out"), "n_clusters": 3, **settings}
    )
    return pd.read_parquet(folder / "out" / "latest" / "assignments")


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_column_of_weights(tmp_path, name):
    def write(frame):
        (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name, index=False)

    weights = np.random.default_rng(1).exponential(size=600)
    frame = pd.DataFrame(X.astype("f8"), columns=list("abcdef")).assign(w=weights)
    write(frame)
    labels = job(tmp_path, name, weight="w", prepare=False).segment
    run = tmp_path / "out" / "latest"
    assert json.loads((run / "summary.json").read_text())["weight"] == "w"
    means = [np.average(X[labels == i], 0, weights[labels == i]) for i in range(3)]
    np.testing.assert_allclose(load_model(run / "model.npz").cluster_centers_, means, atol=1e-5)
    write(frame.drop(columns="w"))
    for settings in ({}, {"weight": "w"}):
        assert job(tmp_path, name, mode="score", **settings).segment.equals(labels)
    for bad in (-1, np.nan):
        frame.loc[7, "w"] = bad
        write(frame)
        with pytest.raises(InputError, match="data row 8: the weight in column 'w'"):
            job(tmp_path, name, weight="w")
    with pytest.raises(InputError, match="cannot be a feature"):
        job(tmp_path, name, weight="w", columns=["a", "w"])
