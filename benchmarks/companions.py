"""Choosing k, silhouettes, k-medians, k-medoids and hierarchies beside their peers."""

import sys
import tempfile

import numpy as np
import sklearn.cluster
import zarr
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import streamcluster as sc
from benchmarks.measure import bytes_read, race, timed, whole_process
from benchmarks.workloads import blobs, labelled, large_store, segments, store


def choosing():
    path = store("segments-2m", lambda: segments(2_000_000, 16, 12))

    def loop():
        X = zarr.open_array(path)[:]
        return [sklearn.cluster.KMeans(k, random_state=0).fit(X).inertia_ for k in range(2, 21)]

    times = race(lambda: sc.choose_k(path, range(2, 21), 0, memory_limit="16MB"), loop, 1)
    print("choose_k out of core {:.2f} s, scikit-learn {:.1f} s: {:.1f}x".format(*times))


def medoids():
    import kmedoids

    X, theirs = labelled("uci_pendigits")[0].astype("f4"), []
    ours = sc.KMedoids(10, random_state=0)
    times = race(
        lambda: ours.fit(X),
        lambda: theirs.append(kmedoids.fasterpam(pairwise_distances(X), 10).loss),
    )
    print(
        "KMedoids {:.2f} s, FasterPAM {:.2f} s: {:.1f}x".format(*times),
        f"loss {ours.inertia_ / min(theirs):.4f}x",
    )


def linkages():
    import fastcluster

    X = labelled("uci_letters")[0].astype("f8")
    sc.AgglomerativeClustering().fit(X[:50])
    for name in ("single", "complete", "average", "ward"):
        ours = timed(lambda name=name: sc.AgglomerativeClustering(linkage=name).fit(X))[0]
        theirs = timed(lambda name=name: fastcluster.linkage(X, name))[0]
        print(f"{name} on Letters {ours:.1f} s, fastcluster {theirs:.1f} s")
    rings, y = make_circles(5_000_000, factor=0.5, noise=0.02, random_state=0)
    spots = 4 * np.eye(8, dtype="f4")[(truth := np.arange(5_000_000) % 8)] + 0.3 * blobs(
        5_000_000, 8, 1
    )
    for name, rows, known in (
        ("single", rings, y),
        ("average", spots, truth),
        ("ward", spots, truth),
    ):
        model = sc.AgglomerativeClustering(int(known.max()) + 1, linkage=name, random_state=0)
        seconds = timed(lambda model=model, rows=rows: model.fit(rows))[0]
        print(
            f"{name} on 5M rows {seconds:.1f} s, ARI "
            f"{adjusted_rand_score(known, model.labels_):.4f}"
        )


def scale():
    with tempfile.TemporaryDirectory() as folder:
        path = large_store(f"{folder}/x.zarr", 320e6, d=8, k=6, compressors=None)
        command, limit = ["-m", "streamcluster"], ["--memory-limit", "100MB"]
        runs = {
            name: ["fit", path, "-k", "6", "--algorithm", name, "-o", f"{folder}/{name}"]
            for name in ("kmedians", "kmedoids", "agglomerative")
        }
        for name, arguments in (runs | {"choose-k": ["choose-k", path]}).items():
            print(
                "{} on 10M x 8: {:.1f} s, peak {:.0f} MB".format(
                    name, *whole_process(*command, *arguments, *limit)
                )
            )
        labels, before = f"zarr.open_array('{folder}/kmedoids/latest/labels.zarr')", bytes_read()
        sc.silhouette_score(path, zarr.open_array(f"{folder}/kmedoids/latest/labels.zarr"))
        passes = (bytes_read() - before) / 320e6
        code = f"import zarr, streamcluster as sc; sc.silhouette_score('{path}', {labels}, "
        code += "memory_limit='100MB')"
        print(
            "silhouette: {:.1f} s, peak {:.0f} MB,".format(*whole_process("-c", code)),
            f"{passes:.2f} passes",
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("choosing", "medoids", "linkages", "scale"):
        globals()[part]()
