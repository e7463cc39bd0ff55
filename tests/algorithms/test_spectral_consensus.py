import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks.shapes import hard_shapes
from streamcluster import SpectralClustering, SpectralEmbedding, load_model
from streamcluster.algorithms.spectral.consensus import normalized_cut


def noisy_rings(n, seed):
    """The eigenvectors alone cut across these, for an ARI near 0.45."""
    rng = np.random.default_rng(seed)
    y, turn = rng.integers(3, size=n), rng.uniform(0, 2 * np.pi, n)
    return (1 + y[:, None]) * np.c_[np.cos(turn), np.sin(turn)] + rng.normal(0, 0.16, (n, 2)), y


@pytest.fixture(scope="module")
def rings():
    X, y = noisy_rings(25_000, 0)
    return X, y, SpectralClustering(3, random_state=0).fit(X)


def test_the_cut_of_a_path_by_hand():
    path = sparse.diags_array([[1.0, 2, 3]] * 2, offsets=[-1, 1])
    assert normalized_cut(path, np.array([0, 0, 1, 1])) == pytest.approx(2 / 4 + 2 / 8)
    assert normalized_cut(path, np.zeros(4, int)) == 0


def test_noisy_rings_come_out_whole_for_new_rows_and_saved_models(rings, tmp_path):
    X, y, model = rings
    fresh, truth = noisy_rings(2000, 1)
    model.save(tmp_path / "m.npz")
    found = load_model(tmp_path / "m.npz").predict(np.r_[X, fresh])
    np.testing.assert_array_equal(found[: len(X)], model.labels_)
    assert adjusted_rand_score(np.r_[y, truth], found) > 0.98


def test_the_embedding_is_still_the_eigenvectors(rings):
    X, _, model = rings
    expected = SpectralEmbedding(3, random_state=0).fit_transform(X)
    np.testing.assert_allclose(model.embedding_, expected, atol=1e-12)


def test_chunks_memory_and_workers_change_nothing(rings, on_cluster):
    X, _, model = rings
    streamed = SpectralClustering(3, memory_limit="1MB", random_state=0)
    streamed.fit(da.from_array(X, (3001, -1)))
    np.testing.assert_array_equal(streamed.labels_, model.labels_)
    with on_cluster():
        labels = SpectralClustering(3, random_state=0).fit_predict(da.from_array(X, (9001, -1)))
        np.testing.assert_array_equal(labels, model.labels_)


def test_rows_without_weight_do_not_fill_the_gaps():
    X, y = noisy_rings(8000, 2)
    rng = np.random.default_rng(0)
    weights = np.r_[rng.uniform(1e6, 2e6, 8000), np.zeros(8000)]
    X = np.r_[X, rng.uniform(-3, 3, (8000, 2))]
    model = SpectralClustering(3, random_state=0).fit(X, sample_weight=weights)
    assert adjusted_rand_score(y, model.labels_[:8000]) > 0.98


@pytest.mark.parametrize("name", ["waves", "touching"])
def test_long_clusters_are_followed_and_round_ones_keep_their_edges(name):
    X, y = hard_shapes(0)[name]
    labels = SpectralClustering(y.max() + 1, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.95


def test_chance_gaps_among_few_rows_are_not_followed():
    sets = [make_moons(2000, noise=0.12, random_state=seed) for seed in range(5)]
    model = SpectralClustering(2, random_state=0)
    assert np.mean([adjusted_rand_score(y, model.fit_predict(X)) for X, y in sets]) > 0.9
