"""Spectral clustering: quality on labelled sets, speed beside dask-ml, and memory at scale."""

import sys
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import sklearn.cluster
import zarr
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from benchmarks.measure import timed, whole_process
from benchmarks.shapes import SHAPE_SETS, awkward_shapes, hard_shapes
from benchmarks.workloads import labelled
from streamcluster import KMeans, SpectralClustering


def quality():
    generated = [found for seed in (10, 11, 12) for found in awkward_shapes(seed).values()]
    for name, sets in (
        ("18 shape sets", map(labelled, SHAPE_SETS)),
        ("48 generated sets", generated),
        ("42 hard sets", [found for seed in (0, 1, 2) for found in hard_shapes(seed).values()]),
    ):
        scores = []
        for X, y in sets:
            k, known = len(set(y[y >= 0])), y >= 0
            kinds = SpectralClustering, sklearn.cluster.SpectralClustering
            found = [
                kind(k, affinity="nearest_neighbors", random_state=0).fit_predict(X)
                for kind in kinds
            ]
            scores.append([adjusted_rand_score(y[known], labels[known]) for labels in found])
        print("{}: mean ARI {:.3f}, scikit-learn {:.3f}".format(name, *np.mean(scores, axis=0)))
    for name in ("pendigits", "usps", "letters"):
        X, y = labelled(f"uci_{name}")
        found = [SpectralClustering(len(set(y)), random_state=s).fit_predict(X) for s in range(5)]
        scores = [normalized_mutual_info_score(y, labels, average_method="max") for labels in found]
        print(f"{name}: mean NMI {np.mean(scores):.3f}")


def speed():
    import dask_ml.cluster

    X, y = make_moons(1_000_000, noise=0.08, random_state=0)
    SpectralClustering(2).fit(X[:50_000])
    ours = [
        timed(lambda s=s: SpectralClustering(2, random_state=s).fit_predict(X)) for s in range(3)
    ]
    peer = dask_ml.cluster.SpectralClustering(n_clusters=2, gamma=10, random_state=0)
    theirs = [timed(lambda: np.asarray(peer.fit(da.from_array(X, (250_000, 2))).labels_))]
    for name, runs in (("streamcluster", ours), ("dask-ml", theirs)):
        seconds = np.median([t for t, _ in runs])
        score = min(adjusted_rand_score(y, found) for _, found in runs)
        print(f"a million moons, {name}: {seconds:.2f} s, ARI {score:.4f}")


def scale():
    for n in (2_000_000, 20_000_000):
        with tempfile.TemporaryDirectory() as folder:
            X, y = make_moons(n, noise=0.08, random_state=0)
            zarr.create_array(f"{folder}/x", data=X, chunks=(250_000, 2))
            options = [
                "-k",
                "2",
                "--algorithm",
                "spectral",
                "--memory-limit",
                "500MB",
                "-o",
                f"{folder}/out",
            ]
            seconds, peak = whole_process("-m", "streamcluster", "fit", f"{folder}/x", *options)
            score = adjusted_rand_score(
                y[::20], zarr.open_array(f"{folder}/out/latest/labels.zarr")[::20]
            )
            print(f"{n:,} moons from Zarr: {seconds:.1f} s, peak {peak:.0f} MB, ARI {score:.4f}")


def picture():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    sets = [awkward_shapes(1)[name] for name in ("circles", "moons", "arms", "bars")]
    for row, kind in zip(figure.subplots(2, 4), (KMeans, SpectralClustering), strict=True):
        for axes, (X, y) in zip(row, sets, strict=True):
            labels = kind(int(y.max()) + 1, random_state=0).fit_predict(X)
            axes.scatter(*X.T, c=labels, s=3, cmap="tab10", vmax=10, linewidths=0)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(kind.__name__)
    figure.savefig(Path(__file__).parents[1] / "docs/spectral.png", dpi=90)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("quality", "speed", "scale"):
        globals()[part]()
