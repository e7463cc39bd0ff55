"""Seconds and peak memory of writing a run's assignments: python -m benchmarks.destinations ROWS.

A PostgreSQL URL may follow. Its table `benchmark_segments` is written.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import whole_process
from streamcluster import run_job

if __name__ == "__main__":
    n_rows = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x", "y"]).assign(
            id=range(n_rows)
        )
        frame.to_parquet(folder / "rows.parquet")
        job = {"input": folder / "rows.parquet", "output": folder / "out", "id": "id"}
        runs = [run_job(job | {"n_clusters": 4, "seed": seed})["run"] for seed in (0, 1)]
        table = ["--write-table", "benchmark_segments"]
        places = {"Delta": [folder / "delta"], "DuckDB": [folder / "shop.duckdb", *table]}
        if len(sys.argv) > 2:
            places["PostgreSQL"] = [sys.argv[2], *table]
        for kind, place in places.items():
            for step, run in zip(("first", "replacing"), runs, strict=True):
                command = ["promote", folder / "out", run, "--write-to", *place]
                seconds, megabytes = whole_process("-m", "streamcluster", *command)
                print(f"{kind}, {step}: {seconds:.1f} s, {megabytes:.0f} MB")
