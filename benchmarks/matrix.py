"""Every operation and kind of input beside its fastest peer, or a plain read where there is none.

python -m benchmarks.matrix [PATTERN]    runs the cells whose names match
"""

import re
import subprocess
import sys
import tempfile
import uuid
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.cluster as sk
import zarr
from distributed import Client
from sklearn import manifold, metrics

import streamcluster as sc
from benchmarks.cluster import workers
from benchmarks.measure import race, timed
from benchmarks.workloads import blobs, segments


def fitting(k, X, rows=None, weights=None, n_init=1, **options):
    """Ours and scikit-learn's k-means to centres and labels. `rows` loads X for the latter."""
    return (
        lambda: np.asarray(
            sc.KMeans(k, random_state=0, **options).fit(X, sample_weight=weights).labels_
        ),
        lambda: sk.KMeans(k, random_state=0, n_init=n_init).fit(
            rows() if rows else X, sample_weight=weights
        ),
    )


def e_means(k, X):
    from faiss.contrib.e_means import NumpyEmeans

    return lambda: sc.KMeans(k, random_state=0).fit(X), lambda: NumpyEmeans(X.shape[1], k).train(X)


def calling(method, k, X, rows=None, times=1):
    models = (
        kind(k, init=X[:k], n_init=1, max_iter=1).fit(X[: max(2 * k, 1000)])
        for kind in (sc.KMeans, sk.KMeans)
    )
    return tuple(
        lambda model=model: [getattr(model, method)(X[:rows]) for _ in range(times)]
        for model in models
    )


def streaming(X):
    def learn(kind):
        model = kind(16, random_state=0)
        return [model.partial_fit(part) for part in np.array_split(X, 100)]

    return partial(learn, sc.MiniBatchKMeans), partial(learn, sk.MiniBatchKMeans)


def command(*arguments):
    return lambda: subprocess.run(
        [sys.executable, *(str(a() if callable(a) else a) for a in arguments)],
        check=True,
        capture_output=True,
    )


def cells(folder):
    import fastcluster
    import kmedoids

    tiny = blobs(500, 4, 5, 3)
    small = blobs(5000, 2, 15, 3, "f8")
    X = segments(1_000_000, 12, 10, 3)
    wide, mid = blobs(20_000, 1536, 20, 3), X[:200_000]
    good, bad = (
        zarr.create_array(f"{folder}/{name}", data=X, chunks=chunks)
        for name, chunks in (("good", (40_000, 12)), ("bad", (2000, 1)))
    )
    frame = pd.DataFrame(X).add_prefix("x")
    frame.to_parquet(parquet := f"{folder}/t.parquet")
    frame[:200_000].to_csv(text := f"{folder}/t.csv", index=False)
    raw = {"table": {"prepare": False}}

    def unit():
        return mid / np.linalg.norm(mid, axis=1, keepdims=True)

    def fresh():
        return f"{folder}/{uuid.uuid4().hex}"

    def both(ours, theirs, k, rows, **options):
        return lambda: ours(k, **options).fit(rows), lambda: theirs(k, **options).fit(rows)

    yield "fit, 500 rows, n_init=10", *fitting(5, tiny, n_init=10)
    yield "fit, 5,000 x 2, n_init=10", *fitting(15, small, n_init=10)
    yield "fit, NumPy", *fitting(10, X)
    yield "fit, float64", *fitting(10, mid.astype("f8"))
    yield "fit, int16", *fitting(10, (mid * 100).astype("i2"))
    yield "fit, weighted", *fitting(10, mid, weights=np.random.default_rng(0).random(len(mid)))
    yield "fit, cosine", *fitting(10, mid, unit, metric="cosine")
    yield "fit, d=1536", *fitting(20, wide)
    yield "fit, k=4096 (e-means)", *e_means(4096, blobs(100_000, 32, 2000, 3))
    yield "fit, Dask", *fitting(10, da.from_zarr(good), lambda: good[:])
    yield "fit, Zarr", *fitting(10, good, lambda: good[:])
    yield "fit, badly chunked Zarr", *fitting(10, bad, lambda: bad[:])
    yield "fit, Parquet", *fitting(10, parquet, lambda: pd.read_parquet(parquet), **raw)
    yield "fit, CSV", *fitting(10, text, lambda: pd.read_csv(text, engine="pyarrow"), **raw)
    yield "predict, one row, 1000 times", *calling("predict", 10, X, 1, 1000)
    yield "predict, one row, d=1536, k=1024", *calling("predict", 1024, wide, 1, 10)
    for method in ("predict", "transform", "score"):
        yield f"{method}, 1M rows", *calling(method, 10, X)
        yield f"{method}, d=1536, k=256", *calling(method, 256, wide)
    yield "partial_fit", *streaming(mid)
    yield "MiniBatchKMeans", *both(sc.MiniBatchKMeans, sk.MiniBatchKMeans, 10, X)
    yield (
        "SpectralClustering, 500 rows",
        *both(sc.SpectralClustering, sk.SpectralClustering, 5, tiny, affinity="nearest_neighbors"),
    )
    yield (
        "SpectralEmbedding, 10,000 rows",
        *both(sc.SpectralEmbedding, manifold.SpectralEmbedding, 4, X[:10_000, :4], n_neighbors=20),
    )
    yield "KMedians (k-means)", *both(sc.KMedians, sk.KMeans, 10, mid)
    for name, rows in (("500", tiny), ("5,000", small)):
        yield (
            f"KMedoids, {name} rows",
            partial(sc.KMedoids(5).fit, rows),
            lambda rows=rows: kmedoids.fasterpam(metrics.pairwise_distances(rows), 5),
        )
        yield (
            f"Ward, {name} rows",
            partial(sc.AgglomerativeClustering().fit, rows),
            partial(fastcluster.linkage, rows, "ward"),
        )
    labels = sc.KMeans(15).fit_predict(small)
    yield (
        "silhouette",
        *(partial(module.silhouette_score, small, labels) for module in (sc, metrics)),
    )
    yield (
        "choose_k, 5,000 rows, n_init=10",
        lambda: sc.choose_k(small, range(2, 13)),
        lambda: [sk.KMeans(k, n_init=10).fit(small) for k in range(2, 13)],
    )
    yield "ingest (a plain read)", lambda: sc.ingest(good, fresh()), lambda: good[:]
    script = (
        f"import zarr, sklearn.cluster as c; X = zarr.load('{folder}/good');"
        f"zarr.save_array('{folder}/labels', c.KMeans(10, random_state=0).fit_predict(X), "
        f"overwrite=True)"
    )
    yield (
        "command line, fit",
        command("-m", "streamcluster", "fit", f"{folder}/good", "-k", 10, "-o", fresh),
        command("-c", script),
    )
    with workers(2) as cluster, Client(cluster):
        yield "cluster, fit", *fitting(10, good, lambda: good[:])
        model = sc.KMeans(10).fit(mid)
        yield (
            "cluster, predict (a plain read)",
            lambda: model.predict(good).compute(),
            lambda: da.from_zarr(good).sum().compute(),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{'':36}{'ours':>10}{'peer':>10}  (scikit-learn unless named)")
        for name, ours, theirs in cells(scratch):
            if re.search((sys.argv[1:] or [""])[0], name):
                mine, other, ratio = race(ours, theirs, 3 if timed(theirs)[0] < 1 else 1)
                print(
                    f"{name:36}{1000 * mine:7.1f} ms{1000 * other:7.1f} ms{ratio:7.2f}x", flush=True
                )
