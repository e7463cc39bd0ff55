"""Backfills, the list of runs, and promotion."""

import json
import shutil
from datetime import date
from pathlib import Path

import fsspec
import numpy as np
import pytest

from streamcluster import HeldBackError, InputError, list_runs, promote, run_job
from streamcluster.errors import StorageError
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from tests.customers import groups, summary_of

THREE = {0: (0, 0), 1: (20, 0), 2: (0, 20)}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def night(tmp_path, out):
    """Run the job for a day of March, on that day's file."""

    def run(day, places=THREE, each=100, **settings):
        file = tmp_path / f"{day}-{len(places)}-{each}.parquet"
        if not file.exists():
            groups(places, each, seed=day).to_parquet(file)
        own = {"input": file, "output": out, "id": "id", "n_clusters": len(places)}
        try:
            return run_job(own | settings, run_date=date(2020, 3, day))
        except HeldBackError as held:
            return held.summary

    return run


def states(out):
    return [(int(run["run_date"][-2:]), run["state"]) for run in list_runs(out)]


def numbers(summary):
    return [item["segment"] for item in summary["segments"]]


def test_the_date_comes_from_the_option_then_the_config_then_the_clock(cli, tmp_path, out):
    groups(THREE, 50).to_parquet(tmp_path / "2020-01-05.parquet")
    config = tmp_path / "job.yaml"
    config.write_text(
        f"input: {tmp_path}/${{run_date}}.parquet\noutput: {out}\nid: id\nn_clusters: 3\n"
        "run_date: 2020-01-05"
    )
    assert run_job(config)["run_date"] == "2020-01-05"
    assert "2020-01-06.parquet" in cli("run", config, "--run-date", "2020-01-06", code=2).output
    scoring = ["predict", out, tmp_path / "2020-01-05.parquet", "--json", "-o"]
    dated = cli(*scoring, tmp_path / "a", "--run-date", "2020-02-02")
    assert json.loads(dated.stdout)["run_date"] == "2020-02-02"
    before = date.today().isoformat()
    assert json.loads(cli(*scoring, tmp_path / "b").stdout)["run_date"] >= before
    assert "2027-01-31" in cli(*scoring, tmp_path / "c", "--run-date", "Friday", code=2).output


def test_unchanged_input_is_skipped_on_a_later_day(night, tmp_path):
    first = night(1)
    again = night(2, input=tmp_path / "1-3-100.parquet")
    assert (again["skipped"], again["run"]) == (True, first["run"])


def test_a_backfill_follows_the_run_before_it_and_takes_no_used_number(night, out):
    first, _, newest = night(1), night(5), night(6, THREE | {3: (20, 20)})
    filled = night(3, THREE | {4: (-20, -20)})
    assert (numbers(newest), numbers(filled)) == ([0, 1, 2, 3], [0, 1, 2, 4])
    assert filled["earlier_run"] == first["run"]
    assert filled["history"] == [
        {"run": first["run"], "run_date": "2020-03-01", "sizes": {"0": 100, "1": 100, "2": 100}}
    ]
    assert summary_of(out)["run"] == newest["run"]
    assert states(out) == [(1, "past"), (3, "backfill"), (5, "past"), (6, "current")]
    assert night(3, THREE | {4: (-20, -20)})["skipped"]
    assert night(6, THREE | {3: (20, 20)})["skipped"]
    following = night(7, THREE | {3: (20, 20), 5: (40, -20)})
    assert numbers(following) == [0, 1, 2, 3, 5]
    assert [item["run_date"][-1] for item in following["history"]] == ["1", "5", "6"]


def test_a_backfill_before_all_runs_shares_their_numbers_and_is_compared_with_none(night):
    first = night(5, {0: (0, 0), 1: (20, 0), 2: (0, 20)}, names={1: "Named"})
    filled = night(1, each=20, gates={"max_row_drop": 0.1, "max_drift": 1})
    assert (filled["earlier_run"], filled["history"], filled["held_back"]) == (None, [], [])
    centers = [(Path(run["path"]) / "centers.npy") for run in (first, filled)]
    np.testing.assert_allclose(*map(np.load, centers), atol=1)
    assert filled["segments"][1]["name"] == "Named"


def test_a_run_without_a_date_has_that_of_its_name(night, out):
    file = Path(night(5)["path"], "summary.json")
    summary = json.loads(file.read_text())
    file.write_text(json.dumps({key: own for key, own in summary.items() if key != "run_date"}))
    assert night(6)["backfill"]
    assert list_runs(out)[-1]["run_date"] > "2025"


def test_backfills_displace_no_other_run(night, out):
    for day in (10, 11, 12, 1, 2, 3):
        night(day, keep_runs=2)
    assert states(out) == [(2, "backfill"), (3, "backfill"), (11, "past"), (12, "current")]


def test_promoting_a_held_run_and_going_back(night, cli, out):
    first, held = night(1), night(2, each=50, gates={"max_row_drop": 0.1})
    assert "held" in cli("runs", out).stdout.splitlines()[2]
    Path(held["path"], "notes.txt").write_text("checked")
    cli("promote", out, "2020-03-02")
    assert summary_of(out)["run"] == held["run"]
    assert [file.name for file in Path(held["path"]).rglob("*.*")] == ["notes.txt"]
    assert night(2, each=50, gates={"max_row_drop": 0.1})["skipped"]
    assert promote(out, first["run"])["state"] == "current"
    assert json.loads(cli("runs", out, "--json").stdout) == list_runs(out)
    assert states(out) == [(1, "current"), (2, "past")]
    assert night(3)["earlier_run"] == first["run"]


def test_numbers_stay_used_after_going_back(night, out):
    night(1), night(2, THREE | {3: (20, 20)})
    promote(out, date(2020, 3, 1))
    assert night(1, keep_runs=1)["skipped"]
    assert numbers(night(3, THREE | {4: (-20, -20)}, keep_runs=1)) == [0, 1, 2, 4]
    assert states(out) == [(3, "current")]


def test_promotions_that_are_refused(night, cli, out, tmp_path):
    first, _, last = night(1), night(2), night(2, each=90)
    assert "2 runs are dated" in cli("promote", out, "2020-03-02", code=2).output
    assert "no run '../x'" in cli("promote", out, "../x", code=2).output
    assert "holds no runs" in cli("promote", tmp_path / "typo", "2020-03-01", code=2).output
    assert not (tmp_path / "typo").exists()
    with RunFolder(Location.of(out)).draft(), pytest.raises(StorageError, match="is writing"):
        promote(out, first["run"])
    shutil.rmtree(Path(first["path"], "assignments"))
    with pytest.raises(InputError, match="lost some of its files"):
        promote(out, first["run"])
    assert summary_of(out)["run"] == last["run"]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("step", "state"), [("_forget_held", "held"), ("_follow_pointer", "current")]
)
def test_a_promotion_that_is_cut_short(night, out, monkeypatch, remote, step, state):
    output = f"memory://{out}" if remote else out
    night(1, output=output), night(2, each=50, gates={"max_row_drop": 0.1}, output=output)
    monkeypatch.setattr(RunFolder, step, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        promote(output, "2020-03-02")
    monkeypatch.undo()
    assert states(output)[1:] == [(2, state)]
    promote(output, "2020-03-02")
    assert states(output) == [(1, "past"), (2, "current")]
    assert not (Location.of(output) / "held").files()
    if remote:
        fsspec.filesystem("memory").rm(str(out), recursive=True)


def test_without_a_lock_a_run_that_is_promoted_meanwhile_is_not_deleted(night, out, monkeypatch):
    output, remove = f"memory://{out}", Location.remove_files
    first = night(1, output=output)

    def promoted_first(self, names):
        monkeypatch.undo()
        promote(output, first["run"])
        remove(self, names)

    monkeypatch.setattr(Location, "remove_files", promoted_first)
    night(2, output=output, keep_runs=1)
    assert states(output) == [(1, "current"), (2, "past")]
    assert night(1, output=output)["skipped"]
