"""Each of these fails when another package moves something private that we use."""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numba
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from dask.task_spec import Task
from distributed import LocalCluster
from zarr.storage import LoggingStore, MemoryStore, WrapperStore

from streamcluster import private
from streamcluster.sources.opening import open_source

X = np.arange(24.0).reshape(8, 3)
GRAPH = {"a": (abs, -2), "b": (operator.mul, "a", 3)}


def test_run_graph():
    hosts = []
    with ThreadPoolExecutor(1) as pool, Callback(start=hosts.append):
        assert private.run_graph(pool.submit, 1, GRAPH, "b") == 6
    assert hosts == []


def test_as_tasks():
    task = private.as_tasks(GRAPH)["b"].substitute({"a": "c"}, key="d")
    assert isinstance(task, Task)
    assert (task.key, task({"c": 5})) == ("d", 15)


@pytest.fixture
def dataset(tmp_path):
    xr.Dataset({"x": (("row", "column"), X)}).to_zarr(tmp_path, consolidated=False)
    return lambda **options: xr.open_zarr(tmp_path, consolidated=False, **options)


def test_zarr_arrays_behind(dataset, tmp_path):
    for lazy in (dataset().x.data, da.from_zarr(zarr.open_array(tmp_path / "x"))):
        (found,) = private.zarr_arrays_behind(lazy[1:] + 1)
        np.testing.assert_array_equal(found[:], X)
    assert not list(private.zarr_arrays_behind(da.from_array(X)))


def test_is_loaded(dataset):
    array = dataset(chunks=None).x
    assert not private.is_loaded(array)
    assert private.is_loaded(array.load())


def test_is_adaptive():
    with LocalCluster(0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        assert not private.is_adaptive(cluster)
        cluster.adapt(maximum=1)
        assert private.is_adaptive(cluster)


def test_base_store():
    store = MemoryStore()
    wrapped = WrapperStore(LoggingStore(store, log_level="ERROR"))
    assert private.base_store(zarr.create_array(wrapped, data=X)) is store


def test_on_zarr_loop():
    loops = set()

    class Watched(MemoryStore):
        async def set(self, *args):
            loops.add(asyncio.get_running_loop())
            await super().set(*args)

    async def running():
        return asyncio.get_running_loop()

    zarr.create_array(Watched(), data=X)
    assert loops == {private.on_zarr_loop(running())}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_on_zarrs(tmp_path, monkeypatch, zarr_format):
    array = zarr.create_array(tmp_path, data=X, chunks=(3, 2), zarr_format=zarr_format)
    twin, source = private.on_zarrs(array), open_source(tmp_path)
    monkeypatch.delattr(zarr.storage.LocalStore, "get")  # zarrs reads the files itself
    monkeypatch.delattr(zarr.storage.LocalStore, "get_sync", raising=False)
    np.testing.assert_array_equal(twin[1:], X[1:])
    np.testing.assert_array_equal(source.parts(0, {})[0].X, X)


def test_numba_target():
    from llvmlite import binding

    triple, name, features = private.numba_target()
    assert triple == binding.get_process_triple()
    assert name == (numba.config.CPU_NAME or binding.get_host_cpu_name())
    assert all(feature[0] in "+-" for feature in features.split(",") if feature)


def test_njit_uncounted():
    assert private.njit_uncounted(lambda a: a[1])(X[0]) == 1
    with pytest.raises(Exception, match="NRT"):
        private.njit_uncounted(lambda n: np.empty(n).size)(1)


def _doubled(a):
    return 2 * a


def test_load_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    signature = (numba.float64,)
    assert not private.load_compiled(numba.njit(cache=True)(_doubled), signature)
    numba.njit([signature], cache=True)(_doubled)
    loaded = numba.njit(cache=True)(_doubled)
    assert private.load_compiled(loaded, signature)
    assert (loaded(2), loaded.signatures) == (4.0, [signature])
