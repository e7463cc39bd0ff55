import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamcluster import KMeans
from tests.helpers import blobs


def plain_lloyd(X, weights, centers, steps):
    for _ in range(steps):
        squares = cdist(X, centers, "sqeuclidean")
        members = (squares.argmin(axis=1) == np.arange(len(centers))[:, None]) * weights
        centers = members @ X / members.sum(axis=1, keepdims=True)
        yield centers, squares.min(axis=1) @ weights


@pytest.mark.parametrize("seed", range(16))
def test_skipping_rows_gives_plain_lloyds_iterates(seed):
    rng = np.random.default_rng(seed)
    d, k = rng.integers(1, 9), rng.integers(2, 12)
    X = blobs(20_000, d, rng.integers(1, 15), seed, dtype=rng.choice(["f4", "f8"])) + 100 * (
        seed % 3
    )
    weights = rng.integers(3, size=len(X)).astype(float) if seed % 2 else np.ones(len(X))
    start, steps = X[weights > 0][:k].astype(float), []
    model = KMeans(k, init=start, tol=0, max_iter=40, memory_limit=1, callback=steps.append)
    model.fit(da.from_array(X, 7000), sample_weight=weights if seed % 2 else None)
    for step, (centers, cost) in zip(steps[:-1], plain_lloyd(X, weights, start, 40), strict=False):
        np.testing.assert_allclose(step.centers, centers, rtol=1e-10, atol=1e-10)
        assert step.cost == pytest.approx(cost, rel=1e-10)


def test_skipping_rows_spares_passes():
    X = blobs(50_000, 3, 4)
    model = KMeans(9, init=X[:9], tol=0, memory_limit=1).fit(da.from_array(X, 7000))
    assert model.n_passes_ < model.n_iter_ / 2
