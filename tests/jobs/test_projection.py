"""Jobs with `standardize` and `pca` speak in the input's units, and keep their numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from streamcluster import InputError, KMeans, ingest, load_model, run_job
from tests.helpers import write_store

UNITS = np.array([1, 10, 100, 1e3, 0.1, 5])
CENTERS = 12 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]).repeat(2, axis=1)
NAMES = list("abcdef")


def night(seed, shares=(0.4, 0.3, 0.2, 0.1), n=2000):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(4, n, p=shares)
    return (CENTERS[kinds] + rng.normal(size=(n, 6)) + 50) * UNITS, kinds


def job(given, out, **settings):
    own = {"n_clusters": 4, "standardize": True, "pca": 3} | settings
    return run_job({"input": given, "output": out, **own})


def labels_of(run):
    if "columns" in run:
        return pd.read_parquet(Path(run["path"], "assignments"))["segment"].to_numpy()
    return zarr.open_array(Path(run["path"], "labels.zarr"), mode="r")[:]


def profile_of(run):
    return pd.read_csv(Path(run["path"], "profile.csv"))


def numbers_of(run, kinds):
    """The one segment of each kind of row."""
    return pd.Series(labels_of(run)).groupby(kinds).unique().map(np.ndarray.item).tolist()


def named(X, names=NAMES):
    return xr.DataArray(X, coords={"name": names}, dims=("row", "name"))


FORMS = {"array": np.asarray, "named": named, "table": lambda X: pd.DataFrame(X, columns=NAMES)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("settings", [{}, {"pca": None}, {"parameters": {"metric": "cosine"}}])
def test_profiles_are_exact_and_in_the_units_of_the_input(form, settings, tmp_path):
    X = night(1)[0]
    run = job(FORMS[form](X), tmp_path, **settings)
    names = [f"x{i}" for i in range(6)] if form == "array" else NAMES
    groups, profile = pd.DataFrame(X).groupby(labels_of(run)), profile_of(run)
    np.testing.assert_allclose(profile[[f"{name}_mean" for name in names]], groups.mean(), 1e-6)
    np.testing.assert_allclose(profile[[f"{name}_median" for name in names]], groups.median(), 1e-6)
    assert set(run["segments"][3]["sets_apart"].split(";")[0].split()[:2]) & set(names)


def test_a_streamed_store_with_gaps(tmp_path):
    X = night(1, n=60_000)[0]
    X[::7] = np.nan
    store = write_store(tmp_path / "x.zarr", X, (5000, 6))
    run = job(store, tmp_path / "out", memory_limit="1MB")
    labels, kept = labels_of(run), X[~np.isnan(X[:, 0])]
    expected = KMeans(4, standardize=True, pca=3, random_state=0).fit(X)
    np.testing.assert_array_equal(labels, expected.labels_)
    means = pd.DataFrame(kept).groupby(labels[labels >= 0]).mean()
    np.testing.assert_allclose(profile_of(run).filter(like="_mean"), means, 1e-9)
    ratios = PCA(3).fit(scale(kept)).explained_variance_ratio_
    np.testing.assert_allclose(run["explained_variance_ratio"], ratios, 1e-6)
    assert run["explained_variance"] == pytest.approx(ratios.sum())
    assert run["n_passes"] <= 4
    assert job(store, tmp_path / "out")["skipped"]
    assert not job(store, tmp_path / "out", pca=2)["skipped"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"pca": None, "standardize": False}, {}),
        ({}, {"pca": None}),
        ({"parameters": {"metric": "cosine"}},) * 2,
    ],
)
def test_numbers_outlast_a_refitted_projection(form, first, second, tmp_path):
    (X, kinds), (later, later_kinds) = night(1), night(2, (0.05, 0.15, 0.2, 0.6))
    if first.get("standardize") is False:
        X, later = X / UNITS, later / UNITS
    before = job(FORMS[form](X), tmp_path, **first)
    after = job(FORMS[form](later), tmp_path, **second)
    assert numbers_of(after, later_kinds) == numbers_of(before, kinds)
    assert after["start"] == "carried"
    assert max(segment["drift"] for segment in after["segments"]) < 0.5


@pytest.mark.parametrize("form", ["named", "table"])
@pytest.mark.parametrize("settings", [{}, {"pca": None}])
def test_columns_are_matched_by_name(form, settings, tmp_path):
    (X, kinds), (later, later_kinds) = night(1), night(2, (0.1, 0.2, 0.3, 0.4))
    before = job(FORMS[form](X), tmp_path, **settings)
    later = FORMS[form](later)
    fewer = later.sel(name=list("fedba")) if form == "named" else later[list("fedba")]
    after = job(fewer, tmp_path, **settings)
    assert numbers_of(after, later_kinds) == numbers_of(before, kinds)
    assert not any(segment["drifted"] for segment in after["segments"])


def test_other_columns_start_afresh(tmp_path, caplog):
    job(named(night(1)[0]), tmp_path)
    assert job(named(night(2)[0], list("auvwxy")), tmp_path)["earlier_run"] is None
    assert "No segment continues" in caplog.text


@pytest.mark.parametrize("mode", ["retrain", "score"])
def test_drift_shows_through_the_projection(mode, tmp_path):
    (X, kinds), (later, later_kinds) = night(1), night(2)
    moved = numbers_of(job(X, tmp_path), kinds)[2]
    way = CENTERS[2] - CENTERS[0]
    later[later_kinds == 2] += 3 * way / np.linalg.norm(way) * UNITS
    run = job(later, tmp_path, mode=mode)
    assert [own["segment"] for own in run["segments"] if own["drifted"]] == [moved]


def test_scoring_keeps_the_projection(tmp_path):
    model, later = load_model(job(night(1)[0], tmp_path)["path"]), night(2, (0.7, 0.1, 0.1, 0.1))[0]
    run = job(later, tmp_path, mode="score")
    np.testing.assert_array_equal(labels_of(run), model.predict(later))
    np.testing.assert_array_equal(load_model(run["path"]).pca_components_, model.pca_components_)
    for name, value in {"pca": 2, "standardize": False}.items():
        with pytest.raises(InputError, match=f"cannot change {name}"):
            job(later, tmp_path, mode="score", **{name: value})


def test_wide_rows_have_bounded_profiles(tmp_path):
    rng = np.random.default_rng(0)
    X, kinds = rng.normal(size=(120, 6000)), np.arange(120) % 3
    X[:, 5000:5300] += 10 * kinds[:, None]
    runs = [job(X + shift, tmp_path, n_clusters=3, standardize=False) for shift in (0, 0.01)]
    assert numbers_of(runs[0], kinds) == numbers_of(runs[1], kinds)
    means = profile_of(runs[0]).filter(like="_mean")
    columns = [int(name[1:-5]) for name in means]
    assert len(columns) == 200
    assert set(columns) <= set(range(5000, 5300))
    np.testing.assert_allclose(means, pd.DataFrame(X).groupby(labels_of(runs[0])).mean()[columns])


def test_commands(cli, tmp_path):
    X, path, options = night(1)[0], tmp_path / "x.npy", ("--standardize", "--pca", 3)
    np.save(path, X)
    run = json.loads(
        cli("fit", path, "-k", "auto", "-o", tmp_path / "a", *options, "--json").stdout
    )
    assert (run["n_clusters"], run["standardized"]) == (4, True)
    assert json.loads(cli("choose-k", path, *options, "--json").stdout)["best_k"] == 4
    scored = json.loads(cli("predict", run["path"], path, "-o", tmp_path / "b", "--json").stdout)
    np.testing.assert_array_equal(labels_of(scored), labels_of(run))
    cli("ingest", path, tmp_path / "pcs.zarr", *options)
    found, expected = zarr.open_array(tmp_path / "pcs.zarr")[:], PCA(3).fit_transform(scale(X))
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-6)
    for option in ("--weight", "--feature-dims", "--variables"):
        refused = cli("fit", path, "-k", 2, "-o", tmp_path / "c", option, "w", code=2)
        assert "'w'" in refused.output or option[2:].replace("-", "_") in refused.output


def test_components_are_not_named_after_columns(tmp_path):
    frame = FORMS["table"](night(1)[0])
    ingest(frame, tmp_path / "a.zarr", standardize=True)
    ingest(frame, tmp_path / "b.zarr", pca=2)
    assert zarr.open_array(tmp_path / "a.zarr").attrs["columns"] == NAMES
    assert "columns" not in zarr.open_array(tmp_path / "b.zarr").attrs
