"""Twenty exact iterations in memory, from the same centres, beside scikit-learn on all cores."""

import numpy as np
import sklearn.cluster

from benchmarks.measure import race
from benchmarks.workloads import blobs
from streamcluster import KMeans

SHAPES = [
    (2_000_000, 2, 3, "f4"),
    (1_000_000, 3, 10, "f8"),
    (1_000_000, 7, 13, "f4"),
    (1_000_000, 16, 16, "f4"),
    (500_000, 17, 33, "f8"),
    (500_000, 32, 64, "f4"),
    (200_000, 101, 37, "f8"),
    (100_000, 128, 256, "f4"),
    (50_000, 768, 1024, "f4"),
]


def compare(X, k):
    options = {"init": X[:k], "n_init": 1, "max_iter": 20, "tol": 0}
    ours, theirs = KMeans(k, **options), sklearn.cluster.KMeans(k, **options)
    mine, other, ratio = race(lambda: ours.fit(X), lambda: theirs.fit(X))
    print(
        f"{len(X):>9} {X.shape[1]:>4} {k:>5} {X.dtype} {mine:7.3f} s {other:7.3f} s {ratio:6.2f}x"
        f"  iterations {ours.n_iter_}, {theirs.n_iter_}"
    )
    return ratio


if __name__ == "__main__":
    for name, clusters in (
        ("blobs", lambda k: k),
        ("noise, where few rows can be skipped", lambda k: 1),
    ):
        print(f"{name}\n     rows    d     k   dtype      ours   sklearn")
        ratios = [compare(blobs(n, d, clusters(k), dtype=dtype), k) for n, d, k, dtype in SHAPES]
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}x, least {min(ratios):.2f}x\n")
