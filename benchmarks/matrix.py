"""Every operation and kind of input beside its fastest peer, on data that nothing was tuned on.

python -m benchmarks.matrix [PATTERN]    runs the cells whose names match
"""

import os
import re
import subprocess
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.cluster as sk
import zarr
from distributed import Client
from scipy.spatial.distance import cdist
from sklearn import manifold, metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from threadpoolctl import ThreadpoolController

import streamcluster as sc
from benchmarks.cluster import workers
from benchmarks.measure import cost, race, timed
from benchmarks.workloads import blobs, segments

RAW = {"table": {"prepare": False}}


class Cell(NamedTuple):
    name: str
    ours: Callable
    theirs: Callable
    cost: Callable | None = None  # of what either returns


class Inputs:
    def __init__(self, folder):
        self.folder = folder
        self.tiny = blobs(500, 4, 5, 3)
        self.small = blobs(5000, 2, 15, 3, "f8")
        self.wide = blobs(20_000, 1536, 20, 3)
        self.X = segments(1_000_000, 12, 10, 3)
        self.mid = self.X[:200_000]
        self.path = f"{folder}/good.zarr"
        self.good = zarr.create_array(self.path, data=self.X, chunks=(40_000, 12))
        self.bad = zarr.create_array(f"{folder}/bad.zarr", data=self.X, chunks=(2000, 1))
        self.frame = pd.DataFrame(self.X).add_prefix("x")
        self.parquet, self.csv = f"{folder}/t.parquet", f"{folder}/t.csv"
        self.frame.to_parquet(self.parquet)
        self.frame[:200_000].to_csv(self.csv, index=False)

    def fresh(self):
        return f"{self.folder}/{uuid.uuid4().hex}"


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
        return cost(np.asarray(load()), centers)

    return Cell(f"fit, {name}", ours, theirs, judge)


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
    yield fitting("20M x 4", 6, blobs(20_000_000, 4, 6, 3))
    yield fitting("Dask", 10, da.from_zarr(good), lambda: good[:])
    yield fitting("Zarr", 10, good, lambda: good[:])
    yield fitting("badly chunked Zarr", 10, data.bad, lambda: data.bad[:])
    yield fitting("pandas", 10, data.frame, **RAW)
    yield fitting("Parquet", 10, data.parquet, lambda: pd.read_parquet(data.parquet), **RAW)
    yield fitting("CSV", 10, data.csv, lambda: pd.read_csv(data.csv, engine="pyarrow"), **RAW)
    many = blobs(100_000, 32, 2000, 3)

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


def fitted(k, X):
    few = X[: max(2 * k, 1000)]
    return [kind(k, init=X[:k], n_init=1, max_iter=1).fit(few) for kind in (sc.KMeans, sk.KMeans)]


def calling(method, name, models, X, times=1):
    def call(model):
        return [getattr(model, method)(X) for _ in range(times)]

    return Cell(f"{method}, {name}", *(partial(call, model) for model in models))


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


def scipy_medians(X, k):
    """No maintained library has k-medians: this is the loop that users write."""
    centers, before = sk.kmeans_plusplus(X, k, random_state=0)[0], None
    while not np.array_equal(centers, before):
        labels, before = cdist(X, centers, "cityblock").argmin(axis=1), centers
        centers = np.array([np.median(X[labels == j], axis=0) for j in range(k)])
    return centers


def companion_cells(data):
    import fastcluster
    import kmedoids

    mid, tiny, small = data.mid, data.tiny, data.small

    def both(name, kinds, k, X, judge=None, **options):
        def fit(kind):
            return kind(k, random_state=0, **options).fit(X)

        return Cell(name, *(partial(fit, kind) for kind in kinds), judge)

    def streamed(kind):
        model = kind(16, random_state=0)
        return [model.partial_fit(part) for part in np.array_split(mid, 100)][-1]

    def squares(model):
        return cost(mid, model.cluster_centers_)

    batching = sc.MiniBatchKMeans, sk.MiniBatchKMeans
    yield Cell("partial_fit", *(partial(streamed, kind) for kind in batching), squares)
    yield both("MiniBatchKMeans", batching, 10, data.X, squares)
    spectral = sc.SpectralClustering, sk.SpectralClustering
    embedding = sc.SpectralEmbedding, manifold.SpectralEmbedding
    for rows in (tiny, small):
        name = f"SpectralClustering, {len(rows):,} rows"
        yield both(name, spectral, 5, rows, affinity="nearest_neighbors")
    yield both("SpectralEmbedding, 10,000 rows", embedding, 4, mid[:10_000, :4], n_neighbors=20)
    for rows in (tiny, mid):
        yield Cell(
            f"KMedians, {len(rows):,} rows (SciPy)",
            lambda X=rows: sc.KMedians(5, random_state=0).fit(X).cluster_centers_,
            partial(scipy_medians, rows, 5),
            lambda centers, X=rows: cdist(X, centers, "cityblock").min(axis=1).sum(),
        )
    for rows in (tiny, small):
        yield Cell(
            f"KMedoids, {len(rows):,} rows (FasterPAM)",
            lambda X=rows: sc.KMedoids(5, random_state=0).fit(X).inertia_,
            lambda X=rows: kmedoids.fasterpam(metrics.pairwise_distances(X), 5).loss,
            float,
        )
        for linkage in ("ward", "average", "single"):
            link = fastcluster.linkage if linkage == "average" else fastcluster.linkage_vector
            yield Cell(
                f"{linkage}, {len(rows):,} rows (fastcluster)",
                partial(sc.AgglomerativeClustering(linkage=linkage).fit, rows),
                partial(link, rows, linkage),
            )
    labels = sc.KMeans(15).fit_predict(small)
    yield Cell("silhouette", *(partial(m.silhouette_score, small, labels) for m in (sc, metrics)))
    yield Cell(
        "choose_k, 5,000 rows (n_init=10)",
        lambda: sc.choose_k(small, range(2, 13)),
        lambda: [sk.KMeans(k, n_init=10).fit(small) for k in range(2, 13)],
    )

    def copied(load):
        store = Path(data.fresh())
        zarr.create_array(store, data=load(), **layout)
        for path in filter(Path.is_file, store.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())

    layout = {"chunks": (43_690, 12), "compressors": zarr.codecs.Crc32cCodec()}
    for name, source, load in (
        ("Zarr", data.path, lambda: data.good[:]),
        ("Parquet", data.parquet, lambda: pd.read_parquet(data.parquet).to_numpy()),
    ):
        yield Cell(
            f"ingest, {name} (zarr, flushed)",
            lambda source=source: sc.ingest(source, data.fresh()),
            partial(copied, load),
        )


def command_cells(data):
    def python(*arguments):
        filled = [str(item).replace("OUT", data.fresh()) for item in arguments]
        subprocess.run([sys.executable, *filled], check=True, capture_output=True)

    def cell(name, arguments, script):
        ours = partial(python, "-m", "streamcluster", *arguments)
        return Cell(f"command line, {name} (a script)", ours, partial(python, "-c", script))

    model, path = f"{data.folder}/model", data.path
    ours, theirs = fitted(10, data.X)
    ours.save(f"{model}.npz")
    pd.to_pickle(theirs, f"{model}.pickle")
    start = f"import pickle, zarr, sklearn.cluster as c; X = zarr.load({path!r}); "
    yield cell(
        "fit",
        ["fit", path, "-k", 10, "-o", "OUT"],
        start + "zarr.save_array('OUT', c.KMeans(10, random_state=0).fit_predict(X))",
    )
    yield cell(
        "predict",
        ["predict", f"{model}.npz", path, "-o", "OUT"],
        start + f"zarr.save_array('OUT', pickle.load(open('{model}.pickle', 'rb')).predict(X))",
    )
    yield cell(
        "fit on CSV",
        ["fit", data.csv, "-k", 10, "-o", "OUT"],
        f"import pandas, sklearn.cluster as c; X = pandas.read_csv({data.csv!r}); "
        "m = c.KMeans(10, random_state=0); X['segment'] = m.fit_predict((X - X.mean()) / X.std()); "
        "X[['segment']].to_parquet('OUT'); X.groupby('segment').agg(['mean', 'median'])",
    )
    yield cell(
        "choose-k",
        ["choose-k", path, "--max-k", 12],
        start + "[c.KMeans(k, random_state=0).fit(X) for k in range(2, 13)]",
    )
    yield cell(
        "ingest",
        ["ingest", path, "OUT"],
        f"import dask.array as da; da.from_zarr({path!r}).to_zarr('OUT')",
    )


def cluster_cells(data):
    (ours, theirs), lazy = fitted(10, data.X), da.from_zarr(data.good)
    with workers(2) as cluster, Client(cluster):
        yield fitting("on a cluster", 10, data.good, lambda: data.good[:])
        yield Cell(
            "predict, on a cluster (map_blocks)",
            lambda: ours.predict(data.path).compute(),
            lambda: lazy.map_blocks(theirs.predict, drop_axis=1, dtype="i4").compute(),
        )
        yield Cell(
            "score, on a cluster (a plain read)",
            lambda: ours.score(data.path),
            lambda: lazy.sum().compute(),
        )


def at_its_best(peer, seconds):
    """On little data, a peer's BLAS and OpenMP threads can cost more than they save."""
    pools = ThreadpoolController()

    def alone():
        with pools.limit(limits=1):
            return peer()

    return alone if seconds < 0.5 and race(alone, peer, 5)[2] > 1 else peer


def report(cell):
    first, result = timed(cell.theirs)
    repeats = 9 if first < 0.1 else 3 if first < 5 else 1
    ours, theirs, ratio = race(cell.ours, at_its_best(cell.theirs, first), repeats)
    costs = f"{cell.cost(result) / cell.cost(cell.ours()):9.4f}" if cell.cost else ""
    line = f"{cell.name:42}{1000 * ours:8.1f} ms{1000 * theirs:8.1f} ms{ratio:7.2f}x{costs}"
    print(line, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pattern = (sys.argv[1:] or [""])[0]
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(scratch)
        print(f"{'(scikit-learn unless named)':42}{'ours':>11}{'peer':>11}{'time':>8}{'cost':>9}")
        for cells in (kmeans_cells, applying_cells, companion_cells, command_cells, cluster_cells):
            for cell in cells(inputs):
                if re.search(pattern, cell.name):
                    report(cell)
