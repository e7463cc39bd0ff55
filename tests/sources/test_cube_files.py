"""NetCDF, HDF5, GeoTIFF and NumPy files as cubes, against the libraries that wrote them."""

import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import h5py
import hdf5plugin
import iris_sample_data
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_array_equal
from rasterio.transform import Affine

from streamcluster.errors import InputError
from streamcluster.sources.cubes.cube import Wanted
from streamcluster.sources.cubes.files import cube_at
from streamcluster.storage.location import Location
from tests.helpers import public

with warnings.catch_warnings(action="ignore"):  # of the NumPy that it was built with
    import netCDF4

CUBE = np.random.default_rng(0).integers(1, 200, (3, 40, 50)).astype("i2")
GRID = Affine(30, 0, 500_000.1, 0, -30, 4_100_000.7)
FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # rasterio's affine


def cube(path, **wanted):
    where = list(map(Location.of, path)) if isinstance(path, list) else Location.of(path)
    return cube_at(where, Wanted(**wanted))


def decoded(variable):
    return variable.packing.floats(variable.load())


def only(found):
    [variable] = found.variables.values()
    return variable


def check_boxes(variable, expected):
    """Any box, after a journey to a worker, from several threads."""
    values, rng = pickle.loads(pickle.dumps(variable.values)), np.random.default_rng(1)
    corners = [[sorted(rng.choice(n + 1, 2, False)) for n in expected.shape] for _ in range(8)]
    boxes = [tuple(slice(*ends) for ends in own) for own in corners]
    with ThreadPoolExecutor(4) as pool:
        for box, found in zip(boxes, pool.map(values.read, boxes), strict=True):
            assert found.dtype == values.dtype
            assert_array_equal(variable.packing.floats(found), expected[box])
    assert_array_equal(decoded(variable), expected)


def tiff(path, values=CUBE, mask=None, **options):
    later = {key: options.pop(key) for key in {"descriptions", "scales", "offsets"} & set(options)}
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    options = {"driver": "GTiff", "crs": "EPSG:32610", "transform": GRID} | shape | options
    with rasterio.open(path, "w", dtype=values.dtype, **options) as raster:
        raster.write(values)
        for key, value in later.items():
            setattr(raster, key, value)
        if mask is not None:
            raster.write_mask(mask)
    return path


def field(name="sst", lat=0.0):
    coords = {"time": [0, 1, 2], "lat": np.arange(40.0) + lat, "lon": np.arange(50.0)}
    return xr.DataArray(np.where(CUBE > 20, CUBE / 2, np.nan), coords, name=name).to_dataset()


def hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("a/b/cube", data=CUBE, **options)
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("limits", [(1 << 16, 1 << 24), (0, 1 << 24), (64, 500), (64, 30)])
def test_npy(tmp_path, monkeypatch, order, limits):
    monkeypatch.setattr("streamcluster.sources.cubes.raw._LOCAL_SKIP", limits[0])
    monkeypatch.setattr("streamcluster.sources.cubes.raw._MOST_BYTES", limits[1])
    np.save(tmp_path / "x.npy", CUBE.astype(">i2", order))
    check_boxes(only(cube(tmp_path / "x.npy")), CUBE)


def test_other_inputs_are_no_cubes(tmp_path):
    np.save(tmp_path / "x.npy", CUBE[0])
    (tmp_path / "t.csv").write_text("a\n1\n")
    for name in ("x.npy", "t.csv", "*.csv", "", "none", "none.zarr"):
        assert cube(tmp_path / name) is None


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_netcdf(tmp_path, form, unlimited):
    data = field().assign(wind=field().sst * 2).assign_coords(time=["a", "bc", "déf"])
    packed = {"sst": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 3, "_FillValue": -99}}
    data.to_netcdf(
        tmp_path / "x.nc", format=form, engine="netcdf4", encoding=packed, unlimited_dims=unlimited
    )
    found = cube(tmp_path / "x.nc")
    assert list(found.variables) == ["sst", "wind"]
    assert found.variables["sst"].values.dtype == "i2"
    for name, own in found.variables.items():
        assert own.dims == data[name].dims
        check_boxes(own, data[name].values)
    for name in data.coords:
        assert_array_equal(found.coords[name].load(), data[name])
    assert list(cube(tmp_path / "x.nc/wind").variables) == ["wind"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("has_times", [False, True])
def test_what_netcdf_never_wrote_is_a_gap(tmp_path, form, dtype, has_times):
    with netCDF4.Dataset(tmp_path / "x.nc", "w", format=form) as file:
        file.createDimension("time", None), file.createDimension("x", 3)
        file.createVariable("v", dtype, ("time", "x"))[:2, :2] = 7
        if has_times:
            file.createVariable("time", "f8", "time")[:] = range(4)
        expected = file["v"][:].astype(float).filled(np.nan)
    check_boxes(only(cube(tmp_path / "x.nc")), expected)


def test_netcdf_groups_inherit_coordinates(tmp_path):
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords=field().coords), "/a/b": field()})
    tree.to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    found = cube(tmp_path / "x.nc/a/b")
    check_boxes(only(found), field().sst.values)
    assert set(found.coords) == {"time", "lat", "lon"}
    for path in ("x.nc", "x.nc/a", "x.nc/c"):
        with pytest.raises(InputError, match="a/b/sst"):
            cube(tmp_path / path)


@pytest.mark.parametrize(
    "name", ["ostia_monthly", "A1B_north_america", "orca2_votemper", "rotated_pole"]
)
def test_real_fields(name):
    path = Path(iris_sample_data.path, f"{name}.nc")
    found = cube(path)
    with xr.open_dataset(path, decode_coords="all", decode_times=False) as data:
        for key, own in found.variables.items():
            assert own.dims == data[key].dims
            check_boxes(own, data[key].values)
        assert set(found.variables) == set(data.data_vars)
        for key, own in found.coords.items():
            assert own.dims == data[key].dims


def test_netcdf_files_as_variables(tmp_path):
    field().assign_coords(height=2).to_netcdf(tmp_path / "a.nc")
    field("wind").assign_coords(height=10).to_netcdf(tmp_path / "b.nc", engine="scipy")
    for path in (tmp_path, tmp_path / "*.nc", [tmp_path / "a.nc", tmp_path / "b.nc"]):
        assert list(cube(path).variables) == ["sst", "wind"]
    field("rain", lat=0.5).to_netcdf(tmp_path / "c.nc")
    with pytest.raises(InputError, match=r"a\.nc and .*c\.nc are on unlike grids: their lat"):
        cube(tmp_path)
    field().to_netcdf(tmp_path / "c.nc")
    with pytest.raises(InputError, match=r"both hold sst.* no coordinate puts them in order"):
        cube(tmp_path)


@pytest.mark.parametrize(("dim", "step"), [("time", 1), ("lat", -1), ("lon", 1)])
def test_netcdf_files_in_a_series(tmp_path, dim, step):
    whole = field().assign(wind=field().sst * 2).isel({dim: slice(None, None, step)})
    whole = whole.assign_coords(number=(dim, np.arange(whole.sizes[dim])))
    for name, cut, engine in (("sst", 1, "scipy"), ("wind", 2, "h5netcdf")):
        # The files' names are not in the order of their values.
        for letter, part in (("b", slice(cut)), ("a", slice(cut, None))):
            path = tmp_path / f"{name}_{letter}.nc"
            whole[name].isel({dim: part}).to_netcdf(path, engine=engine)
    found = cube(tmp_path)
    assert list(found.variables) == ["sst", "wind"]
    for key, own in (found.variables | found.coords).items():
        check_boxes(own, whole[key].values)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda part: part.assign_coords(time=[2, 3, 4]), "overlap in time"),
        (lambda part: part.assign_coords(lat=part.lat + 1), "differ in time and lat"),
        (lambda part: part.assign_coords(lat=part.lat * 2), "unlike grids: their lat"),
        (lambda part: part.isel(lon=slice(9)), "'lon': 9"),
        (lambda part: part.assign(sst=part.sst.assign_attrs(units="K")), "has the units"),
        (lambda part: part.assign(sst=part.sst.assign_attrs(scale_factor=2)), "another type, sc"),
        (lambda part: part.assign(wind=part.sst), "other variables differ"),
        (
            lambda part: part.assign_coords(time=part.time.assign_attrs(units="days since 2001")),
            "time has the units.*open_mfdataset",
        ),
    ],
)
def test_netcdf_files_that_are_no_series(tmp_path, change, reason):
    field().to_netcdf(tmp_path / "a.nc")
    change(field().assign_coords(time=[3, 4, 5])).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match=reason):
        cube(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": ">f4"}, {"chunks": (1, 16, 16), "compression": "gzip"}, {**hdf5plugin.Zstd()}],
)
def test_hdf5(tmp_path, options):
    hdf5(tmp_path / "x.h5", **options)
    for inner in ("a/b", "a/b/cube"):
        own = only(cube(tmp_path / "x.h5" / inner))
        assert own.dims == ("dim_0", "dim_1", "dim_2")
        check_boxes(own, CUBE)


def test_hdf5_scales_and_labels(tmp_path):
    with h5py.File(hdf5(tmp_path / "x.h5"), "a") as file:
        file["band"], array = ["r", "g", "b"], file["a/b/cube"]
        array.dims[0].attach_scale(file["band"])
        array.dims[1].label = "y"
        array.attrs["_FillValue"] = [5]
        found = cube(tmp_path / "x.h5/a/b/cube")
    assert only(found).dims == ("band", "y", "dim_2")
    assert list(found.coords["band"].load()) == ["r", "g", "b"]
    assert_array_equal(np.isnan(decoded(only(found))), CUBE == 5)


def test_hdf5_links(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        layout = h5py.VirtualLayout(CUBE.shape, "i2")
        layout[:] = h5py.VirtualSource("other.h5", "a/b/cube", CUBE.shape)
        file.create_virtual_dataset("virtual/v", layout)
        file["linked/v"] = h5py.ExternalLink("other.h5", "a/b/cube")
    for group, words in (("virtual", "is lost"), ("linked", "link to other.h5")):
        with pytest.raises(InputError, match=words):
            cube(tmp_path / "x.h5" / group)
    hdf5(tmp_path / "other.h5")
    for group in ("virtual", "linked"):
        check_boxes(only(cube(tmp_path / "x.h5" / group)), CUBE)


def test_unwritten_hdf5_chunks_are_no_data(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("v", CUBE.shape, "f4", chunks=(1, 40, 50))[:2] = CUBE[:2]
    with pytest.raises(InputError, match="never written"):
        cube(tmp_path / "x.h5")
    assert cube(tmp_path / "x.h5", marks=(0,))
    assert cube(tmp_path / "x.h5", allow_missing=True)


@pytest.mark.parametrize(
    ("options", "chunks"),
    [
        ({"blockysize": 4}, (3, 4, 50)),
        ({"tiled": True, "blockxsize": 16, "blockysize": 16, "interleave": "band"}, (1, 16, 16)),
        ({"driver": "COG", "interleave": "pixel"}, (3, 40, 50)),
        ({"transform": Affine(3, 1, 10, 1, -3, 20), "crs": "EPSG:4326"}, (3, 27, 50)),
    ],
)
def test_geotiff_as_in_rioxarray(tmp_path, options, chunks):
    found = cube(path := tiff(tmp_path / "x.tif", nodata=5, **options))
    own = only(found)
    assert (own.dims, own.values.chunks, own.values.dtype) == (("band", "y", "x"), chunks, "i2")
    with rioxarray.open_rasterio(path, masked=True) as data:
        check_boxes(own, data.values)
        assert set(found.coords) == set(data.coords)
        for name, coordinate in found.coords.items():
            assert_array_equal(coordinate.load(), data[name].values, strict=True)
            assert coordinate.attrs == data[name].attrs


@pytest.mark.parametrize("name", ["a b!c#d?.tif", "é[1].TIF"])
def test_odd_names(tmp_path, name):
    check_boxes(only(cube(tiff(tmp_path / "x.tif").rename(tmp_path / name))), CUBE)


def test_a_plain_tiff(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        tiff(tmp_path / "x.tif", crs=None, transform=None)
    check_boxes(only(cube(tmp_path / "x.tif")), CUBE)


def test_bands_have_names_scales_and_a_mask(tmp_path):
    mask, scales, names = CUBE[0] > 30, (1, 0.5, 2), ("red", "nir", "area")
    path = tiff(
        tmp_path / "x.tif",
        mask=mask,
        nodata=50,
        scales=scales,
        offsets=(1,) * 3,
        descriptions=names,
    )
    expected = np.where(mask & (CUBE != 50), CUBE * np.reshape(scales, (3, 1, 1)) + 1, np.nan)
    check_boxes(only(cube(path)), expected)
    assert tuple(cube(path).coords["band"].load()) == names
    check_boxes(only(cube(path, variables=("area", "red"))), expected[[2, 0]])
    weighted = cube(path, weight="area")
    check_boxes(only(weighted), expected[:2])
    check_boxes(weighted.coords["area"], expected[2])
    with pytest.raises(InputError, match="no band 'blue'"):
        cube(path, variables=("blue",))


def test_a_fourth_band_is_alpha_only_if_it_looks_so(tmp_path):
    shown = CUBE[0] > 120
    four = np.stack([*CUBE, shown * 255]).astype("u1")
    found = cube(tiff(tmp_path / "rgba.tif", four))
    check_boxes(only(found), np.where(shown, CUBE, np.nan))
    assert found.ignored == ("4",)
    check_boxes(only(cube(tmp_path / "rgba.tif", variables=("1", "4"))), four[[0, 3]])
    four[3] = CUBE[0]
    check_boxes(only(cube(tiff(tmp_path / "rgbn.tif", four))), four)


def test_files_as_bands(tmp_path):
    tiff(tmp_path / "b10.tif", CUBE[:2], nodata=5)
    tiff(tmp_path / "b2.tif", CUBE[2:].astype("f4"), nodata=6)
    (tmp_path / "b2.tif.aux.xml").write_text("<PAMDataset/>")
    found = cube(tmp_path)
    assert list(found.coords["band"].load()) == ["b2", "b10_1", "b10_2"]
    values = CUBE[[2, 0, 1]]
    check_boxes(only(found), np.where(values == [[[6]], [[5]], [[5]]], np.nan, values))


def test_the_oregon_layers():
    found = cube(folder := Path(public("rasters/oregon")))
    for name, values in zip(found.coords["band"].load(), decoded(only(found)), strict=True):
        with rasterio.open(folder / f"{name}.tif") as raster:
            assert_array_equal(values, raster.read(1, masked=True).astype(float).filled(np.nan))
    assert only(found).values.shape == (18, 128, 128)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"crs": "EPSG:32611"}, "EPSG:32610 and EPSG:32611"),
        ({"values": CUBE[:, 1:]}, "40 x 50 and 39 x 50"),
        ({"transform": Affine(30, 0, 500_015, 0, -30, GRID.f)}, "transforms"),
    ],
)
def test_unlike_scenes(tmp_path, options, words):
    with pytest.raises(InputError, match=f"a.tif and .*b.tif are on unlike grids.*{words}"):
        cube([tiff(tmp_path / "a.tif"), tiff(tmp_path / "b.tif", **options)])


@pytest.fixture
def paths(tmp_path):
    field().to_netcdf(tmp_path / "3.nc", engine="scipy")
    field().to_netcdf(tmp_path / "4.nc", encoding={"sst": {"zlib": True}})
    hdf5(tmp_path / "x.h5"), tiff(tmp_path / "x.tif"), np.save(tmp_path / "x.npy", CUBE)
    return {name.partition("/")[0]: name for name in ("3.nc", "4.nc", "x.h5/a/b", "x.tif", "x.npy")}


def test_remote_files(tmp_path, paths, web):
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), "/cubes", recursive=True)
    for path in paths.values():
        for root in (f"http://{web}", "memory://cubes"):
            check_boxes(only(cube(f"{root}/{path}")), decoded(only(cube(tmp_path / path))))
    memory.rm("/cubes", recursive=True)
    for path in paths.values():
        found = cube(f"http://{web}/{path}?sig=secret")
        assert only(found).load().shape == CUBE.shape
        assert "secret" not in found.name


def test_files_beside_a_tiff(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        tiff(tmp_path / "x.tiff", mask=CUBE[0] > 30, nodata=50, profile="BASELINE")
    assert len(list(tmp_path.iterdir())) == 3
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), "/beside", recursive=True)
    for found in (cube(tmp_path), cube("memory://beside/x.tiff")):
        check_boxes(only(found), np.where((CUBE[0] > 30) & (CUBE != 50), CUBE, np.nan))
        assert found.coords["x"].load()[0] == pytest.approx(GRID.c + 15)
    memory.rm("/beside", recursive=True)


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.99])
def test_truncated_files(tmp_path, paths, web, share, capfd):
    for name, path in paths.items():
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content[: int(len(content) * share)])
        for root in (tmp_path, f"http://{web}"):
            with pytest.raises(InputError, match=f"{name}.*(truncated|empty|not a NumPy)"):
                only(cube(f"{root}/{path}")).load()
    assert not capfd.readouterr().err


def test_changed_and_missing_files(tmp_path, paths):
    for name, path in paths.items():
        values = only(cube(tmp_path / path)).values
        values.verify()
        with (tmp_path / name).open("ab") as file:
            file.write(b"\0")
        with pytest.raises(InputError, match="changed"):
            values.verify()
        assert only(cube(tmp_path / path)).values.stamp() != values.stamp()
        (tmp_path / name).unlink()
        with pytest.raises(InputError, match="does not exist"):
            cube(tmp_path / path)


def test_missing_extras(tmp_path, paths, monkeypatch):
    for module, path, extra in (("h5py", "4.nc", "netcdf"), ("rasterio", "x.tif", "geotiff")):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(InputError, match=f"{path} needs the {extra} extra"):
            cube(tmp_path / path)
    with pytest.raises(InputError, match="files of one kind"):
        cube([tmp_path / "4.nc", tmp_path / "x.tif"])
