"""From a cube to a run, by command and by config."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from streamcluster import InputError, KMeans, load_model, run_job

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr format 3|Zarr V3):Warning")
BANDS = ["blue", "green", "red", "nir", "swir"]
SPECTRA = np.random.default_rng(0).uniform(500, 4000, (3, 5))


def scene(seed=0, shares=(0.5, 0.3, 0.2), shape=(30, 40)):
    """With the class of each pixel, which is -1 under a cloud."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, shape, p=shares)
    values = (SPECTRA[kinds] + rng.normal(0, 60, (*shape, 5))).astype("f4")
    values[:4, :9], kinds[:4, :9] = np.nan, -1
    coords = {"lat": np.linspace(80, 0, shape[0]), "lon": np.arange(shape[1]), "band": BANDS}
    return xr.DataArray(values, coords, name="light").transpose("band", ...), kinds


def stored(cube, path):
    cube.chunk(lat=16).to_zarr(path, mode="w", zarr_format=2)
    return str(path)


def map_of(run):
    group = xr.open_zarr(Path(run["path"], "map.zarr"), mask_and_scale=False)
    return next(
        own.values for own in group.data_vars.values() if own.dtype.kind == "i" and own.ndim
    )


def numbers_of(run, kinds):
    return [np.unique(map_of(run)[kinds == kind]).item() for kind in range(-1, 3)]


@pytest.fixture
def fit(cli, tmp_path):
    def run(*args):
        return json.loads(cli("fit", *args, "-o", tmp_path / "out", "--json").stdout)

    return run


def test_a_scene_in_four_passes(fit, tmp_path):
    cube = scene(shape=(300, 400))[0]
    cube.loc["green"] = np.nan
    args = stored(cube, tmp_path / "s.zarr"), "-k", 3, "--standardize", "--pca", 2
    run = fit(*args, "--feature-dims", "band", "--memory-limit", "1MB")
    assert run["n_passes"] <= 4
    assert (run["feature_dims"], run["dropped_features"]) == (["band"], ["green"])
    rows = cube.drop_sel(band="green").stack(pixel=("lat", "lon")).T.to_pandas()
    labels = KMeans(3, standardize=True, pca=2, random_state=0).fit(rows.to_numpy()).labels_
    np.testing.assert_array_equal(map_of(run).ravel(), labels)
    profile = pd.read_csv(Path(run["path"], "profile.csv"))[[f"{band}_mean" for band in rows]]
    np.testing.assert_allclose(profile, rows.astype("f8").groupby(labels).mean()[1:], 1e-9)
    assert fit(*args, "--feature-dims", "band")["skipped"]


@pytest.mark.parametrize("options", [(), ("--standardize", "--pca", 2)])
def test_classes_keep_their_numbers_when_bands_move_or_go(fit, options, tmp_path):
    (cube, kinds), (later, later_kinds) = scene(), scene(1, (0.1, 0.3, 0.6))
    before = fit(stored(cube, tmp_path / "s.zarr"), "-k", 3, *options)
    later = later.isel(band=slice(None, None, -1))
    later.loc["red"] = np.nan
    after = fit(stored(later, tmp_path / "s.zarr"), "-k", 3, *options)
    assert numbers_of(after, later_kinds) == numbers_of(before, kinds) == [-1, 0, 1, 2]
    assert (after["start"], after["retired"]) == ("carried", [])
    assert not any(segment["drifted"] for segment in after["segments"])


def test_a_large_scene_takes_few_passes_the_next_night_too(tmp_path):
    path, maps = tmp_path / "s.npy", []
    settings = {"input": path, "n_clusters": 3, "feature_dims": 0, "standardize": True, "pca": 2}
    for seed, shares in enumerate([(0.5, 0.3, 0.2), (0.1, 0.3, 0.6)]):
        cube, kinds = scene(seed, shares, (500, 600))
        np.save(path, cube.values.copy())
        for limit in ("1MB", "1GB"):
            run = run_job({**settings, "output": tmp_path / limit, "memory_limit": limit})
            assert run["n_passes"] <= 4 + seed
            np.testing.assert_array_equal(map_of(run), kinds)
            maps.append(load_model(run["path"]))
    assert run["start"] == "carried"
    np.testing.assert_array_equal(maps[-1].cluster_centers_, maps[-2].cluster_centers_)
    np.testing.assert_array_equal(maps[-1].cluster_sizes_, np.bincount(kinds[kinds >= 0]))
    assert maps[-1].inertia_ == pytest.approx(-maps[-1].score(path))


def test_scoring(cli, fit, tmp_path):
    run = fit(stored(scene()[0], tmp_path / "s.zarr"), "-k", "auto", "--pca", 2)
    later, kinds = scene(1, (0.1, 0.3, 0.6), (20, 25))
    path = stored(later.sel(band=BANDS[::-1]).transpose(..., "band"), tmp_path / "t.zarr")
    args = "predict", run["path"], path, "-o", tmp_path / "scored", "--json"
    assert numbers_of(json.loads(cli(*args).stdout), kinds) == [-1, 0, 1, 2]
    assert json.loads(cli(*args).stdout)["skipped"]
    cli(*args, "--feature-dims", "band")
    assert "cannot change feature_dims" in cli(*args, "--feature-dims", "lat", code=2).output


@pytest.mark.parametrize("algorithm", ["kmeans", "minibatch"])
@pytest.mark.parametrize("weight", ["area", "cos(lat)"])
def test_variables_and_weights_in_a_config(algorithm, weight, tmp_path):
    layers = scene()[0].to_dataset("band")
    layers["area"] = area = np.cos(np.deg2rad(layers.lat)) * xr.ones_like(layers.lon)
    config = tmp_path / "job.yaml"
    config.write_text(
        f"input: {stored(layers, tmp_path / 's.zarr')}\noutput: {tmp_path / 'out'}\n"
        f"n_clusters: 3\nvariables: [red, nir]\nstandardize: true\nweight: {weight}\n"
        f"algorithm: {algorithm}\nmemory_limit: 1kB"
    )
    run = run_job(config)
    rows = np.c_[layers.red.values.ravel(), layers.nir.values.ravel()]
    expected = KMeans(3, standardize=True).fit(rows, sample_weight=area.values.ravel())
    assert run["inertia"] == pytest.approx(expected.inertia_, 1e-2)
    np.testing.assert_allclose(load_model(run["path"]).scale_, expected.scale_)
    assert (run["weight"], run["n_features"]) == (weight, 2)
    assert run_job(config)["skipped"]
    stored(layers.assign(area=area + 1).assign_coords(lat=layers.lat / 2), tmp_path / "s.zarr")
    assert not run_job(config)["skipped"]


def test_regimes_of_whole_fields(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, 90, p=(0.5, 0.3, 0.2))
    values = rng.normal(size=(3, 60, 90))[kinds] + rng.normal(0, 0.5, (90, 60, 90))
    values[:, :5] = np.nan
    coords = {"time": np.arange(90), "lat": np.linspace(0, 80, 60), "lon": np.arange(90)}
    field = xr.DataArray(values, coords, name="sst")
    settings = {"output": tmp_path, "feature_dims": ["lat", "lon"], "weight": "cos(lat)", "pca": 4}
    run = run_job({"input": field, "n_clusters": 3, **settings})
    np.testing.assert_array_equal(map_of(run), kinds)
    assert (run["n_dropped_features"], len(run["dropped_features"])) == (450, 100)
    profile = pd.read_csv(Path(run["path"], "profile.csv"))
    _, lat, _, lon = profile.columns[5].removesuffix("_mean").split()
    cell = field.sel(lat=float(lat), lon=float(lon), method="nearest").to_series()
    np.testing.assert_allclose(profile.iloc[:, 5], cell.groupby(kinds).mean())

    upside_down = field.isel(lat=slice(None, None, -1))
    for mode in ("score", "retrain"):
        run = run_job({"input": upside_down, "mode": mode, "n_clusters": 3, **settings})
        np.testing.assert_array_equal(map_of(run), kinds)
        assert max(segment["drift"] for segment in run["segments"]) < 0.01
    with pytest.raises(InputError, match="cannot change weight"):
        run_job({"input": field, "mode": "score", **settings, "weight": "lat"})


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_several_files_as_bands(fit, tmp_path):
    pytest.importorskip("rioxarray")
    cube, kinds = scene()
    paths = [tmp_path / f"{band}.tif" for band in BANDS]
    for band, path in zip(BANDS, paths, strict=True):
        cube.sel(band=band, drop=True).rename(lat="y", lon="x").rio.to_raster(path)
    run = fit(*paths, "-k", 3)
    assert numbers_of(run, kinds) == [-1, 0, 1, 2]
    assert "swir_mean" in pd.read_csv(Path(run["path"], "profile.csv"))
    assert fit(*paths, "-k", 3)["skipped"]


def test_ingest_and_choose_k(cli, tmp_path):
    cube = scene()[0]
    path = stored(cube.rename(band="wave"), tmp_path / "s.zarr")
    cli("ingest", path, tmp_path / "rows.zarr", "--feature-dims", "wave")
    rows = zarr.open_array(tmp_path / "rows.zarr")
    np.testing.assert_array_equal(rows[:], cube.values.reshape(5, -1).T)
    assert rows.attrs["columns"] == BANDS
    found = cli("choose-k", path, "--feature-dims", "wave", "--weight", "cos(lat)", "--json")
    assert json.loads(found.stdout)["best_k"] == 3
    assert "wave" in cli("fit", path, "-k", 3, "-o", tmp_path / "out", code=2).output
