from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from streamcluster import InputError, KMeans, load_model
from streamcluster.fitting.opening import open_input
from streamcluster.sources.opening import open_source
from tests.customers import customers, groups
from tests.helpers import four_blobs


def test_planted_segments_among_awkward_columns():
    frame, truth = customers()
    model = KMeans(4, random_state=0).fit(frame)
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    notes = model.features_.notes()
    assert "logarithm" in notes["spend"]
    assert notes["country"] == "dropped: constant"
    assert notes["customer_id"] == "dropped: it looks like an id"


def test_nulls_score_as_they_were_fitted(tmp_path):
    frame = customers()[0]
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    model = KMeans(4, random_state=0).fit(frame)
    model.save(tmp_path / "m.npz")
    loaded = load_model(tmp_path / "m.npz")
    reordered = frame[frame.columns[::-1]].rename(columns=str.upper)
    np.testing.assert_array_equal(loaded.predict(reordered), model.labels_)
    np.testing.assert_array_equal(
        np.bincount(model.labels_[model.labels_ >= 0]), model.cluster_sizes_
    )
    assert loaded.score(frame) == pytest.approx(-model.inertia_)
    with pytest.raises(InputError, match=r"no column 'age'\. Did you mean 'ages'"):
        loaded.predict(frame.rename(columns={"age": "ages"}))


def test_any_number_type_gives_the_same_labels():
    frame = pd.DataFrame((four_blobs()[0] * 10).round(), columns=["x", "y"])
    model = KMeans(4, random_state=0).fit(frame)
    for other in (
        *map(frame.astype, ("f4", "i2", "Int64", str)),
        frame.map(Decimal),
        frame.to_numpy(),
    ):
        np.testing.assert_array_equal(model.predict(other), model.labels_)


def test_timestamps_in_two_bursts():
    late = np.arange(400) % 2
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(late * 365 * 1440 + np.arange(400), "min")
    for column in (times, times.tz_localize("UTC"), times.date, times.strftime("%d %b %Y %H:%M")):
        assert adjusted_rand_score(late, KMeans(2).fit_predict(pd.DataFrame({"at": column}))) == 1


def test_overrides_and_raw_numbers():
    frame = groups()
    weighted = KMeans(2, table={"id": "id", "features": {"y": {"weight": 5}}}).fit_predict(frame)
    assert adjusted_rand_score(frame.y > 5, weighted) == 1
    raw = KMeans(4, random_state=0, table={"prepare": False, "columns": ["x", "y"]}).fit(frame)
    expected = KMeans(4, random_state=0).fit(frame[["x", "y"]].to_numpy())
    np.testing.assert_array_equal(raw.cluster_centers_, expected.cluster_centers_)


def test_vector_columns_keep_their_geometry(tmp_path):
    X, y = four_blobs()
    vectors = [None, *X[1:].tolist()]
    pq.write_table(pa.table({"v": vectors}), tmp_path / "v.parquet")
    model = KMeans(4, random_state=0).fit(tmp_path / "v.parquet")
    assert adjusted_rand_score(y[1:], model.labels_[1:].compute()) == 1
    assert model.cluster_centers_.max() == pytest.approx(10, abs=0.2)
    with pytest.raises(InputError, match="row 1: column 'v' has 3 values, not 2"):
        model.predict(pa.table({"v": [[1.0, 2.0], [1.0, 2.0, 3.0]]}))


def test_every_container_gives_the_same_labels(tmp_path, on_cluster):
    frame = customers(6000)[0]
    expected = KMeans(4, random_state=0).fit_predict(frame)
    (tmp_path / "parts").mkdir()
    for i in range(12):
        frame[i * 500 : (i + 1) * 500].to_parquet(tmp_path / f"parts/part.{i}.parquet")
    (tmp_path / "parts/_SUCCESS").touch()
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    lazy = dd.from_pandas(frame, npartitions=7)
    for given in (
        tmp_path / "parts",
        f"{tmp_path}/parts/*.parquet",
        tmp_path / "t.csv.gz",
        lazy,
        pa.table(frame),
    ):
        np.testing.assert_array_equal(
            KMeans(4, random_state=0, memory_limit=1).fit_predict(given), expected
        )
        with on_cluster():
            np.testing.assert_array_equal(KMeans(4, random_state=0).fit_predict(given), expected)


def test_huge_row_groups_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("streamcluster.sources.tables.parquet.TABLE_BYTES", 20_000)
    frame = customers()[0]
    frame.to_parquet(tmp_path / "t.parquet")
    pieces = [part.records for part in open_source(tmp_path / "t.parquet").parts(0, {})]
    assert len(pieces) > 2
    assert pa.concat_tables(pieces).to_pydict() == frame.to_dict("list")
    model = KMeans(4, random_state=0).fit(tmp_path / "t.parquet")
    np.testing.assert_array_equal(model.predict(tmp_path / "t.parquet"), model.predict(frame))
    np.testing.assert_array_equal(model.labels_, model.predict(frame))


def test_files_that_disagree_or_are_damaged(tmp_path):
    frame = groups()
    frame.to_parquet(tmp_path / "a.parquet")
    frame.drop(columns="y").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet has no column 'y'"):
        KMeans(2).fit(tmp_path)
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"b\.parquet is truncated"):
        KMeans(2).fit(tmp_path)
    frame.assign(y=np.inf).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet, data row 1: column 'y' is infinity"):
        KMeans(2).fit(tmp_path)


def test_binned_columns_are_categories():
    frame = pd.DataFrame({"bin": pd.qcut(np.arange(100), 4)})
    assert KMeans(4).fit(frame).cluster_sizes_.tolist() == [25] * 4


def test_numbers_are_not_taken_for_dates():
    frame = pd.DataFrame({"day": [20200101, 20210101, 20220303]})
    with pytest.raises(InputError, match="no one reading as a date"):
        KMeans(2, table={"features": {"day": {"type": "date"}}}).fit(frame)


def test_vectors_of_doubles_keep_their_digits():
    frame = pd.DataFrame({"v": list(1e9 + np.arange(8.0).reshape(4, 2))})
    assert KMeans(2).fit(frame).inertia_ == 8


def test_features_turn_back_into_the_tables_units():
    frame = customers(600)[0].assign(day=pd.date_range("2024-01-01", periods=600, unit="s"))
    frame.loc[0, "age"] = 400
    model = KMeans(3).fit(frame)
    back = model.features_.inverse_transform(
        open_input(frame, model, model._fitted.preparation).rows.whole().X
    )
    np.testing.assert_allclose(back[["spend", "age"]], frame[["spend", "age"]], 1e-3, 1e-3)
    assert back.channel.tolist() == frame.channel.tolist()
    assert (back.day - frame.day).abs().max() < pd.Timedelta(1, "min")


def test_text_in_the_views_that_polars_uses(tmp_path):
    text = pa.array(["a", "b"] * 20, pa.string_view())
    table = pa.table(
        {"text": text, "coded": text.dictionary_encode(), "raw": text.cast(pa.binary_view())}
    )
    assert KMeans(2).fit(table).features_.names() == ["text=a", "text=b", "coded=a", "coded=b"]


@pytest.mark.parametrize("chunks", [None, 700])
def test_a_dataset_of_columns_is_a_table(chunks):
    frame = groups()[["x", "y"]]
    dataset = frame.to_xarray().chunk(chunks) if chunks else frame.to_xarray()
    model = KMeans(4, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(dataset), model.fit_predict(frame))
