"""Storage that fails is retried, and is never said to be missing or damaged."""

import functools
import json
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from streamcluster import InputError, KMeans, load_model
from streamcluster.errors import StorageError
from streamcluster.storage.location import Location
from tests.helpers import four_blobs, write_store

X, TRUTH = four_blobs(400)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for module in ("web", "location"):
        monkeypatch.setattr(f"streamcluster.storage.{module}.PAUSES", (0,) * 5)


class Failing(SimpleHTTPRequestHandler):
    def send_head(self):
        if status := self.server.failure(self.path):
            return self.send_error(status)
        return super().send_head()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path):
    """Its `failure` gives the status with which a request for a path fails, if it does."""
    write_store(tmp_path / "x.zarr", X, (100, 2))
    pd.DataFrame(X, columns=["x", "y"]).to_csv(tmp_path / "x.csv", index=False)
    KMeans(4, random_state=0).fit(X).save(tmp_path / "model.npz")
    handler = functools.partial(Failing, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("name", ["x.zarr", "x.csv"])
def test_a_passing_failure_is_retried(server, cli, tmp_path, name):
    seen = set()
    server.failure = lambda path: None if path in seen else seen.add(path) or 503
    done = cli("fit", f"{server.url}/{name}", "-k", 4, "-o", tmp_path / "out", "--json")
    assert sorted(json.loads(done.stdout)["sizes"]) == sorted(np.bincount(TRUTH))


@pytest.mark.parametrize("status", [503, 429, 403])
@pytest.mark.parametrize(
    ("name", "part"),
    [("x.zarr", ""), ("x.zarr", "/c/2"), ("x.csv", ""), ("x.parquet", ""), ("x.npy", "")],
)
def test_a_lasting_failure_is_exit_1(server, cli, tmp_path, status, name, part):
    server.failure = lambda path: part in path and status
    said = cli("fit", f"{server.url}/{name}", "-k", 4, "-o", tmp_path / "out", code=1).stderr
    assert str(status) in said
    assert "Traceback" not in said


def test_models_and_configs_on_a_server(server, cli):
    server.failure = lambda path: None
    assert load_model(f"{server.url}/model.npz").cluster_sizes_.sum() == len(X)
    with pytest.raises(InputError, match="no model"):
        load_model(f"{server.url}/other.npz")
    server.failure = lambda path: 503
    with pytest.raises(StorageError, match="503"):
        load_model(f"{server.url}/model.npz")


def cloud_error(module, name, **fields):
    return type(name, (Exception,), {"__module__": module, **fields})("try later")


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (cloud_error("gcsfs.retry", "HttpError", code=503), 6),
        (cloud_error("azure.core.exceptions", "HttpResponseError", status_code=429), 6),
        (cloud_error("azure.core.exceptions", "ServiceRequestError"), 1),
        (cloud_error("google.auth.exceptions", "RefreshError"), 1),
    ],
)
def test_the_errors_of_other_clouds(cli, tmp_path, error, tries):
    calls = []

    class Cloud(MemoryFileSystem):
        protocol = "cloud"

        def info(self, path, *args, **options):
            calls.append(path)
            raise error

        ls = cat_file = _open = info

    fsspec.register_implementation("cloud", Cloud, clobber=True)
    where = Location.of("cloud://bucket/x")
    for ask in (where.exists, where.is_folder, where.read, where.info, where.names):
        calls.clear()
        with pytest.raises(StorageError, match="try later"):
            ask()
        assert len(calls) == tries
    for name in ("x.zarr", "x.parquet", "x.npy", "folder"):
        said = cli("fit", f"cloud://bucket/{name}", "-k", 2, "-o", tmp_path, code=1).stderr
        assert "try later" in said
        assert "Traceback" not in said


def test_s3_without_its_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(InputError, match=r'pip install "\.\[s3\]"'):
        Location.of("s3://bucket/key")
