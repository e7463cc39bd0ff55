import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import zarr
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian as exact_laplacian
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from benchmarks.shapes import SHAPE_SETS, awkward_shapes
from streamcluster import (
    InputError,
    KMeans,
    SpectralClustering,
    SpectralEmbedding,
    ingest,
    load_model,
)
from tests.helpers import four_blobs, labelled, write_store

AFFINITIES = ["nearest_neighbors", "rbf", "exponential"]
LAPLACIANS = ["normalized", "unnormalized"]
EDGES = np.array(
    [
        list(pair)
        for pair in [
            "01",
            "02",
            "05",
            "12",
            "13",
            "23",
            "26",
            "34",
            "56",
            "57",
            "67",
            "68",
            "69",
            "78",
            "89",
        ]
    ],
    int,
)


def lecture_graph():
    A = np.zeros((10, 10))
    A[EDGES[:, 0], EDGES[:, 1]] = 1
    return A + A.T


def cauchy(A, B):
    return 1 / (1 + cdist(A, B, "sqeuclidean"))


def exact(A, laplacian, count):
    degrees = A.sum(axis=1)
    L = np.diag(degrees) - A
    if laplacian == "normalized":
        L /= np.sqrt(np.outer(degrees, degrees))
    return linalg.eigh(L, subset_by_index=(0, count - 1))


@pytest.mark.parametrize("laplacian", LAPLACIANS)
@pytest.mark.parametrize("affinity", ["rbf", "exponential", cauchy])
def test_dense_embedding_converges_to_the_exact_one(affinity, laplacian):
    X = make_moons(400, noise=0.1, random_state=0)[0]
    distances = cdist(X, X)
    A = {
        "rbf": np.exp(-3 * distances**2),
        "exponential": np.exp(-3 * distances),
        cauchy: cauchy(X, X),
    }
    values, vectors = exact(A[affinity], laplacian, 3)
    errors = []
    for count in (10, 60, 400):
        model = SpectralEmbedding(
            3,
            affinity=affinity,
            gamma=None if callable(affinity) else 3,
            laplacian=laplacian,
            n_landmarks=count,
            random_state=0,
        )
        embedding = model.fit_transform(X)
        np.testing.assert_allclose(embedding.T @ embedding, np.eye(3), atol=1e-6)
        errors.append(linalg.subspace_angles(embedding, vectors).max())
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-7
    np.testing.assert_allclose(model.eigenvalues_, values, atol=1e-8)
    np.testing.assert_allclose(model.transform(X), embedding)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, sparse.coo_array])
def test_the_lecture_graph(convert):
    options = {"affinity": "precomputed", "laplacian": "unnormalized"}
    model = SpectralEmbedding(3, **options).fit(convert(lecture_graph()))
    np.testing.assert_allclose(model.eigenvalues_, [0, 0.4156, 1.0824], atol=1e-4)
    second = [-0.0565, -0.2089, -0.1138, -0.3696, -0.6323, 0.1767, 0.2269, 0.2862, 0.3360, 0.3553]
    np.testing.assert_allclose(
        model.embedding_[:, 1] * np.sign(model.embedding_[9, 1]), second, atol=1e-4
    )
    clusters = SpectralClustering(2, **options).fit(convert(lecture_graph()))
    assert adjusted_rand_score(clusters.labels_, np.arange(10) < 5) == 1
    np.testing.assert_array_equal(clusters.predict(convert(lecture_graph())), clusters.labels_)


@pytest.mark.parametrize("laplacian", LAPLACIANS)
def test_components(laplacian):
    A = sparse.block_diag([sparse.coo_array(lecture_graph() * weight) for weight in (1, 2, 3, 4)])
    model = SpectralClustering(4, affinity="precomputed", laplacian=laplacian).fit(A)
    assert (model.eigenvalues_ < 1e-10).sum() == 4
    assert adjusted_rand_score(model.labels_, np.arange(40) // 10) == 1
    fewer = SpectralClustering(2, affinity="precomputed", laplacian=laplacian).fit_predict(A)
    assert np.ptp(fewer.reshape(4, 10), axis=1).max() == 0
    assert set(fewer) == {0, 1}
    lonely = sparse.block_diag([lecture_graph(), sparse.coo_array((3, 3))])
    labels = SpectralClustering(2, affinity="precomputed", laplacian=laplacian).fit_predict(lonely)
    assert adjusted_rand_score(labels[:10], np.arange(10) < 5) == 1


def test_a_large_sparse_graph_is_solved_exactly():
    path = sparse.diags_array([np.ones(4999)] * 2, offsets=[-1, 1])
    model = SpectralEmbedding(4, affinity="precomputed", laplacian="unnormalized").fit(path)
    np.testing.assert_allclose(
        model.eigenvalues_, 2 - 2 * np.cos(np.pi * np.arange(4) / 5000), atol=1e-12
    )
    residual = exact_laplacian(path) @ model.embedding_ - model.embedding_ * model.eigenvalues_
    assert np.abs(residual).max() < 1e-10


def test_bad_graphs():
    for A, message in [
        (np.ones((3, 4)), "square"),
        (-np.eye(3), "Negative"),
        (np.tri(3), "not symmetric"),
    ]:
        with pytest.raises(InputError, match=message):
            SpectralClustering(2, affinity="precomputed").fit(A)


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("n", [400, 5000])
@pytest.mark.parametrize("change", ["large", "small", "outlier", "duplicates"])
def test_four_blobs(affinity, n, change):
    X, y = four_blobs(n)
    X = {
        "large": X * 100,
        "small": X * 0.001,
        "outlier": np.r_[X, [[1e4, -1e4]]],
        "duplicates": X.round(),
    }[change]
    model = SpectralClustering(4, affinity=affinity, random_state=0).fit(X)
    assert np.isfinite(model.embedding_).all()
    assert adjusted_rand_score(y, model.labels_[:n]) == 1


def test_eigengap_and_more_components_than_clusters():
    X, y = four_blobs(3000)
    assert adjusted_rand_score(y, SpectralClustering("auto", random_state=0).fit_predict(X)) == 1
    labels = SpectralClustering(2, random_state=0).fit_predict(X + 100 * np.c_[y, y])
    assert len(set(zip(y, labels, strict=True))) == 4
    assert set(labels) == {0, 1}


@pytest.mark.parametrize("affinity", AFFINITIES)
def test_fresh_points_get_their_ring(affinity):
    (X, y), (fresh, truth) = (
        make_circles(4000, factor=0.4, noise=0.04, random_state=s) for s in (0, 1)
    )
    model = SpectralClustering(2, affinity=affinity, random_state=0).fit(X)
    assert adjusted_rand_score(np.r_[y, truth], np.r_[model.labels_, model.predict(fresh)]) == 1


def test_the_embedding_is_a_source(tmp_path):
    X, y = make_moons(50_000, noise=0.06, random_state=0)
    embedding = SpectralEmbedding(random_state=0).fit_transform(
        write_store(tmp_path / "x", X, (7000, 2))
    )
    assert adjusted_rand_score(y, KMeans(2).fit_predict(embedding)) > 0.99
    ingest(embedding, tmp_path / "embedding")
    stored = zarr.open_array(tmp_path / "embedding")[:]
    np.testing.assert_allclose(stored.T @ stored, np.eye(2), atol=1e-6)


def test_a_function_is_asked_for_again_on_loading(tmp_path):
    X, _ = four_blobs(300)
    model = SpectralClustering(4, affinity=cauchy).fit(X)
    model.save(tmp_path / "m.npz")
    with pytest.raises(InputError, match="affinity="):
        load_model(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        load_model(tmp_path / "m.npz", affinity=cauchy).predict(X), model.labels_
    )


def test_the_shape_sets():
    scores = []
    for X, y in map(labelled, SHAPE_SETS):
        scores.append(
            adjusted_rand_score(y, SpectralClustering(len(set(y)), random_state=0).fit_predict(X))
        )
    assert np.mean(scores) >= 0.88


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
def test_outliers_and_uneven_density():
    scores = []
    for X, y in awkward_shapes(7).values():
        kinds = SpectralClustering, sklearn.cluster.SpectralClustering
        found = [
            kind(int(y.max()) + 1, affinity="nearest_neighbors", random_state=0).fit_predict(X)
            for kind in kinds
        ]
        scores.append([adjusted_rand_score(y[y >= 0], labels[y >= 0]) for labels in found])
    ours, theirs = np.mean(scores, axis=0)
    assert ours >= theirs


@pytest.mark.parametrize(
    ("name", "least"), [("pendigits", 0.853), ("usps", 0.739), ("letters", 0.459)]
)
def test_real_data_reaches_u_senc(name, least):
    X, y = labelled(f"uci_{name}")
    found = [SpectralClustering(len(set(y)), random_state=s).fit_predict(X) for s in range(5)]
    assert (
        np.mean([normalized_mutual_info_score(y, labels, average_method="max") for labels in found])
        >= least
    )


def test_the_few_rows_that_have_weight_decide():
    X, weights = np.random.default_rng(0).normal(size=(100_000, 2)), np.zeros(100_000)
    X[:20] += 20
    weights[[0, 1, 2, 30, 31, 32]] = 1
    model = SpectralClustering(2, random_state=0).fit(X, sample_weight=weights)
    assert sorted(model.cluster_sizes_) == [20, 99_980]


@pytest.mark.parametrize("scale", [1e-9, 1, 100])
def test_the_default_gamma_has_no_unit_when_rows_repeat(scale):
    X = np.repeat([[0.0], [1], [10], [11]], 50, axis=0) * scale
    a, b, c, d = SpectralClustering(2, affinity="rbf", random_state=0).fit_predict(X)[::50]
    assert a == b != c == d


def test_rounding_noise_gives_far_rows_no_direction():
    X = np.pad(np.exp(2 * np.random.default_rng(1).normal(size=(60_000, 3))), ((0, 0), (0, 29)))
    model = SpectralClustering(5, affinity="rbf", n_landmarks=60, random_state=0)
    held = model.fit(da.from_array(X, (15_001, -1))).cluster_sizes_
    streamed = model.set_params(memory_limit="1MB").fit(da.from_array(X, (15_001, -1)))
    np.testing.assert_array_equal(streamed.cluster_sizes_, held)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
@pytest.mark.parametrize(("copies", "noise"), [(150, 0), (900, 0), (2100, 0), (900, 0.01)])
def test_a_far_block_of_equal_rows_is_a_cluster(affinity, copies, noise):
    rng = np.random.default_rng(copies)
    truth = rng.integers(3, size=3000)
    X = 1000 * np.eye(3, 6)[truth] + rng.normal(0, 40, (3000, 6))
    X[:copies], truth[:copies] = rng.normal(-9999, noise, (copies, 6)), 3
    labels = SpectralClustering(4, affinity=affinity, random_state=0).fit(X).labels_
    assert len(set(labels)) == len(set(zip(truth, labels, strict=True))) == 4


@pytest.mark.parametrize("kind", [SpectralClustering, SpectralEmbedding])
@pytest.mark.parametrize(
    ("affinity", "name"),
    [
        ("nearest_neighbors", "gamma"),
        (np.inner, "gamma"),
        ("rbf", "n_neighbors"),
        ("precomputed", "n_neighbors"),
        ("precomputed", "n_landmarks"),
    ],
)
def test_a_parameter_that_the_affinity_ignores_is_refused(kind, affinity, name):
    with pytest.raises(InputError, match=f"{name}=5.* has no effect"):
        kind(2, affinity=affinity, **{name: 5}).fit(np.ones((9, 9)))
