import json
import os
import signal
import subprocess

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr
import yaml
import zarr
from distributed import Client, Security

from streamcluster import InputError, KMeans
from streamcluster.engine.cluster import check_output, check_workers, connected
from streamcluster.errors import ClusterError
from streamcluster.storage.location import Location
from tests.helpers import COMMAND, ROOT, blobs, write_store

X = blobs(400_000, 16, 12, spread=1)
FIT = ["-k", "7", "--tol", "0", "--max-iter", "25", "--memory-limit", "2MB"]


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "x.zarr", X, (25_000, 16))


def labels_in(out):
    return zarr.open_array(out / "latest/labels.zarr", mode="r")[:]


def reach(child, words):
    assert any(words in line for line in child.stderr)


def test_lost_and_added_workers_and_a_lost_scheduler(cli, store, tmp_path, start, dask_services):
    cli("fit", store, *FIT, "-o", tmp_path / "calm")

    def fit():
        options = ["-o", tmp_path / "out", "--scheduler", dask_services.address]
        return start("-m", "streamcluster", "fit", store, *FIT, *options, stderr=subprocess.PIPE)

    scheduler, first = dask_services.scheduler(), dask_services.worker()
    client = fit()
    reach(client, "Sampling")
    dask_services.worker()
    first.kill()
    reach(client, "Lloyd")
    scheduler.kill()
    assert "Error: " in client.communicate(timeout=120)[1]
    assert client.returncode == 1

    dask_services.scheduler()
    dask_services.worker()
    client = fit()
    assert "Resuming" in client.communicate(timeout=120)[1]
    np.testing.assert_array_equal(labels_in(tmp_path / "out"), labels_in(tmp_path / "calm"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_signals_leave_a_checkpoint(cli, store, tmp_path, start, stop):
    arguments = ["fit", store, "-k", "40", "--tol", "0", "--max-iter", "60", "-o", tmp_path / "out"]
    client = start(
        "-m", "streamcluster", *arguments, "--log-format", "json", stderr=subprocess.PIPE
    )
    reach(client, "iteration 1,")
    client.send_signal(stop)
    last = json.loads(client.communicate(timeout=30)[1].splitlines()[-1])
    assert (client.returncode, last["level"]) == (1, "error")
    assert json.loads(cli(*arguments, "--json").stdout)["resumed"]


def test_tls(cli, store, tmp_path, dask_services):
    temporary = Security.temporary()
    (cert := tmp_path / "cert.pem").write_text(temporary.tls_client_cert)
    (key := tmp_path / "key.pem").write_text(temporary.tls_client_key)
    files = ["--tls-cert", cert, "--tls-key", key]
    dask_services.scheduler("--protocol", "tls", "--tls-ca-file", cert, *files)
    dask_services.worker("--tls-ca-file", cert, *files)
    fit = ["fit", store, "-k", 3, "-o", tmp_path / "out", "--scheduler", dask_services.address]
    assert "Cannot reach the scheduler" in cli(*fit, code=1).stderr
    cli(*fit, "--tls-ca", cert, *files)


def test_unfit_clusters_are_named(tmp_path, dask_services):
    (old := tmp_path / "old/streamcluster").mkdir(parents=True)
    (old / "__init__.py").write_text("__version__ = '0.0.1'")
    dask_services.scheduler()
    with Client(dask_services.address) as client:
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(ClusterError, match="no workers"),
        ):
            check_workers(client, [])
        dask_services.worker()
        with pytest.raises(ClusterError, match="cannot reach the input"):
            check_workers(client, [Location.of(tmp_path / "elsewhere")])
        with pytest.raises(ClusterError, match="cannot write to the output"):
            check_output(client, Location.of("memory://private"))
        dask_services.worker(PYTHONPATH=str(old.parent))
        client.wait_for_workers(2)
        with pytest.raises(ClusterError, match=r"has streamcluster 0\.0\.1"):
            check_workers(client, [])


def test_local_workers_listen_on_loopback_only():
    with connected(workers=1):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "opened",
    [
        str,
        lambda path: da.from_zarr(path, "x"),
        lambda path: xr.open_zarr(path, consolidated=False),
        lambda path: xr.open_dataset(path, engine="zarr", consolidated=False),
    ],
    ids=["path", "dask", "xarray", "xarray without chunks"],
)
def test_a_rewritten_store(store, tmp_path, on_cluster, opened):
    path = str(tmp_path / "group.zarr")
    xr.Dataset({"x": (("row", "column"), zarr.load(store))}).to_zarr(path, consolidated=False)

    def fit(**options):
        return KMeans(3, random_state=0, **options).fit(opened(path))

    def rewrite(_=None):
        zarr.open_group(path)["x"][:] += 100

    with on_cluster():
        stale = da.from_zarr(path, "x").persist(), xr.open_zarr(path, consolidated=False).persist()
        before = fit().cluster_centers_
        (stale[0] + stale[1].x.data).sum().compute()
        rewrite()
        assert fit().cluster_centers_.mean() == pytest.approx(before.mean() + 100, abs=1)
        with pytest.raises(InputError, match="changed"):
            fit(callback=rewrite, max_iter=1)


def test_containers_publish_on_loopback_and_are_read_only():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values()
    assert {port.split(":")[0] for service in services for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert all(service["read_only"] for service in services)


def test_relative_paths_mean_the_clients_folder(tmp_path, monkeypatch, on_cluster):
    X = blobs(3000, 3, 4)
    with on_cluster():
        monkeypatch.chdir(tmp_path)
        rows, weights = (
            zarr.create_array(name, data=values)
            for name, values in (("x", X), ("w", np.full(3000, 2.0)))
        )
        model = KMeans(4).fit(X)
        assert model.score(rows, sample_weight=weights) == pytest.approx(2 * model.score(X))
        with pytest.raises(ClusterError, match="sees no such path"):
            model.score(da.from_zarr(rows))
        held = da.from_array(weights[:], 700).persist()
        assert model.score(X, sample_weight=held) == pytest.approx(2 * model.score(X))


def test_ctrl_c_with_local_workers_keeps_the_log_clean(store, tmp_path):
    options = [
        "-k",
        "60",
        "--tol",
        "0",
        "-o",
        tmp_path / "out",
        "--workers",
        "1",
        "--log-format",
        "json",
    ]
    with subprocess.Popen(
        [*COMMAND, "fit", store, *options], stderr=subprocess.PIPE, start_new_session=True
    ) as child:
        child.stderr.readline()
        os.killpg(child.pid, signal.SIGINT)
        log = child.stderr.read()
    assert child.returncode == 1
    assert b"Interrupted" in log
    assert b"Traceback" not in log
