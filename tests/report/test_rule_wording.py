"""A rule's words, in the units of its columns."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import run_job

N = 400
LOW = np.arange(N) % 2 == 0


def either(low, high):
    rng = np.random.default_rng(0)
    return np.where(LOW, rng.choice(low, N), rng.choice(high, N))


def moments(low, high, unit):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(either(low, high), unit)  # a Monday


@pytest.mark.parametrize(
    ("columns", "kinds", "pattern"),
    [
        ({"churn_rate": either([0.11, 0.13], [0.33, 0.36])}, [], r"churn_rate is under \d\d%"),
        ({"at": moments([8, 9], [19, 20], "h")}, ["hour"], r"the hour of at is before 1\d:[03]0"),
        (
            {"at": moments([1, 2], [5, 6], "D")},
            ["weekday"],
            r"the weekday of at is Monday to (Wednes|Thurs|Fri)day",
        ),
        (
            {"at": moments([40, 70], [220, 250], "D")},
            ["month"],
            r"the month of at is January to (March|April|May|June|July)",
        ),
        (
            {"lat": either([40.5, 41], [52, 52.5]), "lon": np.resize([4.1, 4.1, 4.2, 4.2], N)},
            ["latitude", "longitude"],
            r"lat is under \d\d°",
        ),
    ],
    ids=["rate", "hour", "weekday", "month", "place"],
)
def test_thresholds_are_printed_as_people_say_them(tmp_path, columns, kinds, pattern):
    features = {name: {"type": kind} for name, kind in zip(columns, kinds, strict=False)}
    job = {"input": pd.DataFrame(columns), "output": tmp_path, "features": features}
    rules = [own["rule"] for own in run_job(job | {"n_clusters": 2})["segments"]]
    texts = pd.Series([rule["text"] for rule in rules])
    assert texts.str.fullmatch(pattern).sum() == 1, list(texts)
    assert [rule["purity"] for rule in rules] == [1, 1]
