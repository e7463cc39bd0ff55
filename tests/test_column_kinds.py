"""Days ago, cycles and places."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from streamcluster import InputError, KMeans, load_model, run_job

GROUP = np.arange(400) % 2
PLACE = {"lat": {"type": "latitude"}, "lon": {"type": "longitude"}}
AGO = {"last": {"type": "days_ago"}}
DAY = date(2024, 3, 1)


def fitted(frame, features, k=2, **table):
    return KMeans(k, random_state=0, table={"features": features, **table}).fit(pd.DataFrame(frame))


def orders(day):
    ago = np.where(GROUP, 300, 5) + np.arange(400) % 21
    return pd.DataFrame(
        {"id": np.arange(400), "last": pd.Timestamp(day) - pd.to_timedelta(ago, "D")}
    )


def profile(run):
    return pd.read_csv(f"{run['path']}/profile.csv")


def test_days_ago_count_from_today_unless_a_date_is_given(tmp_path):
    model = fitted(orders(DAY), AGO, id="id", run_date=DAY)
    assert sorted(model.original_centers_["last"]) == pytest.approx([15, 310], abs=2)
    model.save(tmp_path / "model.npz")
    model, labels = load_model(tmp_path / "model.npz"), model.labels_
    assert np.array_equal(model.predict(orders(DAY)), labels)
    model.set_params(table={})
    assert np.array_equal(model.predict(orders(date.today())), labels)
    assert len(set(model.predict(orders(DAY)))) == 1


@pytest.mark.parametrize("mode", ["retrain", "score"])
def test_a_model_of_days_ago_does_not_age(tmp_path, mode):
    job = {"output": tmp_path, "n_clusters": 2, "id": "id", "features": AGO}
    first = run_job({"input": orders(DAY), **job}, run_date=DAY)
    later = DAY + timedelta(500)
    run = run_job({"input": orders(later), **job, "mode": mode}, run_date=later)
    assert run["sizes"] == first["sizes"] == [200, 200]
    assert [own["drift"] for own in run["segments"]] == pytest.approx([0, 0], abs=1e-3)
    assert sorted(profile(run)["last_mean"]) == pytest.approx([15, 310], abs=1)
    assert "run_date" not in load_model(tmp_path).table


@pytest.mark.parametrize(("features", "skipped"), [(AGO, False), ({}, True)])
def test_a_new_date_is_new_work_only_if_it_counts(tmp_path, features, skipped):
    orders(DAY).to_parquet(tmp_path / "in.parquet")
    job = {"input": tmp_path / "in.parquet", "output": tmp_path / "out", "n_clusters": 2}
    run_job({**job, "features": features}, run_date=DAY)
    assert run_job({**job, "features": features}, run_date=DAY)["skipped"]
    assert run_job({**job, "features": features}, run_date=DAY + timedelta(1))["skipped"] == skipped
    run_job({**job, "mode": "score"}, run_date=DAY + timedelta(1))
    assert run_job({**job, "mode": "score"}, run_date=DAY + timedelta(2))["skipped"] == skipped


MOMENTS = pd.to_datetime(
    ["2023-12-31 23:00", "2024-01-01 01:00", "2024-06-06 11:00", "2024-07-05 13:00"]
)


@pytest.mark.parametrize(
    ("unit", "centers", "forms"),
    [
        (
            "hour",
            [0, 12],
            [
                [23, 1, 11, 13],
                ["23:00", "1 am", "11:00:00", "1:00 PM"],
                MOMENTS.time,
                ["23", "01", "11", "13"],
            ],
        ),
        ("weekday", [4.5, 7.5], [[7, 1, 4, 5], ["Sunday", "mon", "THURS", "Fri"], MOMENTS.date]),
        ("month", [6.5, 12.5], [[12, 1, 6, 7], ["Dec", "january", "June", "Jul"]]),
    ],
)
def test_a_cycle_has_no_edge_however_it_is_written(unit, centers, forms):
    frames = [pd.DataFrame({"x": list(own) * 5}) for own in (*forms, MOMENTS, MOMENTS.astype(str))]
    for frame in frames:
        model = fitted(frame, {"x": {"type": unit}})
        assert adjusted_rand_score(model.labels_, [0, 0, 1, 1] * 5) == 1
        assert sorted(model.original_centers_["x"].round(3) % 24) == pytest.approx(centers)
        assert np.array_equal(model.predict(frames[0]), model.labels_)
        assert np.array_equal(model.predict(frames[1]), model.labels_)


def test_profiles_go_round(tmp_path):
    hour = np.where(GROUP, [23, 23, 1, 1] * 100, [7, 7, 9, 9] * 100)
    lon = np.where(GROUP, [179, 179, -177, -177] * 100, 10)
    frame = pd.DataFrame({"hour": hour, "lat": 20.0 * GROUP, "lon": lon})
    features = {"hour": {"type": "hour"}, **PLACE}
    for _ in range(2):
        run = run_job({"input": frame, "output": tmp_path, "n_clusters": 2, "features": features})
    found = profile(run).sort_values("lat_mean")
    for middle in ("mean", "median"):
        assert found[f"hour_{middle}"].tolist() == pytest.approx([8, 0], abs=1e-6)
        assert found[f"lon_{middle}"].tolist() == pytest.approx([10, -179])
    assert "hour is around 00:00" in json.dumps(run["segments"])
    centers = np.load(f"{run['path']}/centers.npy")[found.index]
    assert centers[:, 1:] == pytest.approx(np.array([[0, 10], [20, -179]]), abs=0.02)
    assert not any(own["new"] or own["drifted"] for own in run["segments"])


@pytest.mark.parametrize("span", [90, 0.01], ids=["the globe", "a town"])
def test_distances_between_places_are_chords(span):
    degrees = np.random.default_rng(0).uniform(-span, span, (30, 2)) * [1, 2] + [0, 180]
    model = fitted({"lat": degrees[:, 0], "lon": degrees[:, 1]}, PLACE, k=30)
    arcs = haversine_distances(np.radians(degrees))[np.triu_indices(30, 1)]
    ratios = pdist(model.cluster_centers_[model.labels_]) / np.sin(arcs / 2)
    assert ratios == pytest.approx(ratios.mean(), rel=1e-4)
    assert model.original_centers_.to_numpy()[model.labels_] == pytest.approx(degrees, abs=1e-4)


def test_each_place_keeps_its_pair_through_a_file(tmp_path):
    frame = pd.DataFrame(
        {"b": 10.0 * GROUP, "y": -50.0 * GROUP, "a": 5.0 + GROUP, "x": 99.0 - GROUP}
    )
    features = {
        name: {"type": "latitude" if name in "ab" else "longitude", "place": place}
        for name, place in {"a": "home", "x": "home", "b": "work", "y": "work"}.items()
    }
    fitted(frame, features).save(tmp_path / "model.npz")
    centers = load_model(tmp_path / "model.npz").original_centers_.sort_values("a")
    assert centers[frame.columns].to_numpy() == pytest.approx(frame[:2].to_numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        ([1, 2], {"type": "days_ago"}, "'x' holds int64"),
        (["a", "b"], {"type": "days_ago"}, "'a' in column 'x' is not a date"),
        ([930, 1745], {"type": "hour"}, "'x'.*ends at 24"),
        (MOMENTS.date[:2], {"type": "hour"}, "'x'.*has no hour"),
        (["2024-01-01", "2024-01-02"], {"type": "hour"}, "'x'.*no time of day"),
        (["mon", "someday"], {"type": "weekday"}, "row 1: column 'x' is 'someday'"),
        ([True, False], {"type": "month"}, "'x'.*has no month"),
        ([1, 2], {"type": "cycle"}, "features.x: .*needs a period"),
        ([1, 2], {"type": "hour", "fill": 1}, "features.x: fill is for numbers"),
        ([1, 2], {"type": "latitude"}, "'x' must be one of a pair"),
    ],
)
def test_a_type_that_cannot_apply_is_refused(values, settings, message):
    with pytest.raises(InputError, match=message):
        fitted({"x": values}, {"x": settings})


def test_an_angle_off_the_globe_is_refused():
    wrong = pd.DataFrame({"lat": [1.0, 120.0], "lon": [1.0, 2.0]})
    with pytest.raises(InputError, match="'lat' holds 120"):
        fitted(wrong, PLACE)
    with pytest.raises(InputError, match="row 1: column 'lat' is 120"):
        fitted(wrong / 2, PLACE).predict(wrong)
    with pytest.raises(InputError, match="run_date does not apply"):
        fitted(wrong, {}, run_date=DAY)
