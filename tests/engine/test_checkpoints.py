import numpy as np
import pytest
import zarr

from streamcluster import KMeans, kmeans_parallel
from streamcluster.storage.checkpoints import Checkpoints
from tests.helpers import blobs, write_store

X = blobs(150_000, 6, 14, spread=1)


class KilledError(BaseException):
    pass


def die_after(monkeypatch, saves):
    """As a kill would: no later save happens."""
    left, save = [saves], Checkpoints.save

    def dying(self, stage, state):
        if left[0] <= 0:
            raise KilledError
        left[0] -= 1
        save(self, stage, state)

    monkeypatch.setattr(Checkpoints, "save", dying)


@pytest.mark.parametrize("saves", [1, 2, 3, 4, 5, 7, 10, 15])
def test_a_resumed_fit_is_the_uninterrupted_one(tmp_path, monkeypatch, saves):
    store = write_store(tmp_path / "x", X, (20_000, 6))
    options = {"n_clusters": 9, "tol": 0, "memory_limit": "1MB", "random_state": 0}
    expected = KMeans(**options).fit(store)
    with monkeypatch.context() as patch:
        die_after(patch, saves)
        with pytest.raises(KilledError):
            KMeans(**options, checkpoint=tmp_path / "c").fit(store)
    model = KMeans(**options, checkpoint=tmp_path / "c").fit(store)
    assert model.resumed_
    assert model.n_passes_ < expected.n_passes_
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_seeding_resumes_between_rounds(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        die_after(patch, 3)
        with pytest.raises(KilledError):
            kmeans_parallel(X, 5, random_state=0, checkpoint=tmp_path)
    die_after(monkeypatch, 4)  # three more rounds and the reclustering
    resumed = kmeans_parallel(X, 5, random_state=0, checkpoint=tmp_path)
    np.testing.assert_array_equal(resumed, kmeans_parallel(X, 5, random_state=0))


def test_an_unseeded_fit_keeps_its_seed(tmp_path):
    first, second = (KMeans(4, checkpoint=tmp_path).fit(X) for _ in range(2))
    assert (second.seed_, second.resumed_) == (first.seed_, True)
    np.testing.assert_array_equal(first.labels_, second.labels_)


def test_other_data_or_parameters_start_afresh(tmp_path, caplog):
    store = write_store(tmp_path / "x", X, (20_000, 6), compressors=None)
    (tmp_path / "c").mkdir()
    (tmp_path / "c/notes.txt").write_text("mine")

    def resumed(data, k=3, weights=None, **options):
        caplog.clear()
        model = KMeans(k, random_state=0, checkpoint=tmp_path / "c", **options)
        return model.fit(data, sample_weight=weights).resumed_

    assert not resumed(store)
    assert resumed(store, memory_limit="1MB")
    assert not resumed(store, k=4)
    assert "other parameters (n_clusters)" in caplog.text
    zarr.open_array(store)[77_777, 0] = 1
    assert not resumed(store, k=4)
    assert "other data" in caplog.text
    changed = X.copy()
    assert not resumed(changed)
    assert resumed(changed)
    changed[5, 5] += 1
    assert not resumed(changed)
    assert not resumed(changed, weights=np.arange(len(X)))
    assert (tmp_path / "c/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("slot", [0, 1])
def test_a_damaged_checkpoint_falls_back(tmp_path, slot):
    def fit():
        steps = []
        model = KMeans(
            9, init=X[:9], tol=0, max_iter=12, checkpoint=tmp_path, callback=steps.append
        )
        return model.fit(X).cluster_centers_, steps

    expected, _ = fit()
    (tmp_path / f"lloyd.checkpoint-{slot}.npz").write_bytes(b"PK torn")
    centers, steps = fit()
    np.testing.assert_array_equal(centers, expected)
    assert len(steps) <= 1
