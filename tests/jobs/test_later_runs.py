"""What a run takes over from a model or from the run before it."""

import csv
import json
import re
import shutil
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import chebyshev

from streamcluster import InputError, KMeans, SpectralEmbedding, load_model, run_job
from tests.customers import assignments, groups
from tests.helpers import four_blobs

FRAME, X = groups(each=30), four_blobs(200)[0]


@pytest.fixture
def fit(tmp_path):
    """A job's settings."""
    FRAME.to_parquet(tmp_path / "t.parquet")
    return {
        "input": tmp_path / "t.parquet",
        "output": tmp_path / "out",
        "id": "id",
        "n_clusters": 4,
    }


def profile(out):
    with open(out / "latest/profile.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_scoring_reads_as_the_fit_did_unless_told_anew(fit, tmp_path):
    frame = FRAME.rename(columns={"x": "цена"})
    frame.loc[0, "y"] = -99
    frame.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",", encoding="koi8-r")
    reading = {"encoding": "koi8-r", "decimal": ",", "missing_values": ["-99"], "gaps": "skip"}
    run_job(fit | reading | {"input": tmp_path / "t.csv"})
    expected = assignments(tmp_path / "out").segment.tolist()
    score = {"mode": "score", "model": fit["output"], "output": tmp_path / "scored"}
    run_job(score | {"input": tmp_path / "t.csv"})
    assert assignments(tmp_path / "scored").segment.tolist() == expected
    assert expected[0] == -1
    frame.to_csv(tmp_path / "u.csv", index=False)
    run_job(
        score | {"input": tmp_path / "u.csv", "encoding": "utf-8", "decimal": ".", "gaps": None}
    )
    assert assignments(tmp_path / "scored").segment.tolist()[1:] == expected[1:]


def test_scoring_refuses_what_it_would_ignore(fit, tmp_path):
    fit |= {"algorithm": "kmeans", "seed": 3, "parameters": {"n_init": "2"}, "columns": ["x", "y"]}
    fit |= {"features": {"x": {"weight": 2}}, "prepare": True}
    sizes = run_job(fit)["sizes"]
    assert load_model(fit["output"]).segment_ids_.tolist() == [0, 1, 2, 3]
    score = fit | {"mode": "score"}
    assert [run_job(score)[key] for key in ("sizes", "skipped")] == [sizes, True]
    changes = {"algorithm": "kmedians", "n_clusters": 5, "seed": 0, "columns": ["x"]}
    changes |= {"features": {"x": {"weight": 3}}, "prepare": False}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"cannot change {name}"):
            run_job(score | {name: value})
    with pytest.raises(InputError, match="cannot change n_init"):
        run_job(score | {"parameters": {"n_init": 3}})
    with pytest.raises(InputError, match="cannot change exclude"):
        run_job(score | {"exclude": ["y"], "columns": None})
    with pytest.raises(InputError, match="encoding does not apply"):
        run_job(score | {"encoding": "cp1252"})
    SpectralEmbedding(affinity="rbf").fit(X).save(tmp_path / "m.npz")
    with pytest.raises(InputError, match="no segments to score with"):
        run_job(score | {"model": tmp_path / "m.npz"})


def test_another_model_of_the_same_cost_is_a_change(tmp_path):
    np.save(tmp_path / "x.npy", [[0.0], [1], [2], [10]])
    job = {"mode": "score", "model": tmp_path / "m.npz", "input": tmp_path / "x.npy"}
    for centers, sizes in (([[0.0], [10]], [3, 1]), ([[0.0], [1]], [1, 3])):
        KMeans(2, init=centers, random_state=0).fit(np.array(centers)).save(job["model"])
        assert run_job(job | {"output": tmp_path / "out"})["sizes"] == sizes


def test_input_that_changes_before_it_is_opened_is_not_called_unchanged(fit, monkeypatch):
    stamps = iter(["before", "after", "before", "before"])
    monkeypatch.setattr("streamcluster.jobs.request.input_stamp", lambda *_: next(stamps))
    assert [run_job(fit)["skipped"] for _ in range(2)] == [False, False]


@pytest.mark.parametrize("harm", ["folder", "part", "bytes"])
def test_lost_assignments_are_written_again(fit, harm):
    run_job(fit)
    (part,) = (fit["output"] / "latest/assignments").iterdir()
    harms = {"folder": lambda: shutil.rmtree(part.parent), "part": part.unlink}
    harms.get(harm, lambda: part.write_bytes(b"torn"))()
    summary = run_job(fit)
    assert (summary["skipped"], summary["migration_by"]) == (False, "model")
    assert len(assignments(fit["output"])) == len(FRAME)


def test_lost_labels_are_written_again(tmp_path):
    np.save(tmp_path / "x.npy", X)
    job = {"input": tmp_path / "x.npy", "output": tmp_path / "out", "n_clusters": 4}
    assert [run_job(job)["skipped"] for _ in range(2)] == [False, True]
    (tmp_path / "out/latest/labels.zarr/c/0").unlink()
    assert not run_job(job)["skipped"]


def test_a_damaged_run_gives_advice_that_works(fit):
    first, pointer = run_job(fit), fit["output"] / "CURRENT"
    pointer.write_text(first["run"])  # as an editor leaves it, without the line's end
    assert run_job(fit | {"seed": 1})["earlier_run"] == first["run"]
    summary = json.dumps(first | {"run": pointer.read_text().strip(), "segments": [1]})
    for name, content in (("model.npz", ""), *(("summary.json", t) for t in ("", "[]", summary))):
        (fit["output"] / "latest" / name).write_text(content)
        with pytest.raises(InputError, match=f"damaged: .*{name}.*into CURRENT"):
            run_job(fit)
    pointer.write_text(first["run"])
    assert run_job(fit | {"seed": 2})["earlier_run"] == first["run"]


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (lambda i: Decimal(10**50 + i), pa.decimal256(60, 0)),
        (lambda i: b"\xff\x00" + i.to_bytes(4), pa.binary()),
        (lambda i: i.to_bytes(16), pa.binary(16)),
        (int, pa.int64()),
    ],
    ids=["decimal256", "binary", "fixed", "integer"],
)
def test_ids_of_any_type_and_rows_left_out(fit, spell, kind):
    ids = pa.array([None, *map(spell, [1, *range(1, len(FRAME) - 1)])], kind)
    for gaps in ([5], [6, 7]):
        frame = FRAME.drop(columns="id")
        frame.loc[gaps] = np.nan
        pq.write_table(pa.table({"id": ids, **frame}), fit["input"])
        summary = run_job(fit)
    assert (summary["missing_ids"], summary["duplicate_ids"]) == (1, 1)
    moves = {(move["from"], move["to"]): move["rows"] for move in summary["migration"]}
    own = int(assignments(fit["output"]).segment[5])
    assert {pair: n for pair, n in moves.items() if pair[0] != pair[1]} == {
        (None, own): 1,
        (own, None): 2,
    }


def test_the_end_of_time(fit):
    ends = [datetime.max if x > 5 else datetime(2020, 1, 1) for x in FRAME.x]
    pq.write_table(pa.table({**FRAME, "until": ends}), fit["input"])
    run_job(fit)
    assert {row["until_mean"] for row in profile(fit["output"])} == {"2020-01-01", "9999-12-31"}


def test_words_and_colours_agree_with_the_means(fit):
    rng = np.random.default_rng(0)
    spend = rng.lognormal(np.repeat([1, 2, 5, 9], 30), 0.1)
    run_job(fit | {"input": FRAME.assign(spend=spend), "features": {"spend": {"transform": "log"}}})
    rows = profile(fit["output"])
    above = [float(row["spend_mean"]) > spend.mean() for row in rows]
    assert sum(above) == 1
    assert "times the median" in rows[above.index(True)]["sets_apart"]
    page = (fit["output"] / "latest/report.html").read_text()
    cells = re.search(r'"text">spend</th>(.*?)</tr>', page, re.DOTALL)[1]
    assert [red == "232" for red in re.findall(r"rgb\((\d+)", cells)] == above


def test_a_second_run_with_a_function(tmp_path):
    job = {"input": X[:40], "output": tmp_path, "n_clusters": 4, "algorithm": "kmedoids"}
    first, second = (run_job(job | {"parameters": {"metric": chebyshev}}) for _ in range(2))
    assert (second["earlier_run"], second["sizes"]) == (first["run"], first["sizes"])
    with pytest.raises(InputError, match="a function as its metric"):
        run_job(job)


def test_a_model_of_a_text_file_scores_other_formats(fit, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    sizes = run_job(fit | {"input": tmp_path / "t.csv", "delimiter": ";", "decimal": ","})["sizes"]
    for given in (fit["input"], FRAME.drop(columns="id")):
        assert run_job({"mode": "score", "input": given, "output": fit["output"]})["sizes"] == sizes
