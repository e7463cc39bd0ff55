"""The rows that are read are the store's data, whole and as it is now."""

import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ShardingCodec, TransposeCodec

from streamcluster import InputError, KMeans, run_job
from streamcluster.sources.opening import open_source, stamp_of
from tests.helpers import write_store
from tests.sources.test_arrays import X, read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def group_of(path, arrays):
    group = zarr.create_group(path)
    for name, values in arrays.items():
        group.create_array(name, data=values)
    return group


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"heat": np.ones((9, 4, 4)), "time_bnds": X[:9, :2]}, "is 3-D"),
        ({"heat": np.ones((2, 2, 2)), "elevation": X}, "unlike grids"),
        ({"X/data": X[0], "X/indptr": X[0], "obsm/spatial": X}, "sparse matrix at X"),
        ({"obs/age": X[:, 0], "obsm/X_umap": X}, "0 2-D arrays of data"),
        ({"heat": X[:, 0], "time_bnds": X[:, :2]}, "1-D arrays as columns"),
        ({"lat": X}, "0 2-D arrays of data"),
        ({"land_mask": X}, "but the mask land_mask"),
        ({"readings": X[:, 0], "calibration": X[:2]}, "most of its data in readings"),
    ],
)
def test_a_side_array_is_never_chosen(tmp_path, arrays, words):
    group_of(tmp_path / "g", arrays)
    with pytest.raises(InputError, match=words):
        read(tmp_path / "g")


def test_the_main_array_is_chosen_and_named(tmp_path):
    group_of(tmp_path / "cells", {"X": X, "obsm/spatial": X[:, :2], "layers/counts": X + 1})
    data = xr.Dataset(
        {
            "heat": (("time", "site"), X, {"ancillary_variables": "error"}),
            "error": (("time", "site"), X + 1),
            "edges": (("time", "nv"), X[:, :2]),
        },
        {"time": ("time", np.arange(1003), {"bounds": "edges"}), "sun": (("time", "site"), X + 2)},
    )
    data.to_zarr(tmp_path / "sites")
    for source in (tmp_path / "cells", tmp_path / "sites", data):
        np.testing.assert_array_equal(read(source), X)
    assert open_source(tmp_path / "sites").provenance() == {
        "format": "zarr",
        "array": "heat",
        "version": stamp_of(tmp_path / "sites"),
    }
    cube = data[["edges"]].assign(heat=(("time", "y", "x"), X.reshape(-1, 2, 3)))
    with pytest.raises(InputError, match="is 3-D"):
        read(cube)
    series = data[["edges"]].assign(a=("time", X[:, 0]), b=("time", X[:, 1]))
    assert list(KMeans(2).fit(series).feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_may_be_old(tmp_path, web, zarr_format):
    path = tmp_path / "g.zarr"
    group = zarr.create_group(path, zarr_format=zarr_format)
    array = group.create_array("deep/x", data=X[:500], chunks=(100, 6))
    old = zarr.consolidate_metadata(path)
    opened, job = open_source(path), {"input": path, "output": tmp_path / "out", "n_clusters": 2}
    run_job(job)
    array.append(X[500:])
    for source in (path, path / "deep/x", old, old["deep"], old["deep/x"], f"http://{web}/g.zarr"):
        np.testing.assert_array_equal(read(source), X)
    with pytest.raises(InputError, match="changed"):
        opened.verify()
    assert not run_job(job)["skipped"]
    stamp = stamp_of(path)
    array.attrs["scale_factor"] = 2
    assert stamp_of(path) != stamp
    group.create_array("deep/y", data=X)
    with pytest.raises(InputError, match="2 2-D arrays"):
        read(path)


SHARDS = ShardingCodec(chunk_shape=(50, 3))
CHAINS = {
    "alone": {"serializer": SHARDS, "compressors": None},
    "compressed": {"serializer": SHARDS},
    "checksummed": {"serializer": SHARDS, "compressors": Crc32cCodec()},
    "transposed": {
        "serializer": ShardingCodec(chunk_shape=(2, 2)),
        "filters": TransposeCodec(order=(1, 0)),
    },
    "nested": {
        "serializer": ShardingCodec(chunk_shape=(100, 6), codecs=[SHARDS]),
        "compressors": None,
    },
    "index first": {
        "serializer": ShardingCodec(chunk_shape=(50, 3), index_location="start"),
        "compressors": None,
    },
}


@pytest.mark.parametrize("chain", CHAINS)
def test_unwritten_inner_chunks(tmp_path, chain):
    whole = X[:330]
    np.testing.assert_array_equal(
        read(write_store(tmp_path / "a", whole, (200, 6), **CHAINS[chain])), whole
    )
    holed = whole.copy()
    holed[250:300] = 0
    store = write_store(tmp_path / "b", holed, (200, 6), **CHAINS[chain])
    with pytest.raises(InputError, match="inside shard c/1/0"):
        read(store)
    np.testing.assert_array_equal(read(store, missing_chunks="fill"), holed)


def test_an_emptied_shard_behind_a_dask_array(tmp_path):
    store = write_store(tmp_path / "x", X, (100, 6), shards=(200, 6))
    (tmp_path / "x/c/1/0").write_bytes(b"")
    with pytest.raises(InputError, match="c/1/0 is truncated"):
        read(da.from_zarr(store))


@pytest.mark.parametrize("folder", [False, True])
def test_zipped_stores(tmp_path, folder):
    group_of(tmp_path / "g.zarr", {"x": X})

    def zipped():
        within = (tmp_path, "g.zarr") if folder else (tmp_path / "g.zarr",)
        return shutil.make_archive(tmp_path / "g.zarr", "zip", *within)

    for source in (zipped(), f"{zipped()}/x"):
        np.testing.assert_array_equal(read(source), X)
    stamp = stamp_of(tmp_path / "g.zarr.zip")
    zarr.open_array(tmp_path / "g.zarr/x")[0] = 7
    assert stamp not in (None, stamp_of(zipped()))
    (tmp_path / "bad.zip").write_bytes(b"not a zip file")
    with pytest.raises(InputError, match=r"bad\.zip"):
        read(tmp_path / "bad.zip")


@pytest.mark.parametrize("dims", [("row", "column"), ("y", "x", "band")])
@pytest.mark.parametrize(
    "lazy",
    [
        lambda path: da.from_zarr(path, "v") + 1,
        lambda path: xr.open_zarr(path),
        lambda path: xr.open_zarr(path, chunks=None).v,
    ],
)
def test_missing_chunks_behind_dask_and_xarray(tmp_path, dims, lazy):
    values = np.random.default_rng(0).integers(1, 99, (8, 6, 3)[: len(dims)])
    values[:4] = 0
    cube = {"feature_dims": 2} if len(dims) == 3 else {}
    for name, stored in (("data", values), ("gaps", np.where(values, values, np.nan))):
        xr.Dataset({"v": (dims, stored)}).chunk({dims[0]: 4}).to_zarr(tmp_path / name)
    with pytest.raises(InputError, match=r"data/v: chunk c/0/0.* is missing"):
        KMeans(2, **cube).fit(lazy(tmp_path / "data"))
    assert KMeans(2, missing_chunks="fill", **cube).fit(lazy(tmp_path / "data")).n_left_out_ == 0
    assert KMeans(2, **cube).fit(lazy(tmp_path / "gaps")).n_left_out_ > 0


@pytest.mark.parametrize("shape", [(8,), (8, 2)])
def test_missing_chunks_behind_weights(tmp_path, shape):
    weights = zarr.create_array(tmp_path, shape=shape, chunks=(4, *shape[1:]), dtype="f4")
    weights[:4] = 1
    values, lazy = np.random.default_rng(0).random((*shape, 3)), da.from_zarr(weights)
    model = KMeans(2, feature_dims=2 if shape[1:] else None)
    with pytest.raises(InputError, match="is missing"):
        model.fit(values, sample_weight=lazy)
    model.set_params(missing_chunks="fill").fit(values, sample_weight=lazy)
