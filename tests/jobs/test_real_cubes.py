"""Real cubes take one command, and give maps that lie where they do."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import rioxarray
import xarray as xr
from tensorly.datasets import load_indian_pines

from streamcluster import KMeans
from tests.helpers import public


def pines(folder):
    steps = 20.0 * np.arange(145)
    coords = {"y": 4_480_000 - steps, "x": 500_000 + steps}
    values = load_indian_pines().tensor.astype("u2")
    cube = xr.DataArray(values, coords, ("y", "x", "band"), "radiance").rio.write_crs(32616)
    cube.to_zarr(folder / "pines.zarr", zarr_format=2)
    args = folder / "pines.zarr", "--standardize", "--pca", 10
    return cube, args, {"standardize": True, "pca": 10}


def oregon(folder):
    paths = sorted(public("rasters/oregon").glob("*.tif"))
    cube = xr.concat([rioxarray.open_rasterio(path, masked=True) for path in paths], "band")
    return cube.transpose(..., "band"), (*paths, "--standardize"), {"standardize": True}


def sea_surface(folder):
    path = Path(iris_sample_data.path, "ostia_monthly.nc")
    cube = xr.load_dataset(path, decode_coords="all").surface_temperature
    return cube.transpose(..., "time"), (path, "--feature-dims", "time"), {}


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")  # of the group, not its arrays
@pytest.mark.filterwarnings("ignore:Use `@` matmul")  # in rioxarray
@pytest.mark.parametrize("case", [pines, oregon, sea_surface])
def test_the_map_is_that_of_stacking_by_hand(case, cli, tmp_path):
    cube, args, options = case(tmp_path)
    cli("fit", *args, "-k", 6, "-o", tmp_path / "out")
    rows = cube.values.reshape(-1, cube.shape[-1])
    kept, expected = ~np.isnan(rows).any(axis=1), np.full(len(rows), -1)
    expected[kept] = KMeans(6, random_state=0, **options).fit(rows[kept]).labels_

    path = tmp_path / "out/latest/map.zarr"
    labels = xr.open_zarr(path, decode_coords="all", mask_and_scale=False).label
    np.testing.assert_array_equal(labels.values.ravel(), expected)
    assert (labels.dims, labels.rio.crs) == (cube.dims[:2], cube.rio.crs)
    for dim in labels.dims:
        np.testing.assert_array_equal(labels[dim], cube[dim])
    with rioxarray.open_rasterio(path, variable="label") as raster:
        np.testing.assert_array_equal(raster.label.values.ravel(), expected)
        assert raster.rio.crs.to_dict() == cube.rio.crs.to_dict()
        assert raster.rio.transform().almost_equals(cube.rio.transform())
