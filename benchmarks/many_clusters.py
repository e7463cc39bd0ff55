"""Thousands of centres in memory, beside e-means, QGKMeans and hierarchical SuperKMeans.

python -m benchmarks.many_clusters [DATA [K ...]]    DATA is a name below, or a .npy file

SuperKMeans has no wheel for Python 3.14, so it takes part only if you have built it.
"""

import os
import sys
from importlib.util import find_spec

import numpy as np

from benchmarks.measure import timed
from benchmarks.workloads import token_vectors, topics, unit
from streamcluster import KMeans

DATA = {"tokens": lambda: unit(token_vectors(384)), "topics": lambda: topics(500_000, 256)}


def ours(assign):
    def fit(X, k):
        model = KMeans(k, assign=assign, random_state=0).fit(X)
        return model.cluster_centers_, model.labels_

    return fit


def e_means(X, k):
    from faiss.contrib.e_means import NumpyEmeans

    return NumpyEmeans(X.shape[1], k).train(X)


def qg_kmeans(X, k):
    from rabitqlib import QGKMeans

    model = QGKMeans(X.shape[1], k, niter=10)
    model.train(X)
    return model.centroids, model.assignments


def super_kmeans(X, k):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1], hierarchical=True)
    centers = model.train(X)
    return centers, model.assign_training_points(X, centers)


def cost_of_labels(X, centers, labels):
    """What a contestant's own labels cost, in float64."""
    centers, labels = np.asarray(centers, "f8"), np.ravel(labels)
    starts = range(0, len(X), 4096)
    return sum(np.square(X[i : i + 4096] - centers[labels[i : i + 4096]]).sum() for i in starts)


def race(X, k, repeats):
    flat = e_means if k < 10_000 else qg_kmeans
    pairs = [("exact", flat), ("fast", super_kmeans if find_spec("superkmeans") else flat)]
    for assign, peer in pairs:
        runs = [[timed(lambda f=f: f(X, k)) for f in (ours(assign), peer)] for _ in range(repeats)]
        times = np.array([[seconds for seconds, _ in run] for run in runs])
        own, theirs = (cost_of_labels(X, *result) for _, result in runs[0])
        print(
            f"{X.shape} k={k} {assign}: {np.median(times[:, 0]):.1f} s, cost {own:.6g}; "
            f"{peer.__name__} {np.median(times[:, 1]):.1f} s, "
            f"{np.median(times[:, 1] / times[:, 0]):.2f}x as long, at {theirs / own:.3f}x the cost",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:2] or DATA:
        X = DATA[name]() if name in DATA else np.load(name)
        ours("fast")(X[:30_000], 2000)  # loads the kernels
        for k in map(int, sys.argv[2:] or (4096, 32_768)):
            race(X, k, int(os.environ.get("REPEATS", 3)))
