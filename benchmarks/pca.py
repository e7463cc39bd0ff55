"""`PCA` in a warm process: beside scikit-learn's in memory, and beside dask-ml's from Zarr.

python -m benchmarks.pca FOLDER [--cases accuracy,memory,zarr] [--repeats N] [--rows N]
"""

import argparse
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from sklearn import decomposition

from benchmarks.cubes import FASTEST_READER
from benchmarks.measure import race
from streamcluster import PCA

COMPONENTS = 20


def correlated(n, d):
    """float32, on rotated axes of falling spread."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0] / np.arange(1, d + 1)[:, None] ** 0.5
    return rng.standard_normal((n, d), "f4") @ axes.astype("f4")


def stored(folder, n, d):
    """With zstd, in chunks of about 16 MB: Dask is slower on small ones."""
    path = folder / f"correlated-{n}-{d}.zarr"
    if not path.exists():
        draft, chunks = path.with_suffix(".new"), (min(n, (4 << 20) // d), d)
        zarr.create_array(draft, data=correlated(n, d), chunks=chunks, overwrite=True)
        draft.rename(path)
    return str(path)


def accuracy(path):
    X = zarr.open_array(path, mode="r")[:50_000]
    for name, rows in {"float64": X.astype("f8"), "float32 at 1e4": X + np.float32(1e4)}.items():
        exact = decomposition.PCA(COMPONENTS, svd_solver="full").fit(rows.astype("f8"))
        for tool, kind in {"ours": PCA, "scikit-learn": decomposition.PCA}.items():
            model = kind(COMPONENTS).fit(rows)
            axes = np.abs(model.components_ - exact.components_).max()
            variances = np.abs(model.explained_variance_ / exact.explained_variance_ - 1).max()
            print(f"{name}, {tool}: components off by {axes:.1e}, variances by {variances:.1e}")


def show(name, ours, theirs, ratio):
    print(f"{name}: ours {ours:.2f} s, theirs {theirs:.2f} s, {ratio:.2f}x", flush=True)


def in_memory(path, repeats):
    X, peer = zarr.open_array(path, mode="r")[:], decomposition.PCA(COMPONENTS)
    peer.set_params(svd_solver="covariance_eigh").fit(X[:1000])
    show(
        "scikit-learn, in memory",
        *race(lambda: PCA(COMPONENTS).fit(X), lambda: peer.fit(X), repeats),
    )


def from_zarr(path, repeats, solvers):
    from dask_ml.decomposition import PCA as DaskPCA

    for solver in solvers:
        peer = DaskPCA(COMPONENTS, svd_solver=solver, random_state=0)
        times = race(
            lambda: PCA(COMPONENTS).fit(path), lambda p=peer: p.fit(da.from_zarr(path)), repeats
        )
        error = np.abs(peer.explained_variance_ / PCA(COMPONENTS).fit(path).explained_variance_ - 1)
        show(f"dask-ml's {solver} (variances off by {error.max():.0e}), from Zarr", *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", default="accuracy,memory,zarr")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--solvers", default="randomized,tsqr", help="dask-ml's")
    parser.add_argument("--generate", action="store_true", help="only write the store")
    args = parser.parse_args()
    cases = {
        "accuracy": accuracy,
        "memory": lambda path: in_memory(path, args.repeats),
        "zarr": lambda path: from_zarr(path, args.repeats, args.solvers.split(",")),
    }
    with zarr.config.set(FASTEST_READER):
        path = stored(args.folder, args.rows, args.columns)
        for case in [] if args.generate else args.cases.split(","):
            cases[case](path)


if __name__ == "__main__":
    main()
