"""A week of a nightly job that reads from a warehouse and writes back to it."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamcluster import list_runs
from tests.customers import customers, summary_of
from tests.destinations import InDelta, InPostgres
from tests.helpers import ROOT
from tests.postgres import PASSWORD

RESELLERS = 4  # the planted group that arrives
# The command, which is killed at the worst moment: in PostgreSQL when the old rows have been
# deleted, and in Delta when the new ones have been read but not committed.
KILLED = """
import os, signal, time
import pyarrow as pa
from streamcluster.cli.commands import main
from streamcluster.jobs.destinations import database, delta

def die():
    time.sleep(0.3)  # for the reader
    os.kill(os.getpid(), signal.SIGKILL)

def run(self, statement, run=database._Session.run):
    die() if statement.startswith("INSERT") else run(self, statement)

def replace(self, name, rows, n_rows, replace=delta.DeltaTable.replace):
    def batches():
        yield from rows
        die()
    replace(self, name, pa.RecordBatchReader.from_batches(rows.schema, batches()), n_rows)

database._Session.run, delta.DeltaTable.replace = run, replace
main()
"""


def customers_on(day):
    """Each day 100 leave and 100 join, and everyone's spending moves a little."""
    rng = np.random.default_rng(day)
    frame, truth = customers(5000)
    frame = frame.assign(truth=truth)[100 * day :][:4000]
    if day >= 5:
        resellers = frame[frame.truth == 3][:150]
        spend = rng.lognormal(10.5, 0.3, 150)
        arrived = resellers.assign(customer_id=range(150), spend=spend, truth=RESELLERS)
        frame = pd.concat([frame, arrived])
    frame = frame.assign(spend=frame.spend * rng.lognormal(0, 0.05, len(frame)))
    return frame.rename(columns={"spend": "revenue"} if day >= 4 else {})


@contextmanager
def polling(warehouse):
    """Gives what a reader saw: for each look, the number of rows of each run."""
    seen, done = [], threading.Event()

    def poll():
        while not done.wait(0.1):
            try:
                seen.append(Counter(warehouse.read()["run"].to_pylist()))
            except Exception as error:
                seen.append(error)

    reader = threading.Thread(target=poll)
    reader.start()
    try:
        yield seen
    finally:
        done.set()
        reader.join()


@pytest.mark.parametrize("kind", ["postgres", "delta"])
def test_seven_nights(kind, request, cli, tmp_path):
    out, config = tmp_path / "out", tmp_path / "job.yaml"
    settings = {"output": out, "id": "customer_id", "n_clusters": "auto"}
    settings["gates"] = {"max_row_drop": 0.2, "max_drift": 1}
    if kind == "postgres":
        server = request.getfixturevalue("postgres")
        warehouse = InPostgres(server)
        settings |= {"input": server.url, "query": "SELECT * FROM customers"}
    else:
        warehouse = InDelta(tmp_path)
        settings["input"] = tmp_path / "customers"

    def load(day, share=1.0):
        frame = customers_on(day).sample(frac=share, random_state=day)
        table = pa.Table.from_pandas(frame.drop(columns="truth"), preserve_index=False)
        if kind == "postgres":
            server.load("customers", table)
        else:
            overwrite = {"mode": "overwrite", "schema_mode": "overwrite"}
            deltalake.write_deltalake(settings["input"], table, **overwrite)
        config.write_text(json.dumps(settings | warehouse.settings, default=str))
        return ["run", str(config), "--run-date", f"2020-03-0{day}", "--json"]

    def night(command, code=0):
        done = cli(*command, code=code)
        assert PASSWORD not in done.output
        return json.loads(done.stdout)

    def numbers(day, rows=None):
        """The segment of each planted group, in the table that readers see."""
        rows = warehouse.read().to_pandas() if rows is None else rows
        both = rows.merge(customers_on(day), on="customer_id", validate="1:1")
        found = both.groupby("truth").segment.agg(lambda own: own.mode()[0])
        assert len(both) == len(rows)
        assert (both.segment == both.truth.map(found)).mean() > 0.97
        return found.to_dict()

    runs = {1: night(load(1))}
    first = numbers(1)
    assert sorted(first.values()) == [0, 1, 2, 3]
    with polling(warehouse) as seen:
        runs[2] = night(load(2))
        assert numbers(2) == first
        joined = sum(move["rows"] for move in runs[2]["migration"] if move["from"] is None)
        assert joined == 100

        settings["rename"] = {"spend": "revenue"}  # and the third night was missed
        runs[4] = night(load(4))
        assert numbers(4) == first

        runs[5] = night(load(5))
        assert numbers(5) == first | {RESELLERS: 4}

        runs[3] = night(load(3))
        assert runs[3]["earlier_run"] == runs[2]["run"]
        assert numbers(3, pd.read_parquet(f"{runs[3]['path']}/assignments")) == first

        runs[6] = night(load(6, share=0.6), code=3)
        assert summary_of(out)["run"] == runs[5]["run"]

        killed = subprocess.run([sys.executable, "-c", KILLED, *(command := load(7))], cwd=ROOT)
        assert killed.returncode == -signal.SIGKILL
        assert summary_of(out)["run_date"] == "2020-03-07"
        assert set(warehouse.read()["run"].to_pylist()) == {runs[5]["run"]}
        runs[7] = summary_of(out)
        again = night(command)
        assert again["skipped"] == (
            kind == "delta"
        )  # nothing tells that a query's rows are the same
        assert set(warehouse.read()["run"].to_pylist()) == {again["run"]}
        assert numbers(7) == first | {RESELLERS: 4}

    flagged = [
        day for day, run in runs.items() if any(s["new"] or s["split"] for s in run["segments"])
    ]
    assert flagged == [5]
    assert [run["state"] for run in list_runs(out)][:6] == [
        *("past", "past", "backfill", "past", "past", "held")
    ]
    whole = [{run["run"]: run["n_rows"]} for run in (*map(runs.get, (1, 2, 4, 5)), again)]
    assert [look for look in seen if look not in whole] == []
    assert whole[3] in seen


def test_the_example_config(postgres, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", str(tmp_path))
    monkeypatch.setenv("WAREHOUSE", postgres.url)
    days = [customers_on(day).assign(day=pd.Timestamp(2020, 3, day).date()) for day in (1, 2)]
    days.append(
        customers_on(5)
        .rename(columns={"revenue": "spend"})
        .assign(day=pd.Timestamp(2020, 3, 5).date())
    )
    postgres.load("customer_snapshots", pa.Table.from_pandas(pd.concat(days), preserve_index=False))
    command = ["run", ROOT / "configs/warehouse.yaml", "--run-date"]
    cli(*command, "2020-03-01")
    assert "max_splits" in cli(*command, "2020-03-05", code=3).stderr
    assert len(postgres.read("SELECT * FROM customer_segments")) == 4000
    cli(
        "promote",
        tmp_path / "segments",
        "2020-03-05",
        "--write-to",
        postgres.url,
        "--write-table",
        "customer_segments",
    )
    assert len(postgres.read("SELECT * FROM customer_segments")) == 4150
