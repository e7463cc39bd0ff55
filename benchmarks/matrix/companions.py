"""The other algorithms."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.cluster as sk
import zarr
from scipy.spatial.distance import cdist
from sklearn import manifold, metrics, mixture
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

import streamcluster as sc
from benchmarks.density import blobs_in_noise
from benchmarks.matrix.cells import Cell, both, calling, misplaced
from benchmarks.measure import cost
from benchmarks.mixtures import planted


def distance_to_medians(X, centers):
    return cdist(X, centers, "cityblock").min(axis=1).sum()


def scipy_medians(X, k, n_init):
    """No maintained library has k-medians: this is the loop that users write."""

    def start(seed):
        centers, before = sk.kmeans_plusplus(X, k, random_state=seed)[0], None
        while not np.array_equal(centers, before):
            labels, before = cdist(X, centers, "cityblock").argmin(axis=1), centers
            centers = np.array([np.median(X[labels == j], axis=0) for j in range(k)])
        return centers

    return min(map(start, range(n_init)), key=partial(distance_to_medians, X))


def companion_cells(data):
    import fastcluster
    import kmedoids

    mid, tiny, small = data.mid, data.tiny, data.small

    def streamed(kind):
        model = kind(16, random_state=0)
        return [model.partial_fit(part) for part in np.array_split(mid, 100)][-1]

    def squares(model):
        return cost(mid, model.cluster_centers_)

    batching = sc.MiniBatchKMeans, sk.MiniBatchKMeans
    yield Cell("partial_fit", *(partial(streamed, kind) for kind in batching), squares)
    yield both("MiniBatchKMeans", batching, 10, mid, squares)
    spectral = sc.SpectralClustering, sk.SpectralClustering
    embedding = sc.SpectralEmbedding, manifold.SpectralEmbedding
    for n, d in (500, 4), (5000, 2), (5000, 8):
        X, y = make_blobs(n, d, centers=5, cluster_std=0.75 * d**0.75, random_state=3)
        yield both(
            f"SpectralClustering, {n:,} x {d}",
            spectral,
            5,
            X,
            lambda model, y=y: misplaced(y, model.labels_),
            affinity="nearest_neighbors",
        )
    yield both("SpectralClustering, no gaps", spectral, 5, small, affinity="nearest_neighbors")
    yield both("SpectralEmbedding, 5,000 rows", embedding, 4, mid[:5000, :4], n_neighbors=20)
    # On the 500 rows, one start in four ends 9% above our cost.
    for rows, n_init in (tiny, 3), (mid[:100_000], 1):
        yield Cell(
            f"KMedians, {len(rows):,} rows (SciPy, n_init={n_init})",
            lambda X=rows: sc.KMedians(5, random_state=0).fit(X).cluster_centers_,
            partial(scipy_medians, rows, 5, n_init),
            partial(distance_to_medians, rows),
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


def mixture_cells(data):
    kinds = sc.GaussianMixture, mixture.GaussianMixture
    for n, d, k in (500, 4, 3), (5000, 4, 8), (50_000, 12, 10):
        X, size = planted(n, d, k, 7)[0].astype("f8"), f"{n:,} x {d}"
        for shape in ("full", "diag"):
            # One start at the peer's usual tolerance ends well short of our likelihood.
            effort = {"n_init": 5, "tol": 1e-4} if n == 500 else {"n_init": 3}
            said = ", ".join(f"{name}={value}" for name, value in effort.items())
            yield both(
                f"GaussianMixture, {shape}, {size} ({said})",
                (kinds[0], partial(kinds[1], **effort)),
                k,
                X,
                lambda model, X=X: -model.score(X),
                covariance_type=shape,
            )
        models = [kind(k, random_state=0).fit(X[:1000]) for kind in kinds]
        if n != 5000:
            yield calling("predict_proba", size, models, X)
            yield calling("score_samples", size, models, X)


def dense_labels(kind, X, size):
    # Given weights, fast_hdbscan keeps to its exact search above 30 columns, and needs no extra.
    weighted = kind.__module__.startswith("fast_hdbscan") and X.shape[1] > 30
    weights = {"sample_weight": np.ones(len(X), "f4")} if weighted else {}
    return np.asarray(kind(min_cluster_size=size, min_samples=10).fit(X, **weights).labels_)


def density_cells(data):
    import fast_hdbscan

    for n, d in (500, 2), (5000, 2), (100_000, 2), (500, 50), (5000, 50):
        (X, y), size = blobs_in_noise(n, d, 7), max(10, n // 200)
        # Beyond these sizes scikit-learn takes seconds, and is not the faster peer.
        peers = {"": sk.HDBSCAN} if n <= 5000 else {}
        for peer, kind in (peers | {" (fast_hdbscan)": fast_hdbscan.HDBSCAN}).items():
            fits = (partial(dense_labels, own, X, size) for own in (sc.HDBSCAN, kind))
            yield Cell(f"HDBSCAN, {n:,} x {d}{peer}", *fits, partial(misplaced, y))
    # Neither peer labels new rows, so users take the label of the nearest fitted row.
    for n, d, new in (500, 2, 500), (5000, 2, 200_000), (5000, 50, 5000):
        X, (rows, y) = blobs_in_noise(n, d, 7)[0], blobs_in_noise(new, d, 7, part=1)
        model = sc.HDBSCAN(max(10, n // 200), min_samples=10).fit(X)
        nearest = NearestNeighbors(n_neighbors=1, n_jobs=-1 if new > 500 else 1).fit(X)
        yield Cell(
            f"HDBSCAN.predict, {new:,} x {d} (1-NN)",
            partial(model.predict, rows),
            lambda own=model, index=nearest, X=rows: own.labels_[index.kneighbors(X)[1][:, 0]],
            partial(misplaced, y),
        )
