"""A cube gives what its rows would, stacked by hand."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import streamcluster as sc
from streamcluster.errors import InputError


def scene(shape=(30, 40), bands=4, k=3, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(k, size=shape)
    values = 10 * rng.normal(size=(k, bands))[classes] + rng.normal(size=(*shape, bands))
    coords = {"band": [f"B{i}" for i in range(bands)], "y": np.arange(shape[0]) * -30.0}
    return xr.DataArray(np.moveaxis(values, -1, 0), coords, ("band", "y", "x"))


def by_hand(values, feature_axes, estimator, weights=None):
    rows = [axis for axis in range(values.ndim) if axis not in feature_axes]
    shape = [values.shape[axis] for axis in rows]
    X = values.transpose(*rows, *feature_axes).reshape(np.prod(shape), -1)
    X = X[:, ~np.isnan(X).all(axis=0)]
    kept, labels = ~np.isnan(X).any(axis=1), np.full(len(X), -1)
    weights = None if weights is None else np.broadcast_to(weights, shape).ravel()[kept]
    labels[kept] = estimator.fit(X[kept], sample_weight=weights).labels_
    return labels.reshape(shape)


def random_cube(rng):
    ndim = rng.integers(3, 5)
    shape = rng.integers(3, 9, ndim)
    features = rng.permutation(ndim)[: rng.integers(1, ndim - 1)].tolist()
    values = rng.normal(size=shape) * rng.uniform(1, 5, shape[-1])
    per_row = [1 if axis in features else n for axis, n in enumerate(shape)]
    per_feature = [n if axis in features else 1 for axis, n in enumerate(shape)]
    never = rng.random(per_feature) < rng.choice([0, 0.3])
    never.flat[:2] = False
    mask = (rng.random(per_row) < rng.choice([0, 0.2])) | never
    mask.flat[rng.integers(mask.size, size=rng.choice([0, 2]))] = True
    return np.where(mask, np.nan, values), features


def in_zarr(values, chunks, path, shards=None):
    stored = zarr.create_array(path, shape=values.shape, chunks=chunks, shards=shards, dtype="f8")
    stored[:] = values
    return path


FORMS = {
    "numpy": lambda values, chunks, path: values,
    "masked": lambda values, chunks, path: np.ma.array(
        np.nan_to_num(values), mask=np.isnan(values)
    ),
    "dask": lambda values, chunks, path: da.from_array(values, chunks),
    "xarray": lambda values, chunks, path: xr.DataArray(da.from_array(values, chunks)),
    "zarr": in_zarr,
    "shards": lambda values, chunks, path: in_zarr(values, chunks, path, [2 * n for n in chunks]),
}


@pytest.mark.parametrize("seed", range(36))
def test_any_shape_order_chunking_and_mask_gives_the_flat_labels(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    values, features = random_cube(rng)
    chunks = tuple(int(rng.integers(2, n + 1)) for n in values.shape)
    X = [*FORMS.values()][seed % len(FORMS)](values, chunks, tmp_path / "cube.zarr")
    if rng.random() < 0.7:  # as if the cube were large: many slabs, held or staged
        monkeypatch.setattr("streamcluster.sources.cubes.source.CHUNK_BYTES", 200)
        monkeypatch.setattr("streamcluster.sources.cubes.source._LEAST_ROWS", 2)
        monkeypatch.setattr("streamcluster.sources.cubes.sections.STAGED_BYTES", 2000)
        monkeypatch.setattr(
            "streamcluster.engine.memory.Budget.band_bytes", rng.choice([99, 10**9])
        )
    options = [{}, {"standardize": True}, {"standardize": True, "pca": 2}][rng.integers(3)]
    limit = [None, 100][rng.integers(2)]
    model = sc.KMeans(3, random_state=0, feature_dims=features, memory_limit=limit, **options).fit(
        X
    )
    expected = by_hand(values, features, sc.KMeans(3, random_state=0, **options))
    np.testing.assert_array_equal(model.labels_, expected)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert model.n_left_out_ == (expected < 0).sum()


def test_a_map_is_lazy_and_a_saved_model_takes_any_order(tmp_path):
    cube = scene()
    cube[:, :4, :7] = np.nan
    options = {"n_clusters": 3, "random_state": 0, "standardize": True, "pca": 3}
    model = sc.KMeans(**options).fit(cube.chunk(band=1, y=16))
    assert model.labels_.dims == ("y", "x")
    assert model.labels_.chunks
    xr.testing.assert_equal(model.labels_.y, cube.y)
    np.testing.assert_array_equal(model.labels_, by_hand(cube.values, [0], sc.KMeans(**options)))
    model.save(tmp_path / "model.npz")
    shuffled = cube.isel(band=[2, 0, 3, 1]).transpose("y", "band", "x")
    xr.testing.assert_equal(sc.load_model(tmp_path / "model.npz").predict(shuffled), model.labels_)


def test_centres_come_back_in_the_inputs_units_and_form():
    cube = scene()
    model = sc.KMeans(3, random_state=0, standardize=True, pca=4).fit(cube)
    means = cube.groupby(model.labels_).mean().transpose("label", "band")
    np.testing.assert_allclose(model.original_centers_, means, atol=1e-6)
    assert model.original_centers_.dims == ("cluster", "band")
    assert model.transform(cube).dims == ("y", "x", "cluster")
    layers = sc.KMeans(3, random_state=0, standardize=True).fit(cube.to_dataset("band"))
    np.testing.assert_allclose(layers.original_centers_["B2"], means.sel(band="B2"), atol=1e-6)
    frame = pd.DataFrame(cube.values.reshape(4, -1).T, columns=list("abcd"))
    table = sc.KMeans(3, random_state=0, standardize=True).fit(frame)
    np.testing.assert_allclose(table.original_centers_[list("abcd")], means, atol=1e-6)


def test_given_centres_are_in_the_inputs_units():
    cube = scene()
    first = sc.KMeans(3, random_state=0, standardize=True).fit(cube)
    again = sc.KMeans(3, init=first.original_centers_[::-1], standardize=True).fit(cube)
    np.testing.assert_array_equal(again.labels_, 2 - first.labels_)


def field():
    values = scene((60, 1), bands=48).values.reshape(6, 8, 60).transpose(2, 0, 1).copy()
    values[:, :2, :3] = np.nan
    return xr.DataArray(values, {"lat": np.linspace(0, 80, 6)}, ("time", "lat", "lon"))


def test_regimes_drop_land_and_weigh_cells_by_name():
    cube = field()
    area = np.cos(np.deg2rad(cube.lat))
    model = sc.KMeans(3, random_state=0, feature_dims=["lat", "lon"]).fit(cube, sample_weight=area)
    flat = sc.KMeans(3, random_state=0)
    np.testing.assert_array_equal(model.labels_, by_hand((cube * area**0.5).values, [1, 2], flat))
    assert model.inertia_ == pytest.approx(flat.inertia_)
    means = cube.groupby(model.labels_).mean()
    np.testing.assert_allclose(model.original_centers_, means, atol=1e-6)


def test_places_are_weighed_by_name():
    cube = field()
    area = np.cos(np.deg2rad(cube.lat))
    model = sc.KMeans(3, random_state=0, feature_dims="time", standardize=True)
    flat = sc.KMeans(3, random_state=0, standardize=True)
    expected = by_hand(cube.values, [0], flat, area.values[:, None])
    np.testing.assert_array_equal(model.fit(cube, sample_weight=area).labels_, expected)
    assert model.inertia_ == pytest.approx(flat.inertia_)
    with pytest.raises(InputError, match="different coordinates along lat"):
        model.fit(cube, sample_weight=area[::-1])


def test_other_functions_take_cubes():
    cube = scene()
    cube[:, 0] = np.nan
    choice = sc.choose_k(cube, range(2, 6), 0, standardize=True)
    assert choice.best_k == 3
    labels = choice.model.labels_
    samples = sc.silhouette_samples(cube, labels.T)
    assert samples.dims == ("y", "x")
    assert float(samples.mean()) == pytest.approx(sc.silhouette_score(cube, labels))
    tree = sc.AgglomerativeClustering(3).fit(cube)
    assert set(np.unique(tree.cut(2))) == {-1, 0, 1}
    assert sc.SpectralEmbedding(2).fit_transform(cube).dims == ("y", "x", "component")


def test_a_streamed_cube_takes_four_passes(tmp_path):
    values = scene((400, 500)).values
    values[:, :50] = np.nan
    path = in_zarr(values, (1, 100, 100), tmp_path / "cube.zarr")
    options = {"feature_dims": 0, "standardize": True, "pca": 3}
    assert sc.KMeans(3, memory_limit="1MB", **options).fit(path).n_passes_ <= 4
    assert sc.KMeans(3, **options).fit(path).n_passes_ == 1


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (scene(), {"feature_dims": "bands"}, "no dimension 'bands'.*Did you mean"),
        (field(), {}, "time .places by.*lat,lon .whole fields"),
        (scene() * np.nan, {}, "no row to cluster"),
        (xr.Dataset({"a": scene()[0], "b": (("v", "u"), np.eye(3))}), {}, "unlike grids"),
        (field(), {"feature_dims": "time", "gaps": "error"}, "at lat 0, lon 0, feature time 0"),
        (pd.DataFrame(np.eye(3)), {"feature_dims": "band"}, "feature_dims does not apply"),
    ],
)
def test_one_clear_message(X, options, message):
    with pytest.raises(InputError, match=message):
        sc.KMeans(2, **options).fit(X)


def test_other_bands_are_refused_by_name():
    model = sc.KMeans(3).fit(scene())
    with pytest.raises(InputError, match=r"Missing: B3\. Unknown: nir"):
        model.predict(scene().assign_coords(band=["B0", "B1", "B2", "nir"]))


@pytest.mark.parametrize("gaps", ["skip", "fill"])
def test_a_frames_columns_match_the_bands_by_name(gaps):
    cube = scene()
    cube[1, 0, :9] = np.nan
    frame = cube.to_dataset("band").to_dataframe(["y", "x"])[["B2", "B0", "B3", "B1"]]
    for X in (cube, cube.to_dataset("band"), cube.stack(pixel=("y", "x")).T):
        model = sc.KMeans(3, random_state=0, gaps=gaps).fit(X)
        np.testing.assert_allclose(
            model.transform(frame), np.asarray(model.transform(X)).reshape(-1, 3)
        )


def test_times_match_from_earliest_to_latest():
    cube = scene(bands=6).rename(band="time")
    cube["time"] = pd.date_range("2000", periods=6, freq="MS")
    model = sc.KMeans(3, random_state=0, feature_dims="time").fit(cube[[1, 2, 0, 3, 5, 4]])
    later = cube.assign_coords(time=pd.date_range("2001", periods=6, freq="MS"))
    for X in (cube[::-1], later, later[[3, 0, 5, 1, 2, 4]]):
        xr.testing.assert_allclose(model.transform(X), model.transform(cube))


def test_pixels_of_zeros_have_no_direction_unless_they_are_gaps():
    cube = scene()
    cube[:, 0, :3] = 0
    with pytest.raises(InputError, match=r"all zeros.*missing_values"):
        sc.KMeans(3, metric="cosine").fit(cube)
    assert sc.KMeans(3, metric="cosine", missing_values=0).fit(cube).n_left_out_ == 3
    cube[1], cube[2, 1, 1] = np.nan, np.nan  # a band that is dropped, and a pixel with a gap
    model = sc.KMeans(3, metric="cosine", gaps="skip").fit(cube.chunk(y=16))
    assert np.argwhere(model.labels_.values < 0).tolist() == [[0, 0], [0, 1], [0, 2], [1, 1]]
    assert model.n_left_out_ == 4


@pytest.mark.parametrize("attrs", [{"units": "degrees_north"}, {"standard_name": "latitude"}])
def test_one_variable_on_a_curved_grid_is_a_map(tmp_path, attrs):
    values = np.random.default_rng(0).random((2, 6, 5))
    dims = "nj", "ni"
    data = xr.Dataset({"heat": (dims, values[0])}, {"tlat": (dims, values[1], attrs)})
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    data.to_zarr(tmp_path / "a.zarr", zarr_format=2)
    for given in (data, data.heat, tmp_path / "a.nc", tmp_path / "a.zarr"):
        assert sc.KMeans(2).fit(given).labels_.shape == (6, 5)
    assert sc.KMeans(2).fit(data.drop_vars("tlat")).labels_.shape == (6,)
