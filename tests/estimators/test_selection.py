import json

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import metrics

from streamcluster import KMeans, choose_k, run_job, silhouette_samples, silhouette_score
from tests.customers import customers, groups
from tests.helpers import CORNERS, blobs, column, cost_of, four_blobs, labelled, write_store

REFERENCES = [
    *(f"sipu_{n}" for n in ("s1", "s2", "s4", "a1", "unbalance", "d31")),
    "fcps_hepta",
    "fcps_tetra",
]


@pytest.mark.parametrize("name", REFERENCES)
def test_the_reference_k_is_picked(name):
    X, y = labelled(name)
    choice = choose_k(X, range(2, y.max() + 11), random_state=0)
    assert (choice.best_k, choice.has_structure) == (y.max(), True)
    assert (np.diff(choice.table["cost"]) <= 0).all()


def test_measures_equal_scikit_learns():
    X = four_blobs(1000)[0]
    choice = choose_k(X, [1, 2, 4, 7], random_state=0)
    best, labels = choice.table.set_index("k").loc[4], choice.model.labels_
    assert best.knee
    assert best.stability > 0.95
    assert (
        best.cost
        == choice.model.inertia_
        == pytest.approx(cost_of(X, choice.model.cluster_centers_))
    )
    assert best.variance_ratio == pytest.approx(metrics.calinski_harabasz_score(X, labels))
    assert best.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(X, labels))
    assert best.silhouette == pytest.approx(metrics.silhouette_score(X, labels))


@pytest.mark.parametrize("shape", [(300, 2), (5000, 2), (5000, 10), (400, 50)])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_noise_has_no_structure(shape, draw):
    choice = choose_k(getattr(np.random.default_rng(0), draw)(shape), range(2, 13), random_state=0)
    assert not choice.has_structure
    assert "no clear structure" in choice.verdict


def test_the_command_shares_its_passes(cli, tmp_path):
    store = write_store(tmp_path / "x", blobs(200_000, 8, 6, spread=5), (20_000, 8))
    found = json.loads(
        cli(
            "choose-k", store, "--memory-limit", "1MB", "--json", "--plot", tmp_path / "k.png"
        ).stdout
    )
    assert (found["best_k"], found["n_passes"], len(found["table"])) == (6, 3, 19)
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_a_job_keeps_its_k_unless_another_is_clearly_better(tmp_path):
    def k_of(frame, k="auto"):
        return run_job({"input": frame, "output": tmp_path, "id": "id", "n_clusters": k})[
            "n_clusters"
        ]

    assert k_of(groups()) == 4
    assert k_of(groups([*CORNERS, (20, 20)])) == 5
    assert k_of(groups([(0, 0)], 3000)) == 5


@pytest.mark.parametrize("is_related", [False, True])
def test_a_category_multiplies_the_groups_only_if_it_tells_them_apart(is_related):
    frame, truth = customers()
    if is_related:  # only the first group has two channels
        frame["channel"] = np.where((truth == 0) & (frame.index % 2 == 0), "app", "web")
    choice = choose_k(frame.drop(columns="customer_id"), range(2, 16), random_state=0)
    assert choice.best_k == 4 + is_related
    assert ("apart from categories" in choice.verdict) != is_related


def test_silhouettes_worked_by_hand():
    np.testing.assert_allclose(
        silhouette_samples(column(0, 2, 10), ["a", "a", "b"]), [0.8, 0.75, 0]
    )
    score = silhouette_score(column(0, 2, 10), [5, 5, -1])
    assert (score, score.standard_error) == (pytest.approx(0.5167, abs=1e-4), 0)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_silhouettes_equal_scikit_learns(metric):
    X = blobs(1500, 5, 4, dtype="f8")
    labels = KMeans(6, random_state=0).fit_predict(X)
    expected = metrics.silhouette_samples(X, labels, metric=metric)
    lazy = da.from_array(X, 400), da.from_array(labels * 2 - 1, 700)
    np.testing.assert_allclose(silhouette_samples(*lazy, metric=metric), expected, atol=1e-8)
    assert silhouette_score(X, labels, metric=metric) == pytest.approx(expected.mean())


def test_the_estimate_covers_a_tiny_cluster_and_knows_its_error():
    X = np.random.default_rng(0).standard_normal((100_012, 1))
    labels = np.arange(100_012) >= 100_000
    X[labels] = 6
    grid = np.sort(X[~labels, 0])
    ranks, sums = np.arange(len(grid)), np.cumsum(grid)
    within = (grid * (2 * ranks + 2 - len(grid)) + sums[-1] - 2 * sums) / (len(grid) - 1)
    truth = (((6 - grid - within) / np.maximum(6 - grid, within)).sum() + 12) / len(X)
    scores = [silhouette_score(X, labels, random_state=seed) for seed in range(12)]
    errors = np.array([(score - truth) / score.standard_error for score in scores])
    assert 0.4 < np.sqrt(np.mean(errors**2)) < 2


def test_silhouette_of_stored_labels(tmp_path):
    X, labels = blobs(900, 3, 4, dtype="f8"), np.arange(900) % 3
    stored = zarr.create_array(tmp_path / "labels", data=labels, chunks=(200,))
    assert silhouette_score(X, stored) == pytest.approx(metrics.silhouette_score(X, labels))
