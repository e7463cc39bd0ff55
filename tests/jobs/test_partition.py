"""Partitioned assignments, against a sort of the plain ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from streamcluster import run_job
from streamcluster.errors import InputError, StorageError
from streamcluster.jobs import partition
from streamcluster.jobs.partition_order import Keys
from streamcluster.storage.location import Location
from tests.faults.test_others_files import bucket, endpoint  # noqa: F401

N = 3000


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(partition, "_RANGE_BYTES", 8000)
    monkeypatch.setattr(partition, "_FAN_OUT", 4)


@pytest.fixture
def job(tmp_path):
    """Half of the rows are one point, and some have no values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 2)).round(1)
    X[rng.random(N) < 0.5] = 9
    X[5::97] = np.nan
    ids = [f"u{i}" for i in rng.permutation(N)]
    table = pa.table({"id": ids, "a": X[:, 0], "b": X[:, 1]})
    (folder := tmp_path / "input").mkdir()
    for start in range(0, N, 500):
        pq.write_table(table[start : start + 500], folder / f"{start:04d}.parquet")
    np.save(tmp_path / "X.npy", X)
    settings = {"id": "id", "n_clusters": 12, "seed": 0, "partition": True}
    return {"input": str(folder), "output": str(tmp_path / "out"), **settings}


def in_order(summary):
    """The rows as the folders and files hold them."""
    files = Path(summary["path"]).glob("assignments/*/*")
    found = sorted((int(file.parent.name.removeprefix("segment=")), file) for file in files)
    assert len(found) == summary["partition_files"]
    frames = (pd.read_parquet(file).assign(segment=segment) for segment, file in found)
    return pd.concat(frames, ignore_index=True)


def check(job, summary, tmp_path):
    plain = run_job(job | {"output": str(tmp_path / "plain"), "partition": False})
    expected = pd.read_parquet(Path(plain["path"], "assignments"))
    expected = expected.sort_values(["segment", "distance"], kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(in_order(summary), expected, check_like=True, check_dtype=False)
    names = [{own.name for own in Path(run["path"]).iterdir()} for run in (summary, plain)]
    assert names[0] == names[1]
    assert not list(Path(summary["path"]).glob("assignments/*.parquet"))


def test_small_segments_are_one_file_each_that_every_reader_takes(job, tmp_path):
    summary = run_job(job)
    check(job, summary, tmp_path)
    assert summary["partition_files"] == len(set(in_order(summary).segment))
    folder, expected = f"{summary['path']}/assignments", in_order(summary)
    for frame in (
        pq.read_table(folder).to_pandas(),
        pd.read_parquet(folder),
        pl.scan_parquet(folder).collect().to_pandas(),
    ):
        found = sorted(zip(frame.id, map(int, frame.segment), strict=True))
        assert found == sorted(zip(expected.id, expected.segment, strict=True))


def test_a_large_segment_of_equal_rows_is_cut_into_files(job, tmp_path, small_ranges):
    summary = run_job(job)
    check(job, summary, tmp_path)
    files = list(Path(summary["path"]).glob("assignments/segment=0/*"))
    assert len(files) > 4
    assert max(pq.read_table(file).nbytes for file in files) < 16_000


def test_carried_and_top_columns_stay_with_their_row(job, tmp_path, small_ranges):
    for file in Path(job["input"]).iterdir():
        table = pq.read_table(file)
        ids = table["id"].to_pylist()
        more = {
            "text": pa.array([own * 30 if own.endswith("7") else None for own in ids]),
            "kind": pa.array([own[:3] for own in ids]).dictionary_encode(),
            "vector": pa.array([[int(own[1:])] * 8 for own in ids], pa.list_(pa.float32(), 8)),
        }
        pq.write_table(pa.table(table.to_pydict() | more), file)
    job = job | {"columns": ["a", "b"], "carry": list(more), "top": 2}
    summary = run_job(job)
    assert set(more) < set(in_order(summary))
    check(job, summary, tmp_path)


def test_on_workers(job, tmp_path, small_ranges, on_cluster):
    with on_cluster():
        summary = run_job(job)
    check(job, summary, tmp_path)


def test_on_s3(job, bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(partition, "_RANGE_BYTES", 30_000)
    remote = job | {"output": bucket("partitions")}
    here, there = (Location.of(run_job(own)["path"]) for own in (job, remote))
    assert sorted(there.files()) == here.files()
    for name in (here / "assignments").files():
        assert (there / "assignments" / name).read() == (here / "assignments" / name).read()
    assert run_job(remote)["skipped"]


def test_an_array_keeps_its_labels_and_old_runs_go(job, tmp_path, small_ranges):
    job = job | {"input": str(tmp_path / "X.npy"), "id": None, "keep_runs": 1}
    summary = run_job(job)
    labels, distances = (
        zarr.open_array(f"{summary['path']}/{name}.zarr")[:] for name in ("labels", "distances")
    )
    found, order = in_order(summary), np.lexsort((distances, labels))
    assert list(found) == ["row", "distance", "segment"]
    assert found.segment[0] == -1
    for name, values in {"row": np.arange(N), "segment": labels, "distance": distances}.items():
        np.testing.assert_array_equal(found[name], values[order])
    assert run_job(job)["skipped"]
    next(Path(summary["path"]).glob("assignments/segment=-1/*")).unlink()
    assert not run_job(job)["skipped"]
    assert not Path(summary["path"]).exists()


def test_later_runs_follow_ids_and_spare_other_files(job):
    first = run_job(job)
    assert (first["duplicate_ids"], run_job(job)["skipped"]) == (0, True)
    (notes := Path(first["path"], "assignments/segment=0/notes.txt")).write_text("mine")
    second = run_job(job | {"mode": "score", "keep_runs": 1})
    assert second["migration_by"] == "id"
    moves = [(move["from"], move["to"], move["rows"]) for move in second["migration"]]
    assert moves == [(i, i, size) for i, size in enumerate(first["sizes"])]
    assert [file for file in Path(first["path"]).rglob("*") if file.is_file()] == [notes]


def test_a_failure_publishes_nothing(job, tmp_path, small_ranges, monkeypatch):
    def fail(*args):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(partition, "_write_range", fail)
        with pytest.raises(StorageError):
            run_job(job)
    assert not list(Path(job["output"]).rglob("*.arrows"))
    check(job, run_job(job), tmp_path)


def test_a_cube_is_refused(tmp_path):
    cube = xr.DataArray(np.random.default_rng(0).random((9, 9, 3)), dims=["y", "x", "band"])
    settings = {"feature_dims": ["band"], "n_clusters": 2, "partition": True}
    with pytest.raises(InputError, match="leave out partition"):
        run_job({"input": cube, "output": str(tmp_path), **settings})


def test_the_order_is_exact_beyond_single_precision():
    rng = np.random.default_rng(0)
    values = [-1e300, -1.0, -0.0, 0.0, 1.0, 1 + 1e-12, 1e200, 1e300]
    columns = rng.integers(-1, 3, 500), rng.choice(values, 500), rng.permutation(500)
    keys, order = Keys.of(*columns), np.lexsort(columns[::-1])
    np.testing.assert_array_equal(keys.order(), order)
    np.testing.assert_array_equal(keys.take(order[::7]).count_up_to(keys), order.argsort() // 7 + 1)
