import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr

from streamcluster import load_model
from tests.helpers import COMMAND, ROOT, blobs, column, run_python, write_store

X = blobs(200_000, 16, 12, spread=1)


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "x.zarr", X, (30_000, 16))


def current(out):
    return out / "runs" / (out / "CURRENT").read_text().strip()


def labels_in(out):
    return zarr.open_array(current(out) / "labels.zarr", mode="r")[:]


def test_fit_then_predict(cli, store, tmp_path):
    out = tmp_path / "out"
    summary = json.loads(cli("fit", store, "-k", 5, "-o", out, "--seed", 4, "--json").stdout)
    labels, model = labels_in(out), load_model(out)
    assert (out / "latest").resolve() == current(out)
    assert not (out / "checkpoint").exists()
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, model.predict(X))
    distances = zarr.open_array(current(out) / "distances.zarr", mode="r")[:]
    np.testing.assert_allclose(distances, model.transform(X).min(axis=1), rtol=1e-4)
    assert summary.items() >= json.loads((current(out) / "summary.json").read_text()).items()
    assert summary["sizes"] == np.bincount(labels).tolist()
    assert summary["inertia"] == pytest.approx(model.inertia_)
    assert (summary["n_rows"], summary["seed"], summary["resumed"]) == (len(X), 4, False)

    np.save(tmp_path / "new.npy", X[:1000])
    cli("predict", out / "latest/model.npz", tmp_path / "new.npy", "-o", tmp_path / "scored")
    np.testing.assert_array_equal(labels_in(tmp_path / "scored"), labels[:1000])


def test_demo_says_where_the_results_are(cli, tmp_path):
    result = cli("demo", "-o", tmp_path, "--rows", 5000)
    assert str(current(tmp_path)) in result.stderr


def test_bad_input_gets_one_message_and_leaves_earlier_results(cli, store, tmp_path):
    out = tmp_path / "out"
    cli("fit", store, "-k", 2, "-o", out)
    before, labels = current(out), labels_in(out)
    small = X[:100].copy()
    missing, cut = (write_store(tmp_path / name, small, (10, 16)) for name in ("missing", "cut"))
    (tmp_path / "missing/c/4/0").unlink()
    (tmp_path / "cut/c/4/0").write_bytes(b"\x28\xb5\x2f\xfd")
    small[99, 3] = np.nan
    for source, k, message in [
        (tmp_path / "typo.zarr", 2, "typo.zarr does not exist"),
        (missing, 2, "chunk c/4/0 (from row 40) is missing"),
        (cut, 2, "chunk c/4/0 (from row 40) is truncated"),
        (write_store(tmp_path / "nan", small, (10, 16)), 2, "at row 99, column 3"),
        (write_store(tmp_path / "flat", X[0], (4,)), 2, "is 1-D"),
        (write_store(tmp_path / "cube", X[:8].reshape(2, 4, 16), (2, 4, 16)), 2, "is 3-D"),
        (write_store(tmp_path / "same", column(1, 2, 3, 3, 3, 3), (6, 1)), 5, "3 distinct rows"),
        (store, 200_001, "above the number of rows"),
        (store, "five", "n_clusters must be"),
    ]:
        stderr = cli("fit", source, "-k", k, "-o", out, code=2).stderr
        assert stderr.count("Error") == 1
        assert message in stderr
    assert not (tmp_path / "typo.zarr").exists()
    assert list((out / "runs").iterdir()) == [before] == [current(out)]
    np.testing.assert_array_equal(labels_in(out), labels)


@pytest.mark.parametrize("most_bytes", [100, 400_000])
def test_a_failed_write_gets_one_message_and_leaves_earlier_results(cli, tmp_path, most_bytes):
    store, out = write_store(tmp_path / "x", blobs(300_000, 2, 3), (300_000, 2)), tmp_path / "out"
    cli("fit", store, "-k", 2, "-o", out)
    before = current(out)
    done = subprocess.run(
        [*COMMAND, "fit", store, "-k", "3", "-o", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # the limit would cut those files short
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Error: Cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert list((out / "runs").iterdir()) == [before] == [current(out)]


def test_killed_runs_resume_and_never_show_a_partial_run(cli, store, tmp_path):
    options = ["fit", store, "-k", "7", "--tol", "0", "--memory-limit", "2MB", "-o"]
    cli(*options, tmp_path / "whole")
    out = tmp_path / "out"
    for moment in ("Sampling", "iteration 2,", "Labelling"):
        with subprocess.Popen(
            [*COMMAND, *options, out], stderr=subprocess.PIPE, text=True
        ) as child:
            assert any(moment in line for line in child.stderr)
            time.sleep(0.002)
            child.send_signal(signal.SIGKILL)
        assert not (out / "CURRENT").exists()
        assert not (out / "runs").exists()
    assert json.loads(cli(*options, out, "--json").stdout)["resumed"]
    np.testing.assert_array_equal(labels_in(out), labels_in(tmp_path / "whole"))
    assert {p.name for p in out.iterdir()} == {".lock", "CURRENT", "latest", "runs"}


def test_help_imports_nothing_heavy():
    loaded = run_python("import sys, streamcluster.cli.commands; print(*sys.modules)").split()
    assert not {"numpy", "pydantic", "dask"} & set(loaded)


def test_the_spectral_pipeline_and_command(cli, tmp_path):
    store = write_store(tmp_path / "x", X[:3000], (1000, 16))
    subprocess.check_call(
        [sys.executable, ROOT / "pipelines/spectral_shapes.py", store, "4", tmp_path]
    )
    cli("fit", store, "-k", 4, "--algorithm", "spectral", "-o", tmp_path / "out")
    np.testing.assert_array_equal(
        labels_in(tmp_path / "out"), load_model(tmp_path / "model.npz").predict(X[:3000])
    )


def test_the_checkpointed_pipeline(store, tmp_path):
    command = [sys.executable, ROOT / "pipelines/checkpointed_fit.py", store, "4", tmp_path]
    assert "Fitted" in subprocess.check_output(command, text=True)
    assert "Resumed" in subprocess.check_output(command, text=True)
    assert load_model(tmp_path / "model.npz").cluster_centers_.shape == (4, 16)
