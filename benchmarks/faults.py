"""Kill `streamcluster fit` at seeded random moments, and compare what reruns publish.

python -m benchmarks.faults [KILLS]
"""

import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr

from benchmarks.measure import timed
from benchmarks.workloads import segments, store


def published(out):
    name = (out / "CURRENT").read_text().strip()
    return zarr.open_array(out / "runs" / name / "labels.zarr", mode="r")[:]


def attempt(path, out, seconds=None):
    """Whether the run was killed, which happens that long after it has begun its first stage."""
    options = ["-k", "9", "--tol", "1e-7", "--memory-limit", "8MB", "-o", out]
    with subprocess.Popen(
        [sys.executable, "-m", "streamcluster", "fit", path, *options], stderr=subprocess.PIPE
    ) as child:
        child.stderr.readline()
        try:
            child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            child.kill()
            return True
    assert child.returncode == 0
    return False


if __name__ == "__main__":
    path, rng = store("segments-small", lambda: segments(500_000, 16, 12)), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        calm, out = Path(folder, "calm"), Path(folder, "out")
        seconds = timed(lambda: attempt(path, calm))[0]
        kills = finished = 0
        wanted = int((sys.argv[1:] or [100])[0])
        while kills < wanted or out.exists():
            kills += attempt(path, out, rng.uniform(0, seconds / 2) if kills < wanted else None)
            assert all((run / "summary.json").exists() for run in out.glob("runs/*"))
            if (out / "CURRENT").exists():
                assert np.array_equal(published(out), published(calm))
                finished += 1
                shutil.rmtree(out)
        print(f"{kills} kills; all {finished} finished runs equal the undisturbed one")
