"""On `dask.distributed`: scaling, dask-ml, scheduler overhead, and very large input."""

import json
import sys
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster

from benchmarks.measure import timed, whole_process
from benchmarks.workloads import large_store, segments, store
from streamcluster import KMeans
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk, Source


def workers(count):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    return LocalCluster(n_workers=count, threads_per_worker=1, silence_logs="ERROR", **loopback)


def small():
    return store("segments-1m", lambda: segments(1_000_000, 16, 12))


def scaling():
    with tempfile.TemporaryDirectory() as folder:
        path = large_store(f"{folder}/x.zarr", 3e9)

        def fit(cluster):
            with Client(cluster) if cluster else nullcontext():
                KMeans(16, memory_limit=1).fit(small())
                return timed(lambda: KMeans(16, random_state=0, memory_limit="300MB").fit(path))[0]

        with workers(1) as one, workers(2) as two:
            times = np.array([[fit(cluster) for cluster in (None, one, two)] for _ in range(5)])
        print(
            "3 GB: threads {:.1f} s, one worker {:.1f} s, two {:.1f} s".format(*np.median(times, 0))
        )
        ratios = np.median(times[:, :2] / times[:, 2:], axis=0)
        print("Two workers are {:.2f}x as fast as threads, and {:.2f}x as one".format(*ratios))


def dask_ml():
    from dask_ml.cluster import KMeans as Theirs

    with workers(2) as cluster, Client(cluster):
        ours = [
            timed(lambda: KMeans(12, random_state=0).fit(small()).labels_.compute())[0]
            for _ in range(4)
        ]
        theirs = timed(
            lambda: Theirs(12, random_state=0).fit(da.from_zarr(small())).labels_.compute()
        )[0]
    print(f"1M x 16 on two workers: {np.median(ours[1:]):.2f} s, dask-ml {theirs:.1f} s")


class Nothing(Source):
    """Chunks that claim 8 MB and cost nothing, which leaves only the overhead."""

    name, n_features, dtype = "nothing", 32, np.dtype("f4")

    def __init__(self, chunks):
        self.bounds = np.arange(chunks + 1) * 65_536

    def parts(self, index, given):
        return [Chunk(np.empty((0, 32)), None, 0)]


def overhead():
    with workers(2) as cluster, Client(cluster) as client:
        for chunks in (10, 1000, 10_000, 100_000):
            rows = Rows(Nothing(chunks), Budget(None, client), cache=False)
            print(
                f"{chunks} chunks: {timed(lambda rows=rows: rows.reduce(len, max))[0]:.2f} s a pass"
            )


def fit_generated(n):
    with workers(2) as cluster, Client(cluster):
        X = da.random.default_rng(0).random((n, 2), dtype="f4", chunks=(4_000_000, 2))
        KMeans(4, max_iter=1, memory_limit="200MB", random_state=0).fit(X)
        peak = next(
            line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
        )
    print(f"{n:,} generated rows: client peak {int(peak.split()[1]) / 1000:.0f} MB")


def billion():
    for n in (100_000_000, 1_000_000_000):
        fit_generated(n)


def above_ram():
    with tempfile.TemporaryDirectory() as folder:
        path = large_store(f"{folder}/x.zarr", 30e9, compressors=None)
        array = zarr.open_array(path, mode="r")
        plain = timed(
            lambda: (
                da.from_zarr(array)
                .map_blocks(lambda block: block[:1, :1].copy(), chunks=(1, 1))
                .compute()
            )
        )[0]
        seconds, peak = whole_process(
            "-m", "streamcluster", "fit", path, "-k", "16", "-o", f"{folder}/out"
        )
        passes = json.loads(Path(folder, "out/latest/summary.json").read_text())["n_passes"]
        print(
            f"30 GB: {seconds:.0f} s, {passes} passes, peak {peak:.0f} MB; one plain read "
            f"{plain:.0f} s"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("billion", "scaling", "dask_ml", "overhead", "above_ram"):
        globals()[part]()
