"""Work runs where Dask's settings say."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster, get_worker

from streamcluster import KMeans
from streamcluster.engine.scheduling import current_client, in_parallel
from streamcluster.errors import ClusterError
from tests.helpers import blobs

X = blobs(2000, 4, 3)


def fit_on_workers():
    def only_on_a_worker(block):
        get_worker()
        return block

    rows = da.from_array(X, (1000, 4)).map_blocks(only_on_a_worker, meta=X[:0])
    return KMeans(3, random_state=0).fit(rows).cluster_centers_


@pytest.mark.parametrize("how", ["client", "get", "address", "current"])
def test_ways_to_name_a_client(cluster, how):
    expected = KMeans(3, random_state=0).fit(X).cluster_centers_
    with Client(cluster, set_as_default=False) as client:
        assert current_client() is None
        named = {"client": client, "get": client.get, "address": cluster.scheduler_address}
        with dask.config.set(scheduler=named[how]) if how in named else client.as_current():
            np.testing.assert_allclose(fit_on_workers(), expected)
            current_client().close()
    with dask.config.set(scheduler=client), pytest.raises(ClusterError, match="closed"):
        fit_on_workers()


def test_an_adaptive_cluster_without_workers():
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", **loopback) as cluster,
        Client(cluster),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        np.testing.assert_allclose(
            fit_on_workers(), KMeans(3, random_state=0).fit(X).cluster_centers_
        )


def test_a_hosts_callbacks_are_not_called():
    started = []
    with Callback(start=started.append), dask.config.set(num_workers=2):
        assert in_parallel(abs, [-1, -2]) == [1, 2]
    assert not started
