"""What a cell is, and the inputs that cells share."""

import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import sklearn.cluster as sk
import xarray as xr
import zarr
from scipy import sparse
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import streamcluster as sc
from benchmarks.measure import cost
from benchmarks.workloads import blobs, segments

RAW = {"table": {"prepare": False}}


class Cell(NamedTuple):
    name: str
    ours: Callable
    theirs: Callable
    cost: Callable | None = None  # of what either returns; lower is better


class Inputs:
    """Files are written when a cell first needs them."""

    def __init__(self, folder):
        self.folder = folder
        self.tiny = blobs(500, 4, 5, 3)
        self.small = blobs(5000, 2, 15, 3, "f8")
        self.X = segments(1_000_000, 12, 10, 3)
        self.mid = self.X[:200_000]
        self.path = f"{folder}/good.zarr"
        self.good = zarr.create_array(self.path, data=self.X, chunks=(40_000, 12))
        self.frame = pd.DataFrame(self.X).add_prefix("x")

    def fresh(self):
        return f"{self.folder}/{uuid.uuid4().hex}"

    @cached_property
    def wide(self):
        return blobs(10_000, 1536, 20, 3)

    @cached_property
    def bad(self):
        return zarr.create_array(self.fresh(), data=self.mid, chunks=(2000, 1))

    @cached_property
    def parquet(self):
        self.frame.to_parquet(path := f"{self.fresh()}.parquet")
        return path

    @cached_property
    def csv(self):
        self.frame[:200_000].to_csv(path := f"{self.fresh()}.csv", index=False)
        return path

    def delta(self, n):
        from deltalake import write_deltalake

        write_deltalake(path := self.fresh(), self.frame[:n])
        return path

    def database(self, n):
        """A DuckDB file with the table t."""
        import duckdb

        with duckdb.connect(path := f"{self.fresh()}.duckdb") as connection:
            connection.from_df(self.frame[:n]).create("t")
        return path

    def scene(self, side):
        """Twelve bands in a Zarr group, without values in one corner."""
        values = self.X[: side * side].T.reshape(-1, side, side).copy()
        values[:, : side // 5, : side // 5] = np.nan
        coords = {"y": np.arange(side), "x": np.arange(side)}
        cube = xr.DataArray(values, coords, ("band", "y", "x"), "values")
        cube.chunk(y=250, x=250).to_zarr(path := f"{self.fresh()}.zarr", zarr_format=2)
        return path


def documents(n, words=20_000, topics=20):
    """TF-IDF rows of 60 words, each from the document's topic or from all, by Zipf's law."""
    rng = np.random.default_rng(3)
    ranks = (words ** rng.random((n, 60))).astype("i4")
    shifts = rng.integers(topics, size=(n, 1)) * (words // topics) * (rng.random((n, 60)) < 0.4)
    places = (
        np.repeat(np.arange(n, dtype="i4"), 60),
        ((ranks + shifts) % words).astype("i4").ravel(),
    )
    counts = sparse.csr_array((np.ones(60 * n, "f4"), places), shape=(n, words))
    return TfidfTransformer().fit_transform(counts)


def scatter(X, labels):
    """The k-means cost of dense or sparse rows about their clusters' means."""
    X, labels = X.astype("f8"), np.asarray(labels).astype(int)
    sums = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ X
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    return (X**2).sum() - ((sums**2).sum(axis=1) / np.bincount(labels).clip(1)).sum()


def misplaced(truth, labels):
    """One minus the adjusted Rand index."""
    return 1 - metrics.adjusted_rand_score(truth, np.asarray(labels))


def both(name, kinds, k, X, judge=None, **options):
    """Our estimator and its namesake, with the same settings."""

    def fit(kind):
        return kind(k, random_state=0, **options).fit(X)

    return Cell(name, *(partial(fit, kind) for kind in kinds), judge)


def fitting(name, k, X, load=None, weights=None, n_init=1, **options):
    """Our k-means and scikit-learn's, to centres and labels. `load` gives X to the latter."""
    load = load or (lambda: X)

    def ours():
        model = sc.KMeans(k, random_state=0, **options).fit(X, sample_weight=weights)
        np.asarray(model.labels_)
        return model

    def theirs():
        return sk.KMeans(k, random_state=0, n_init=n_init).fit(load(), sample_weight=weights)

    def judge(model):
        cosine = options.get("metric") == "cosine"
        centers = normalize(model.cluster_centers_) if cosine else model.cluster_centers_
        return cost(np.asarray(load())[:1_000_000], centers)

    return Cell(f"fit, {name}", ours, theirs, judge)


def fitted(k, X):
    few = X[: max(2 * k, 1000)]
    return [kind(k, init=X[:k], n_init=1, max_iter=1).fit(few) for kind in (sc.KMeans, sk.KMeans)]


def calling(method, name, models, X, times=1):
    def call(model):
        return [getattr(model, method)(X) for _ in range(times)]

    return Cell(f"{method}, {name}", *(partial(call, model) for model in models))
