import shutil
import warnings

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from streamcluster import InputError, KMeans
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.sources.opening import open_source
from tests.helpers import write_store

X = np.random.default_rng(0).integers(1, 100, (1003, 6)).astype("f8")


def read(source, **options):
    rows = Rows(open_source(source, **options), Budget(None))
    return rows.take(np.arange(rows.n_rows)).X


@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f4", ">f8", "u1", ">i2", "i8"])
@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (100, 6)},
        {"chunks": (300, 4), "compressors": None},
        {"chunks": (50, 3), "shards": (200, 6)},
        {"chunks": (100, 4), "zarr_format": 2},
        {"chunks": (100, 6), "zarr_format": 2, "order": "F"},
    ],
    ids=str,
)
def test_zarr_layouts(tmp_path, dtype, layout):
    np.testing.assert_array_equal(read(write_store(tmp_path / "x", X.astype(dtype), **layout)), X)


def test_tiny_chunks_are_grouped_and_huge_ones_sliced(tmp_path):
    assert open_source(write_store(tmp_path / "tiny", X, (5, 6))).n_chunks == 1
    huge = write_store(tmp_path / "huge", X, (1003, 1))
    assert open_source(huge, band_bytes=10_000).n_chunks == 5
    np.testing.assert_array_equal(read(huge, band_bytes=10_000), X)


def test_arrays_inside_groups(tmp_path):
    group = zarr.open_group(tmp_path / "g.zarr")
    group.create_array("deep/x", data=X)
    group.create_array("ids", data=np.arange(5))
    for source in (tmp_path / "g.zarr", tmp_path / "g.zarr/deep/x", group, group["deep/x"]):
        np.testing.assert_array_equal(read(source), X)
    group.create_array("other", data=X)
    with pytest.raises(InputError, match=r"2 2-D arrays.*deep/x \(1003, 6\)"):
        read(tmp_path / "g.zarr")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1.0, "_FillValue": -9999},
        {"_FillValue": -9999.0},
    ],
)
def test_xarray_packing(tmp_path, zarr_format, encoding):
    def save(name, values):
        with warnings.catch_warnings(action="ignore"):
            data = xr.Dataset({"x": (("row", "column"), values)})
            data.to_zarr(tmp_path / name, zarr_format=zarr_format, encoding={"x": encoding})
        return tmp_path / name

    np.testing.assert_allclose(read(save("whole", X / 4)), X / 4)
    with pytest.raises(InputError, match=r"NaN.*row 0, column 1"):
        read(save("gap", np.array([[1.5, np.nan]])))


def test_url_and_memory_store(tmp_path, web):
    write_store(tmp_path / "x.zarr", X, (100, 6))
    np.testing.assert_array_equal(read(f"http://{web}/x.zarr"), X)
    np.testing.assert_array_equal(read(zarr.array(X)), X)
    (tmp_path / "x.zarr/c/3/0").unlink()
    with pytest.raises(InputError, match="c/3/0") as error:
        read(f"http://me:hunter2@{web}/x.zarr")
    assert "hunter2" not in str(error.value)


def test_missing_chunks_are_an_error_unless_they_mean_fill(tmp_path):
    holed = X.copy()
    holed[200:300] = 0
    plain = write_store(tmp_path / "plain", holed, (100, 6))
    sharded = write_store(tmp_path / "sharded", holed, (100, 6), shards=(400, 6))
    for store, place in ((plain, "chunk c/2/0"), (sharded, "inside shard c/0/0")):
        with pytest.raises(InputError, match=f"{place}.*missing_chunks='fill'"):
            read(store)
        np.testing.assert_array_equal(read(store, missing_chunks="fill"), holed)


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (200, 6)}], ids=str)
def test_truncated_chunks(tmp_path, options, keep):
    store = write_store(tmp_path / "x", X, (100, 6), **options)
    chunk = tmp_path / "x/c/2/0"
    chunk.write_bytes(chunk.read_bytes()[: int(keep * chunk.stat().st_size)])
    with pytest.raises(InputError, match=r"c/2/0.* truncated"):
        read(store)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">i4")])
def test_npy(tmp_path, array, monkeypatch):
    monkeypatch.setattr("streamcluster.sources.npy.CHUNK_BYTES", 10_000)
    np.save(tmp_path / "x.npy", array)
    np.testing.assert_array_equal(read(tmp_path / "x.npy"), X)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "x.npy")


def test_dask_layouts():
    np.testing.assert_array_equal(read(da.from_array(X, ((0, 3, 0, 1000), (2, 4)))), X)
    whole = da.from_array(X, (100, 6))
    filtered = whole[whole[:, 0] > 50]
    np.testing.assert_array_equal(read(filtered), X[X[:, 0] > 50])
    assert np.isnan(filtered.shape[0])


def test_masked_values_are_not_clustered():
    with pytest.raises(InputError, match="row 0, column 1"):
        read(np.ma.masked_array([[1.0, 2.0]], [[False, True]]))


def test_lazy_labels_refuse_changed_data(tmp_path):
    store = write_store(tmp_path / "x", X, (100, 6))
    labels = KMeans(2).fit(store).predict(store)
    shutil.rmtree(store)
    write_store(store, X[::-1], (100, 6))
    with pytest.raises(InputError, match="changed"):
        labels.compute()


def test_zarr_weights_are_checked_like_rows(tmp_path):
    X, weights = (
        np.arange(40.0).reshape(20, 2),
        zarr.create_array(tmp_path / "w", data=np.ones(20), chunks=(5,)),
    )

    def rewrite(_):
        weights[:] = 2

    with pytest.raises(InputError, match="sample_weight changed"):
        KMeans(2, callback=rewrite).fit(X, sample_weight=weights)
    (tmp_path / "w/c/1").unlink()
    with pytest.raises(InputError, match="sample_weight: chunk c/1"):
        KMeans(2).fit(X, sample_weight=weights)


DERIVED = {
    "columns": lambda a: a[:, :4],
    "steps": lambda a: a[::2],
    "picked": lambda a: a[:, [0, 5]],
    "filtered": lambda a: a[a[:, 0] > 50],
    "centred": lambda a: a - a.max(axis=0),
    "projected": lambda a: a @ np.eye(6)[:, :3],
    "stacked": lambda a: np.stack([a[:, 0], a[:, 4]], axis=1),
}


@pytest.mark.parametrize("name", DERIVED)
def test_dask_arrays_derived_from_a_store(tmp_path, name):
    stored = da.from_zarr(write_store(tmp_path / "x", X, (100, 3)))
    for lazy in (stored, stored.rechunk((333, 6))):
        np.testing.assert_array_equal(read(DERIVED[name](lazy)), DERIVED[name](X))
