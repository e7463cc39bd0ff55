import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

from streamcluster.cli.commands import app
from tests.postgres import postgres, postgres_server  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, on loopback."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as running:
        yield running


@pytest.fixture
def on_cluster(cluster):
    """Use as `with on_cluster() as client`."""
    return lambda: Client(cluster)


@pytest.fixture
def cli():
    """Run a command in this process and check its exit code."""

    def run(*args, code=0):
        result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def web(tmp_path):
    """The address of a loopback web server for `tmp_path`."""
    handler = functools.partial(_QuietFiles, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
