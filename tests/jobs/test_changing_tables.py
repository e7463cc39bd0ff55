"""Columns, spellings and settings change between nights; segments and ids must not."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import HeldBackError, InputError, KMeans, load_model, run_job
from tests.customers import assignments, groups

FRAME = groups().round(2)
FRAME["z"] = FRAME.x + FRAME.y / 3
FRAME["day"] = pd.to_datetime([f"2024-{i % 12 + 1}-{i % 11 + 1}" for i in range(len(FRAME))])
FRAME["side"] = np.where(FRAME.index % 2, "left", "right")
QUIET = {"features": {"day": {"weight": 0.01}, "side": {"weight": 0.01}}}


@pytest.fixture
def job(tmp_path):
    def run(frame, csv=None, **settings):
        frame.to_csv(tmp_path / "t.csv", index=False, **(csv or {}))
        given = {"input": tmp_path / "t.csv", "output": tmp_path / "out", "id": "id", **QUIET}
        return run_job(given | {"n_clusters": 4} | settings)

    return run


def with_cell(value, row=7):
    return FRAME.assign(x=FRAME.x.astype(str).mask(FRAME.index == row, value))


NIGHTS = {
    "a new spelling of gaps": (with_cell("unknown"), {"missing_values": ["unknown"]}),
    "a renamed id": (FRAME.rename(columns={"id": "key"}), {"id": "key"}),
    "another date order": (FRAME, {"date_order": "mdy", "csv": {"date_format": "%m/%d/%Y"}}),
    "an excluded column": (FRAME, {"exclude": ["z"]}),
    "ids as floats": (FRAME.assign(id=FRAME.id.mask(FRAME.index == 0)), {}),
}


@pytest.mark.parametrize("night", NIGHTS)
def test_segments_continue(job, night):
    job(FRAME, names={0: "first"})
    summary = job(NIGHTS[night][0], gates={"max_drift": 0.5}, **NIGHTS[night][1])
    assert [item["segment"] for item in summary["segments"]] == [0, 1, 2, 3]
    assert summary["segments"][0]["name"] == "first"
    assert sum(move["rows"] for move in summary["migration"] if move["from"] == move["to"]) > 1990


@pytest.mark.parametrize(
    "frame", [FRAME.drop(columns="z"), FRAME.assign(z=1), FRAME.assign(z=FRAME.side)]
)
def test_a_lost_column_is_no_drift_but_fails_that_gate(job, frame):
    job(FRAME)
    with pytest.raises(HeldBackError, match="'z' is gone"):
        job(frame, gates={"max_drift": 1})
    summary = job(frame)
    assert summary["lost_columns"] == ["z"]
    assert max(item["drift"] for item in summary["segments"]) < 0.1


def test_fewer_columns_are_no_drift_by_the_cosine_metric(job):
    frame = groups([(10, 1), (1, 10), (-10, 1)]).assign(z=lambda f: 9 + f.index % 2)
    settings = {
        "n_clusters": 3,
        "prepare": False,
        "features": {},
        "parameters": {"metric": "cosine"},
    }
    job(frame, **settings)
    assert not job(frame, exclude=["z"], gates={"max_drift": 0.2}, **settings)["retired"]


def test_an_unrelated_table_reuses_no_number(job):
    job(FRAME)
    summary = job(FRAME[["id", "x", "y"]].rename(columns={"x": "p", "y": "q"}), features={})
    assert summary["retired"] == [0, 1, 2, 3]
    assert [item["segment"] for item in summary["segments"]] == [4, 5, 6, 7]


@pytest.mark.parametrize("mode", ["retrain", "score"])
def test_iso_dates_do_not_settle_a_later_order(job, mode):
    job(FRAME)
    with pytest.raises(InputError, match="two ways"):
        job(FRAME, {"date_format": "%m/%d/%Y"}, mode=mode)


def test_scoring_takes_more_missing_values_and_finds_the_id(job, tmp_path):
    job(FRAME)
    job(with_cell(""), mode="score", id=None)
    blank = assignments(tmp_path / "out")
    job(with_cell("-999"), mode="score", missing_values=["-999"])
    pd.testing.assert_frame_equal(assignments(tmp_path / "out"), blank)
    with pytest.raises(InputError, match="no column 'id'"):
        job(FRAME.drop(columns="id"), mode="score")
    model = KMeans(4, table={"id": "id"}).fit(FRAME)
    np.testing.assert_array_equal(model.predict(FRAME.drop(columns="id")), model.labels_)


@pytest.mark.parametrize("row", [7, 1500])
def test_one_odd_cell_never_drops_a_column(job, row):
    with pytest.raises(InputError, match=f"row {row + 1}: '150kg'"):
        job(with_cell("150kg", row))
    assert job(with_cell("05", row))["columns"]["x"].startswith("number")


def test_a_setting_that_the_file_contradicts(job):
    with pytest.raises(InputError, match="not a number spelt with ','"):
        job(FRAME, decimal=",")


def test_held_runs_are_pruned_too(job, tmp_path):
    for seed in range(3):
        with pytest.raises(HeldBackError):
            job(FRAME, seed=seed, keep_runs=1, gates={"min_segment_share": 0.9})
    assert len(list((tmp_path / "out/held").iterdir())) == 1


def test_the_output_may_be_inside_the_input(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    settings = {"input": tmp_path, "output": tmp_path / "out", "n_clusters": 4}
    assert [run_job(settings)["skipped"] for _ in range(2)] == [False, True]


def test_codes_stay_codes_when_leading_zeros_become_rare(job):
    def with_codes(zeros):
        codes = (10_000 + FRAME.index % 5).astype(str)
        return FRAME.assign(code=np.where(FRAME.index < zeros, "01234", codes))

    job(with_codes(40))
    model = load_model(f"{job(with_codes(3))['path']}/model.npz")
    assert "code=01234" in model.features_.names()
