"""`PCA`, `standardize` and `pca`, against scikit-learn."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.preprocessing import StandardScaler

from streamcluster import PCA, InputError, KMeans, SpectralClustering, load_model
from streamcluster.components import subspace
from streamcluster.components.moments import moments_of
from streamcluster.preparation.projection import Projection
from streamcluster.sources.base import Chunk
from tests.helpers import blobs, write_store

ATTRIBUTES = [
    "mean_",
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
]


def correlated(n, d, rank=None, decay=0.8):
    rng, rank = np.random.default_rng(0), rank or d
    axes = np.linalg.qr(rng.normal(size=(d, rank)))[0].T
    return (rng.normal(size=(n, rank)) * decay ** np.arange(rank)) @ axes + rng.normal(size=d)


def exact(X, wanted=None, **options):
    return decomposition.PCA(wanted, svd_solver="full", **options).fit(X.astype("f8"))


def assert_alike(ours, theirs, tolerance):
    for name in ATTRIBUTES:
        a, b = getattr(ours, name), getattr(theirs, name)
        assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("wanted", [None, 3, 0.9])
def test_it_equals_scikit_learns(wanted, whiten):
    X = correlated(50_000, 13)
    ours, theirs = PCA(wanted, whiten=whiten).fit(X), exact(X, wanted, whiten=whiten)
    assert_alike(ours, theirs, 1e-10)
    assert ours.n_passes_ == 1
    scores = ours.transform(X)
    assert_allclose(scores, theirs.transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e25), (0, 1e-25)])
def test_float32_survives_offsets_and_scales(offset, scale):
    X = (correlated(30_000, 9) * scale + offset).astype("f4")
    ours, theirs = PCA(5).fit(X), exact(X, 5)
    assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-5)
    scores = ours.transform(X)
    assert scores.dtype == "f4"
    assert_allclose(scores / scale, theirs.transform(X.astype("f8")) / scale, atol=2e-5)


@pytest.mark.parametrize("d", [6, 1100, 2100])
def test_weights_are_repeats(d):
    X, weights = correlated(90, d, 6), np.arange(90) % 4
    assert_allclose(
        PCA(3, whiten=True).fit_transform(X, sample_weight=weights),
        exact(X.repeat(weights, axis=0), 3, whiten=True).transform(X),
        atol=1e-8,
    )


def test_weights_that_add_up_to_one_give_the_same_variances():
    X = correlated(100, 4)
    expected = exact(X).explained_variance_
    assert_allclose(PCA().fit(X, sample_weight=[0.01] * 100).explained_variance_, expected)


def test_stores_and_workers_give_the_same_bits(tmp_path, on_cluster):
    X = correlated(70_000, 40).astype("f4")
    expected, store = PCA(4).fit(X), write_store(tmp_path / "x", X, (7001, 40))
    assert_array_equal(PCA(4).fit(da.from_array(X, (999, 40))).components_, expected.components_)
    with on_cluster():
        model = PCA(4, memory_limit="1MB").fit(store)
        scores = model.transform(store)
        assert_array_equal(scores.compute(), expected.transform(X))
        rows = model.inverse_transform(scores).compute()
    assert_allclose(rows, expected.inverse_transform(expected.transform(X)), atol=1e-6)


@pytest.mark.parametrize("d", [1, 7, 1301])
def test_a_row_gets_the_same_bits_in_any_company(d):
    rng = np.random.default_rng(0)
    X, axes = (rng.normal(size=(75, d)) + 1e4).astype("f4"), rng.normal(size=(7, d))
    mean = X.mean(axis=0, dtype="f8")
    mapping = Projection(d, mean, pca_components=axes).mapping(X.dtype)
    assert_allclose(mapping(X), (X - mean) @ axes.T, atol=2e-4)
    assert_array_equal(np.vstack([mapping(part) for part in np.split(X, [0, 1, 20])]), mapping(X))


@pytest.mark.parametrize("wanted", [5, 0.99])
def test_wide_rows(wanted):
    X = correlated(300, 2500, 200, 0.9)
    model = PCA(wanted).fit(X)
    assert_alike(model, exact(X, wanted), 1e-4)


def test_a_huge_block_is_float32(monkeypatch, tmp_path):
    monkeypatch.setattr(subspace, "_HUGE", 0)
    X = (correlated(400, 12_000, 50) * 10 + 1e4).astype("f4")
    model = PCA(5, memory_limit="1MB").fit(write_store(tmp_path / "x", X, (50, 12_000)))
    assert (model.components_.dtype, model.n_passes_) == ("f4", 5)
    assert_alike(model, exact(X, 5), 1e-4)


@pytest.mark.parametrize("d", [30, 2100])
@pytest.mark.parametrize("spread", [0, 1])
def test_more_components_than_the_rank(d, spread):
    X = correlated(8, d, 3) * spread
    model = PCA(whiten=True).fit(X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(8), atol=1e-10)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-10)


@pytest.mark.parametrize("full", [False, True])
def test_moments_merge_and_narrow(full):
    X, weights = correlated(500, 4) + 1e9, np.arange(500.0) % 3
    X[:, 2] = 0.1
    whole = Chunk(X, weights, 0)
    a, b, c = (moments_of(whole.part(*ends), full) for ends in [(0, 0), (0, 77), (77, 500)])
    moments = (a + b + c).take(np.array([0, 2]))
    assert_allclose(moments.variances[0], (X[:, 0] - 1e9).repeat(weights.astype(int)).var(), 1e-13)
    assert (moments.mean[1], moments.variances[1]) == (0.1, 0)


def test_standardised_components_are_saved_and_undone(tmp_path):
    X = correlated(2000, 5) * [1, 10, 0, 1e3, 1e-3]
    X[7] = np.nan
    model = PCA(4, standardize=True).fit(X)
    model.save(tmp_path / "m.npz")
    loaded, kept = load_model(tmp_path / "m.npz"), np.delete(X, 7, axis=0)
    scaler = StandardScaler().fit(kept)
    assert_alike(loaded, exact(scaler.transform(kept), 4), 1e-8)
    assert_allclose([loaded.input_mean_, loaded.scale_], [scaler.mean_, scaler.scale_], 1e-9)
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_allclose(loaded.inverse_transform(loaded.transform(X)), X, atol=1e-7)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_scene_gives_maps_of_scores(lazy):
    X = correlated(600, 5)
    X[:40] = np.nan
    scene = xr.DataArray(X.T.reshape(5, 20, 30), {"y": np.arange(20) * 2.5}, ("band", "y", "x"))
    scene = scene.chunk(band=1, y=7) if lazy else scene
    model = PCA(standardize=True).fit(scene)
    scores, scaled = model.transform(scene), StandardScaler().fit_transform(X[40:])
    assert scores.dims == ("y", "x", "component")
    assert scores.y.equals(scene.y)
    assert_allclose(scores.values.reshape(600, 5)[40:], exact(scaled).transform(scaled), atol=1e-8)
    rows = model.inverse_transform(scores.transpose("component", ...))
    assert_allclose(rows, X.reshape(20, 30, 5), atol=1e-8)


@pytest.mark.parametrize("width", [8, 600])
def test_fields_with_land_and_weights_give_their_modes(width, tmp_path):
    X, lat = correlated(40, 4 * width, 3), np.array([0.0, 30, 60, 80])
    X[:, 5:9] = np.nan
    field = xr.DataArray(X.reshape(40, 4, width), {"lat": lat}, ("time", "lat", "lon"))
    weights = np.cos(np.deg2rad(field.lat))
    PCA(3, feature_dims=["lat", "lon"]).fit(field, sample_weight=weights).save(tmp_path / "m.npz")
    model = load_model(tmp_path / "m.npz")
    sea = (X * np.sqrt(weights.values).repeat(width))[:, ~np.isnan(X[0])]
    assert_allclose(model.transform(field), exact(sea, 3).transform(sea), atol=1e-8)
    assert_allclose(model.inverse_transform(model.transform(field)), X, atol=1e-8)


def test_a_checkpoint_is_resumed(tmp_path):
    X = correlated(500, 5)
    first, second = (PCA(2, checkpoint=tmp_path / "c").fit(X) for _ in range(2))
    assert second.resumed_
    assert_alike(first, second, 0)


@pytest.mark.parametrize("d", [12, 2100])
@pytest.mark.parametrize(("standardize", "pca"), [(True, None), (False, 3), (True, 0.6)])
def test_the_step_equals_a_pipeline(standardize, pca, d, tmp_path):
    X = blobs(400, d, 4) * np.linspace(1, 30, d)
    model = KMeans(4, standardize=standardize, pca=pca, random_state=0).fit(X)
    rows = StandardScaler(with_std=standardize).fit_transform(X)
    rows = rows if pca is None else exact(rows, pca).transform(rows)
    expected = KMeans(4, random_state=0).fit(rows)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-3)
    if pca is None:
        means = [X[model.labels_ == label].mean(axis=0) for label in range(4)]
        assert_allclose(model.original_centers_, means, atol=1e-3)
    model.save(tmp_path / "m.npz")
    assert_array_equal(load_model(tmp_path / "m.npz").predict(X), model.labels_)


def test_the_step_learns_the_same_from_any_chunks():
    X = correlated(5000, 6) + 1e4
    a, b = (
        KMeans(3, standardize=True, pca=3, random_state=0).fit(da.from_array(X, (rows, 6)))
        for rows in (333, 5000)
    )
    for name in ("mean_", "scale_", "pca_components_", "cluster_centers_"):
        assert_array_equal(getattr(a, name), getattr(b, name))


def test_feature_weights_are_applied_and_undone():
    step = Projection(3, np.array([1.0, 2, 3]), np.array([2.0, 1, 1]), np.array([1.0, 4, 0]))
    assert_array_equal(step.forward([[5, 5, 5]]), [[2, 6, 0]])
    assert_array_equal(step.backward([[2, 6, 0]]), [[5, 5, 3]])


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (KMeans(2, pca=5), (9, 4), "pca=5 is above the number of columns"),
        (KMeans(2, pca=5), (4, 9), "pca=5 is above the number of rows"),
        (KMeans(2, pca=True), (9, 4), "whole number of components"),
        (PCA(1.0), (9, 4), "whole number of components"),
        (PCA(5), (9, 4), "n_components=5 is above"),
        (SpectralClustering(2, affinity="precomputed", pca=2), (9, 9), "precomputed"),
        (SpectralClustering(2, affinity="precomputed", standardize=True), (9, 9), "precomputed"),
    ],
)
def test_what_cannot_be_done_is_refused(model, shape, message):
    with pytest.raises(InputError, match=message):
        model.fit(np.ones(shape))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [1, 6, 32, 64, 65, 200])
def test_products_at_the_edges_of_vectors(d, dtype):
    X, weights = correlated(201, d, decay=0.99).astype(dtype), np.linspace(0, 2, 201)
    moments = moments_of(Chunk(X, weights, 0), True, dtype)
    expected = np.cov(X.T, aweights=weights, ddof=0)
    assert_allclose(moments.scatter / moments.mass, expected, atol=20 * np.finfo(dtype).eps)
