import numpy as np
import pandas as pd
import pytest

from streamcluster import InputError
from streamcluster.engine.memory import Budget
from streamcluster.features.encoding import Features
from streamcluster.features.fitting import apply_features, fit_features
from streamcluster.sources.opening import open_source
from streamcluster.table_options import TableOptions


def featured(given, **settings):
    options = TableOptions.parse(settings, "table")
    return fit_features(open_source(given, table=options), options, Budget(None, None))


def only_chunk(source):
    (chunk,) = source.parts(0, {})
    return chunk


def shop(n=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"spend": rng.normal(50, 9, n), "plan": rng.choice(["a", "b"], n), "country": "uk"}
    )


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("mark", [None, "", "NA"])
def test_empty_rows_are_left_out_and_shape_nothing(tmp_path, numbered, mark):
    clean = shop()
    dirty = clean.set_axis(np.arange(60) + np.arange(60) // 20).reindex(range(63))
    if numbered:
        dirty["order_id"] = np.arange(63)
    if mark is not None:
        dirty.assign(key="k").to_csv(tmp_path / "t.csv", index=False, na_rep=mark)
    source = featured(dirty) if mark is None else featured(tmp_path / "t.csv", id="key")
    chunk, expected = only_chunk(source), featured(clean)
    assert np.flatnonzero(chunk.left_out).tolist() == [20, 41, 62]
    assert source.features.names() == expected.features.names()
    np.testing.assert_array_equal(chunk.X[chunk.left_out == 0], only_chunk(expected).X)
    assert not chunk.X[chunk.left_out > 0].any()
    assert only_chunk(expected).left_out is None


def test_skipping_gives_the_features_of_the_complete_rows():
    frame = shop().assign(note=None)
    frame.loc[3, "spend"] = frame.loc[5, "plan"] = None
    frame.loc[5, "spend"] = 1e6
    source = featured(frame, gaps="skip")
    chunk = only_chunk(source)
    assert chunk.left_out[[3, 5]].tolist() == [2, 2]
    expected = only_chunk(featured(frame.drop([3, 5]))).X
    np.testing.assert_array_equal(chunk.X[chunk.left_out == 0], expected)

    stored = Features.of(source.features.stored())
    for gaps, count in ((None, 2), ("fill", 0)):
        again = apply_features(open_source(frame), stored, TableOptions(gaps=gaps), Budget(1, None))
        left_out = only_chunk(again).left_out
        assert (0 if left_out is None else np.count_nonzero(left_out)) == count


def test_policies_on_numbers_that_are_used_as_they_are():
    frame = pd.DataFrame({"x": [1, 2, None, 9, None], "y": [1, 2, 3, 4, None]})
    with pytest.raises(InputError, match="row 2: column 'x' is NaN"):
        only_chunk(featured(frame, prepare=False))
    with pytest.raises(InputError, match="row 2: column 'x' has a gap"):
        only_chunk(featured(frame, gaps="error"))
    filled = only_chunk(featured(frame, prepare=False, gaps="fill"))
    assert filled.X[:, 0].tolist() == [1, 2, 2, 9, 0]
    assert filled.left_out.tolist() == [0, 0, 0, 0, 1]
    skipped = only_chunk(featured(frame, prepare=False, gaps="skip"))
    assert skipped.left_out.tolist() == [0, 0, 2, 0, 1]


def test_gaps_in_vectors():
    frame = pd.DataFrame({"v": [[1.0, 2], None, [np.nan, np.nan], [3, -9], [5, 6]]})
    chunk = only_chunk(featured(frame, missing_values=[-9]))
    assert chunk.left_out.tolist() == [0, 1, 1, 0, 0]
    assert chunk.X[3].tolist() == [3, 4]


@pytest.mark.parametrize("mark", ["-999.9", "-3.4028235e38"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_marks_match_at_the_columns_precision(mark, dtype):
    frame = pd.DataFrame({"x": [1, 2, float(mark), 3], "y": [1, 2, 3, 4]}, dtype=dtype)
    source = featured(frame, missing_values=[mark], prepare=False, gaps="fill")
    assert only_chunk(source).X[:, 0].tolist() == [1, 2, 2, 3]


def test_a_date_can_mark_gaps():
    days = pd.to_datetime(["2020-01-01", "1900-01-01", "2020-01-03", "2020-01-05"])
    source = featured(pd.DataFrame({"day": days}), missing_values=["1900-01-01"])
    assert only_chunk(source).left_out.tolist() == [0, 1, 0, 0]
