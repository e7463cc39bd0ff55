"""Peak memory of every algorithm and operation on every kind of input, as whole processes.

With `memory_limit` at 100 MB, each must stay within 600 MB or be refused with both sizes.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

LIMIT, ALLOWED_MB = "100MB", 600
# Rows, columns and clusters.
INPUTS = {
    "narrow": (300_000, 4, 8),
    "wide": (2_500, 4096, 6),
    "widest": (500, 20_000, 4),
    "text": (30_000, 4, 6),
    "centres": (12_000, 8, 3000),
}
ALGORITHMS = ("kmeans", "minibatch", "kmedians", "kmedoids", "spectral", "agglomerative")
ON_A_RUN = ("predict", "transform", "silhouette", "second-night")  # these follow a k-means fit
OPERATIONS = (*ALGORITHMS, "choose-k", "ingest", *ON_A_RUN)
_MOST_CLUSTERS = {"kmedoids": 300, "spectral": 100, "choose-k": 30, "silhouette": 1000}

# A child's peak counts its parent's size at the fork, so a small process starts it.
_GO_BETWEEN = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_IN_PYTHON = """
import sys
import streamcluster as sc
operation, path, run, limit, k = sys.argv[1:]
model = sc.load_model(f"{run}/latest/model.npz").set_params(memory_limit=limit)
try:
    if operation == "transform":
        model.transform(path).min(axis=1).sum().compute()
    else:
        sc.silhouette_score(path, model.predict(path) % int(k), memory_limit=limit)
except sc.InputError as error:
    sys.exit(str(error))
"""


def write_input(folder, name, times):
    """Blobs in a `.npy` file or, with text ids, categories and notes, in Parquet."""
    (n, d, k), rng = INPUTS[name], np.random.default_rng(0)
    centers = 4 * rng.standard_normal((k, d), "f4")
    path = folder / "x.npy"
    X = np.lib.format.open_memmap(path, "w+", "f4", (n * times, d))
    for part in np.split(X, times):
        part[:] = centers[rng.integers(k, size=n)] + rng.standard_normal((n, d), "f4")
    X.flush()
    if name != "text":
        return path
    import pandas as pd

    table = pd.DataFrame(X, columns=list("abcd"))
    table["id"] = [f"customer-{i:040d}" for i in range(len(X))]
    table["town"] = rng.choice([f"town {i}" for i in range(30)], len(X))
    table["note"] = [f"{i % 5000} " + "lorem ipsum " * 80 for i in range(len(X))]
    table.to_parquet(folder / "x.parquet")
    return folder / "x.parquet"


def arguments(operation, path, k):
    """For Python."""
    k, run, out = (
        min(k, _MOST_CLUSTERS.get(operation, k)),
        path.parent / "kmeans",
        path.parent / operation,
    )
    if operation in ("transform", "silhouette"):
        return ["-c", _IN_PYTHON, operation, path, run, LIMIT, k]
    command = {
        "choose-k": ["choose-k", path, "--max-k", max(k, 20)],
        "ingest": ["ingest", path, f"{out}.zarr"],
        "predict": ["predict", run, path, "-o", out],
        "second-night": ["fit", path, "-k", k, "-o", run, "--seed", 1],
    }.get(operation, ["fit", path, "-k", k, "-o", out, "--algorithm", operation])
    if path.suffix == ".parquet":
        command += ["--prepare", "true"] if operation == "ingest" else ["--id", "id"]
    return ["-m", "streamcluster", *command, "--memory-limit", LIMIT]


def measure(operation, path, k):
    """Whether the promise holds, and a line that says so."""
    began, python = time.perf_counter(), sys.executable
    command = [python, "-c", _GO_BETWEEN, python, *map(str, arguments(operation, path, k))]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (code, kilobytes), errors = map(int, done.stdout.split()), done.stderr
    seconds, peak = time.perf_counter() - began, kilobytes * 1024 / 1e6
    refusal = re.search(r"takes? [\d.]+ \w+.*, but memory_limit is [\d.]+ \w+", errors)
    within = peak <= ALLOWED_MB and (code == 0 or bool(refusal))
    verdict = "within" if within else "OVER" if peak > ALLOWED_MB else "FAILED"
    if code:
        verdict += f", refused: {refusal[0]}" if refusal else f": {errors.strip()[-200:]}"
    return within, f"{seconds:6.1f} s {peak:6.0f} MB  {verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=OPERATIONS)
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="the base rows")
    options, kept = parser.parse_args(), []
    chosen = set(options.operations)
    chosen |= {"kmeans"} if chosen & set(ON_A_RUN) else set()
    for name, times in product(options.inputs, options.times):
        with tempfile.TemporaryDirectory() as folder:
            path, (n, d, k) = write_input(Path(folder), name, times), INPUTS[name]
            for operation in sorted(chosen, key=OPERATIONS.index):
                within, line = measure(operation, path, k)
                kept.append(within)
                print(f"{name:8}{n * times:>10,} x {d:<7,}{operation:14}{line}", flush=True)
    print(f"{sum(kept)} of {len(kept)} within {ALLOWED_MB} MB.")
    return 0 if all(kept) else 1


if __name__ == "__main__":
    sys.exit(main())
