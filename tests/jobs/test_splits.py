"""`split`: a segment that has come to hold two distinct groups."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import run_job
from streamcluster.errors import HeldBackError, InputError

# Of each kind of customer: its share, and its usual spend, orders and days since the last one.
KINDS = [(0.45, 60, 2, 300), (0.35, 400, 8, 60), (0.2, 4000, 40, 8)]


def customers(night, n=6000, resellers=0, drift=0.0, quantity=90):
    """With skew, heavy tails, a rating, zeros, gaps, a category and a rare group all along."""
    rng = np.random.default_rng(night)
    kinds = np.r_[rng.choice(3, n, p=[kind[0] for kind in KINDS]), np.full(resellers, 2)]
    usual = np.array(KINDS)[kinds, 1:] * rng.lognormal(drift, 0.3, (len(kinds), 3))
    table = pd.DataFrame(usual.round(), columns=["spend", "orders", "recency"])
    table["quantity"] = np.r_[rng.lognormal(1, 0.5, n), rng.normal(quantity, 9, resellers)].round(1)
    table["rating"] = rng.choice([1, 3, 4, 5], len(table), p=[0.1, 0.2, 0.4, 0.3])
    table["refunds"] = (rng.random(len(table)) < 0.02) * rng.pareto(2, len(table)) * 50
    table["tier"] = rng.choice(["gold", "silver", None], len(table), p=[0.03, 0.6, 0.37])
    table.loc[rng.random(len(table)) < 0.03, "recency"] = np.nan
    return table


def night(folder, table, **settings):
    weights = {name: {"weight": 0.3} for name in ("rating", "refunds", "quantity")}
    job = {"input": table, "output": folder, "n_clusters": 3, "features": weights}
    return run_job(job | settings)


def flagged(summary):
    return [item for item in summary["segments"] if item["split"]]


@pytest.mark.parametrize("mode", ["retrain", "score"])
def test_a_small_new_group_is_flagged_on_its_first_night_and_no_quiet_night_is(tmp_path, mode):
    first = night(tmp_path, customers(0))
    quiet = [night(tmp_path, customers(i, drift=0.03 * i), mode=mode) for i in (1, 2, 3)]
    assert not any(map(flagged, [first, *quiet]))
    [item] = flagged(night(tmp_path, customers(4, resellers=60), mode=mode))
    assert item["segment"] == 2
    assert item["split_detail"]["rows"] == pytest.approx(60, abs=6)
    assert item["split_detail"]["sets_apart"].startswith("quantity ")


def test_two_groups_that_a_segment_has_held_all_along_are_not_flagged(tmp_path):
    for i in range(3):
        assert not flagged(night(tmp_path, customers(i, resellers=100, quantity=90 + 4 * i)))


def test_a_column_that_is_gone_does_not_hide_the_group(tmp_path):
    night(tmp_path, customers(0).assign(age=np.random.default_rng(9).normal(40, 9, 6000)))
    assert flagged(night(tmp_path, customers(1, resellers=100)))


def test_more_gaps_are_no_new_group(tmp_path):
    night(tmp_path, customers(0))
    table = customers(1)
    table.loc[::8, "orders"] = np.nan
    assert not flagged(night(tmp_path, table, mode="score"))


def test_the_gate_holds_the_run_back(tmp_path):
    night(tmp_path, customers(0), gates={"max_splits": 0})
    with pytest.raises(HeldBackError, match="segment 2 has come to hold two groups"):
        night(tmp_path, customers(1, resellers=100), gates={"max_splits": 0})
    assert flagged(night(tmp_path, customers(1, resellers=100), gates={"max_splits": 1}))


def blobs(seed, newcomers=0, away=9.0):
    rng = np.random.default_rng(seed)
    centers = np.array([[0, 0, 0], [12, 0, 0], [0, 30, 0], [0, 30, away]])
    return rng.normal(np.repeat(centers, [3000, 2500, 2000, newcomers], axis=0))


def test_a_gate_without_a_record_is_refused(tmp_path):
    from streamcluster import KMeans

    KMeans(3).fit(blobs(0)).save(model := tmp_path / "model.npz")
    job = {"input": blobs(1), "output": tmp_path / "out", "mode": "score", "model": model}
    with pytest.raises(InputError, match="max_splits needs the model of a job"):
        run_job(job | {"gates": {"max_splits": 0}})


def test_two_segments_that_merge_to_make_room_are_flagged(tmp_path):
    job = {"output": tmp_path, "n_clusters": 3}
    run_job(job | {"input": blobs(0)})
    summary = run_job(job | {"input": blobs(1, 600, away=80)})
    [item] = flagged(summary)
    assert (item["size"], item["split_detail"]["cause"]) == (5500, "merger")
    assert item["split_detail"]["rows"] == pytest.approx(2500, rel=0.02)


def test_auto_adds_a_segment_and_keeps_it(tmp_path):
    job = {"output": tmp_path, "n_clusters": "auto"}
    assert run_job(job | {"input": blobs(0)})["sizes"] == [3000, 2500, 2000]
    for seed in (1, 2, 3):
        summary = run_job(job | {"input": blobs(seed, 40)})
        sizes = {item["segment"]: item["size"] for item in summary["segments"]}
        assert sizes == {0: 3000, 1: 2500, 2: 2000, 3: 40}
        assert summary["choice"]["added_segments"] == [3]
        assert not flagged(summary)


@pytest.mark.parametrize(("newcomers", "away"), [(40, 9), (600, 80)], ids=["arrival", "merger"])
def test_auto_adds_a_segment_for_the_group_that_the_last_run_flagged(tmp_path, newcomers, away):
    job = {"output": tmp_path, "n_clusters": 3}
    run_job(job | {"input": blobs(0)})
    assert flagged(run_job(job | {"input": blobs(1, newcomers, away)}))
    for seed in (2, 3):
        summary = run_job(job | {"input": blobs(seed, newcomers, away), "n_clusters": "auto"})
        assert sorted(summary["sizes"]) == [newcomers, 2000, 2500, 3000]
        assert not flagged(summary)


def test_a_shift_of_all_rows_does_not_make_an_old_group_new(tmp_path):
    def table(seed, fee):
        rows = blobs(seed, 400)
        return np.c_[rows, np.full(len(rows), fee)]

    job = {"output": tmp_path, "n_clusters": 3}
    run_job(job | {"input": table(0, 10)})
    assert not flagged(run_job(job | {"input": table(1, 10.5), "mode": "score"}))
