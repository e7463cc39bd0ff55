"""Gaussian mixtures beside scikit-learn's. Name the parts to run, or none for all."""

import sys
import tempfile
import warnings

import numpy as np
import zarr
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as Theirs

from benchmarks.measure import race, timed, whole_process
from benchmarks.workloads import labelled
from streamcluster import GaussianMixture

TYPES = ("full", "tied", "diag", "spherical")


def planted(n, d, k, seed, spread=3.0, part=0):
    """Rotated Gaussians of unequal weights and axes: float32 rows, and the start that made them."""
    rng = np.random.default_rng(seed)
    weights, means = rng.dirichlet(np.full(k, 2.0)), rng.normal(0, spread, (k, d))
    axes = np.linalg.qr(rng.standard_normal((k, d, d)))[0] * np.exp(rng.uniform(-1, 1, (k, 1, d)))
    rng = np.random.default_rng([seed, part, 1])
    X, y = rng.standard_normal((n, d), np.float32), rng.choice(k, n, p=weights)
    for j in range(k):
        X[y == j] = X[y == j] @ axes[j].T + means[j]
    precisions = np.linalg.inv(axes @ axes.mT)
    return X, {"weights_init": weights, "means_init": means, "precisions_init": precisions}


def iteration():
    """From one start. What a fit costs beside its iterations is taken off for both."""
    for kind in TYPES:
        ratios = []
        for d in (2, 4, 8, 16, 32, 64, 128):
            X, start = planted(min(200_000, 4_000_000 // d), d, 16, 0)
            full = start["precisions_init"]
            diagonals = np.diagonal(full, axis1=1, axis2=2).copy()
            shaped = full, full.mean(axis=0), diagonals, diagonals.mean(axis=1)
            start |= {"precisions_init": shaped[TYPES.index(kind)], "covariance_type": kind}
            start |= {"tol": 0, "reg_covar": 1e-6, "init_params": "random_from_data"}

            def seconds(model, steps, X=X, start=start):
                fits = [model(16, max_iter=own, **start) for own in (1, 1, 1 + steps)]
                times = [timed(lambda own=own: own.fit(X))[0] for own in fits]
                return (times[2] - times[1]) / steps

            ours, theirs = seconds(GaussianMixture, 12), seconds(Theirs, 3)
            ratios.append(theirs / ours)
            print(
                f"{kind} d={d}: {ours * 1e3:.1f} ms, theirs {theirs * 1e3:.0f}: {ratios[-1]:.1f}x"
            )
        print(
            f"{kind}: geometric mean {np.exp(np.log(ratios).mean()):.1f}x, least {min(ratios):.1f}x"
        )


def optimum():
    """The default fit's log-likelihood for a row, less that of EM from the planted parameters."""
    for d, k, spread in (2, 8, 8.0), (4, 12, 3.0), (8, 20, 1.5), (16, 16, 3.0), (32, 10, 0.5):
        gaps = []
        for seed in range(5):
            X, start = planted(300_000, d, k, seed, spread)
            best = GaussianMixture(k, tol=1e-5, **start).fit(X).score(X)
            gaps.append(GaussianMixture(k, random_state=seed).fit(X).score(X) - best)
        print(f"d={d}, k={k}:", ", ".join(f"{gap:+.4f}" for gap in gaps))


def real():
    for name, k in ("pendigits", 10), ("letters", 26):
        X = labelled(f"uci_{name}")[0].astype("f8")
        best = max(Theirs(k, random_state=seed).fit(X).score(X) for seed in range(10))
        for reg_covar in (None, 1e-6):
            models = (GaussianMixture(k, reg_covar=reg_covar, random_state=s) for s in range(5))
            scores = ", ".join(f"{model.fit(X).score(X):.2f}" for model in models)
            print(f"{name}, reg_covar={reg_covar}: {scores}; the best of their ten {best:.2f}")


def large():
    X = planted(3_000_000, 16, 16, 0)[0]
    a, b = GaussianMixture(16, random_state=0), Theirs(16, random_state=0)
    ours, theirs, ratio = race(lambda: a.fit(X), lambda: b.fit(X), 1)
    print(f"3M rows: {ours:.2f} s, theirs {theirs:.1f} s: {ratio:.0f}x;", end=" ")
    print(f"log-likelihood {a.score(X):.4f}, theirs {b.score(X[:300_000]):.4f} on a tenth")


_STREAMED = """
import sys, streamcluster
model = streamcluster.GaussianMixture(16, memory_limit="500MB", random_state=0).fit(sys.argv[1])
assert model.n_passes_ <= 4 and model.cluster_sizes_.sum() == 50_000_000
"""


def memory():
    with tempfile.TemporaryDirectory() as folder:
        shape, step = (50_000_000, 8), 1_000_000
        store = zarr.create_array(folder, shape=shape, chunks=(step // 4, 8), dtype="f4")
        for part, first in enumerate(range(0, shape[0], step)):
            store[first : first + step] = planted(step, 8, 16, 0, part=part)[0]
        GaussianMixture(2).fit(store[:1000])  # compiles
        seconds, peak = whole_process("-c", _STREAMED, folder)
    print(f"50M rows, a limit of 500 MB, at most 4 passes: {seconds:.0f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts = {part.__name__: part for part in (iteration, optimum, real, large, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
