import json

import numpy as np
import pandas as pd
import pytest
import zarr

from streamcluster import HeldBackError, InputError, load_model, run_job
from streamcluster.errors import StorageError
from streamcluster.parameters import ALGORITHMS
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from tests.customers import assignments, customers, groups, summary_of
from tests.helpers import CORNERS, four_blobs

PLACES = dict(enumerate(CORNERS))


@pytest.fixture
def job(tmp_path):
    def run(frame, k=4, **settings):
        return run_job(
            {"input": frame, "output": tmp_path / "out", "id": "id", "n_clusters": k} | settings
        )

    return run


def segment_of_group(out):
    found = assignments(out)
    return found.groupby(found.id // 10_000).segment.agg(lambda own: own.mode()[0]).to_dict()


@pytest.mark.parametrize("spell", [lambda i: 2**60 + i, "{:07d}".format], ids=["huge", "padded"])
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_ids_stay_with_their_rows(job, tmp_path, spell, ending):
    frame = groups().sample(frac=1, random_state=0).assign(id=lambda f: f.id.map(spell))
    for i in range(4):
        (tmp_path / f"in/shop={i:03d}").mkdir(parents=True)
        part = frame[i::4].reset_index(drop=True)
        getattr(part, f"to_{ending}")(
            tmp_path / f"in/shop={i:03d}/part.{ending}", index=ending == "parquet"
        )
    summary = job(str(tmp_path / "in"))
    found = assignments(tmp_path / "out").merge(frame, on="id", validate="1:1")
    assert len(found) == len(frame)
    assert (found.groupby([found.x > 5, found.y > 5]).segment.nunique() == 1).all()
    assert summary["columns"]["shop"] == "category of 4 values"


def test_duplicate_and_missing_ids_are_counted(job, tmp_path):
    frame = groups().astype({"id": "Int64"})
    frame.loc[:2, "id"], frame.loc[5:6, "id"] = 7, None
    summary = job(frame)
    assert (summary["duplicate_ids"], summary["missing_ids"]) == (3, 2)
    assert len(assignments(tmp_path / "out")) == len(frame)


def test_late_and_unseen_categories(job, tmp_path):
    (tmp_path / "in").mkdir()
    for i, plan in enumerate(["a", "b", "last"]):
        groups(seed=i).assign(plan=plan).to_parquet(tmp_path / f"in/{i}.parquet")
    job(str(tmp_path / "in"))
    assert "plan=last" in load_model(tmp_path / "out").features_.names()
    scored = job(groups().assign(plan=["a", "new"] * 1000), mode="score")
    assert (scored["n_rows"], scored["unseen_categories"]) == (2000, {"plan": 1000})


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_next_day_keeps_its_segments(job, tmp_path, algorithm):
    frame, rng = customers()[0].rename(columns={"customer_id": "id"}), np.random.default_rng(1)
    method = {"algorithm": algorithm, "exclude": ["channel"]}
    if algorithm == "hdbscan":
        method |= {"k": None, "parameters": {"min_cluster_size": 100}}
    job(frame, names={2: "VIP"}, **method)
    before = assignments(tmp_path / "out")
    today = frame.sample(frac=0.98, random_state=0)
    today[["spend", "age"]] *= rng.normal(1, 0.02, (len(today), 2))
    summary = job(today, seed=5, **method)
    after = assignments(tmp_path / "out")
    both = before.merge(after, on="id")
    assert (both.segment_x == both.segment_y).mean() >= 0.99
    assert set(after[after.segment == 2].segment_name) == {"VIP"}
    np.testing.assert_array_equal(load_model(tmp_path / "out").predict(today), after.segment)
    moves = pd.DataFrame(summary["migration"])
    assert moves[moves.to.isna()].rows.sum() == 60
    assert moves[moves["from"] == moves.to].rows.sum() == (both.segment_x == both.segment_y).sum()


def test_structureless_data_is_stable_too(job, tmp_path):
    frame = groups([(0, 0)], 20_000)
    job(frame, 6)
    before = assignments(tmp_path / "out")
    assert job(frame.sample(frac=0.98, random_state=0), 6, seed=9)["start"] == "carried"
    both = before.merge(assignments(tmp_path / "out"), on="id")
    assert (both.segment_x == both.segment_y).mean() >= 0.99


def test_groups_appear_and_vanish(job, tmp_path):
    out = tmp_path / "out"
    job(groups())
    first = segment_of_group(out)
    job(groups({**PLACES, 4: (25, 25)}), 5)
    assert segment_of_group(out) == {**first, 4: 4}
    assert job(groups(), 4)["retired"] == [4]
    summary = job(groups({0: (0, 0), 1: (10, 0), 2: (0, 10), 5: (-20, -20)}), 4)
    assert segment_of_group(out) == {0: first[0], 1: first[1], 2: first[2], 5: 5}
    assert summary["retired"] == [first[3]]


def test_only_the_group_that_moves_is_flagged(job, tmp_path):
    job(groups())
    first = segment_of_group(tmp_path / "out")
    summary = job(groups({**PLACES, 3: (15, 10)}, seed=1))
    assert segment_of_group(tmp_path / "out") == first
    (flagged,) = (item for item in summary["segments"] if item["drifted"])
    assert (flagged["segment"], flagged["drift"]) == (first[3], pytest.approx(5, rel=0.15))


def test_arrays_keep_their_numbers_too(tmp_path):
    X = four_blobs()[0]
    found = []
    for seed, rows in enumerate((X, np.r_[X, X[X[:, 0] > 5][:700]])):
        run_job({"input": rows, "output": tmp_path, "n_clusters": 4, "seed": seed})
        found.append(zarr.open_array(tmp_path / "latest/labels.zarr")[: len(X)])
    np.testing.assert_array_equal(*found)


def test_profiles_are_in_business_units(job, tmp_path):
    frame = pd.DataFrame({"id": range(3), "spend": [10, 100, 1000], "plan": ["a", "a", "b"]})
    job(frame, 1)
    profile = pd.read_csv(tmp_path / "out/latest/profile.csv").iloc[0]
    assert (profile["size"], profile.spend_mean, profile.spend_median) == (3, 370, 100)
    assert profile["plan=a_share"] == pytest.approx(2 / 3)


def test_far_rows_are_outliers(job, tmp_path):
    frame = groups()
    frame.loc[0, ["x", "y"]] = -8
    job(frame)
    assert assignments(tmp_path / "out").query("outlier").id.tolist() == [0]


@pytest.mark.parametrize(
    ("gate", "today"),
    [
        ({"max_row_drop": 0.2}, groups(each=300)),
        ({"min_segment_share": 0.1}, groups()[450:]),
        ({"max_drift": 2}, groups({**PLACES, 3: (14, 10)})),
    ],
    ids=["rows", "share", "drift"],
)
def test_gates_hold_a_run_back(job, tmp_path, gate, today):
    good = job(groups(), gates=gate)
    with pytest.raises(HeldBackError, match=next(iter(gate))) as held:
        job(today, gates=gate)
    assert summary_of(tmp_path / "out")["run"] == good["run"]
    assert [path.name for path in (tmp_path / "out/runs").iterdir()] == [good["run"]]
    assert (tmp_path / "out/held" / held.value.summary["run"] / "report.html").exists()


def test_a_retry_does_no_work(job, tmp_path):
    groups().to_csv(path := tmp_path / "t.csv", index=False)
    first, retry = job(path), job(path, memory_limit="1GB")
    assert (retry["skipped"], retry["run"]) == (True, first["run"])
    assert not job(path, 3)["skipped"]
    groups(seed=1).to_csv(path, index=False)
    assert not job(path, 3)["skipped"]


def test_retention_deletes_only_our_old_runs(job, tmp_path):
    foreign = tmp_path / "out/runs/20200101T000000.000000Z-abcdef"
    foreign.mkdir(parents=True)
    (foreign / "summary.json").write_text(json.dumps({"mine": True}))
    runs = [job(groups(), keep_runs=2)["run"] for _ in range(4)]
    assert sorted(path.name for path in foreign.parent.iterdir()) == [foreign.name, *runs[2:]]


def test_overlapping_runs(job, tmp_path):
    folder = RunFolder(Location.of(tmp_path / "out"))
    with folder.draft() as draft:
        with pytest.raises(StorageError, match="Another run is writing"):
            job(groups())
        (tmp_path / "out/.lock").unlink()  # as where locks do not hold
        winner = job(groups())
        with pytest.raises(StorageError, match="finished first"):
            folder.publish(draft, after=None)
    assert summary_of(tmp_path / "out")["run"] == winner["run"]


def test_a_failure_while_writing_leaves_yesterday_whole(job, tmp_path, monkeypatch):
    job(groups())
    before = assignments(tmp_path / "out")
    monkeypatch.setattr("streamcluster.jobs.results.render_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job(groups(seed=1))
    pd.testing.assert_frame_equal(assignments(tmp_path / "out"), before)
    assert len(list((tmp_path / "out/runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_cluster": 3}, "Did you mean 'n_clusters'"),
        (
            {"gates": {"max_drfit": 1}},
            "at gates: Unknown key 'max_drfit'. Did you mean 'max_drift'",
        ),
        ({"parameters": {"maxiter": 1}}, "Did you mean 'max_iter'"),
        ({"algorithm": "kmean"}, "Did you mean 'kmeans'"),
        ({"features": {"x": {"transform": "ln"}}}, "features.x.transform: Must be 'log'"),
    ],
)
def test_typos_are_caught_before_any_work(job, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        job("nowhere", **settings)
    assert not (tmp_path / "out").exists()
