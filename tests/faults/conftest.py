import json
import os
import subprocess
import sys
import time

import pytest


@pytest.fixture
def start():
    """Start `python ARGUMENTS`, to be killed when the test ends."""
    children = []

    def run(*arguments, **options):
        children.append(
            subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options)
        )
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.communicate()


@pytest.fixture
def dask_services(start, tmp_path):
    """Real `dask scheduler` and `dask worker` processes, on loopback."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    class Services:
        def scheduler(self, *options):
            file = tmp_path / f"scheduler-{time.monotonic_ns()}.json"
            process = start(
                "-m",
                "dask",
                "scheduler",
                "--port",
                0,
                "--scheduler-file",
                file,
                *loopback,
                *options,
            )
            while not (file.exists() and file.read_text().endswith("}")):
                assert process.poll() is None
                time.sleep(0.05)
            self.address = json.loads(file.read_text())["address"]
            return process

        def worker(self, *options, **environment):
            own = ["--nthreads", 1, "--no-nanny", *loopback, *options]
            return start(
                "-m",
                "dask",
                "worker",
                self.address,
                *own,
                env=os.environ | environment,
                cwd=tmp_path,
            )

    return Services()
