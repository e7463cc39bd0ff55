import numpy as np
import pytest
from matplotlib import pyplot
from scipy.cluster import hierarchy
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from streamcluster import AgglomerativeClustering, InputError, load_model, run_job
from tests.helpers import blobs, four_blobs, write_store

LINKAGES = ["single", "complete", "average", "ward"]


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_heights_equal_scipys_even_with_ties(linkage, decimals):
    X = blobs(700, 3, 5, dtype="f8").round(decimals)
    model = AgglomerativeClustering(4, linkage=linkage).fit(X)
    expected = hierarchy.linkage(X, linkage)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    np.testing.assert_allclose(model.linkage_matrix_[:, 2], expected[:, 2], rtol=1e-12)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X) == pytest.approx(-model.inertia_)
    height = expected[-7:-5, 2].mean() * 1.0001
    flat = hierarchy.fcluster(expected, height, "distance")
    assert adjusted_rand_score(flat, model.cut(distance_threshold=height)) == 1
    assert adjusted_rand_score(flat, model.cut(flat.max())) == 1


@pytest.mark.parametrize("linkage", ["single", "ward"])
@pytest.mark.parametrize("seed", range(20))
def test_trees_without_a_matrix_equal_scipys(linkage, seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([2, 3, 9, 60, 1100]), rng.choice([1, 2, 7, 64, 65])
    X = rng.normal(rng.choice([0, 1e7]), 1, (n, d))[rng.integers(n, size=n + 2)]
    X[:2] += [[1], [-2]]
    found = AgglomerativeClustering(1, linkage=linkage).fit(X).linkage_matrix_
    expected = hierarchy.cophenet(hierarchy.linkage(X, linkage))
    np.testing.assert_allclose(hierarchy.cophenet(found), expected, rtol=1e-9)


@pytest.mark.parametrize("linkage", ["average", "ward"])
def test_weights_equal_repeated_rows(linkage):
    X, weights = blobs(40, 2, 3, dtype="f8"), np.arange(40) % 3 + 1
    model = AgglomerativeClustering(linkage=linkage).fit(X, sample_weight=weights)
    np.testing.assert_allclose(
        model.linkage_matrix_[:, 2], hierarchy.linkage(X.repeat(weights, 0), linkage)[-39:, 2]
    )


def test_single_linkage_separates_rings_through_micro_clusters(tmp_path):
    (X, y), (fresh, truth) = (
        make_circles(n, factor=0.4, noise=0.02, random_state=n) for n in (200_000, 500)
    )
    model = AgglomerativeClustering(linkage="single", random_state=0).fit(
        write_store(tmp_path / "x", X, (30_000, 2))
    )
    assert (
        adjusted_rand_score(np.r_[y, truth], np.r_[model.labels_.compute(), model.predict(fresh)])
        == 1
    )
    model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "m.npz").recut(5).predict(X), model.cut(5))


@pytest.mark.parametrize("linkage", LINKAGES[1:])
def test_blobs_through_micro_clusters(linkage):
    X, y = four_blobs(100_000)
    model = AgglomerativeClustering(4, linkage=linkage, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_a_matrix_above_the_limit_is_refused():
    with pytest.raises(InputError, match=r"1\.6 GB.*exact_limit"):
        AgglomerativeClustering(linkage="average", memory_limit="100MB").fit(four_blobs(20_000)[0])


def test_dendrograms(tmp_path):
    X = four_blobs(300)[0]
    assert AgglomerativeClustering(4).fit(X).plot().collections
    pyplot.close("all")
    summary = run_job(
        {
            "input": X,
            "output": tmp_path,
            "algorithm": "agglomerative",
            "parameters": {"distance_threshold": 40},
        }
    )
    assert summary["n_clusters"] == 4
    assert "Dendrogram" in (tmp_path / "latest/report.html").read_text()
