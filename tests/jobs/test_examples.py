"""The configs, the pipelines and the public tables."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray as xr

from streamcluster import load_model
from tests.customers import assignments, customers, summary_of
from tests.helpers import ROOT, blobs, public


def pipeline(name, *args):
    return subprocess.check_output(
        [sys.executable, ROOT / f"pipelines/{name}.py", *args], text=True
    )


def test_nightly_and_scoring_configs(cli, tmp_path, monkeypatch):
    nightly = ROOT / "configs/nightly.yaml"
    monkeypatch.delenv("DATA", raising=False)
    assert "environment variable DATA" in cli("run", nightly, code=2).stderr
    monkeypatch.setenv("DATA", str(tmp_path))
    for day, n in ((1, 3000), (2, 2900), (3, 1000)):
        (folder := tmp_path / f"customers/2027-01-0{day}").mkdir(parents=True)
        customers(n)[0].to_parquet(folder / "part.parquet")
    assert "times the median" in pipeline("nightly", nightly, "2027-01-01")
    cli("run", nightly, "--run-date", "2027-01-02")
    assert "max_row_drop" in cli("run", nightly, "--run-date", "2027-01-03", code=3).stderr
    cli("run", ROOT / "configs/score.yaml", "--run-date", "2027-01-02")
    pd.testing.assert_frame_equal(
        assignments(tmp_path / "scored"), assignments(tmp_path / "segments")
    )


def test_incremental_updates(tmp_path):
    (events := tmp_path / "events").mkdir()
    for day in (1, 2):
        customers(1000, day)[0].to_parquet(events / f"day{day}.parquet")
        assert (
            pipeline("incremental", events, "4", tmp_path / "models")
            == f"Learnt from day{day}.parquet\n"
        )
    assert load_model(tmp_path / "models/day2.parquet.npz").cluster_masses_.sum() == pytest.approx(
        2000, rel=1e-3
    )


def test_recency_frequency_and_spend(tmp_path):
    path = public("tables/online_retail.parquet")
    pipeline(
        "rfm", path, "CustomerID", "InvoiceDate", "InvoiceNo", "Quantity", "UnitPrice", tmp_path
    )
    assert len(assignments(tmp_path)) == pd.read_parquet(path).CustomerID.nunique()


@pytest.mark.parametrize(
    ("name", "id_column", "n_rows", "number"),
    [
        ("CC GENERAL.csv", "CUST_ID", 8950, "MINIMUM_PAYMENTS"),
        ("Telco-Customer-Churn.csv", "customerID", 7043, "TotalCharges"),
        ("Mall_Customers.csv", "CustomerID", 200, "Age"),
        ("bank-additional.csv", None, 4119, "euribor3m"),
        ("AirQualityUCI.csv", None, 9357, "CO(GT)"),
        ("online_retail.parquet", "CustomerID", 541_909, "UnitPrice"),
    ],
)
def test_public_tables(cli, tmp_path, name, id_column, n_rows, number):
    cli(
        "fit",
        public(f"tables/{name}"),
        "-k",
        4,
        "-o",
        tmp_path,
        *["--id", id_column] * bool(id_column),
    )
    assert len(assignments(tmp_path)) == n_rows
    assert summary_of(tmp_path)["columns"][number].startswith("number")


def test_one_table_saved_three_ways(cli, tmp_path):
    found = []
    for way in ("", "_semicolon_bom", "_excel_serial_dates"):
        cli(
            "fit",
            public(f"tables/marketing_campaign{way}.csv"),
            "--id",
            "ID",
            "-k",
            4,
            "-o",
            tmp_path / f"o{way}",
        )
        found.append(assignments(tmp_path / f"o{way}").set_index("ID").segment.to_dict())
    assert found[0] == found[1] == found[2]


@pytest.mark.filterwarnings("ignore:Use `@` matmul")  # in rioxarray
def test_land_cover(tmp_path):
    values = blobs(1200, 4, 3).T.reshape(4, 30, 40)
    values[:, :2] = np.nan
    coords = {"y": 4e6 - 30.0 * np.arange(30), "x": 5e5 + 30.0 * np.arange(40)}
    scene = xr.DataArray(values, coords, ("band", "y", "x")).rio.write_crs(32610)
    scene.rio.to_raster(tmp_path / "scene.tif")
    pipeline("land_cover", tmp_path / "scene.tif", "3", tmp_path / "out")
    with rioxarray.open_rasterio(tmp_path / "out/classes.tif") as classes:
        assert (classes.rio.crs, classes.rio.transform()) == (scene.rio.crs, scene.rio.transform())
        assert (classes.rio.nodata, np.unique(classes).tolist()) == (-1, [-1, 0, 1, 2])


def test_regimes_are_not_seasons(tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=400)
    truth, seasons = np.arange(400) // 4 % 2, 50.0 * days.month.to_numpy()[:, None, None]
    values = seasons + rng.normal(0, 3, (2, 5, 6))[truth] + rng.normal(size=(400, 5, 6))
    coords = {"time": days, "lat": np.linspace(20, 80, 5), "lon": np.arange(6.0)}
    xr.DataArray(values, coords, name="z").to_netcdf(tmp_path / "z.nc")
    pipeline("regimes", tmp_path / "z.nc", "z", "2", tmp_path / "regimes.nc")
    found = xr.load_dataset(tmp_path / "regimes.nc")
    assert (found.regime.values == truth ^ found.regime.values[0]).all()
    assert found.pattern.dims == ("cluster", "lat", "lon")
