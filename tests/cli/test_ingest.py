import dask.array as da
import numpy as np
import zarr

from streamcluster import ingest
from tests.helpers import blobs, write_store


def test_uneven_blocks_are_written_whole(tmp_path):
    X = blobs(700_000, 9, 3)
    ingest(da.from_array(X, ((130_001, 0, 150_000, 5, 419_994), 4)), tmp_path / "out.zarr")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[:], X)


def test_nothing_is_overwritten_or_half_written(cli, tmp_path):
    X = blobs(1000, 3, 3)
    cli("ingest", write_store(tmp_path / "in", X, (10, 1)), tmp_path / "out")
    assert "exists already" in cli("ingest", tmp_path / "in", tmp_path / "out", code=2).stderr
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out")[:], X)
    X[999, 0] = np.nan
    cli("ingest", write_store(tmp_path / "bad", X, (10, 3)), tmp_path / "never", code=2)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out", "bad"}
    cli("fit", tmp_path / "out", "-k", 3, "-o", tmp_path / "run", "--algorithm", "minibatch")
