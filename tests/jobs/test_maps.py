"""A job on a cube writes `map.zarr`, which other tools open where the input was."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
import zarr
from sklearn.metrics import pairwise_distances_argmin_min

from streamcluster import run_job
from streamcluster.engine import resuming
from streamcluster.layouts import maps
from streamcluster.sources.cubes import source
from streamcluster.storage.arrays import SlabWriter
from streamcluster.storage.location import Location
from streamcluster.storage.maps import Chunks, create_array
from streamcluster.storage.slabs import Slabs
from tests.engine.test_long_passes import KILLED_JOB, searched
from tests.faults.test_others_files import bucket, endpoint  # noqa: F401
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # rioxarray on a newer affine
SPECTRA = np.array([[10, 20, 30], [60, 20, 10], [30, 70, 70], [90, 90, 20]], "f4")


def scene(shares=(0.4, 0.3, 0.2, 0.1), seed=0, shape=(60, 50)):
    rng = np.random.default_rng(seed)
    values = SPECTRA[rng.choice(4, shape, p=shares)] + rng.normal(size=(*shape, 3)).astype("f4")
    values[:7, :9] = np.nan
    y, x = 4_000_000.0 - 30 * np.arange(shape[0]), 500_000.0 + 30 * np.arange(shape[1])
    cube = xr.DataArray(values, {"y": y, "x": x, "band": ["r", "g", "b"]}, name="light")
    return cube.transpose("band", ...).rio.write_crs(32610)


def stored(cube, path, rows=10):
    cube = cube.assign_coords(band=cube.band.astype(object)).chunk(band=1, y=rows)
    cube.to_zarr(path, mode="w", consolidated=False)
    return str(path)


def job(given, out, **settings):
    return run_job({"input": given, "output": str(out), "n_clusters": 4, "seed": 0, **settings})


def map_of(summary, **options):
    return xr.open_zarr(Path(summary["path"], "map.zarr"), decode_coords="all", **options).load()


def labels_of(summary):
    return zarr.open_array(Path(summary["path"], "map.zarr/label"), mode="r")[:]


def files_of(summary):
    where = Location.of(summary["path"]) / "map.zarr"
    return {name: (where / name).read() for name in where.files()}


@pytest.mark.parametrize("form", ["xarray", "zarr", "netcdf", "geotiff"])
def test_the_map_lies_where_the_input_does(tmp_path, form):
    given = cube = scene()
    if form == "zarr":
        given = stored(cube, tmp_path / "in.zarr")
    elif form == "netcdf":
        cube.to_netcdf(given := tmp_path / "in.nc", engine="h5netcdf")
    elif form == "geotiff":
        cube.rio.write_nodata(np.nan).rio.to_raster(given := tmp_path / "in.tif")
    names = {0: "open water", 1: "open/water"}
    found = map_of(summary := job(given, tmp_path / "out", names=names))
    assert set(found) == {"label", "distance"}
    for own in found.values():
        assert (own.dims, own.rio.crs) == (("y", "x"), cube.rio.crs)
        assert own.rio.transform() == cube.rio.transform()
    xr.align(found, cube, join="exact")
    assert found.label.rio.encoded_nodata == -1
    assert found.label.flag_values == [0, 1, 2, 3]
    assert found.label.flag_meanings == "open_water open_water_1 segment_2 segment_3"

    X, labels = cube.values.reshape(3, -1).T.astype(float), labels_of(summary).ravel()
    valid, distances = ~np.isnan(X).any(axis=1), found.distance.values.ravel()
    assert (labels[~valid] == -1).all()
    assert np.isnan(distances[~valid]).all()
    means = [X[labels == segment].mean(axis=0) for segment in range(4)]
    nearest, expected = pairwise_distances_argmin_min(X[valid], means)
    np.testing.assert_array_equal(labels[valid], nearest)
    np.testing.assert_allclose(distances[valid], expected, atol=1e-3)
    assert np.bincount(nearest).tolist() == summary["sizes"]

    with rasterio.open(f'ZARR:"{summary["path"]}/map.zarr":/label') as raster:
        assert (raster.transform, raster.nodata) == (cube.rio.transform(), -1)
        assert raster.crs == cube.rio.crs
        np.testing.assert_array_equal(raster.read(1).ravel(), labels)


def test_times_bounds_and_other_coordinates_are_kept(tmp_path):
    times = pd.date_range("2020-01-01", periods=4)
    values = np.random.default_rng(0).normal(size=(4, 5, 6, 3))
    cube = xr.Dataset(
        {"v": (("time", "lat", "label", "band"), values)},
        {
            "time": times,
            "lat": ("lat", np.arange(5.0), {"bounds": "edges", "units": "degrees_north"}),
            "edges": (("lat", "side"), np.arange(5.0)[:, None] + [-0.5, 0.5]),
            "label": list("abcdef"),
            "height": (("lat", "label"), np.arange(30).reshape(5, 6)),
            "level": 850,
        },
    )
    found = map_of(job(cube, tmp_path))
    assert found.label.dims == ("time", "lat", "input_label")
    xr.testing.assert_equal(
        found.coords.to_dataset(), cube.coords.to_dataset().rename(label="input_label")
    )


def test_whole_fields_get_a_label_for_each_time(tmp_path):
    cube = scene().rename(band="time").assign_coords(time=pd.date_range("2020", periods=3))
    found = map_of(job(cube, tmp_path, feature_dims=["y", "x"], n_clusters=2))
    assert dict(found.sizes) == {"time": 3}
    xr.align(found, cube, join="exact")


@pytest.mark.parametrize("settings", [{}, {"standardize": True, "pca": 2}])
def test_classes_keep_their_numbers_in_later_and_scoring_runs(tmp_path, settings):
    def spectra(cube, summary):
        labels = labels_of(summary)
        return [cube.values[:, labels == segment].mean(axis=1) for segment in range(4)]

    first = scene()
    expected = spectra(first, job(first, tmp_path, names={3: "sand"}, **settings))
    later = scene((0.1, 0.2, 0.3, 0.4), seed=1, shape=(40, 70))
    for own in (settings, {"mode": "score"}):
        config = {"input": later.isel(band=[2, 0, 1]), "output": tmp_path, **own}
        summary = run_job(config if "mode" in own else config | {"n_clusters": 4})
        np.testing.assert_allclose(spectra(later, summary), expected, atol=0.5)
        found = map_of(summary)
        assert found.label.flag_meanings.split()[3] == "sand"
        assert found.rio.crs == later.rio.crs
        xr.align(found, later, join="exact")


def test_two_workers_give_the_same_map(tmp_path, on_cluster, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(maps, "CHUNK_POSITIONS", 450)
    given, settings = stored(scene(), tmp_path / "in.zarr", 7), {"standardize": True, "pca": 2}
    expected = map_of(job(given, tmp_path / "here", **settings))
    with on_cluster() as client, dask.config.set(scheduler=client):
        summary = job(given, tmp_path / "there", **settings)
    xr.testing.assert_identical(map_of(summary), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_job_labels_only_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "ROUND_SECONDS", 0)
    monkeypatch.setattr(resuming, "_WORK_TO_SAVING", 0)
    monkeypatch.setattr(source, "CHUNK_BYTES", 24_000)
    monkeypatch.setattr(maps, "CHUNK_POSITIONS", 1500)
    given = stored(scene(shape=(220, 100)), tmp_path / "in.zarr", 20)
    config = {"input": given, "n_clusters": 4, "seed": 0, "memory_limit": "100kB"}
    expected = run_job(config | {"output": str(tmp_path / "whole")})
    config["output"] = str(tmp_path / "out")
    code = f"import {source.__name__} as source, {maps.__name__} as maps\n"
    code += f"source.CHUNK_BYTES, maps.CHUNK_POSITIONS = 24_000, 1500{KILLED_JOB}"
    child = subprocess.run([sys.executable, "-c", code, json.dumps(config)], cwd=ROOT)
    assert child.returncode == -signal.SIGKILL
    sizes = searched(monkeypatch)
    assert files_of(run_job(config)) == files_of(expected)
    assert 0 < sum(sizes) <= 12_000


@pytest.mark.parametrize("lost", ["label/0.0", "x/0", "distance/.zarray", ".zmetadata"])
def test_a_map_is_written_again_only_if_part_is_lost(tmp_path, lost):
    given = stored(scene(), tmp_path / "in.zarr")
    first = job(given, tmp_path / "out")
    assert job(given, tmp_path / "out")["skipped"]
    expected = labels_of(first)
    Path(first["path"], "map.zarr", lost).unlink()
    again = job(given, tmp_path / "out")
    assert not again["skipped"]
    np.testing.assert_array_equal(labels_of(again), expected)


def test_old_maps_go_but_what_people_added_stays(tmp_path):
    plain, edited = (Path(job(scene(seed=seed), tmp_path)["path"]) for seed in (0, 1))
    xr.Dataset({"mine": ("z", [1, 2])}).to_zarr(edited / "map.zarr", mode="a", zarr_format=2)
    (edited / "map.zarr/label/notes.txt").write_text("mine")
    job(scene(seed=2), tmp_path, keep_runs=1)
    assert not plain.exists()
    left = {name.removeprefix("map.zarr/") for name in Location.of(edited).files()}
    assert left == {"label/notes.txt", "mine/.zarray", "mine/.zattrs", "mine/0"}


@pytest.mark.parametrize("seed", range(20))
def test_any_stretches_of_rows_fill_any_chunks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 6, rng.integers(1, 4)).tolist())
    values, where = np.arange(np.prod(shape), dtype="i4"), Location.of(tmp_path)
    slabs = Slabs.within(shape, int(rng.integers(1, len(values))))
    sizes = dict(zip("abc", shape, strict=False))
    create_array(where, sizes, slabs.chunks, values.dtype, -1, {})
    writer = SlabWriter(where, chunks := Chunks(where, slabs, values.dtype), slabs)
    parts = np.split(values, np.unique(rng.integers(1, len(values), 6)))
    ends = [writer.write(int(part[0]), part) for part in parts]
    while len(ends) > 1:
        at = rng.integers(len(ends) - 1)
        ends[at : at + 2] = [writer.merge(*ends[at : at + 2])]
    assert ends == [[]]
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[:].ravel(), values)
    chunks.renumber(values[::-1])
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[:].ravel(), values[::-1])


def test_a_map_on_s3(tmp_path, bucket):  # noqa: F811
    summary = job(scene(), bucket("maps"))
    assert files_of(summary) == files_of(job(scene(), tmp_path))
