"""Cubes, sparse rows and warehouses, and the steps that prepare rows."""

from functools import partial

import numpy as np
import sklearn.cluster as sk
import xarray as xr
from sklearn import decomposition
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamcluster as sc
from benchmarks.matrix.cells import RAW, Cell, both, calling, documents, fitting, scatter


def reduced(X, width):
    return make_pipeline(StandardScaler(), decomposition.PCA(width)).fit_transform(X)


def restarts(n):
    """On few rows, one start of scikit-learn's is seldom as good as our search."""
    return 10 if n <= 5000 else 1


def our_labels(k, X, **options):
    return np.asarray(sc.KMeans(k, random_state=0, **options).fit(X).labels_)


def their_labels(k, X):
    return sk.KMeans(k, random_state=0, n_init=restarts(X.shape[0])).fit(X).labels_


def named(name, n, peer=""):
    notes = ", ".join(filter(None, [peer, "n_init=10" * (restarts(n) > 1)]))
    return f"{name}, {n:,} rows" + f" ({notes})" * bool(notes)


def preparing_cells(data):
    steps = {
        "standardize": ({"standardize": True}, StandardScaler().fit_transform),
        "standardize and pca": ({"standardize": True, "pca": 5}, partial(reduced, width=5)),
    }
    for X in data.X[:500], data.mid:
        for name, (options, prepare) in steps.items():
            yield Cell(
                named(name, len(X)),
                partial(our_labels, 10, X, **options),
                lambda X=X, prepare=prepare: their_labels(10, prepare(X)),
                partial(scatter, prepare(X)),
            )
    for X in data.X[:500], data.X, data.wide:

        def scores(kind, X=X):
            return np.asarray(kind(5, random_state=0).fit_transform(X))

        yield Cell(
            "PCA, {:,} x {}".format(*X.shape),
            *(partial(scores, kind) for kind in (sc.PCA, decomposition.PCA)),
            lambda found: -found.var(axis=0, dtype="f8").sum(),
        )


def cube_cell(name, path):
    def pixels():
        cube = xr.open_zarr(path, chunks=None)["values"]
        X = cube.values.reshape(len(cube), -1).T
        return X, ~np.isnan(X).any(axis=1)

    def theirs():
        X, valid = pixels()
        labels = np.full(len(X), -1)
        labels[valid] = their_labels(10, reduced(X[valid], 5))
        return labels

    X, valid = pixels()
    return Cell(
        named(name, len(X), "xarray"),
        partial(our_labels, 10, path, standardize=True, pca=5),
        theirs,
        lambda labels: scatter(reduced(X[valid], 5), labels.ravel()[valid]),
    )


def cube_cells(data):
    for side in 50, 700:
        yield cube_cell("a cube", data.scene(side))


def sparse_cells(data):
    for n in 500, 30_000:
        X = documents(n)
        fits = (partial(labels, 20, X) for labels in (our_labels, their_labels))
        yield Cell(named("fit, sparse", n), *fits, partial(scatter, X))
        models = [
            kind(20, n_init=1, random_state=0).fit(X[:500]) for kind in (sc.KMeans, sk.KMeans)
        ]
        yield calling("predict", f"sparse, {n:,} rows", models, X)
        yield both(
            f"PCA, sparse, {n:,} rows",
            (sc.PCA, decomposition.PCA),
            20,
            X,
            lambda model: -model.explained_variance_.sum(),
        )


def delta_cell(name, path, n):
    from deltalake import DeltaTable

    def load():
        return DeltaTable(path).to_pandas()

    return fitting(named(name, n), 10, path, load, n_init=restarts(n), **RAW)


def warehouse_cells(data):
    import duckdb

    def load(path):
        with duckdb.connect(path, read_only=True) as connection:
            return connection.sql("FROM t").df()

    query = RAW["table"] | {"query": "FROM t"}
    for n in 2000, 500_000:
        yield delta_cell("Delta", data.delta(n), n)
        path, name = data.database(n), named("a query", n)
        yield fitting(name, 10, path, partial(load, path), n_init=restarts(n), table=query)
