"""Fitting and applying k-means."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.cluster as sk
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import streamcluster as sc
from benchmarks.matrix.cells import RAW, Cell, calling, fitted, fitting
from benchmarks.measure import cost
from benchmarks.workloads import blobs


def kmeans_cells(data):
    from faiss.contrib.e_means import NumpyEmeans

    mid, good = data.mid, data.good
    yield fitting("500 rows (n_init=10)", 5, data.tiny, n_init=10)
    yield fitting("5,000 x 2 (n_init=10)", 15, data.small, n_init=10)
    yield fitting("NumPy", 10, data.X)
    yield fitting("float64", 10, mid.astype("f8"))
    yield fitting("int16", 10, (mid * 100).astype("i2"))
    yield fitting("weighted", 10, mid, weights=np.random.default_rng(0).random(len(mid)))
    yield fitting("cosine", 10, mid, lambda: normalize(mid), metric="cosine")
    yield fitting("d=1536", 20, data.wide)
    yield fitting("10M x 4", 6, blobs(10_000_000, 4, 6, 3))
    yield fitting("Dask", 10, da.from_zarr(good), lambda: good[:])
    yield fitting("Zarr", 10, good, lambda: good[:])
    yield fitting("badly chunked Zarr", 10, data.bad, lambda: data.bad[:])
    yield fitting("pandas", 10, data.frame, **RAW)
    yield fitting("Parquet", 10, data.parquet, lambda: pd.read_parquet(data.parquet), **RAW)
    yield fitting("CSV", 10, data.csv, lambda: pd.read_csv(data.csv, engine="pyarrow"), **RAW)
    many = blobs(60_000, 32, 2000, 3)

    def e_means():
        model = NumpyEmeans(32, 4096)
        model.train(many)
        return model.centroids

    yield Cell(
        "fit, k=4096 (e-means)",
        lambda: sc.KMeans(4096, random_state=0).fit(many).cluster_centers_,
        e_means,
        partial(cost, many),
    )
    yield Cell(
        "kmeans_parallel (k-means++)",
        lambda: sc.kmeans_parallel(mid, 50, random_state=0),
        lambda: sk.kmeans_plusplus(mid, 50, random_state=0)[0],
        partial(cost, mid),
    )


def applying_cells(data):
    narrow, wide, frame = fitted(10, data.X), fitted(256, data.wide), data.frame
    yield calling("predict", "one row, 1000 times", narrow, data.X[:1], 1000)
    yield calling("predict", "one row, d=1536, 100 times", wide, data.wide[:1], 100)
    for method in ("predict", "transform", "score"):
        yield calling(method, "1M rows", narrow, data.X)
        yield calling(method, "d=1536, k=256", wide, data.wide)
        yield Cell(
            f"{method}, Zarr",
            lambda method=method: np.asarray(getattr(narrow[0], method)(data.path)),
            lambda method=method: getattr(narrow[1], method)(data.good[:]),
        )
    scaled = make_pipeline(StandardScaler(), sk.KMeans(10))
    on_frames = [model.fit(frame[:5000]) for model in (sc.KMeans(10), scaled)]
    yield calling("predict", "one row of a frame, 100 times", on_frames, frame[:1], 100)
    yield calling("predict", "a frame of 1M rows", on_frames, frame)
    medians = sc.KMedians(10).fit(data.X[:5000])
    yield Cell(
        "predict, KMedians",
        lambda: medians.predict(data.X),
        lambda: metrics.pairwise_distances_argmin(data.X, medians.cluster_centers_, metric="l1"),
    )


def nearest_cells(data):
    import faiss

    def cell(name, k, X, n):
        model, index = fitted(k, X)[0], faiss.IndexFlatL2(X.shape[1])
        index.add(model.cluster_centers_.astype("f4"))
        ours = partial(model.nearest_centers, X, n)
        return Cell(f"nearest_centers, {name} (faiss)", ours, partial(index.search, X, n))

    yield cell("500 rows", 20, data.tiny, 3)
    yield cell("200,000 rows, k=100", 100, data.mid, 3)
    yield cell("d=256, k=1000", 1000, blobs(20_000, 256, 300, 3), 10)
