"""A renamed column is followed as if nothing had changed."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import InputError, KMeans, run_job
from streamcluster.cli.options import sort_options
from streamcluster.renaming import Renaming
from tests.customers import assignments, summary_of

RENAME = {"id": "key", "spend": "revenue", "visits": "trips", "noise": "static"}


@pytest.fixture
def frame():
    rng, group = np.random.default_rng(0), np.arange(600) % 3
    spend, visits = (rng.normal(10 * own, 1) for own in (group, group == 1))
    columns = {"spend": spend, "visits": visits, "noise": rng.normal(size=600)}
    return pd.DataFrame({"id": np.arange(600), **columns})


@pytest.mark.parametrize("mode", ["retrain", "score"])
@pytest.mark.parametrize("names", [{}, RENAME], ids=["old settings", "new settings"])
def test_a_job_follows_renamed_columns_night_after_night(frame, tmp_path, mode, names):
    def settings(names):
        id, noise, spend = (names.get(name, name) for name in ("id", "noise", "spend"))
        columns = {"id": id, "exclude": [noise], "features": {spend: {"weight": 2}}}
        return {"output": tmp_path, "n_clusters": 3, **columns}

    first = run_job({"input": frame, **settings({})})
    later = {**settings(names), "rename": RENAME, "mode": mode, "gates": {"max_drift": 0.1}}
    for table in (frame.rename(columns=RENAME), frame.rename(columns=RENAME), frame):
        run = run_job({"input": table, **later})
        assert set(run["columns"]) == set(table.columns[1:3])
        assert run["id"] == table.columns[0]
        assert run["sizes"] == first["sizes"]
        assert run["migration_by"] == "id"
        assert all(move["from"] == move["to"] for move in run["migration"])
        assert "lost_columns" not in run


@pytest.mark.parametrize("model", [None, "out", "out/latest/model.npz"])
def test_a_scoring_job_that_renames_is_not_done_twice(frame, tmp_path, model):
    job = {"output": tmp_path / "out", "id": "id"}
    run_job(job | {"input": frame, "n_clusters": 3})
    frame.rename(columns=RENAME).to_parquet(path := tmp_path / "in.parquet")
    job |= {"input": path, "mode": "score", "rename": RENAME, "model": model and tmp_path / model}
    assert [run_job(job)["skipped"] for _ in range(2)] == [False, True]


def test_the_commands_take_repeated_options(frame, tmp_path, cli):
    frame.assign(more=frame.noise**2).to_parquet(old := tmp_path / "old.parquet")
    frame.rename(columns=RENAME).to_parquet(new := tmp_path / "new.parquet")
    fitted, scored = tmp_path / "fitted", tmp_path / "scored"
    cli("fit", old, "--id", "id", "-k", 3, "-o", fitted, "--exclude=noise", "--exclude=more")
    assert set(summary_of(fitted)["columns"]) == {"spend", "visits"}
    cli("predict", fitted, new, "-o", scored, *(f"--rename={a}={b}" for a, b in RENAME.items()))
    assert assignments(scored).segment.equals(assignments(fitted).segment)


def test_predict_follows_a_rename(frame):
    model = KMeans(3, random_state=0, table={"id": "id"}).fit(frame)
    model.set_params(table={"id": "id", "rename": RENAME})
    assert np.array_equal(model.predict(frame.rename(columns=RENAME)), model.labels_)


def test_a_name_that_passes_to_another_column_moves_once():
    renaming = Renaming({"spend": "spend_old", "spend_new": "spend"})
    before, after = ["spend_new", "spend"], ["spend", "spend_old"]
    assert renaming.moves(before, after) == dict(zip(before, after, strict=True))
    assert renaming.moves(after, after) == renaming.moves(before, before) == {}
    assert Renaming({"a": "b", "b": "c"}).moves(["A"], ["C"]) == {"A": "C"}


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"spend": "visits", "visits": "spend"}, "cannot swap"),
        ({"spend": "x", "visits": "x"}, "one new name"),
        ({"spnd": "x"}, "neither 'spnd' nor 'x'.*'spend'"),
    ],
)
def test_a_rename_that_cannot_apply_is_refused(frame, rename, message):
    with pytest.raises(InputError, match=message):
        KMeans(3, table={"rename": rename}).fit(frame)


def test_the_option_takes_pairs():
    assert sort_options({"rename": "a=b, c d=e"})[0] == {"rename": {"a": "b", "c d": "e"}}
    with pytest.raises(InputError, match="OLD=NEW"):
        sort_options({"rename": "a"})
