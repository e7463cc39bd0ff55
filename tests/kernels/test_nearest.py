import platform

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamcluster.indexes.euclidean import nearest_few, search
from streamcluster.kernels.nearest import COST, COUNT, MASS, nearest
from streamcluster.kernels.pairwise import pairwise
from streamcluster.kernels.tiles import pack
from tests.helpers import run_python


def check_against_scipy(seed, dtype):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 700)
    d = rng.choice([1, 2, 3, 4, 7, 9, 16, 37])
    k = rng.choice([1, 2, 5, 6, 7, 40, 300])
    scale, offset = rng.choice([1e-25, 1e-4, 1, 1e6, 1e22]), rng.choice([0, 10, 1e5])
    X = rng.standard_normal((n + k, d)) + offset * rng.integers(1, 3, size=(n + k, 1))
    X = (X * scale).astype(dtype)
    X, centers, weights = X[:n], X[n:] + scale * rng.normal(0, 0.1, (k, d)), rng.random(n)
    squares = cdist(X, centers, "sqeuclidean")
    labels, ranked = squares.argmin(axis=1), np.sort(squares, axis=1)

    sums = np.zeros((k, d + -d % 4 + 8))
    found = nearest(X, pack(centers, dtype), weights, distances=2, sums=sums)

    np.testing.assert_array_equal(found.labels, labels)
    np.testing.assert_allclose(found.first, ranked[:, 0], rtol=1e-12)
    if k > 1:
        np.testing.assert_allclose(found.second, ranked[:, 1], rtol=1e-12)
        bound = nearest(X, pack(centers, dtype), distances=2, bound=True).second
        assert (bound <= ranked[:, 1] * (1 + 1e-12)).all()
        if offset == 0:
            np.testing.assert_allclose(bound, ranked[:, 1], rtol=5e-3, atol=1e-3 * scale**2)
    differences = np.zeros((k, d))
    np.add.at(differences, labels, weights[:, None] * (X - centers[labels]))
    np.testing.assert_allclose(sums[:, :d], differences, rtol=1e-9, atol=1e-9 * scale)
    np.testing.assert_array_equal(sums[:, COUNT], np.bincount(labels, minlength=k))
    np.testing.assert_allclose(sums[:, MASS], np.bincount(labels, weights, k))
    np.testing.assert_allclose(sums[:, COST], np.bincount(labels, weights * ranked[:, 0], k))
    rows = rng.integers(n, size=50)
    np.testing.assert_array_equal(nearest(X, pack(centers, dtype), rows=rows).labels, labels[rows])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_shape_offset_and_scale(dtype):
    for seed in range(300):
        check_against_scipy(seed, dtype)


@pytest.mark.parametrize("d", [2, 20])
def test_ties_go_to_the_lowest_center(d):
    rng = np.random.default_rng(0)
    X, centers = rng.integers(3, size=(500, d)).astype("f4"), rng.integers(3, size=(30, d))
    expected = cdist(X, centers, "sqeuclidean").argmin(axis=1)
    np.testing.assert_array_equal(nearest(X, pack(centers, "f4")).labels, expected)


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-4), ("f8", 1e-9)])
def test_pairwise_distances_survive_cancellation(dtype, rtol):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((203, 5)) + 1e5 * rng.integers(2, size=(203, 1))).astype(dtype)
    np.testing.assert_allclose(pairwise(X, pack(X[:11], dtype)), cdist(X, X[:11]), rtol=rtol)


OTHER_WIDTH = """
import numba, numpy as np
from streamcluster.kernels import nearest, tiles, vectors
vectors.WIDE_BYTES = {wide} or vectors.WIDE_BYTES
from tests.kernels.test_nearest import check_against_scipy
for seed in range(60):
    check_against_scipy(seed, "f4")
X = np.zeros((1, 1), "f4")
search = numba.njit(nearest._search.__wrapped__)
panel = tiles.pack(X, "f4")
found = nearest.nearest(X, panel)
sums, ties = np.zeros((0, 0)), np.zeros(1, int)
search(X, np.zeros(0, int), np.zeros(0), *panel, *found[:3], sums, ties, False)
print(numba.njit(lambda X: vectors.lanes(X))(X))
print(search.inspect_asm(search.signatures[0]).count("{instruction}"))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features", "wide", "lanes", "instruction"),
    [
        ("haswell", "+avx2,+fma", 0, 16, "vpmaddwd"),
        ("generic", "", 0, 8, "mulps"),
        ("generic", "", 64, 16, "mulps"),
        ("generic", "", 256, 64, "mulps"),
    ],
    ids=["avx2", "sse", "neon-shaped", "avx512-shaped"],
)
def test_other_vector_widths(cpu, features, wide, lanes, instruction, tmp_path):
    code = OTHER_WIDTH.format(wide=wide, instruction=instruction)
    processor = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    width, count = map(int, run_python(code, NUMBA_CACHE_DIR=str(tmp_path), **processor).split())
    assert width == lanes
    assert count >= 12


def test_later_processes_reuse_the_cache_and_survive_its_damage(tmp_path):
    code = (
        "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout)\n"
        "from streamcluster.kernels.rowwise import uniform; print(uniform(1, 0, 1))"
    )
    first, second = (run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "Compiling" in first
    assert "Compiling" not in second
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == first


def test_very_wide_rows_are_searched_without_tiles():
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(9, 70_001)).astype("f4"), rng.normal(size=(3, 70_001))
    squares, weights = cdist(X, centers, "sqeuclidean"), rng.random(9)
    found = search(X, centers, weights=weights, distances=2, sums=True)
    np.testing.assert_array_equal(found.labels, squares.argmin(axis=1))
    np.testing.assert_allclose(np.c_[found.first, found.second], np.sort(squares)[:, :2])
    np.testing.assert_allclose(found.sums.cost, weights @ found.first)
    np.testing.assert_array_equal(nearest_few(X, centers, 2)[0], squares.argsort()[:, :2])
