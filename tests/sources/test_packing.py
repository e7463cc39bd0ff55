"""Stored numbers mean what xarray takes them to mean."""

import warnings

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

from streamcluster import InputError, KMeans
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import open_source

STORED = np.array([[0, 1, 7, 100, 127, 128, 200, 241, 255]]).T
DIMS = ("row", "band")


def column(X, marks=()):
    """With NaN where a row is left out."""
    source = open_source(X, missing_chunks="fill")
    source.set_gaps(Gaps(marks=marks))
    blocks = dict(zip(source.needs(0), dask.get(source.graph(), source.needs(0)), strict=True))
    (chunk,) = source.parts(0, blocks)
    return chunk.spread(chunk.kept().X[:, 0])


def forms(tmp_path, stored, attrs):
    zarr.create_array(tmp_path / "x", data=stored, attributes=attrs)
    array = xr.DataArray(stored, dims=DIMS, attrs=attrs)
    return tmp_path / "x", array, array.chunk()


@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("u1", {"_Unsigned": "false"}),
        ("u1", {"_Unsigned": "false", "_FillValue": -1}),
        ("i1", {"_Unsigned": "false"}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.5}),
        ("i1", {"_Unsigned": "true", "missing_value": 200}),
        (">i2", {"_Unsigned": "true", "missing_value": 7}),
        ("f4", {"_Unsigned": "true"}),
        ("u1", {"missing_value": -9999}),
        ("i2", {"missing_value": 7.5}),
        ("i2", {"missing_value": 1e20}),
        ("i2", {"missing_value": [1, 7], "_FillValue": 0}),
        ("i2", {"scale_factor": [0.25], "add_offset": [3.0]}),
        ("f4", {"_FillValue": "NaN"}),
        ("f8", {"missing_value": "none", "add_offset": 2.0}),
    ],
    ids=str,
)
def test_as_xarray_decodes(tmp_path, dtype, attrs):
    stored = STORED.astype(dtype)
    with warnings.catch_warnings(action="ignore"):
        expected = xr.decode_cf(xr.Dataset({"x": (DIMS, stored, attrs)})).x.values[:, 0]
    for X in forms(tmp_path, stored, attrs):
        np.testing.assert_array_equal(column(X), expected)


@pytest.mark.parametrize("attrs", [{"nodata": 7}, {"nodatavals": [7, 7]}, {"_FillValue": "7"}])
def test_other_spellings_of_nodata(tmp_path, attrs):
    for X in forms(tmp_path, STORED, attrs):
        np.testing.assert_array_equal(column(X), np.where(STORED == 7, np.nan, STORED)[:, 0])


def test_missing_values_match_stored_and_decoded_numbers(tmp_path):
    path, array, lazy = forms(tmp_path, STORED.astype("i2"), {"scale_factor": 0.5})
    decoded = xr.decode_cf(array.to_dataset(name="x")).x
    expected = np.where(np.isin(STORED, [241, 7]), np.nan, STORED / 2)[:, 0]
    for X in (path, array, lazy, decoded):
        np.testing.assert_array_equal(column(X, (241, 3.5)), expected)


def test_a_scale_that_is_no_number(tmp_path):
    for X in forms(tmp_path, STORED, {"scale_factor": [1, 2]}):
        with pytest.raises(InputError, match="scale_factor"):
            column(X)


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(("fill", "attrs"), [(np.nan, {}), (-9999, {"nodata": -9999})])
def test_unwritten_chunks_of_nodata_are_left_out(tmp_path, fill, attrs):
    array = zarr.create_array(
        tmp_path / "x", shape=(6, 2), chunks=(2, 2), dtype="f4", fill_value=fill, attributes=attrs
    )
    array[2:] = [[1, 1], [3, 3], [11, 11], [13, 13]]
    model = KMeans(2, missing_chunks="fill").fit(array)
    assert sorted(model.cluster_centers_[:, 0]) == [2, 12]
    assert (np.asarray(model.labels_) == -1).tolist() == [True] * 2 + [False] * 4


def test_nodata_in_the_columns_of_a_dataset():
    values = np.arange(40.0) % 8 + 0.5
    marked = np.where(values == 3.5, -9999, values)
    data = xr.Dataset({"a": ("row", marked, {"_FillValue": -9999}), "b": ("row", values)})
    expected = KMeans(2, random_state=0).fit(xr.decode_cf(data)).cluster_centers_
    for X in (data, data.chunk()):
        np.testing.assert_allclose(KMeans(2, random_state=0).fit(X).cluster_centers_, expected)
