"""A job with and without `--partition`: `python -m benchmarks.partition [ROWS] [CLUSTERS]`.

Both score with one model. A fit would add the same time to each, and flatter the ratio.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import whole_process
from streamcluster import run_job

_JOB = """
import sys, streamcluster
data, model, output, partition = sys.argv[1:]
settings = {"input": data, "model": model, "output": output, "partition": partition == "True"}
streamcluster.run_job({**settings, "mode": "score", "id": "id", "memory_limit": "200MB"})
"""


def rows(start, stop):
    X = np.random.default_rng(start).random((8, stop - start), np.float32)
    return pa.table({"id": np.arange(start, stop), **{f"x{i}": x for i, x in enumerate(X)}})


def main(n=20_000_000, k=10_000):
    with tempfile.TemporaryDirectory() as scratch:
        (data := Path(scratch, "data")).mkdir()
        for start in range(0, n, 1_000_000):
            table = rows(start, min(n, start + 1_000_000))
            pq.write_table(table, data / f"{start:013d}.parquet", 100_000, use_dictionary=False)
        quick = {"n_clusters": k, "seed": 0, "parameters": {"init": "random", "max_iter": 2}}
        fitted = run_job({"input": rows(0, 5 * k), "output": f"{scratch}/fit", "id": "id", **quick})
        model, times = f"{fitted['path']}/model.npz", []
        for partition in ("False", "True"):
            seconds, peak = whole_process(
                "-c", _JOB, data, model, f"{scratch}/{partition}", partition
            )
            print(f"partition={partition}: {seconds:.1f} s, {peak:.0f} MB with a limit of 200 MB")
            times.append(seconds)
        print(f"{n:,} rows into {k:,} clusters: {times[1] / times[0]:.2f} times the job without")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
