"""Size limits beside k-means-constrained, and beside the free fit.

The peer pins its own NumPy and OR-Tools, so it runs in the Python that PEER_PYTHON names.
"""

import math
import os
import subprocess
import sys
import tempfile

import numpy as np

import streamcluster as sc
from benchmarks.measure import timed
from benchmarks.workloads import labelled, segments

_PEER = """
import sys, time, numpy
from k_means_constrained import KMeansConstrained
X, began = numpy.load(sys.argv[1]), time.perf_counter()
model = KMeansConstrained(*map(int, sys.argv[2:]), n_init=1, random_state=0).fit(X)
print(time.perf_counter() - began, ((X - model.cluster_centers_[model.labels_]) ** 2).sum())
"""


def limited(X, k, seed=0):
    low, high = int(0.95 * len(X) / k), math.ceil(1.05 * len(X) / k)
    return sc.KMeans(k, size_min=low, size_max=high, random_state=seed)


def peer():
    for name, k in ("pendigits", 10), ("letters", 26):
        X = labelled(f"uci_{name}")[0].astype("f8")
        first = limited(X, k).fit(X)
        models = [limited(X, k, seed) for seed in range(5)]
        ours = np.median([timed(lambda own=own, X=X: own.fit(X))[0] for own in models])
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := f"{folder}/X.npy", X)
            python, shape = (
                os.environ.get("PEER_PYTHON", sys.executable),
                (k, first.size_min, first.size_max),
            )
            output = subprocess.check_output([python, "-c", _PEER, path, *map(str, shape)])
        theirs, cost = map(float, output.split())
        costs = ", ".join(f"{own.inertia_ / cost:.4f}" for own in models)
        print(f"{name} {ours:.2f} s, peer {theirs:.1f} s: {theirs / ours:.0f}x; cost {costs}")


def large():
    X, k = segments(10_000_000, 16, 12), 1000
    limited(X[:400_000], k).fit(X[:400_000])  # compiles
    free, model = sc.KMeans(k, random_state=0), limited(X, k)
    plain, ours = timed(lambda: free.fit(X))[0], timed(lambda: model.fit(X))[0]
    sizes = np.bincount(model.labels_)
    print(
        f"10M rows, k=1,000: {ours:.1f} s, free {plain:.1f} s: {ours / plain:.2f}x;",
        f"cost {model.inertia_ / free.inertia_:.4f}x; sizes {sizes.min()} to {sizes.max()}",
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("peer", "large"):
        {"peer": peer, "large": large}[name]()
