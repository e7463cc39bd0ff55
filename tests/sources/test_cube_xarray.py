"""xarray's objects as cubes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streamcluster import InputError
from streamcluster.private import is_loaded
from streamcluster.sources.cubes.cube import Wanted
from streamcluster.sources.cubes.from_xarray import xarray_cube
from tests.sources.test_arrays import read
from tests.sources.test_cube_zarr import CODES, DIMS, PER_PIXEL, SIGNED, pixels, rows_of, scene

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The data type")


def cube_of(X, **wanted):
    return xarray_cube(X, Wanted(**wanted))


@pytest.mark.parametrize(
    "options", [{}, {"chunks": None}, {"mask_and_scale": False}, {"decode_coords": "all"}], ids=str
)
def test_however_it_was_opened(tmp_path, options):
    data = scene()
    data.light.attrs["valid_range"] = [-100, 100]
    encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -9999, "chunks": (1, 4, 3)}
    data.to_zarr(tmp_path / "s", encoding={"light": encoding})
    opened = xr.open_zarr(tmp_path / "s", **options)
    expected = pixels(data.light.where(abs(data.light) <= 25).values)
    for X in (opened.light, opened):
        cube = cube_of(X)
        assert cube.original is X
        assert cube.form == type(X).__name__
        assert cube.variables["light"].attrs["grid_mapping"] == "albers"
        np.testing.assert_array_equal(rows_of(cube), expected)
    assert set(cube.coords) == {"band", "y", "y_edges", "albers", "time"}
    assert not is_loaded(opened.light)


def test_a_range_does_not_outlive_arithmetic():
    X = xr.DataArray(CODES * 1.0, dims=DIMS, attrs={"valid_range": [270.0, 310.0]})
    np.testing.assert_array_equal(rows_of(cube_of(X)), pixels(CODES))


def test_variables_keep_their_order_and_their_nodata():
    data = xr.Dataset({n: (DIMS[1:], v, {"nodata": 7}) for n, v in zip("cab", CODES, strict=True)})
    expected = pixels(np.where(CODES == 7, np.nan, CODES))
    np.testing.assert_array_equal(rows_of(cube_of(data)), expected)
    np.testing.assert_array_equal(rows_of(cube_of(data, variables=("b", "c"))), expected[:, [2, 0]])
    with pytest.raises(InputError, match="no variable 'd'"):
        cube_of(data, variables=("d",))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_coordinates_are_as_in_a_file(calendar):
    times = xr.date_range("2001-02-28", periods=3, freq="36h", calendar=calendar)
    coords = {"time": times, "lead": ("time", pd.to_timedelta([1, 2, 3], "h"))}
    X = xr.DataArray(CODES, coords, ("time", "y", "x"))
    X = X.assign_coords(kind=("y", pd.Categorical(list("abababab"))))
    X.time.encoding = {"units": "days since 2000-01-01", "dtype": "i4"}
    cube = cube_of(X)
    time = cube.coords["time"]
    decoded = xr.decode_cf(xr.Dataset({"time": (time.dims, time.load(), time.attrs)}))
    assert list(decoded.indexes["time"]) == list(times)
    assert cube.coords["lead"].load().tolist() == [1, 2, 3]
    assert cube.coords["kind"].load().tolist() == list("abababab")
    stacked = cube_of(X.drop_vars("kind").stack(place=("y", "x")), feature_dims=("time",))
    assert set(stacked.coords) == {"time", "lead", "y", "x"}


def test_matrices_and_tables_stay_so():
    matrix = xr.DataArray(CODES[0], dims=("row", "column"), name="a")
    for X in (matrix, matrix.to_dataset(), matrix.to_dataset("column"), matrix[0]):
        assert cube_of(X) is None
    assert cube_of(matrix.rename(row="lat", column="lon")) is not None


def test_quantised_embeddings():
    data = xr.Dataset({"e": (DIMS, CODES)}, attrs={"geoemb:quantization": SIGNED})
    expected = pixels(np.sign(CODES) * (CODES / 127.5) ** 2)
    masked = xr.decode_cf(data.assign(e=data.e.assign_attrs(_FillValue=-128)))
    for X in (data, masked, data.e.assign_attrs(data.attrs)):
        np.testing.assert_allclose(rows_of(cube_of(X)), expected, 1e-6)
    matrix = xr.Dataset({"e": (("row", "band"), pixels(CODES))}, attrs=data.attrs)
    np.testing.assert_allclose(read(matrix), expected, 1e-6)
    data = data.assign(scales=(DIMS[1:], CODES[0] / 2))
    data.attrs = {"geoemb:quantization": PER_PIXEL}
    np.testing.assert_array_equal(rows_of(cube_of(data)), pixels(CODES * (CODES[0] / 2)))
    with pytest.raises(InputError, match="without their scales"):
        cube_of(data.e.assign_attrs(data.attrs))
