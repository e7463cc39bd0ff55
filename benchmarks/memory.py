"""Peak memory of `streamcluster fit` on stores 10 and 100 times `--memory-limit`."""

import tempfile

from benchmarks.measure import whole_process
from benchmarks.workloads import large_store

LIMIT = 50_000_000

if __name__ == "__main__":
    for times in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            store = large_store(f"{folder}/x.zarr", times * LIMIT)
            options = [
                "-k",
                "64",
                "-o",
                f"{folder}/out",
                "--memory-limit",
                str(LIMIT),
                "--max-iter",
                "5",
            ]
            seconds, peak = whole_process("-m", "streamcluster", "fit", store, *options)
            print(f"{times * LIMIT / 1e9:.1f} GB: {seconds:.1f} s, peak {peak:.0f} MB")
