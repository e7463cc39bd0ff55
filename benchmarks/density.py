"""HDBSCAN beside fast_hdbscan, with small clusters among many rows, and its peak memory.

The peer takes minutes, so its results are kept in the folder that PEER_CACHE names, if any.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import streamcluster as sc
from benchmarks.measure import timed, whole_process

_FIT = """
import sys, streamcluster as sc
model = sc.HDBSCAN(int(sys.argv[2]), min_samples=15, memory_limit="100MB", random_state=0)
assert model.fit(sys.argv[1]).n_clusters_ >= 10
assert (model.labels_ >= 0).sum().compute() == model.cluster_sizes_.sum()
"""


def blobs_in_noise(n, d, seed=0, part=0):
    """Twelve blobs of unlike sizes and widths, and 8% of noise, whose label is -1."""
    rng = np.random.default_rng(seed)
    centers, widths = rng.uniform(-50, 50, (12, d)), rng.uniform(0.4, 2.5, 12)
    shares = [0.08, *0.92 * rng.dirichlet(np.full(12, 4))]
    rng = np.random.default_rng([seed, part])
    y = rng.choice(13, n, p=shares) - 1
    X = centers[y] + widths[y, None] * rng.standard_normal((n, d))
    X[y < 0] = rng.uniform(-60, 60, ((y < 0).sum(), d))
    return X, y


def _theirs(X, folder):
    """Seconds, processor seconds and labels."""
    path = Path(folder, "fast_hdbscan-{}x{}.npz".format(*X.shape))
    if not path.exists():
        from fast_hdbscan import HDBSCAN

        HDBSCAN(min_cluster_size=50, min_samples=15).fit(X[:3000])  # compiles
        model, began = HDBSCAN(min_cluster_size=len(X) // 200, min_samples=15), time.process_time()
        seconds = timed(lambda: model.fit(X))[0]
        np.savez(path, seconds, time.process_time() - began, model.labels_)
    with np.load(path) as file:
        return list(file.values())


def _ours(X, min_cluster_size, min_samples=15):
    model = sc.HDBSCAN(min_cluster_size, min_samples=min_samples, random_state=0)
    sc.HDBSCAN(500, exact_limit=0).fit(X[:3000])  # compiles
    began = time.process_time()
    return timed(lambda: model.fit(X))[0], time.process_time() - began, model


def peer():
    with tempfile.TemporaryDirectory() as folder:
        for n, d in (1_000_000, 2), (1_000_000, 3), (200_000, 8):
            X, y = blobs_in_noise(n, d)
            theirs, their_work, labels = _theirs(X, os.environ.get("PEER_CACHE", folder))
            ours, work, model = _ours(X, n // 200)
            scores = [adjusted_rand_score(y, own) for own in (model.labels_, labels)]
            print(
                f"{n:,} x {d}: {ours:.2f} s, peer {theirs:.1f} s: {theirs / ours:.0f}x",
                f"(processor {work:.2f} s, {their_work:.1f} s: {their_work / work:.0f}x);",
                "ARI {:.3f}, peer {:.3f}".format(*scores),
            )


def small_clusters():
    for n, d, size in (
        (10**6, 2, 5),
        (10**6, 2, 100),
        (10**6, 2, 500),
        (10**5, 8, 5),
        (20_000, 64, 5),
    ):
        seconds, work, model = _ours(blobs_in_noise(n, d)[0], size, None)
        print(
            f"{n:,} x {d}, min_cluster_size={size}: {seconds:.1f} s (processor {work:.1f} s),",
            f"{len(model.points_):,} points, {model.n_clusters_} clusters",
        )


def memory():
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(path := f"{folder}/x.npy", "w+", "f4", (50_000_000, 2))
        for number, part in enumerate(np.split(X, 50)):
            part[:] = blobs_in_noise(*part.shape, part=number)[0]
        X.flush()
        for size in 250_000, 5000:
            seconds, peak = whole_process("-c", _FIT, path, str(size))
            print(f"50M x 2, min_cluster_size={size}, limit 100 MB: {seconds:.0f} s, {peak:.0f} MB")


if __name__ == "__main__":
    runs = {"peer": peer, "small": small_clusters, "memory": memory}
    for name in sys.argv[1:] or runs:
        runs[name]()
