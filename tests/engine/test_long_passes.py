"""A pass that is killed goes on where it was, and ends with the same bits."""

import json
import signal
import subprocess
import sys

import dask
import fsspec
import numpy as np
import pytest
import zarr

from streamcluster import KMeans, run_job
from streamcluster.engine import progress, resuming
from streamcluster.engine.passes import Pass, Running
from streamcluster.jobs import labelling, strata
from streamcluster.sources import zarr_array
from streamcluster.sources.base import Chunk
from streamcluster.sources.memory import Decoded
from streamcluster.sources.tables import parquet
from streamcluster.storage.location import Location
from streamcluster.storage.unfinished import Unfinished
from tests.customers import customers
from tests.helpers import ROOT, blobs, write_store

X = blobs(22_000, 6, 14, spread=1)
KILLED_JOB = """
import json, os, signal, sys
from streamcluster import run_job
from streamcluster.engine import resuming
from streamcluster.jobs import labelling
from streamcluster.sources import zarr_array
from streamcluster.sources.tables import parquet

resuming.ROUND_SECONDS = resuming._WORK_TO_SAVING = 0
zarr_array.CHUNK_BYTES, parquet.TABLE_BYTES = 1, 30_000
search, chunks = labelling.assigned, []

def dying(index, chunk):
    chunks.append(len(chunk.X))
    if sum(chunks) > 14_000:
        os.kill(os.getpid(), signal.SIGKILL)
    return search(index, chunk)

labelling.assigned = dying
run_job(json.loads(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(resuming, "ROUND_SECONDS", 0)
    monkeypatch.setattr(resuming, "_WORK_TO_SAVING", 0)
    monkeypatch.setattr(zarr_array, "CHUNK_BYTES", 1)
    monkeypatch.setattr(parquet, "TABLE_BYTES", 30_000)


def interrupt(patch, saves, name=""):
    left, save = iter(range(saves - 1)), Unfinished.save

    def dying(self, state):
        save(self, state)
        if self.where.name.startswith(name) and next(left, None) is None:
            raise KeyboardInterrupt

    patch.setattr(Unfinished, "save", dying)


def searched(patch, owner=labelling):
    """The sizes of the chunks that are searched from now on."""
    sizes, search = [], owner.assigned

    def counting(index, chunk):
        sizes.append(len(chunk.X))
        return search(index, chunk)

    patch.setattr(owner, "assigned", counting)
    return sizes


def results(summary):
    run = Location.of(summary["path"])
    files = [name for name in run.files() if name.startswith(("assign", "labels", "dist", "prof"))]
    return summary["inertia"], summary["segments"], {name: (run / name).read() for name in files}


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(("n_chunks", "threads"), [(2, 1), (13, 1), (16, 2), (37, 2), (70, 3)])
def test_rounds_merge_in_the_order_of_one_pass(tmp_path, monkeypatch, n_chunks, threads, running):
    source = Decoded(Chunk(X[:n_chunks], None, 0), 1)
    function = Running(lambda chunk, total: f"{total} {chunk.start}")
    job = source, function if running else function.__call__, "({} {})".format
    expected = Pass(*job).run(None, threads)
    with monkeypatch.context() as patch:
        interrupt(patch, n_chunks // 3)
        with pytest.raises(KeyboardInterrupt):
            resuming.run_in_rounds(
                *job, None, threads, Unfinished(Location.of(tmp_path), "p", 0, ())
            )
    monkeypatch.setattr(resuming, "ROUND_SECONDS", 60)
    saved = Unfinished(Location.of(tmp_path), "p", 0, ()).load()
    assert saved.state
    assert resuming.run_in_rounds(*job, None, 2, saved) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("kind", ["array", "table"])
def test_a_killed_job_labels_only_the_rest(tmp_path, monkeypatch, kind):
    config = {"n_clusters": 4, "seed": 0, "input": str(tmp_path / "in"), "memory_limit": "100kB"}
    if kind == "array":
        write_store(tmp_path / "in", X, (2000, 6))
    else:
        (tmp_path / "in").mkdir()
        for part, rows in customers(len(X))[0].groupby(np.arange(len(X)) // 2000):
            rows.to_parquet(tmp_path / f"in/{part}.parquet")
    expected = run_job(config | {"output": str(tmp_path / "whole")})
    config["output"] = str(out := tmp_path / "out")
    child = subprocess.run([sys.executable, "-c", KILLED_JOB, json.dumps(config)], cwd=ROOT)
    assert child.returncode == -signal.SIGKILL
    assert not (out / "CURRENT").exists()
    sizes, sampled = searched(monkeypatch), searched(monkeypatch, strata)
    assert results(run_job(config)) == results(expected)
    assert sum(sizes) <= 6 * 2000
    assert not sampled
    assert {path.name for path in out.iterdir()} - {".lock"} == {"CURRENT", "latest", "runs"}


@pytest.mark.parametrize("change", [None, "cached", "many", "input", "seed", "draft"])
def test_labelling_resumes_only_what_is_the_same(tmp_path, monkeypatch, change):
    rows = np.tile(X, (40, 1)) if change == "cached" else X
    store = write_store(tmp_path / "x", rows, (len(rows) // 11, 6))
    config = {"input": store, "output": str(tmp_path / "out"), "n_clusters": 5, "seed": 0}
    config["memory_limit"] = "1GB" if change == "cached" else "100kB"
    if change == "many":
        monkeypatch.setattr(labelling, "_MOST_A_CHUNK", 0)
    with monkeypatch.context() as patch:
        interrupt(patch, 1 if change == "cached" else 3, "labelling")
        with pytest.raises(KeyboardInterrupt):
            run_job(config)
    if change == "input":
        zarr.open_array(store)[0] = 3
    if change == "draft":
        next((tmp_path / "out").glob(".drafts-*/*/labels.zarr/c/*")).unlink()
    config["seed"] = int(change == "seed")
    sizes = searched(monkeypatch)
    found = results(run_job(config))
    assert (sum(sizes) < len(rows)) == (change in (None, "cached", "many"))
    assert found == results(run_job(config | {"output": str(tmp_path / "whole")}))


@pytest.mark.parametrize("limit", ["100kB", "1GB"])
@pytest.mark.parametrize(("saves", "value"), [(3, 0), (14, np.nan)])
def test_an_estimator_resumes_inside_a_pass(tmp_path, monkeypatch, limit, saves, value):
    rows = np.tile(X, (10, 1))
    rows[5] = value
    store = write_store(tmp_path / "x", rows, (20_000, 6))
    options = {"init": X[:9], "tol": 0, "max_iter": 20, "memory_limit": limit, "gaps": "skip"}
    expected = KMeans(9, **options).fit(store)
    with monkeypatch.context() as patch:
        interrupt(patch, saves)
        with pytest.raises(KeyboardInterrupt):
            KMeans(9, **options, checkpoint=tmp_path / "c").fit(store)
    model = KMeans(9, **options, checkpoint=tmp_path / "c").fit(store)
    assert (model.resumed_, model.inertia_) == (True, expected.inertia_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_labelling_resumes_on_workers(tmp_path, monkeypatch):
    from distributed import Client

    store = write_store(tmp_path / "x", X, (2000, 6))
    config = {"input": store, "n_clusters": 5, "seed": 0, "memory_limit": "100kB"}
    monkeypatch.setattr(labelling, "_MOST_A_CHUNK", 0)
    where = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    with Client(n_workers=1, threads_per_worker=1, **where) as client:
        with dask.config.set(scheduler=client), monkeypatch.context() as patch:
            expected = run_job(config | {"output": str(tmp_path / "whole")})
            interrupt(patch, 5, "labelling")
            with pytest.raises(KeyboardInterrupt):
                run_job(config | {"output": str(tmp_path / "out")})
        sizes = searched(monkeypatch)
        assert results(run_job(config | {"output": str(tmp_path / "out")})) == results(expected)
    assert sum(sizes) == 6 * 2000


def test_labelling_resumes_on_s3(tmp_path, monkeypatch):
    config = {"input": write_store(tmp_path / "x", X, (2000, 6)), "n_clusters": 5, "seed": 0}
    config["memory_limit"] = "100kB"
    expected = results(run_job(config | {"output": str(tmp_path / "whole")}))
    command = [sys.executable, "-m", "tests.faults.s3_server", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}"
            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            settings = {"endpoint_url": url, "key": "dummy", "secret": "dummy"}
            monkeypatch.setitem(fsspec.config.conf, "s3", settings)
            Location.of("s3://bucket").fs.mkdir("bucket")
            config["output"] = "s3://bucket/out"
            with monkeypatch.context() as patch:
                interrupt(patch, 5, "labelling")
                with pytest.raises(KeyboardInterrupt):
                    run_job(config)
            sizes = searched(monkeypatch)
            assert results(run_job(config)) == expected
            assert sum(sizes) <= 6 * 2000
            assert Location.of("s3://bucket/out/checkpoint").files() == []
        finally:
            server.kill()


def test_a_short_pass_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "ROUND_SECONDS", 600)
    monkeypatch.delattr(Unfinished, "save")
    store = write_store(tmp_path / "x", X, (2000, 6))
    config = {"input": store, "output": str(tmp_path / "out"), "memory_limit": "100kB"}
    assert run_job(config | {"n_clusters": 3})["n_rows"] == len(X)


def test_a_log_shows_the_time_left_of_a_stage_and_not_of_its_brief_passes(monkeypatch):
    lines, now = [], [0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    printer = progress.Printer(lines.append)
    for step in range(9):
        printer.rows(step, 40)
        for done in range(5):
            printer.rows(done * 250, 1000)
            now[0] += done < 4
    assert lines == ["  7%, about 2 min left", "  15%, about 2 min left"]
    assert progress.time_left(12.2) == "about 12 s left"
    assert progress.time_left(7500) == "about 2 h 5 min left"
