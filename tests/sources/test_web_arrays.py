"""Arrays on a web server that wants a signature, or is overloaded."""

import threading
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import numpy as np
import pytest
import zarr

from streamcluster.errors import StorageError
from streamcluster.sources.opening import open_source
from tests.sources.test_arrays import X, read


@pytest.fixture
def server(tmp_path, monkeypatch):
    """`server.refusal(path, tries)` gives the status to fail with, if any."""
    monkeypatch.setattr("streamcluster.storage.web.PAUSES", (0, 0, 0))
    np.save(tmp_path / "x.npy", X)
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(600, 6))
    tries = Counter()

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

        def send_head(self):
            tries[self.path] += 1
            if status := self.server.refusal(self.path, tries[self.path]):
                return self.send_error(status)
            return super().send_head()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url, running.refusal = f"http://127.0.0.1:{running.server_port}", lambda *_: None
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_signed_urls(server, name):
    def refusal(path, _):
        return None if parse_qs(path.partition("?")[2]).get("sig") == ["se/cr+et="] else 403

    server.refusal = refusal
    source = open_source(f"{server.url}/{name}?v=1&sig=se%2Fcr%2Bet%3D")
    np.testing.assert_array_equal(read(source), X)
    source.verify()
    assert all(place.exists() for place in source.locations())
    assert "sig" not in source.name + str(source.provenance())
    with pytest.raises(StorageError) as error:
        read(f"{server.url}/{name}?sig=expired")
    assert "expired" not in str(error.value)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_outages(server, name, status):
    url = f"{server.url}/{name}"
    server.refusal = lambda path, tries: tries % 2 and status
    source = open_source(url)
    np.testing.assert_array_equal(read(source), X)
    server.refusal = lambda path, tries: path.endswith(("npy", "c/1/0")) and status
    for attempt in (lambda: read(source), source.verify, lambda: read(url, missing_chunks="fill")):
        with pytest.raises(StorageError, match=str(status)):
            attempt()
    server.refusal = lambda *_: status
    with pytest.raises(StorageError, match=str(status)):
        open_source(url)
