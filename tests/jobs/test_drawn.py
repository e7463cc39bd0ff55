"""Large tables are fitted to the rows that their survey drew."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import InputError, load_model, run_job
from streamcluster.kernels.rowwise import uniform
from tests.customers import assignments
from tests.helpers import CORNERS

N, DRAWN = 200_000, 20_000


@pytest.fixture(autouse=True)
def smaller_sample(monkeypatch):
    monkeypatch.setattr("streamcluster.features.fitting._SAMPLE_ROWS", DRAWN)
    monkeypatch.setattr("streamcluster.jobs.fitting._UNFORESEEN", 0.02)


@pytest.fixture
def job(tmp_path):
    def run(frame, name="out", group_rows=N, **settings):
        frame.to_parquet(tmp_path / "in.parquet", row_group_size=group_rows)
        paths = {"input": tmp_path / "in.parquet", "output": tmp_path / name}
        return run_job(paths | {"id": "id", "n_clusters": 4} | settings)

    return run


def table():
    """Four groups, of which the largest has the fewest drawn rows."""
    rng, is_drawn = np.random.default_rng(0), uniform(0, 0, N) < DRAWN / N
    group = np.where(
        is_drawn,
        rng.choice(4, N, p=[0.22, 0.24, 0.26, 0.28]),
        rng.choice(4, N, p=[0.28, 0.26, 0.24, 0.22]),
    )
    x, y = (np.asarray(CORNERS)[group] + rng.normal(0, 0.5, (N, 2))).T
    return pd.DataFrame({"id": np.arange(N), "x": x, "y": y}), group


@pytest.mark.parametrize("settings", [{"top": 2}, {"names": {0: "most"}}], ids=["top", "named"])
def test_two_passes_give_exact_results_by_falling_size(job, tmp_path, settings):
    frame, group = table()
    run = job(frame.assign(sales=group), describe=["sales"], **settings)
    found = assignments(tmp_path / "out").sort_values("id")
    assert run["n_passes"] == 2 + ("names" in settings)
    assert np.array_equal(found.segment, group)
    assert np.array_equal(load_model(f"{run['path']}/model.npz").predict(frame), group)
    assert run["sizes"] == np.bincount(group).tolist()
    assert run["inertia"] == pytest.approx(np.square(found.distance).sum())
    profile = pd.read_csv(f"{run['path']}/profile.csv")
    assert profile["x_mean"].to_numpy() == pytest.approx(frame.x.groupby(group).mean(), abs=1e-3)
    assert profile["sales_mean"].tolist() == [0, 1, 2, 3]
    if "top" in settings:
        assert np.array_equal(np.stack(found.top_segments)[:, 0], group)
    else:
        assert set(found.segment[found.segment_name == "most"]) == {0}


def test_the_next_night_takes_two_passes_too_and_keeps_the_numbers(job):
    frame, group = table()
    first = job(frame)
    run = job(frame[::-1], seed=1)
    assert (run["n_passes"], run["start"]) == (2, "carried")
    moves = [{"from": i, "to": i, "rows": rows} for i, rows in enumerate(np.bincount(group))]
    assert run["migration"] == moves
    assert run["inertia"] == pytest.approx(first["inertia"], rel=0.03)


def test_chunks_memory_and_workers_do_not_matter(job, tmp_path, request, monkeypatch):
    frame = table()[0]
    job(frame, "a")
    monkeypatch.setattr("streamcluster.sources.tables.parquet.TABLE_BYTES", 200_000)
    request.getfixturevalue("on_cluster")
    assert job(frame, "b", 17_000, memory_limit="10MB")["n_passes"] == 2
    a, b = (assignments(tmp_path / name).sort_values("id", ignore_index=True) for name in "ab")
    pd.testing.assert_frame_equal(a, b, check_exact=True)


def test_a_far_group_that_was_not_drawn_gets_its_segment(job):
    frame = table()[0]
    missed = np.flatnonzero(uniform(0, 0, N) > DRAWN / N)[:60]
    frame.loc[missed, ["x", "y"]] = 5000.0
    assert job(frame, n_clusters=5)["sizes"][-1] == 60


def test_a_fault_in_a_drawn_row_is_named_by_its_place_in_the_table(job):
    frame, row = table()[0], np.flatnonzero(uniform(0, 0, N) < DRAWN / N)[500]
    frame.loc[row, "x"] = np.nan
    with pytest.raises(InputError, match=f"data row {row + 1}:"):
        job(frame, gaps="error")
