"""What a job in a process of its own spares itself."""

import numpy as np
import pandas as pd

from tests.helpers import run_python

HEAVY = {"pandas", "sklearn", "scipy.linalg", "scipy.sparse", "zarr", "distributed", "dask.array"}
HEAVY |= {"matplotlib", "rich", "aiohttp", "xarray", "pyarrow.dataset"}


def _modules_after_fit(source, output, *options):
    arguments = ["streamcluster", "fit", str(source), "-o", str(output), "-k", "3", *options]
    code = f"""
import sys
from streamcluster.cli.commands import main
sys.argv = {arguments!r}
try:
    main()
except SystemExit as leaving:
    assert not leaving.code
print(*sys.modules)
"""
    return set(run_python(code).split())


def _customers(n=2000):
    rng = np.random.default_rng(0)
    joined = np.datetime64("2020-01-01", "ns") + rng.integers(10**17, size=n)
    tiers = rng.choice(["gold", "silver"], n)
    return pd.DataFrame({"id": range(n), "spend": rng.gamma(1, 9, n), "tier": tiers, "at": joined})


def test_a_small_csv_job_imports_nothing_heavy(tmp_path):
    _customers().to_csv(source := tmp_path / "in.csv", index=False)
    _modules_after_fit(source, tmp_path / "compiling", "--id", "id")
    assert not HEAVY & _modules_after_fit(source, tmp_path / "out", "--id", "id")


def test_nanoseconds_still_have_pandas(tmp_path):
    (frame := _customers()).to_parquet(source := tmp_path / "in.parquet")
    assert "pandas" in _modules_after_fit(source, tmp_path / "out", "--id", "at")
    (assignments,) = (tmp_path / "out").glob("runs/*/assignments")
    assert pd.read_parquet(assignments)["at"].equals(frame["at"])
