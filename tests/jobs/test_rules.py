"""Each segment's rule, applied to the input with pandas."""

import operator

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from streamcluster import run_job
from tests.helpers import public

COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq}
CUSTOMER_TABLES = {
    "Mall_Customers.csv": {},
    "marketing_campaign.csv": {"sep": "\t", "parse_dates": ["Dt_Customer"], "dayfirst": True},
    "CC GENERAL.csv": {},
    "Telco-Customer-Churn.csv": {"na_values": " "},
    "bank-additional.csv": {"sep": ";"},
}


def caught(table, conditions):
    rows = pd.Series(True, table.index)
    for condition in conditions:
        values, sign, value = table[condition["column"]], condition["operator"], condition["value"]
        if condition.get("measure") == "days ago":
            values = (pd.Timestamp("2027-01-31") - values).dt.days
        elif "measure" in condition:
            values = getattr(values.dt, condition["measure"])
        if sign in COMPARISONS:
            holds = COMPARISONS[sign](values, value)
        elif value is None:
            holds = values.notna() == (sign == "is present")
        else:
            holds = values.isin(value) == (sign == "in")
        rows &= np.where(values.isna(), condition["gaps"], holds)
    return rows.to_numpy()


def segmented(folder, table, k, **settings):
    job = {"input": table, "output": folder, "n_clusters": k, **settings}
    summary = run_job(job, run_date="2027-01-31")
    return summary, pd.read_parquet(f"{summary['path']}/assignments")["segment"].to_numpy()


def agreement(table, summary, segments, tolerance=1e-9):
    """Checks all that the summary says of its rules."""
    times, agrees = np.zeros(len(table), int), np.zeros(len(table), bool)
    for item in summary["segments"]:
        rule, own = item["rule"], segments == item["segment"]
        for part in [rule, *rule["alternatives"]]:
            rows = caught(table, part["conditions"])
            assert len(part["conditions"]) <= 4
            assert part["coverage"] == pytest.approx(rows[own].mean(), abs=tolerance), part
            error = tolerance / np.sqrt(rows.mean())  # few rows give a rough estimate
            assert part["purity"] == pytest.approx(own[rows].mean(), abs=error), part
            assert part["coverage"] <= rule["coverage"]
            if not rule["overlaps"]:
                times, agrees = times + rows, agrees | (rows & own)
    assert np.mean(times != 1) <= tolerance
    assert summary["rule_agreement"] == pytest.approx(agrees.mean(), abs=tolerance)
    return agrees.mean()


def by_scikit_learn(table, summary, segments):
    used = table[[name for name, note in summary["columns"].items() if "dropped" not in note]]
    dates = {name: used[name].astype("int64") for name in used.select_dtypes("datetime")}
    X = pd.get_dummies(used.assign(**dates))
    return DecisionTreeClassifier(max_depth=4, random_state=0).fit(X, segments).score(X, segments)


@pytest.mark.parametrize("name", CUSTOMER_TABLES)
def test_rules_agree_as_well_as_scikit_learns_tree(tmp_path, name):
    path = public(f"tables/{name}")
    table = pd.read_csv(path, **CUSTOMER_TABLES[name])
    for k in (3, 5, 8):
        summary, segments = segmented(tmp_path / str(k), path, k)
        assert agreement(table, summary, segments) >= by_scikit_learn(table, summary, segments)


def texts(summary):
    return {item["rule"]["text"] for item in summary["segments"]}


RNG = np.random.default_rng(0)
FIRST = np.arange(400) < 250


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.where(FIRST, 420, 560) + RNG.random(400) * 30, {}, ["is under 500", "is at least 500"]),
        (np.where(FIRST, 0.69, 0.7).astype("f4"), {}, ["is under 0.7", "is at least 0.7"]),
        (np.where(FIRST, 1, 3), {}, ["is 1", "is 3"]),
        (
            pd.to_datetime(np.where(FIRST, "2026-03-14", "2026-04-20")),
            {},
            ["is before 2026-04-01", "is on or after 2026-04-01"],
        ),
        (
            pd.Timestamp("2027-01-31") - pd.to_timedelta(FIRST * 90 + np.arange(400) % 20, "D"),
            {"type": "days_ago"},
            ["is under 50 days ago", "is at least 50 days ago"],
        ),
    ],
)
def test_rules_are_round_and_in_the_columns_own_terms(tmp_path, values, options, expected):
    table = pd.DataFrame({"x": values})
    summary, segments = segmented(tmp_path, table, 2, features={"x": options})
    assert texts(summary) == {f"x {words}" for words in expected}
    assert agreement(table, summary, segments) == 1


def test_a_gap_in_a_category_is_called_missing(tmp_path):
    table = pd.DataFrame({"tier": np.where(FIRST, "gold", None), "age": np.arange(400) % 7})
    summary, _ = segmented(tmp_path, table, 2, features={"age": {"weight": 0.01}})
    assert texts(summary) == {'tier is "gold"', "tier is missing"}


def mixed(n):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"spend": rng.lognormal(4, 1, n), "age": rng.integers(18, 80, n) * 1.0})
    table["member"] = rng.random(n) < 0.3
    shares = 1 / np.arange(1, 71) ** 1.5
    table["town"] = rng.choice([None, *(f"t{i}" for i in range(69))], n, p=shares / shares.sum())
    table["zip_code"] = rng.choice([2134, 10001, 94110], n)
    table.loc[rng.random(n) < 0.2, "age"] = np.nan
    return table


def test_gaps_rare_levels_and_more_segments_than_leaves(tmp_path):
    table = mixed(3000)
    weights = {name: {"weight": 3} for name in ("town", "zip_code")}
    summary, segments = segmented(tmp_path, table, 30, features=weights)
    agreement(table, summary, segments)
    lone = [item["rule"] for item in summary["segments"] if item["rule"]["overlaps"]]
    assert len(lone) >= 14
    assert min(rule["coverage"] for rule in lone) > 0.4


def test_a_large_tables_figures_are_close(tmp_path):
    table = mixed(150_000)
    assert agreement(table, *segmented(tmp_path, table, 4), tolerance=0.01) > 0.85


def test_the_telling_column_is_found_among_very_many(tmp_path):
    table = pd.DataFrame(np.random.default_rng(2).normal(size=(400, 300))).add_prefix("c")
    table["c271"] += 100 * FIRST
    summary, segments = segmented(tmp_path, table, 2, prepare=False)
    assert agreement(table, summary, segments) == 1
