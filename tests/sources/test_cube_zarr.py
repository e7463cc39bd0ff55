"""Zarr arrays and groups as cubes."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from streamcluster import InputError
from streamcluster.sources.cubes.cube import Wanted
from streamcluster.sources.cubes.framing import framed
from streamcluster.sources.cubes.from_zarr import zarr_cube
from streamcluster.sources.cubes.source import CubeSource
from streamcluster.sources.packing import Packing
from streamcluster.sources.zarr_opening import open_zarr
from streamcluster.storage.location import Location
from tests.sources.test_arrays import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The data type")
DIMS = ("band", "y", "x")
CODES = np.random.default_rng(0).integers(-127, 128, (3, 8, 6)).astype("i1")
SIGNED = {"method": "signed_square", "quantized_dtype": "int8", "nodata": -128}
PER_PIXEL = {"method": "per_pixel_scale", "scale": {"type": "array", "array_name": "scales"}}


def cube_at(path, **wanted):
    return zarr_cube(open_zarr(Location.of(path)), Wanted(**wanted))


def rows_of(cube, **wanted):
    """With NaN for gaps."""
    source = CubeSource(framed(cube, Wanted(**wanted)), Wanted(**wanted), 1 << 20, None)
    if cube.format == "zarr":
        source = pickle.loads(pickle.dumps(source))
    parts = (part.X for i in range(len(source.bounds) - 1) for part in source.parts(i, {}))
    return np.concatenate(list(parts))


def pixels(values):
    return values.reshape(len(values), -1).T


def scene():
    values = CODES / 4
    values[:, :4, :3] = np.nan
    data = xr.Dataset(
        {
            "light": (DIMS, values, {"grid_mapping": "albers"}),
            "cloud_mask": (DIMS[1:], CODES[0] > 0),
            "area": (DIMS[1:], np.ones((8, 6)), {"flag_values": [1]}),
            "fwhm": ("band", [1.0, 2, 3]),
            "y_edges": (("y", "nv"), np.ones((8, 2))),
            "albers": ((), 0, {"crs_wkt": "some"}),
        },
        {"band": ["r", "g", "b"], "y": ("y", np.arange(8.0), {"bounds": "y_edges"})},
    )
    return data.assign_coords(time=np.datetime64("2020-01-02"))


@pytest.mark.parametrize(
    ("version", "layout"),
    [
        (2, {"chunks": (1, 4, 3)}),
        (3, {"chunks": (3, 4, 3)}),
        (3, {"chunks": (1, 4, 3), "shards": (3, 8, 3)}),
    ],
)
def test_a_group_and_an_array_in_it(tmp_path, web, version, layout):
    path, data = tmp_path / "s.zarr", scene()
    encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -9999, **layout}
    data.to_zarr(path, zarr_format=version, encoding={"light": encoding})
    zipped = shutil.make_archive(path, "zip", path)
    for where in (
        path,
        path / "light",
        f"http://{web}/s.zarr",
        f"http://{web}/s.zarr/light",
        zipped,
    ):
        cube = cube_at(where)
        assert list(cube.variables) == ["light"]
        assert set(cube.coords) == {"band", "y", "y_edges", "albers", "time"}
        assert cube.coords["band"].load().tolist() == ["r", "g", "b"]
        assert cube.coords["albers"].load() == 0
        np.testing.assert_array_equal(rows_of(cube), pixels(data.light.values))
    assert cube_at(path).ignored == ("area", "cloud_mask", "fwhm")
    assert "area" in cube_at(path / "light", weight="area").coords


def test_choosing_variables(tmp_path):
    group = zarr.create_group(tmp_path / "g")
    for name, values in zip(("B10", "B2", "B1"), CODES, strict=True):
        group.create_array(f"10m/{name}", data=values, dimension_names=DIMS[1:])
    np.testing.assert_array_equal(rows_of(cube_at(tmp_path / "g")), pixels(CODES[::-1]))
    assert list(cube_at(tmp_path / "g", variables=("B2", "B1")).variables) == ["B2", "B1"]
    with pytest.raises(InputError, match="Did you mean 'B10'"):
        cube_at(tmp_path / "g", variables=("b10",))
    with pytest.raises(InputError, match="twice"):
        cube_at(tmp_path / "g", variables=("B1", "B1"))
    with pytest.raises(InputError, match="one array"):
        cube_at(tmp_path / "g/10m/B1", variables=("B2",))
    group.create_array("20m/B5", data=CODES[0, ::2, ::2], dimension_names=DIMS[1:])
    with pytest.raises(InputError, match="10m, 20m"):
        cube_at(tmp_path / "g")
    assert list(cube_at(tmp_path / "g", variables=("20m/B5",)).variables) == ["B5"]


def test_matrices_stay_matrices(tmp_path):
    group = zarr.create_group(tmp_path / "g")
    group.create_array("a", data=CODES[0], dimension_names=("row", "column"))
    assert cube_at(tmp_path / "g") is cube_at(tmp_path / "g/a") is None
    assert cube_at(tmp_path / "g", feature_dims=("row",)) is not None


@pytest.mark.parametrize(
    ("dtype", "fill", "attrs", "marks"),
    [
        ("f4", np.nan, {}, ()),
        ("i2", -9999, {}, ()),
        ("f4", 1e20, {}, ()),
        ("i2", 500, {"nodata": 500}, ()),
        ("i2", 500, {}, (500,)),
    ],
)
def test_unwritten_chunks_are_gaps(tmp_path, dtype, fill, attrs, marks):
    options = {"chunks": (3, 4, 6), "dtype": dtype, "fill_value": fill, "attributes": attrs}
    zarr.create_array(tmp_path / "a", shape=CODES.shape, **options)[:, :4] = CODES[:, :4]
    rows = rows_of(cube_at(tmp_path / "a", marks=marks), feature_dims=(0,), marks=marks)
    np.testing.assert_array_equal(rows[:24], pixels(CODES)[:24])
    assert np.isnan(rows[24:]).all()


def test_lost_damaged_and_changed_chunks(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=CODES, chunks=(1, 4, 6), dimension_names=DIMS)
    values = cube_at(tmp_path / "a").variables["a"].values
    array[0, 0, 0] = 1
    with pytest.raises(InputError, match="changed"):
        values.verify()
    (tmp_path / "a/c/2/1/0").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"c/2/1/0 \(from index \[2, 4, 0\]\) is truncated"):
        rows_of(cube_at(tmp_path / "a"))
    (tmp_path / "a/c/2/1/0").unlink()
    with pytest.raises(InputError, match="missing_chunks"):
        cube_at(tmp_path / "a")
    assert not rows_of(cube_at(tmp_path / "a", allow_missing=True))[24:, 2].any()


def embeddings(path, scheme, codes=CODES, dims=DIMS):
    zone = zarr.create_group(path, attributes={"geoemb:quantization": scheme}).create_group("utm")
    zone.create_array("embeddings", data=codes, dimension_names=dims)
    return zone


@pytest.mark.parametrize(
    ("scheme", "decode"),
    [
        (SIGNED, lambda x: np.sign(x) * (x / 127.5) ** 2),
        ({"method": "signed_power", "power": 3}, lambda x: (x / 127.5) ** 3),
        (
            {"method": "linear", "scale": {"scale": 0.5, "offset": 1}, "nodata": -128},
            lambda x: x / 2 + 1,
        ),
    ],
)
def test_quantised_embeddings(tmp_path, scheme, decode):
    codes = CODES.copy()
    codes[:, 0, 0] = -128
    embeddings(tmp_path / "e", scheme, codes)
    embeddings(tmp_path / "m", scheme, pixels(CODES), ("row", "band"))
    expected = np.where(codes == -128, np.nan, decode(codes.astype(float)))
    for inner in ("", "utm", "utm/embeddings"):
        np.testing.assert_allclose(rows_of(cube_at(tmp_path / "e" / inner)), pixels(expected), 1e-6)
        np.testing.assert_allclose(read(tmp_path / "m" / inner), decode(pixels(CODES) * 1.0), 1e-6)


def test_a_scale_for_each_pixel(tmp_path):
    scales = np.linspace(1, 2, 48, dtype="f4").reshape(8, 6)
    zone = embeddings(tmp_path / "e", PER_PIXEL)
    with pytest.raises(InputError, match="without their scales"):
        cube_at(tmp_path / "e")
    matrix = embeddings(tmp_path / "m", PER_PIXEL, pixels(CODES), ("row", "band"))
    matrix.create_array("scales", data=scales.ravel(), dimension_names=("row",))
    np.testing.assert_array_equal(read(tmp_path / "m"), pixels(CODES * scales))
    expected = pixels(CODES * scales)
    scales[0, 1], expected[1] = np.inf, np.nan
    zone.create_array("scales", data=scales, dimension_names=DIMS[1:])
    for inner in ("", "utm/embeddings"):
        np.testing.assert_array_equal(rows_of(cube_at(tmp_path / "e" / inner)), expected)


@pytest.mark.parametrize("codes", [CODES, CODES[0]])
def test_an_unknown_scheme_is_refused(tmp_path, codes):
    embeddings(tmp_path / "e", {"method": "product"}, codes, None)
    with pytest.raises(InputError, match=r"cannot decode.*product"):
        read(tmp_path / "e")


def test_filled():
    assert Packing(nodata=(-128, 1e20)).filled(CODES, "f4") is CODES
    masked = np.ma.masked_array(np.array([1, 2, 3, 4, 50], "i2"), [1, 0, 0, 0, 0])
    packing = Packing(nodata=(2,), scale=2).limited({"valid_max": 9}, masked.dtype)
    np.testing.assert_array_equal(packing.filled(masked, "f4", (3,)), [np.nan] * 3 + [8, np.nan])
    np.testing.assert_array_equal(Packing().floats(masked), [np.nan, 2, 3, 4, 50])
    assert not Packing().limited({"valid_range": [185.1, 331.1]}, masked.dtype)  # unpacked units
