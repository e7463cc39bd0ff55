"""Jobs whose models give probabilities, call rows noise, or have segments with one mean."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from streamcluster import HeldBackError, InputError, load_model, run_job
from streamcluster.indexes.base import Assignment, Index, Renumbered
from streamcluster.sources.base import Chunk
from tests.engine.test_long_passes import interrupt, searched, short_rounds  # noqa: F401
from tests.helpers import write_store

DENSITY = {"algorithm": "hdbscan", "parameters": {"min_cluster_size": 60, "min_samples": 10}}
MIXTURE = {"algorithm": "gmm", "n_clusters": 2}
both = pytest.mark.parametrize("method", [DENSITY, MIXTURE], ids=["hdbscan", "gmm"])


def rings(sizes, seed=0, strays=0, at=0):
    """`sizes` has the rows at each radius. The strays come last, far from all and each other."""
    rng = np.random.default_rng(seed)
    radii = np.repeat(list(sizes), list(sizes.values()))
    turns = np.concatenate([np.arange(n) / n for n in sizes.values()])
    points = (radii + rng.normal(0, 0.05, len(radii))) * np.exp(2j * np.pi * turns)
    points = np.r_[points, rng.uniform(25, 60, strays) * np.exp(2j * np.pi * rng.random(strays))]
    return np.c_[points.real, points.imag] + at, np.r_[radii, np.full(strays, -1)]


def table(X):
    return pd.DataFrame(X, columns=["x", "y"]).assign(id=np.arange(len(X)))


def rows_of(summary):
    """Each row's results, from any layout."""
    run = Path(summary["path"])
    if "columns" in summary:
        found = pd.read_parquet(run / "assignments").sort_values("id", ignore_index=True)
        return found.astype({"segment": int})
    if "map" in summary:
        stored = xr.open_zarr(run / "map.zarr", mask_and_scale=False)
        return stored.to_dataframe().reset_index(drop=True).rename(columns={"label": "segment"})
    stores = {"segment": "labels", "distance": "distances", "probability": "probabilities"}
    return pd.DataFrame(
        {name: zarr.open_array(run / f"{store}.zarr")[:] for name, store in stores.items()}
    )


@pytest.fixture
def job(tmp_path):
    def run(source, method=DENSITY, **more):
        keyed = {"id": "id", "prepare": False} if isinstance(source, pd.DataFrame) else {}
        return run_job({"input": source, "output": tmp_path / "out"} | method | keyed | more)

    return run


def test_noise_is_in_no_cluster_of_an_index():
    class Given(Index):
        n_clusters = 2

        def assign(self, chunk):
            return Assignment(np.array([1, -1, 0, 1], np.int32), np.ones(4), 0)

    chunk = Chunk(np.zeros((4, 1)), np.array([1.0, 2, 4, 8]), 0)
    tally, labels = Renumbered(Given(), np.array([2, 0], np.int32)).tally(chunk)
    assert labels.tolist() == [0, -1, 2, 0]
    assert (tally.sizes.tolist(), tally.masses.tolist()) == ([2, 0, 1], [9, 0, 4])


@both
@pytest.mark.parametrize("kind", ["array", "table", "cube"])
def test_every_row_is_in_a_segment_or_noise_or_left_out(job, method, kind):
    X, radii = rings({2: 400, 6: 560}, strays=40)
    X[7::100] = np.nan
    cube = xr.DataArray(X.reshape(20, 50, 2), dims=("y", "x", "band"), name="light")
    summary = job({"array": X, "table": table(X), "cube": cube}[kind], method)
    found, gaps = rows_of(summary), np.isnan(X[:, 0])
    assert (found.distance.isna() == gaps).all()
    assert (found.probability.isna() == gaps).all()
    assert found.probability[~gaps].between(0, 1).all()
    assert (found.segment[gaps] == -1).all()
    sizes = found.segment[~gaps].value_counts().sort_index()
    assert summary["n_noise"] == sizes.get(-1, 0) == (40 if method is DENSITY else 0)
    assert summary["sizes"] == sizes.loc[0:].tolist()
    assert (summary["n_rows"], summary["read"]["rows"]) == (990, 1000)
    run = Path(summary["path"])
    profile = pd.read_csv(run / "profile.csv", index_col="segment")
    assert profile["size"].to_dict() == sizes.to_dict()
    means = pd.DataFrame(X).groupby(found.segment).mean().loc[profile.index]
    np.testing.assert_allclose(profile.filter(like="_mean"), means, atol=1e-6)
    assert set(pd.read_parquet(run / "exemplars.parquet").segment) == {0, 1}
    assert (">noise<" in (run / "report.html").read_text()) == (method is DENSITY)
    if method is DENSITY:
        assert ((found.segment == -1) == ((radii == -1) | gaps)).all()
    elif kind == "array":
        expected = load_model(run).predict_proba(X[~gaps]).max(axis=1)
        np.testing.assert_allclose(found.probability[~gaps], expected, atol=1e-6)


@pytest.mark.parametrize("partition", [False, True])
def test_moves_to_and_from_noise_are_apart_from_joining_and_leaving(job, partition):
    X, _ = rings({2: 400, 6: 600}, strays=30)
    job(table(X), partition=partition)
    X[[0, 1, 1000, 1001]] = X[[1000, 1001, 0, 1]]
    X[1002] = np.nan
    today = table(X)
    today.loc[1003:1005, "id"] += 5000
    summary = job(today, partition=partition)
    assert summary["migration_by"] == "id"
    assert {(move["from"], move["to"]): move["rows"] for move in summary["migration"]} == {
        (0, 0): 600,
        (1, 1): 398,
        (1, -1): 2,
        (-1, 1): 2,
        (-1, -1): 24,
        (-1, None): 4,
        (None, -1): 3,
    }
    assert ">Noise<" in Path(summary["path"], "report.html").read_text()


@pytest.mark.parametrize("method", [DENSITY, {"algorithm": "spectral", "n_clusters": 3}])
def test_rings_keep_their_numbers(job, method):
    numbers = []
    for seed, (sizes, at) in enumerate(
        [((700, 600, 500), 0), ((500, 700, 600), 0), ((500, 600, 700), 0), ((600, 500, 700), 3)]
    ):
        X, radii = rings(
            dict(zip((2, 5, 8), sizes, strict=True)), seed, at=at * (method is DENSITY)
        )
        labels = zarr.open_array(f"{job(X, method)['path']}/labels.zarr")[:]
        numbers.append([set(labels[radii == radius]) for radius in (2, 5, 8)])
    assert numbers == [[{0}, {1}, {2}]] * 4


def test_a_new_ring_does_not_take_the_number_of_one_that_is_gone(job):
    job(rings({2: 700, 5: 600}, strays=10)[0])
    summary = job(rings({5: 600, 8: 700}, strays=10)[0])
    assert [item["segment"] for item in summary["segments"]] == [1, 2]
    assert summary["retired"] == [0]
    moves = {(move["from"], move["to"]): move["rows"] for move in summary["migration"]}
    assert moves[-1, 2] > 690


def test_components_with_one_mean_keep_their_numbers(job):
    for seed, sizes in enumerate([(900, 600), (600, 900), (700, 800)]):
        scales = np.repeat([[5, 0.1], [0.1, 5]], sizes, axis=0)
        X = scales * np.random.default_rng(seed).normal(size=scales.shape)
        found = rows_of(job(X, MIXTURE)).segment
        assert found[: sizes[0]].mean() < 0.1 < 0.9 < found[sizes[0] :].mean()


def test_a_mixture_stays_where_it_was_among_fits_that_are_as_good(job):
    for seed in range(3):
        X = rings({5: 1200})[0] + np.random.default_rng(seed).normal(0, 0.5, (1200, 2))
        summary = job(X, MIXTURE, n_clusters=6, seed=seed)
    assert summary["start"] == "carried"
    assert sum(move["rows"] for move in summary["migration"] if move["from"] == move["to"]) > 1100


def test_another_algorithm_continues_segments_that_had_noise(job):
    X = np.r_[rings({1: 300}, strays=10)[0], rings({1: 200}, at=9)[0]]
    job(X)
    summary = job(X[np.abs(X).max(axis=1) < 12], {"n_clusters": 2})
    assert (summary["sizes"], summary["retired"]) == ([300, 200], [])


@both
def test_a_frozen_model_scores_other_rows(job, method):
    X, _ = rings({2: 400, 6: 600}, strays=30)
    fitted = rows_of(job(table(X), method))
    summary = job(table(X), {"mode": "score"})
    assert (rows_of(summary).segment == fitted.segment).all()
    assert max(item["drift"] for item in summary["segments"]) < 1e-6
    far = job(table(X + 500), {"mode": "score"})
    assert far["n_noise"] == (1030 if method is DENSITY else 0)


def test_noise_can_hold_a_run_back_and_alone_is_refused(job, tmp_path):
    X, _ = rings({2: 400, 6: 560}, strays=40)
    good = job(X, gates={"max_noise_share": 0.04})
    with pytest.raises(HeldBackError, match=r"4\.00% of the rows are noise"):
        job(X, gates={"max_noise_share": 0.03})
    with pytest.raises(InputError, match=r"every row .* is noise"):
        job(X, parameters={"min_cluster_size": 600})
    assert (tmp_path / "out/CURRENT").read_text().strip() == good["run"]


@pytest.mark.parametrize(
    ("method", "more", "message"),
    [
        (DENSITY, {"n_clusters": 3}, "finds the number of clusters itself"),
        (DENSITY, {"n_clusters": "auto"}, "finds the number of clusters itself"),
        (DENSITY, {"top": 1}, "top .* does not apply: HDBSCAN"),
        (MIXTURE, {"top": 1}, "top .* does not apply: GaussianMixture"),
        (MIXTURE, {"gates": {"max_noise_share": 0.1}}, "max_noise_share does not apply"),
        (MIXTURE, {"carry": ["Probability"]}, "Cannot carry 'Probability'"),
        (DENSITY, {"id": "Probability"}, "may not be named 'Probability'"),
    ],
)
def test_settings_that_cannot_apply_are_refused(job, method, more, message):
    with pytest.raises(InputError, match=message):
        job(table(rings({2: 100})[0]).assign(Probability=np.arange(100)), method, **more)


@both
def test_probabilities_are_partitioned_checked_and_deleted(job, tmp_path, method):
    source = write_store(tmp_path / "in.zarr", rings({2: 400, 6: 600}, strays=30)[0], (500, 2))
    first = job(source, method, partition=True)
    parts = pd.read_parquet(f"{first['path']}/assignments").sort_values("row")
    assert parts.probability.tolist() == rows_of(first).probability.tolist()
    assert job(source, method, partition=True)["skipped"]
    Path(first["path"], "probabilities.zarr/c/0").unlink()
    assert not job(source, method, partition=True, keep_runs=1)["skipped"]
    assert not Path(first["path"]).exists()


@both
def test_an_interrupted_job_and_one_on_workers_give_the_same_rows(
    job, tmp_path, monkeypatch, on_cluster, method
):
    X = np.random.default_rng(0).permutation(rings({2: 1500, 6: 2460}, strays=40)[0])
    source = write_store(tmp_path / "in.zarr", X, chunks=(400, 2))
    method = method | {"memory_limit": "20kB"}
    whole = rows_of(job(source, method, output=tmp_path / "whole"))
    with monkeypatch.context() as patch:
        interrupt(patch, 3, "labelling")
        with pytest.raises(KeyboardInterrupt):
            job(source, method)
    sizes = searched(monkeypatch)
    pd.testing.assert_frame_equal(rows_of(job(source, method)), whole)
    assert 0 < sum(sizes) < len(X)
    monkeypatch.undo()
    with on_cluster():
        shared = job(source, method, output=tmp_path / "shared")
    pd.testing.assert_frame_equal(rows_of(shared), whole)


@pytest.mark.parametrize(
    "options",
    [
        "--algorithm hdbscan --min-cluster-size 60 --min-samples 10",
        "--algorithm gmm -k 2 --covariance-type diag",
    ],
)
def test_commands_fit_with_weights_and_predict(cli, tmp_path, options):
    source, out, scored = (tmp_path / name for name in ("in.csv", "out", "scored"))
    table(rings({2: 400, 6: 600}, strays=30)[0]).assign(w=2).to_csv(source, index=False)
    cli("fit", source, "--id", "id", "--weight", "w", "-o", out, *options.split())
    cli("predict", out, source, "-o", scored)
    fitted, again = (pd.read_parquet(own / "latest/assignments") for own in (out, scored))
    assert list(again) == ["id", "segment", "distance", "outlier", "probability"]
    assert fitted.segment.equals(again.segment)
    assert fitted.segment.max() == 1


def test_places_are_drawn_with_north_up(cli, tmp_path):
    rng = np.random.default_rng(0)
    north_west, south_east = rng.normal([1, -2], 0.02, (90, 2)), rng.normal([0, 1], 0.02, (60, 2))
    places = pd.DataFrame(np.r_[north_west, south_east], columns=["lat", "lon"])
    options = "--algorithm", "hdbscan", "--metric", "haversine", "--min-cluster-size", 40
    places.to_csv(source := tmp_path / "places.csv", index=False)
    cli("fit", source, "-o", tmp_path / "out", *options)
    page = (tmp_path / "out/latest/report.html").read_text()
    first, second = np.array(re.findall(r'cx="(\S+)" cy="(\S+)" r="10"', page), float)
    assert (first < second).all()  # to the left, and above

    np.degrees(places).to_csv(source, index=False)
    refusal = cli("fit", source, "-o", tmp_path / "degrees", *options, code=2)
    assert "types latitude and longitude" in refusal.output
