import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import Euclidean
from streamcluster.kernels.codes import lay_out
from streamcluster.kernels.shortlists import shortlist
from streamcluster.kernels.strips import FAST_BYTES


def awkward(seed, dtype):
    """Rows and centres of any shape, scale and offset; at times on a grid, or with an outlier."""
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1, 500), rng.choice([1, 3, 16, 37, 130]), rng.choice([1, 5, 33, 400])
    scale, offset = rng.choice([1e-25, 1e-4, 1, 1e6, 1e22]), rng.choice([0, 0, 10, 1e5])
    X = rng.standard_normal((n + k, d)) + offset * rng.integers(1, 3, size=(n + k, 1))
    X = X.round() if seed % 4 == 0 else X * scale
    if seed % 5 == 0:
        X[rng.integers(n + k, size=2)] = 1e30
    X = X.astype(dtype)
    return X[:n], X[n:].astype("f8"), rng


def check_against_scipy(seed, dtype, in_bytes):
    X, centers, rng = awkward(seed, dtype)
    squares, few = cdist(X, centers, "sqeuclidean"), min(len(centers), rng.choice([1, 2, 9]))
    cells, probes = rng.integers(7, size=len(centers), dtype="i4"), None
    if seed % 2:
        probes = rng.random((len(X), 7)).argsort(axis=1)[:, :3].astype("u2")
        squares[(probes[:, :, None] != cells).all(axis=1)] = np.inf
    order = squares.argsort(axis=1, kind="stable")[:, :few]
    least = np.take_along_axis(squares, order, axis=1)
    strips = lay_out(centers, cells, 7, in_bytes)

    found = shortlist(X, None, strips, few, True, probes)

    np.testing.assert_allclose(found.squares, least, rtol=1e-12)
    clear = np.isclose(squares[:, :, None], least[:, None], rtol=1e-12, atol=0).sum(axis=1) == 1
    clear |= seed % 20 in (4, 8, 12, 16)  # on a grid, equals are exactly so
    np.testing.assert_array_equal(found.labels[clear], np.where(least < np.inf, order, -1)[clear])
    rows = rng.integers(len(X), size=50)
    some = shortlist(X, rows, strips, few, False, None if probes is None else probes[rows])
    np.testing.assert_array_equal(np.sort(some.labels), np.sort(found.labels[rows]))


@pytest.mark.parametrize("in_bytes", [False, True][: 1 + FAST_BYTES])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_shape_offset_and_scale(dtype, in_bytes):
    for seed in range(200):
        check_against_scipy(seed, dtype, in_bytes)


@pytest.mark.parametrize("offset", [0, 1e3])
def test_many_centers_give_exact_labels_and_sums(offset):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((3000, 70)) + offset * rng.integers(2, size=(3000, 1))).astype("f4")
    centers, weights = X[:1500] / 2 + X[:1500].round(-3) / np.float64(2), rng.random(3000)
    squares = cdist(X, centers, "sqeuclidean")
    labels = squares.argmin(axis=1)
    pulls = np.zeros_like(centers)
    np.add.at(pulls, labels, weights[:, None] * (X - centers[labels]))
    for cells in (None, Cells(centers[:20], 20)):
        found = Euclidean(centers, "f4", cells).search(X, weights, distances=2, sums=True)
        np.testing.assert_array_equal(found.labels, labels)
        np.testing.assert_allclose(np.c_[found.first, found.second], np.sort(squares)[:, :2])
        np.testing.assert_allclose(found.sums.pulls, pulls, atol=1e-9)
        assert found.sums.cost == pytest.approx(weights @ squares.min(axis=1))


def test_a_row_whose_cells_are_empty_meets_every_center():
    cells = Cells(np.array([[0.0], [10], [100]]), 1)
    index = Euclidean(np.array([[1.0], [9]]), "f8", cells)
    assert index.search(np.array([[99.0], [2]])).labels.tolist() == [1, 0]
