"""How much 50 ms on every request to S3 slows `streamcluster fit`.

python -m benchmarks.latency [--megabytes 1000] [--chunk-megabytes 4] [--k 20] [--trace]

The bucket is moto's, on loopback. The input is in it, and the output once on disk and once there.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import s3fs
import zarr
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

DELAY, COLUMNS = 0.05, 64


class Server:
    def __init__(self):
        self.delay, self.requests = 0.0, []
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _answer(self, environ, respond):
        began = time.perf_counter()
        time.sleep(self.delay)
        what = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']} {environ['QUERY_STRING']}"
        self.requests.append((began, what))
        return self._moto(environ, respond)

    def round_trips(self):
        """Requests, grouped where each began while the group's first was still delayed."""
        groups = []
        for began, what in sorted(self.requests):
            if not groups or began > groups[-1][0] + DELAY:
                groups.append((began, []))
            groups[-1][1].append(what)
        return [own for _, own in groups]


def write_input(fs, n_rows, chunk_rows):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 2, (50, COLUMNS)).astype("f4")
    with tempfile.TemporaryDirectory() as folder:
        shapes = {"shape": (n_rows, COLUMNS), "chunks": (chunk_rows, COLUMNS)}
        array = zarr.create_array(folder, dtype="f4", **shapes)
        step = chunk_rows * -(-65_536 // chunk_rows)
        for start in range(0, n_rows, step):
            picked = centers[rng.integers(len(centers), size=min(step, n_rows - start))]
            array[start : start + step] = picked + rng.standard_normal(picked.shape, "f4")
        fs.put(f"{folder}/", "bucket/rows.zarr", recursive=True, batch_size=8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--chunk-megabytes", type=float, default=4)
    parser.add_argument("--share", type=int, default=8, help="the data over the memory limit")
    parser.add_argument("--k", type=int, default=20)
    parser.add_argument("--trace", action="store_true", help="list the round trips")
    options, server = parser.parse_args(), Server()
    fs = s3fs.S3FileSystem(key="dummy", secret="dummy", endpoint_url=server.url)
    fs.mkdir("bucket")
    sizes = options.megabytes, options.chunk_megabytes
    write_input(fs, *(int(size * 1e6) // (4 * COLUMNS) for size in sizes))
    environment = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"} | {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def fit(output, delay):
        command = [sys.executable, "-m", "streamcluster", "fit", "s3://bucket/rows.zarr"]
        command += ["--output", output, "-k", str(options.k), "--seed", "0"]
        command += ["--memory-limit", f"{options.megabytes / options.share}MB"]
        server.delay, server.requests, began = delay, [], time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        fit(f"{folder}/warm", 0)
        for name, root in (("on disk", folder), ("on S3", "s3://bucket")):
            near, far = fit(f"{root}/near", 0), fit(f"{root}/far", DELAY)
            trips = server.round_trips()
            for own in trips if options.trace else ():
                print(f"{len(own):4} {own[0][:130]}")
            print(
                f"Output {name}: {near:.1f} s, and {far:.1f} s with 50 ms: {far / near:.2f} times. "
                f"{len(server.requests)} requests in {len(trips)} round trips."
            )


if __name__ == "__main__":
    main()
