"""Only what we wrote is ever replaced or removed, on a local disk and on S3."""

import os
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pytest

from streamcluster import HeldBackError, InputError, KMeans, ingest, load_model, run_job
from streamcluster.errors import StorageError
from streamcluster.storage.location import Location
from streamcluster.storage.locks import temporary_folder
from tests.customers import groups
from tests.helpers import ROOT, four_blobs

X = four_blobs(200)[0]
OLD_RUN = "20200101T000000.000000Z-abcdef"
CHECKPOINTS = ["fit.checkpoint.npz", "lloyd.checkpoint-0.npz", "bert.checkpoint.npz"]
CHECKPOINTS += [".fit.checkpoint.npz.mine.tmp"]
AROUND = [
    *("latest", ".lock", ".drafts/a.md", ".drafts-2026/a.md", ".probe-1", ".CURRENT.tmp"),
    *("runs/notes.txt", "held/notes.txt", f"runs/{OLD_RUN}/summary.json", f"held/{OLD_RUN}/a"),
    *(f"checkpoint/{folder}{name}" for folder in ("", "carried/") for name in CHECKPOINTS),
    "checkpoint/choosing",
]
INSIDE = ["notes.txt", "assignments/mine.parquet", "labels.zarr/zarr.json"]


@pytest.fixture(scope="module")
def endpoint():
    command = [sys.executable, "-m", "tests.faults.s3_server", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        server.kill()


@pytest.fixture
def bucket(endpoint, monkeypatch):
    """Makes a bucket on loopback, and gives its URL."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    settings = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)

    def make(name):
        Location.of(f"s3://{name}").fs.mkdir(name)
        return f"s3://{name}"

    return make


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    if request.param == "local":
        return Location.of(tmp_path)
    return Location.of(request.getfixturevalue("bucket")(uuid.uuid4().hex))


def put(folder, names):
    for name in names:
        (folder / name).write(b"mine")
    return [folder / name for name in names]


def lost(files):
    return [file for file in files if not file.exists() or file.read() != b"mine"]


def job(out, **settings):
    table = {"input": groups(each=30), "id": "id", "n_clusters": 4}
    return run_job({**table, "output": str(out), "keep_runs": 1, **settings})


def test_a_folder_full_of_a_users_files(root):
    out = root / "out[1]"
    mine = put(out, AROUND) + put(root / "out1", ["CURRENT", "checkpoint/fit.checkpoint.npz"])
    first = Location.of(job(out)["path"])
    mine += put(first, INSIDE)
    for _ in range(2):
        with pytest.raises(HeldBackError) as held:
            job(out, gates={"min_segment_share": 0.9})
    last = job(out, seed=1)
    assert lost(mine) == []
    assert sum(move["rows"] for move in last["migration"] if move["from"] == move["to"]) == 120
    assert sorted(first.files()) == sorted(INSIDE)
    assert (out / "held").names() == [OLD_RUN, held.value.summary["run"], "notes.txt"]
    assert (out / "runs").names() == [OLD_RUN, first.name, last["run"], "notes.txt"]
    ours = [name for name in out.files() if out / name not in mine]
    assert {name for name in ours if not name.startswith(("runs/", "held/", ".lock"))} == {
        "CURRENT"
    }


@pytest.mark.parametrize("names", ["CURRENT", "CURRENT/a", "runs held", "checkpoint latest/a"])
def test_a_name_that_we_need_is_worked_around_or_refused(root, names):
    mine, name = put(root / "out", names.split()), names.split()[0]
    if name.startswith("CURRENT") or (root.is_local and name == "runs"):
        with pytest.raises(InputError, match=name.partition("/")[0]):
            job(root / "out")
    else:
        assert job(root / "out")["sizes"] == [30] * 4
    assert lost(mine) == []


def test_a_users_link_stays(tmp_path):
    (tmp_path / "latest").symlink_to("elsewhere")
    job(tmp_path)
    assert os.readlink(tmp_path / "latest") == "elsewhere"


def test_ingest_leaves_its_neighbours(root):
    mine = put(root, ["data1.zarr/a", ".data[1].zarr.tmp/draft-1", ".data[1].zarr.tmp/.lock"])
    with pytest.raises(InputError, match="row 200"):
        ingest(np.r_[X, [[np.inf, 0]]], root / "data[1].zarr")
    assert len(root.files()) == len(mine)
    ingest(X, root / "data[1].zarr")
    assert lost(mine) == []


def test_a_model_replaces_only_a_model(root):
    mine = put(root, ["rows.npy", "model.npz", "folder/a"])
    for name in ("rows.npy", "model.npz", "folder"):
        with pytest.raises(InputError, match="is not a streamcluster model"):
            KMeans(2).fit(X).save(root / name)
    for k in (2, 3):
        KMeans(k).fit(X).save(root / "own[1].npz")
    assert load_model(root / "own[1].npz").n_clusters == 3
    assert lost(mine) == []


def test_checkpoints_resume_among_a_users_files(tmp_path):
    mine = put(Location.of(tmp_path), CHECKPOINTS)
    fits = [KMeans(k, init=X[:k], checkpoint=tmp_path).fit(X) for k in (3, 3, 4)]
    assert [fit.resumed_ for fit in fits] == [False, True, False]
    assert lost(mine) == []


def test_a_run_that_is_scored_with_is_kept(tmp_path):
    root = Location.of(tmp_path)
    model = job(root / "out")["path"]
    for _ in range(2):
        scored = job(root / "out", mode="score", model=model)
    assert len((root / "out/runs").names()) == 2
    job(root / "out", keep_runs=2)
    assert {Location.of(model).name, scored["run"]} < set((root / "out/runs").names())


def test_only_abandoned_temporary_folders_are_swept(tmp_path):
    killed, mine = tmp_path / f"work-{'0' * 32}", put(Location.of(tmp_path), ["work-mine/a"])
    put(Location.of(killed), ["spill"])
    with temporary_folder(tmp_path, "work-") as running, temporary_folder(tmp_path, "work-"):
        assert running.exists()
        assert not killed.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["work-mine"]
    assert lost(mine) == []


@pytest.mark.parametrize("name", ["no-conditions", "blind"])
def test_a_server_without_conditional_writes_is_refused_before_work(bucket, monkeypatch, name):
    monkeypatch.delattr("streamcluster.jobs.run.write_run")
    with pytest.raises(InputError, match="no conditional writes"):
        job(url := f"{bucket(name)}/out")
    assert Location.of(url).files() == []


def test_a_run_that_cannot_be_made_current_is_not_lost(bucket, monkeypatch):
    def failing(*_):
        raise StorageError("Cannot write CURRENT.")

    monkeypatch.setattr(Location, "swap", failing)
    with pytest.raises(StorageError, match="The finished run is in") as failure:
        job(f"{bucket('unlucky')}/out")
    run = str(failure.value).rpartition(" ")[2].rstrip(".")
    assert load_model(run).cluster_sizes_.tolist() == [30] * 4


def test_a_denied_delete_is_reported(bucket, caplog):
    first = job(url := f"{bucket('no-deletes')}/out")
    last = job(url, seed=1)
    assert f"Cannot delete {first['path']}/summary.json" in caplog.text
    assert Location.of(f"{url}/CURRENT").read().decode().strip() == last["run"]
