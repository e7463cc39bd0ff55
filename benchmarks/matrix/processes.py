"""The command line beside scripts, as whole processes; and a cluster of two workers."""

import subprocess
import sys
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from distributed import Client
from scipy import sparse
from sklearn import mixture
from sklearn.neighbors import NearestNeighbors

import streamcluster as sc
from benchmarks.cluster import workers
from benchmarks.density import blobs_in_noise
from benchmarks.matrix.cells import Cell, documents, fitted, fitting, misplaced, scatter
from benchmarks.matrix.companions import dense_labels
from benchmarks.matrix.inputs import cube_cell, delta_cell, our_labels, their_labels

_SEGMENTING = (
    "import sklearn.cluster as c; m = c.KMeans(10, random_state=0); "
    "X['segment'] = m.fit_predict((X - X.mean()) / X.std()); "
    "X[['segment']].to_parquet('OUT'); X.groupby('segment').agg(['mean', 'median'])"
)
_MAPPING = """
import numpy as np, xarray as xr
from sklearn import cluster, decomposition, preprocessing
cube = xr.open_zarr({!r}, chunks=None)["values"]
X = cube.values.reshape(len(cube), -1).T
valid, labels = ~np.isnan(X).any(axis=1), np.full(len(X), -1)
X = decomposition.PCA(5).fit_transform(preprocessing.scale(X[valid]))
labels[valid] = cluster.KMeans(10, random_state=0).fit_predict(X)
cube[0].copy(data=labels.reshape(cube.shape[1:])).to_zarr("OUT", zarr_format=2)
"""


def command(data, name, arguments, script):
    def python(*arguments):
        filled = [str(item).replace("OUT", data.fresh()) for item in arguments]
        subprocess.run([sys.executable, *filled], check=True, capture_output=True)

    ours = partial(python, "-m", "streamcluster", *arguments)
    return Cell(f"command line, {name} (a script)", ours, partial(python, "-c", script))


def command_cells(data):
    cell = partial(command, data)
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
        f"import pandas; X = pandas.read_csv({data.csv!r}); {_SEGMENTING}",
    )
    yield cell(
        "choose-k",
        ["choose-k", path, "--max-k", 8],
        start + "[c.KMeans(k, random_state=0).fit(X) for k in range(2, 9)]",
    )
    yield cell(
        "ingest",
        ["ingest", path, "OUT"],
        f"import dask.array as da; da.from_zarr({path!r}).to_zarr('OUT')",
    )


def job_cells(data):
    """Small and large inputs take turns, as each process costs seconds."""

    def cell(name, script, *arguments):
        return command(data, name, ["fit", *arguments, "-o", "OUT"], script)

    def saved(X):
        np.save(path := f"{data.fresh()}.npy", X)
        return path

    def script(load, module, model):
        labels = f"m.{model}.fit_predict({load})"
        return f"import numpy, scipy, sklearn.{module} as m; numpy.save('OUT', {labels})"

    path = data.scene(700)
    yield cell("a cube", _MAPPING.format(path), path, "-k", 10, "--standardize", "--pca", 5)
    sparse.save_npz(path := f"{data.fresh()}.npz", documents(30_000))
    theirs = script(f"scipy.sparse.load_npz({path!r})", "cluster", "KMeans(20, random_state=0)")
    yield cell("sparse", theirs, path, "-k", 20)
    path = saved(data.X[:50_000])
    theirs = script(f"numpy.load({path!r})", "mixture", "GaussianMixture(10, random_state=0)")
    yield cell("a mixture", theirs, path, "-k", 10, "--algorithm", "gmm")
    path = saved(blobs_in_noise(5000, 2, 7)[0])
    theirs = script(f"numpy.load({path!r})", "cluster", "HDBSCAN(25)")
    yield cell("HDBSCAN", theirs, path, "--algorithm", "hdbscan", "--min-cluster-size", 25)
    path = data.delta(500_000)
    load = f"import deltalake; X = deltalake.DeltaTable({path!r}).to_pandas(); "
    yield cell("Delta", load + _SEGMENTING, path, "-k", 10)
    path = data.database(2000)
    load = f"import duckdb; X = duckdb.connect({path!r}).sql('FROM t').df(); "
    yield cell("a query", load + _SEGMENTING, path, "-k", 10, "--query", "FROM t")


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
        yield from _more_on_a_cluster(data, ours, lazy)


def _more_on_a_cluster(data, means, lazy):
    """Nothing else fits these on a cluster, so the peers that fit stay in one process."""
    import fast_hdbscan

    def mapped(name, ours, theirs, width):
        blocks = lazy.map_blocks(theirs, chunks=(lazy.chunks[0], width), dtype="f8")
        return Cell(
            f"{name}, on a cluster (map_blocks)",
            lambda: da.compute(ours(data.path)),
            blocks.compute,
        )

    yield cube_cell("a cube on a cluster", data.scene(700))
    yield delta_cell("Delta on a cluster", data.delta(500_000), 500_000)
    sparse.save_npz(path := f"{data.fresh()}.npz", X := documents(30_000))
    yield Cell(
        "fit, sparse, on a cluster",
        partial(our_labels, 20, path),
        lambda: their_labels(20, sparse.load_npz(path)),
        partial(scatter, X),
    )
    rows = data.X[:50_000]
    store = zarr.create_array(data.fresh(), data=rows, chunks=(12_500, 12))
    kinds = sc.GaussianMixture, mixture.GaussianMixture
    yield Cell(
        "GaussianMixture, on a cluster",
        lambda: kinds[0](10, random_state=0).fit(store),
        lambda: kinds[1](10, random_state=0).fit(store[:]),
        lambda model: -model.score(rows),
    )
    ours, theirs = (kind(4, random_state=0).fit(rows[:2000]) for kind in kinds)
    yield mapped("predict_proba", ours.predict_proba, theirs.predict_proba, 4)
    index = NearestNeighbors(n_neighbors=3, algorithm="brute").fit(
        means.cluster_centers_.astype("f4")
    )
    nearest = partial(index.kneighbors, return_distance=False)
    yield mapped("nearest_centers", lambda X: means.nearest_centers(X, 3), nearest, 3)
    points, truth = blobs_in_noise(100_000, 2, 7)
    plane = zarr.create_array(data.fresh(), data=points, chunks=(25_000, 2))
    yield Cell(
        "HDBSCAN, on a cluster (fast_hdbscan)",
        *(
            partial(dense_labels, kind, X, 500)
            for kind, X in ((sc.HDBSCAN, plane), (fast_hdbscan.HDBSCAN, points))
        ),
        partial(misplaced, truth),
    )
