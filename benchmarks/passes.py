"""Streamed fits: reads of the origin, whole processes, very many centres, and a client's share.

python -m benchmarks.passes [reads] [plain] [huge] [client]
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import zarr
from distributed import Client

from benchmarks.cluster import workers
from benchmarks.measure import bytes_read, timed, whole_process
from benchmarks.workloads import STORES, large_store, store, token_vectors, topics, unit
from streamcluster import KMeans, run_job
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.sources.opening import open_source


def embeddings():
    return store("tokens-384", lambda: unit(token_vectors(384)))


def reads():
    for path in embeddings(), store("topics", lambda: topics(500_000, 256)):
        stored = sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
        for share, algorithm in (8, "kmeans"), (50, "kmeans"), (50, "minibatch"):
            cells = []
            for k in 20, 256, 4096:
                limit = zarr.open_array(path).nbytes // share
                job = {"input": path, "algorithm": algorithm, "n_clusters": k, "seed": 0}
                with tempfile.TemporaryDirectory() as out:
                    before, began = bytes_read(), time.perf_counter()
                    run_job(job | {"output": out, "memory_limit": limit})
                    passes, seconds = (bytes_read() - before) / stored, time.perf_counter() - began
                cells.append(f"k={k}: {passes:.2f} passes, {seconds:.1f} s")
            print(f"{Path(path).stem}, {algorithm}, 1/{share} in memory;", "; ".join(cells))


def _large(name, nbytes, **options):
    path = STORES / name
    return str(path) if path.exists() else large_store(path, nbytes, **options)


def _fit(path, *options):
    with tempfile.TemporaryDirectory() as out:
        return whole_process("-m", "streamcluster", "fit", path, "-o", out, *map(str, options))


def plain():
    path = _large("5gb.zarr", 5e9, k=40)

    def read():
        budget = Budget(1)
        Rows(open_source(path), budget, cache=False).collect(len)

    read()
    for k in 20, 64:
        runs = np.array(
            [[timed(read)[0], *_fit(path, "-k", k, "--memory-limit", "600MB")] for _ in range(3)]
        )
        one, whole, peak = np.median(runs, axis=0)
        ratio = np.median(runs[:, 1] / runs[:, 0])
        print(f"5 GB, k={k}: {whole:.1f} s, {ratio:.1f} reads of {one:.1f} s, peak {peak:.0f} MB")


def huge():
    path = STORES / "topics-10m.zarr"
    if not path.exists():
        array = zarr.create_array(path, shape=(10**7, 128), chunks=(16_000, 128), dtype="f4")
        for part in range(25):
            array[400_000 * part : 400_000 * (part + 1)] = topics(400_000, 128, part=part)
    options = "--memory-limit", "2GB", "--assign", "fast", "--seed", "0"
    for k in 10_000, 100_000:
        print("10M x 128, k={}: {:.0f} s, peak {:.0f} MB".format(k, *_fit(path, "-k", k, *options)))
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "streamcluster", "fit", path, "-k", "100000", "-o", out]
        with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as child:
            next(line for line in child.stderr if "Labelling" in line)
            child.kill()
        again = timed(lambda: subprocess.run([*command, *options], check=True, capture_output=True))
        print(f"After a kill at the start of labelling, it finishes in {again[0]:.0f} s")


def client():
    path = embeddings()

    def fit():
        model = KMeans(4096, random_state=0, memory_limit="100MB").fit(path)
        return np.asarray(model.labels_)

    def seconds(processes):
        return np.array([sum(own.cpu_times()[:2]) for own in processes])

    fit()
    threads, expected = timed(fit)
    with workers(2) as cluster, Client(cluster), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # such as that of a large graph
        fit()
        processes = [psutil.Process(), *psutil.Process().children()]
        before = seconds(processes)
        elapsed, labels = timed(fit)
        used = seconds(processes) - before
    print(
        f"k=4096 on two workers: {elapsed:.1f} s (threads {threads:.1f} s); the client, with its "
        f"scheduler, uses {used[0] / used.sum():.0%} of {used.sum():.1f} processor seconds; "
        f"{np.count_nonzero(labels != expected)} labels differ"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("reads", "plain", "huge", "client"):
        globals()[name]()
