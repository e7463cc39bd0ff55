"""Data sets for benchmarks. Stores are kept in `benchmarks/data`, or in $STREAMCLUSTER_STORES."""

import gzip
import os
from pathlib import Path

import numpy as np
import zarr

STORES = Path(os.environ.get("STREAMCLUSTER_STORES", Path(__file__).parent / "data"))


def blobs(n, d, k, seed=0, dtype="f4"):
    """Equal shares, centres N(0, 36 / d), unit noise."""
    centers = np.random.default_rng(seed).normal(0, 6 / d**0.5, (k, d)).astype(dtype)
    rng = np.random.default_rng([seed, 0, 1])
    return centers[rng.integers(k, size=n)] + rng.standard_normal((n, d), dtype=dtype)


def segments(n, d, k, seed=0):
    """Unequal shares, overlapping clusters, heavy-tailed noise of varying scale."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 0.7)))
    centers, scales = rng.normal(0, 1.1, (k, d)), rng.uniform(0.6, 1.3, (k, d))
    return (centers[labels] + scales[labels] * rng.standard_t(6, (n, d))).astype("f4")


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def topics(n, d, part=0):
    """Unit vectors as of texts: a topic, a subtopic and noise, on axes of falling spread."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(10, 5010)
    means = rng.normal(size=(200, d))[rng.integers(200, size=5000)] + rng.normal(0, 0.7, (5000, d))
    rng = np.random.default_rng([1, part])
    subtopics = rng.choice(len(shares), n, p=shares / shares.sum())
    X = rng.standard_normal((n, d), "f4")
    X += means.astype("f4")[subtopics]
    return unit(X / np.arange(1, d + 1, dtype="f4") ** 0.35)


def sorted_by_cluster(X, k):
    from sklearn.cluster import KMeans

    return X[np.argsort(KMeans(k, random_state=0).fit(X[::50]).predict(X), kind="stable")]


def fashion_mnist():
    """Xiao, Rasul and Vollgraf (2017), from Debian's dataset-fashion-mnist."""
    folder = Path("/usr/share/datasets/fashion-mnist")
    files = (folder / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    parts = [np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=16) for file in files]
    return np.concatenate(parts).reshape(-1, 784).astype("f4")


def patches(n, size):
    """Colour patches of scikit-learn's two sample photographs."""
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    parts = [
        extract_patches_2d(image, (size, size), max_patches=n // 2, random_state=0)
        for image in load_sample_images().images
    ]
    return np.concatenate(parts).reshape(n, -1).astype("f4")


def token_vectors(d):
    """The 250,037 token embeddings of a multilingual MiniLM, on their first d principal axes."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from sklearn.decomposition import PCA

    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        X = file.get_tensor("embeddings.word_embeddings.weight")
    return X if d == X.shape[1] else PCA(d).fit_transform(X).astype("f4")


def labelled(name):
    """X and y of a public set under $STREAMCLUSTER_DATA."""
    with np.load(
        Path(os.environ.get("STREAMCLUSTER_DATA", "."), "labelled", f"{name}.npz")
    ) as file:
        return file["X"], file["y"]


# name: (rows, k)
KMEANS = {
    "segments": (lambda: segments(4_000_000, 16, 12), 12),
    "blobs": (lambda: blobs(2_000_000, 32, 64), 64),
    "blobs-sorted": (lambda: sorted_by_cluster(blobs(2_000_000, 32, 64, seed=1), 64), 64),
    "kdd": (lambda: labelled("kddcup99_10pct")[0].astype("f4"), 100),
    "tokens": (lambda: token_vectors(50), 256),
    "fashion": (fashion_mnist, 100),
    "patches": (lambda: patches(400_000, 4), 256),
    "tokens-large-k": (lambda: token_vectors(128), 2048),
    "blobs-large-k": (lambda: blobs(500_000, 64, 1024), 1024),
}


def store(name, make):
    """The path of a zstd store with chunks of about 2 MB, written on first use."""
    path = STORES / f"{name}.zarr"
    if not path.exists():
        X = make()
        zarr.create_array(
            path.with_suffix(".new"),
            data=X,
            chunks=((2 << 20) // X[0].nbytes, X.shape[1]),
            overwrite=True,
        )
        path.with_suffix(".new").rename(path)
    return str(path)


def large_store(path, nbytes, d=32, k=16, **options):
    """Blobs for stores above memory: each stretch is one pool of rows, slightly moved."""
    step = (8 << 20) // (4 * d)
    n = int(nbytes) // (4 * d)
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        array = zarr.create_array(path, shape=(n, d), chunks=(step, d), dtype="f4", **options)
    pool, rng = blobs(8 * step, d, k), np.random.default_rng(0)
    for start in range(0, n, len(pool)):
        array[start : start + len(pool)] = pool[: n - start] + 0.05 * rng.standard_normal(d, "f4")
    return str(path)
