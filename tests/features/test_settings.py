"""Which columns are used, as what, and that every setting is applied or refused."""

import contextlib
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamcluster import InputError, KMeans, KMedoids, MiniBatchKMeans, load_model
from streamcluster.features.encoding import Features
from streamcluster.fitting.opening import open_input
from tests.features.test_gaps import featured, only_chunk, shop

RNG = np.random.default_rng(0)
TOPIC = RNG.integers(3, size=120)
VECTORS = (np.eye(24)[TOPIC] + RNG.normal(0, 0.05, (120, 24))).round(4)
DOCS = pd.DataFrame({"v": list(VECTORS), "rating": RNG.normal(size=120)})


def rows_of(model, given):
    return open_input(given, model, model._fitted.preparation).rows.whole().X


def test_a_pipeline_gives_the_same_with_frames_between_its_steps():
    pipeline = make_pipeline(StandardScaler(), PCA(10), KMeans(3, random_state=0))
    expected = pipeline.fit(VECTORS)[-1].cluster_centers_
    found = pipeline.set_output(transform="pandas").fit(VECTORS)[-1].cluster_centers_
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_frame_of_numbers_keeps_its_units_and_columns(tmp_path):
    frame = pd.DataFrame({"id": range(60), "one": 1, "flag": [True, False] * 30, "x": 1e3})
    frame.loc[:9, "x"], frame["none"] = [np.nan, *range(9)], np.nan
    expected = frame.fillna({"x": 1e3, "none": 0}).astype(float)
    for given in (frame, pa.table(frame), dd.from_pandas(frame, 2)):
        model = KMeans(2).fit(given)
        np.testing.assert_array_equal(rows_of(model, frame), expected)
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(rows_of(model, tmp_path / "t.csv"), expected)
    assert KMeans(2).fit(tmp_path / "t.csv").cluster_centers_.max() < 5
    assert KMeans(2, table={}).fit(frame).features_.names() == ["x", "flag=false", "flag=true"]


def test_a_metric_function_gets_the_columns_as_they_are():
    frame = pd.DataFrame({"lat": [50.0, 51, 60, 61], "lon": [170.0, 171, 100, 101]})

    def metric(A, B):
        assert min(A.min(), B.min()) >= 50
        return np.abs(A[:, None] - B).sum(axis=2)

    assert KMedoids(2, metric=metric).fit(frame).inertia_ == 4


def test_a_column_that_varies_only_in_later_frames():
    first = pd.DataFrame({"age": RNG.normal(40, 1, 120), "refunds": 0.0})
    later = first.assign(refunds=90.0 * (TOPIC > 0))
    model = MiniBatchKMeans(2, random_state=0).partial_fit(first)
    for _ in range(4):
        model.partial_fit(later)
    assert adjusted_rand_score(TOPIC > 0, model.predict(later)) == 1


@pytest.mark.parametrize(("was", "now"), [(0, 5), (0, TOPIC), ("uk", "de"), (np.nan, 1.0)])
def test_a_dropped_column_that_begins_to_vary_is_refused(was, now):
    first = shop(120).assign(late=was)
    model = MiniBatchKMeans(2).partial_fit(first)
    model.partial_fit(first)
    with pytest.raises(InputError, match=r"column 'late' was (constant|empty)"):
        model.partial_fit(first.assign(late=now))
    with pytest.raises(InputError, match="column 'new' was not in the first rows"):
        model.partial_fit(first.assign(new=now))
    model.set_params(table={"exclude": ["late", "new"]})
    model.partial_fit(first.assign(late=now, new=now))


def test_a_model_of_an_array_fills_a_frame_with_its_own_medians():
    model = KMeans(2, gaps="fill").fit(np.array([[1.0, 5], [2, 6], [9, 7]]))
    frame = pd.DataFrame({"a": [np.nan, 100], "b": [0, np.nan]})
    assert rows_of(model, frame).tolist() == [[2, 0], [100, 6]]


def test_an_embedding_is_clustered_alone_unless_more_is_named():
    frame = DOCS.assign(text=[f"text {i}" for i in range(120)], day="01/02/2020", one=1)
    np.testing.assert_array_equal(only_chunk(featured(frame)).X, VECTORS)
    for settings in ({"columns": ["v", "rating"]}, {"features": {"rating": {}}}):
        X = only_chunk(featured(frame, **settings)).X
        assert X.shape == (120, 25)
        assert X[:, 1:].var(axis=0).sum() == pytest.approx(X[:, 0].var())
    np.testing.assert_array_equal(
        only_chunk(featured(frame, columns=["v", "one"])).X[:, 1:], VECTORS
    )


def spark(rows):
    ints, floats = pa.list_(pa.int32()), pa.list_(pa.float64())
    return pa.array(
        rows, pa.struct({"type": pa.int8(), "size": pa.int32(), "indices": ints, "values": floats})
    )


SPARSE = [(0, 24, np.flatnonzero(row)[::-1], row[row != 0][::-1]) for row in VECTORS]
FORMS = {
    "json": pa.array([str(row) for row in VECTORS.tolist()]),
    "numpy": pa.array([str(row) for row in VECTORS]),
    "postgres": pa.array(["{" + ",".join(map(str, row)) + "}" for row in VECTORS]),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(120, 4, 6)),
    "spark": spark([SPARSE[i] if i % 2 else (1, None, None, VECTORS[i]) for i in range(120)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_vectors(tmp_path, form):
    column = FORMS[form].take(pa.array([None, *range(120)]))
    pq.write_table(pa.table({"v": column, "age": np.arange(121) % 7}), tmp_path / "t.parquet")
    chunk = only_chunk(featured(tmp_path / "t.parquet"))
    np.testing.assert_array_equal(chunk.X[1:], VECTORS)
    assert np.flatnonzero(chunk.left_out).tolist() == [0]
    model = KMeans(3).fit(DOCS)
    np.testing.assert_array_equal(model.predict(pa.table({"v": FORMS[form]})), model.labels_)


@pytest.mark.parametrize(
    "column", [["[1, 2]", "[3, 4]", "[5, ... 6]"], spark([(0, 2, [i], [1]) for i in (0, 1, -1)])]
)
def test_a_broken_vector_is_refused(column):
    with pytest.raises(InputError, match="row 2: column 'v' is not a vector"):
        only_chunk(featured(pa.table({"v": column})))


def test_lists_of_any_length_are_no_embedding():
    frame = DOCS.assign(v=[list(range(1 + i % 5)) for i in range(120)])
    assert featured(frame).features.names() == ["rating"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["spend", "nested"]}, "'nested' cannot be used"),
        ({"features": {"nested": {"type": "category"}}}, "'nested' cannot be used"),
        ({"columns": ["spend", "blank"]}, r"'blank' cannot be used \(empty"),
        ({"columns": ["spend", "plan"], "exclude": ["plan"]}, "'plan' is in both"),
        ({"features": {"plan": {"transform": "log"}}}, "'plan' is a category, and transform"),
        ({"features": {"plan": {"fill": 0}}}, "'plan' is a category, and fill"),
        ({"features": {"plan": {"weight": 2}}, "exclude": ["plan"]}, "settings for 'plan'"),
        ({"features": {"plan": {"weight": 2}}, "id": "plan"}, "'plan', which is the id"),
        ({"features": {"day": {"type": "number"}}}, "no one reading as a number"),
        ({"features": {"spend": {"fill": 0}}, "gaps": "skip"}, "fill for 'spend' cannot apply"),
        ({"exclude": ["spent"]}, "no column 'spent' to exclude. Did you mean 'spend'"),
        ({"delimiter": ";"}, "delimiter does not apply"),
        ({"encoding": "cp1252"}, "encoding does not apply"),
        ({"header_row": 0}, "header_row does not apply"),
        ({"closing_rows": "keep"}, "closing_rows does not apply"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    days = pd.date_range("2020-01-01", periods=60)
    frame = shop().assign(nested=[{"a": i} for i in range(60)], blank=None, day=days)
    with pytest.raises(InputError, match=message):
        KMeans(2, table=settings).fit(frame)


@pytest.mark.parametrize(
    "settings", [{"decimal": ","}, {"date_order": "dmy"}, {"prepare": True}, {"header_row": 0}]
)
def test_settings_for_tables_are_refused_on_arrays(settings):
    with pytest.raises(InputError, match=f"is an array: {next(iter(settings))} is for tables"):
        KMeans(2, table=settings).fit(VECTORS)


def test_the_settings_of_a_fit_do_not_stop_other_input(tmp_path):
    frame = pd.DataFrame(VECTORS[:, :3], columns=list("abc"))
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    model = KMeans(3, table={"delimiter": ";", "decimal": ","}).fit(tmp_path / "t.csv")
    for given in (frame, frame.to_numpy()):
        np.testing.assert_array_equal(model.predict(given), model.labels_)


def test_a_column_that_is_gone_can_be_excluded():
    model = KMeans(2, table={"exclude": ["age", "spend2"]})
    earlier = KMeans(2).fit(shop().assign(spend2=range(60))).features_
    for _ in range(2):
        earlier = open_input(shop(), model, earlier=earlier).layout.features
        assert earlier.names() == featured(shop()).features.names()


def test_whole_numbers_as_quantities_and_as_codes(tmp_path):
    frame = pd.DataFrame({"postcode": np.array([2134, 10001, 94110])[TOPIC], "score": np.nan})
    frame.loc[::20, "score"] = [310, 320, 355, 340, 390, 333]
    model = KMeans(3, table={}).fit(frame.assign(lines_of_code=TOPIC))
    assert sorted(model.features_.names()) == [
        "lines_of_code",
        "postcode=10001",
        "postcode=2134",
        "postcode=94110",
        "score",
    ]
    padded = frame.assign(lines_of_code=TOPIC, postcode=frame.postcode.map("{:05}".format))
    np.testing.assert_array_equal(
        rows_of(model, padded), rows_of(model, frame.assign(lines_of_code=TOPIC))
    )
    assert featured(frame, features={"postcode": {"type": "number"}}).n_features == 2


@pytest.mark.parametrize("words", [("f", "t"), ("N", "Y"), ("no", "Yes"), (0, 1), (0.0, 1.0)])
@pytest.mark.parametrize("table", [None, {}])
def test_other_words_for_true_and_false(words, table):
    frame = DOCS[["rating"]].assign(member=TOPIC > 0)
    model = KMeans(2, table=table).fit(frame)
    other = frame.assign(member=np.where(frame.member, words[1], words[0]))
    np.testing.assert_array_equal(rows_of(model, other), rows_of(model, frame))


def test_letters_are_not_always_true_and_false():
    model = KMeans(2).fit(pd.DataFrame({"sex": ["F", "M"] * 5}))
    assert not rows_of(model, pd.DataFrame({"sex": ["N", "0", "false"]})).any()


def test_a_model_with_an_id_in_a_column_transformer(tmp_path):
    frame = shop().assign(key=range(60))[["key", "spend", "plan"]]
    step = ColumnTransformer([("near", KMeans(2, table={"id": "key"}), list(frame))])
    assert step.set_output(transform="pandas").fit_transform(frame).shape == (60, 2)
    assert step.get_feature_names_out().tolist() == ["near__kmeans0", "near__kmeans1"]
    model = KMeans(2, table={"id": "key"}).fit(frame := frame[["key", "spend"]])
    model.save(tmp_path / "m.npz")
    loaded = load_model(tmp_path / "m.npz")
    assert loaded.feature_names_in_.tolist() == ["key", "spend"]
    for array in (frame.to_numpy(), frame[["spend"]].to_numpy()):
        np.testing.assert_array_equal(loaded.predict(array), model.labels_)


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(1), pa.binary_view()])
def test_binary_columns_are_categories_when_named(kind):
    table = pa.table({"raw": pa.array([b"\xff", b"a"] * 5, kind), "x": np.arange(10.0) / 3})
    assert featured(table).features.names() == ["x"]
    source = featured(table, columns=["raw"])
    assert source.features.names() == ["raw=\\xff", "raw=a"]
    assert only_chunk(source).X.argmax(axis=1).tolist() == [0, 1] * 5


def test_a_stored_table_model_keeps_its_features():
    stored = featured(DOCS, columns=["v", "rating"]).features.stored()
    for key in ("gaps", "excluded", "constants", "considered"):
        del stored[key]
    for column in stored["columns"]:
        del column["last_year"], column["constant"]
    model = KMeans(3, table={"columns": ["v", "rating"]}).fit(DOCS)
    model.table, model.features_ = None, Features.of(stored)
    np.testing.assert_array_equal(model.predict(DOCS), model.labels_)


def test_the_widest_decimals():
    values = pa.array([Decimal("0.1"), Decimal(10**50)], pa.decimal256(60, 2))
    assert only_chunk(featured(pa.table({"x": values}), prepare=False)).X.tolist() == [
        [0.1],
        [1e50],
    ]


ODD_COLUMNS = [
    pa.array([(1, 2, 3), (0, 0, 0)], pa.month_day_nano_interval()),
    pa.array([1, 2], pa.time32("s")),
    pa.array([1, 2], pa.duration("ns")),
    pa.array([-(2**31), 2**31 - 1], pa.date32()),
    pa.array([0, 2**62], pa.timestamp("s", "UTC")).dictionary_encode(),
    pa.array(np.array([1, 2], "f2")),
    pa.array([b"\xff", b"a"]).dictionary_encode(),
    pa.array([b"a" * 16, b"b" * 16], pa.uuid()),
    pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    pa.array([[[1]], [[2]]]),
    pa.array([[1], [2]], pa.list_view(pa.int8())),
    pa.array([[], []], pa.list_(pa.float32())),
    pa.array([[np.inf], [None]]),
    pa.array([1e300, -np.inf]),
    pa.array([Decimal(1), None], pa.decimal256(70)),
    pa.array([True, None]),
    pa.nulls(2),
]


@pytest.mark.parametrize("kind", [None, "number", "date", "category"])
def test_a_column_of_any_type_is_used_or_refused(kind):
    fitted = KMeans(1).fit(pa.table({"x": [1, 2.5], "odd": ["a", "b"]}))
    for column in ODD_COLUMNS:
        table = pa.table({"x": [1, 2.5], "odd": column})
        settings = {"features": {"odd": {"type": kind}}, "missing_values": ["-9"]} if kind else {}
        with contextlib.suppress(InputError):
            source = featured(table, **settings)
            assert np.isfinite(only_chunk(source).X).all()
            assert kind is None or "odd" in [c.name for c in source.features.of_kind(kind)]
        with contextlib.suppress(InputError):
            fitted.predict(table)
