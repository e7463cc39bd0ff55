import json
import os
import subprocess
import urllib.request

import numpy as np
import pytest
import s3fs
import zarr

from streamcluster.storage.location import Location
from tests.customers import assignments, customers
from tests.helpers import COMMAND, blobs, write_store

KEY, SECRET = "dummy-access-key", "dummy/secret+that-must-not-leak"


@pytest.fixture
def s3(start, tmp_path):
    """A bucket on a server that fails one request in twenty, and a way to run commands on it."""
    port = start("-m", "tests.faults.s3_server", 0.05, stdout=subprocess.PIPE).stdout.readline()
    endpoint = f"http://127.0.0.1:{port.strip()}"
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("AWS_")
    } | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    fs = s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        endpoint_url=endpoint,
        use_listings_cache=False,
        config_kwargs={"retries": {"mode": "standard", "max_attempts": 10}},
    )
    fs.mkdir("bucket")

    def run(*arguments, code=0):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)], env=environment, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        assert SECRET not in done.stdout + done.stderr
        return done

    yield fs, run
    assert not [
        name for name, content in fs.cat(fs.find("bucket")).items() if SECRET.encode() in content
    ]


def failures(fs):
    with urllib.request.urlopen(f"{fs.endpoint_url}/failures") as answer:
        return int(answer.read())


def test_arrays_with_workers(s3, cli, tmp_path):
    fs, run = s3
    store = write_store(tmp_path / "x.zarr", blobs(60_000, 8, 5), (2000, 8))
    fs.put(store, "bucket/x.zarr", recursive=True)
    cli("fit", store, "-k", 5, "-o", tmp_path / "calm")
    fit = ["fit", "s3://bucket/x.zarr", "-k", 5, "-o", "s3://bucket/out", "--json"]
    name = json.loads(run(*fit, "--workers", 2).stdout)["run"]
    assert fs.cat("bucket/out/CURRENT").decode().strip() == name
    assert not fs.exists("bucket/out/checkpoint")
    fs.get(f"bucket/out/runs/{name}/labels.zarr", str(tmp_path / "labels"), recursive=True)
    np.testing.assert_array_equal(
        zarr.open_array(tmp_path / "labels"), zarr.open_array(tmp_path / "calm/latest/labels.zarr")
    )
    assert json.loads(run(*fit).stdout)["skipped"]
    assert failures(fs) > 0
    assert (
        "belong in the environment"
        in run("fit", f"s3://{KEY}:{SECRET}@bucket/x.zarr", *fit[2:], code=2).stderr
    )


def test_two_nights_of_a_table(s3, cli, tmp_path):
    fs, run = s3
    for rows in (1000, 900):
        customers()[0][:rows].to_parquet(table := tmp_path / "t.parquet")
        fs.put(str(table), "bucket/in/part.parquet")
        cli("fit", table, "-k", 4, "--id", "customer_id", "-o", tmp_path / "calm")
        options = ["-k", 4, "--id", "customer_id", "-o", "s3://bucket/out", "--json"]
        summary = json.loads(run("fit", "s3://bucket/in", *options).stdout)
    assert sum(move["rows"] for move in summary["migration"] if move["to"] is None) == 100
    assert summary["sizes"] == np.bincount(assignments(tmp_path / "calm").segment).tolist()


def test_a_gate_holds_a_table_run_back_until_it_is_promoted(s3, tmp_path):
    fs, run = s3
    customers(300)[0].to_csv(tmp_path / "t.csv", index=False)
    job = {"input": str(tmp_path / "t.csv"), "output": "s3://bucket/out", "n_clusters": 4}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"gates": {"min_segment_share": 0.9}}))
    run("run", tmp_path / "job.yaml", code=3)
    assert len(fs.glob("bucket/out/held/*/assignments/*.parquet")) == 1
    assert not fs.find("bucket/out/runs")
    (held,) = json.loads(run("runs", "s3://bucket/out", "--json").stdout)
    run("promote", "s3://bucket/out", held["run_date"], "--write-to", "s3://bucket/table")
    assert fs.cat("bucket/out/CURRENT").decode().strip() == held["run"]
    assert not fs.find("bucket/out/held")
    assert held["run"].encode() in fs.cat(max(fs.glob("bucket/table/_delta_log/*.json")))


def test_of_two_writers_one_wins(s3, monkeypatch):
    pointer = Location(s3[0], "bucket/CURRENT")
    assert pointer.swap(None, b"first")
    read = Location.read

    def overtaken(self):
        monkeypatch.undo()
        content = read(self)
        self.write(b"rival")
        return content

    monkeypatch.setattr(Location, "read", overtaken)
    assert not pointer.swap(b"first", b"ours")
    assert pointer.read() == b"rival"
