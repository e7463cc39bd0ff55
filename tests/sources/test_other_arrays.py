"""Named columns, weights, arrays on disk, and input that is refused."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

from streamcluster import InputError, KMeans
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.names import matched
from streamcluster.sources.opening import open_source, stamp_of
from tests.sources.test_arrays import X, read

BANDS = ["blue", "green", "red", "nir", "swir", "heat"]
ORDER = [2, 0, 1, 5, 3, 4]


def named(values, bands=BANDS):
    return xr.DataArray(values, {"band": bands}, ("pixel", "band"), name="x")


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("bands", [BANDS, [1, 2, 3, 4, 5, 7], np.linspace(0.4, 0.9, 6, dtype="f4")])
def test_columns_are_matched_by_name(tmp_path, bands):
    names, mixed = open_source(named(X, bands)).column_names, named(X, bands)[:, ORDER]
    for version in (2, 3):
        mixed.to_zarr(tmp_path / str(version), zarr_format=version)
    for given in (mixed, mixed.chunk(), tmp_path / "2", tmp_path / "3", tmp_path / "3/x"):
        np.testing.assert_array_equal(read(matched(open_source(given), names)), X)


def test_unlike_and_transposed_columns_are_refused():
    with pytest.raises(InputError, match=r"Missing: heat\. Unknown: pan\."):
        matched(open_source(named(X, [*BANDS[:5], "pan"])), BANDS)
    with pytest.raises(InputError, match="Transpose"):
        matched(open_source(named(X[:6]).T), BANDS)
    np.testing.assert_array_equal(read(matched(open_source(X), BANDS)), X)
    assert open_source(named(X, pd.date_range("2020", periods=6))).column_names is None


def test_gaps_are_filled_by_name():
    source = matched(open_source(named(np.full((1, 6), np.nan)).fillna(-1)[:, ORDER]), BANDS)
    source.parent.array[0, 0] = 50  # red
    source.set_gaps(Gaps("fill", (-1,), np.arange(6.0)))
    assert read(source).tolist() == [[0, 1, 50, 3, 4, 5]]


def test_weights_of_any_library():
    weights = np.arange(1003) % 5
    packed = {"scale_factor": 0.5, "add_offset": -1}
    stored = zarr.array((weights + 1) * 2, attributes=packed)
    array = xr.DataArray(weights)
    kinds = [pd.Series(weights), pd.Series(weights, dtype="Int64"), array, array.chunk(100), stored]
    for rows in (X, da.from_array(X, 400)):
        for given in (*kinds, xr.DataArray(stored[:], attrs=packed), np.ma.array(weights)):
            model = KMeans(1).fit(rows, sample_weight=given)
            np.testing.assert_allclose(model.cluster_centers_[0], np.average(X, 0, weights))


def test_missing_weights_are_refused():
    masked = np.ma.masked_equal(np.arange(1003), 7)
    nodata = xr.DataArray(np.arange(1003), attrs={"_FillValue": 7})
    nullable = pd.Series(np.arange(1003), dtype="Int64").mask(masked.mask)
    for rows in (X, da.from_array(X, 400)):
        for given in (masked, da.from_array(masked, 100), nodata, nodata.chunk(), nullable):
            with pytest.raises(InputError, match="sample_weight is nan at row 7"):
                KMeans(1).fit(rows, sample_weight=given)


class OnDisk:
    """All that HDF5 and NetCDF variables have in common."""

    shape, dtype, chunks, most = X.shape, X.dtype, (50, 6), 0

    def __getitem__(self, rows):
        self.most = max(self.most, len(X[rows]))
        return X[rows]


def test_arrays_on_disk_are_read_in_pieces(monkeypatch):
    monkeypatch.setattr("streamcluster.sources.sliced.CHUNK_BYTES", 6000)
    model = KMeans(3, random_state=0).fit(array := OnDisk())
    assert array.most == 100
    assert model.labels_.tolist() == KMeans(3, random_state=0).fit(X).labels_.tolist()


def test_undeclared_sparse_blocks_are_refused():
    with pytest.raises(InputError, match="sparse blocks"):
        read(da.from_array(X, (500, 6)).map_blocks(sparse.csr_array, meta=np.empty((0, 0))))


def test_several_paths(tmp_path):
    for name, part in {"a": X[:500], "b": X[500:]}.items():
        np.save(tmp_path / f"{name}.npy", part)
        pd.DataFrame(part, columns=BANDS).to_parquet(tmp_path / f"{name}.parquet")
    for several in (tmp_path / "*.npy", [tmp_path / "a.npy", tmp_path / "b.npy"]):
        np.testing.assert_array_equal(read(several), X)
    for function in (open_source, stamp_of):
        with pytest.raises(InputError, match="Several Zarr stores"):
            function(tmp_path / "*.zarr")
    np.testing.assert_array_equal(read([tmp_path / "a.npy"]), X[:500])
    tables = (tmp_path / "a.parquet", str(tmp_path / "b.parquet"))
    assert open_source(tables).n_rows == 1003
    assert stamp_of(tables) not in (None, stamp_of(tables[::-1]))
