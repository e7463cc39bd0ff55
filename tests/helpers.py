"""Data and oracles that tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

ROOT = Path(__file__).parents[1]
CORNERS = np.array([[0, 0], [10, 0], [0, 10], [10, 10]])
COMMAND = [sys.executable, "-m", "streamcluster"]


def four_blobs(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n)
    return CORNERS[y] + rng.standard_normal((n, 2)).clip(-4, 4), y


def blobs(n, d, k, seed=0, spread=2.0, dtype="f4"):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, spread, (k, d))
    return (centers[rng.integers(k, size=n)] + rng.standard_normal((n, d))).astype(dtype)


def column(*values, dtype="f8"):
    return np.array(values, dtype)[:, None]


def cost_of(X, centers):
    return cdist(X, centers, "sqeuclidean").min(axis=1).sum()


def write_store(path, X, chunks, **options):
    zarr.create_array(str(path), data=X, chunks=chunks, **options)
    return str(path)


def public(name):
    """A file among the public data sets, or a skip. CI may not skip."""
    path = Path(os.environ.get("STREAMCLUSTER_DATA", "absent"), name)
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"STREAMCLUSTER_DATA does not hold the public data set {name}")
    return path


def labelled(name):
    with np.load(public(f"labelled/{name}.npz")) as file:
        return file["X"].astype(np.float64), file["y"]


def spambase():
    X, y = labelled("uci_spambase")
    return np.c_[X, y - 1]


def run_python(code, **environment):
    env = {**os.environ, **environment}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
