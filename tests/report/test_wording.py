"""Descriptions in plain words, and numbers as people print them."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from streamcluster import run_job
from streamcluster.report.traits import Trait, unit_of
from streamcluster.report.wording import what_sets_apart


def said(tmp_path, few, many, **more):
    """Of the smaller of two segments, which differ in one column."""
    frame = pd.DataFrame({few[0]: [*few[1] * 50, *many * 150]})
    frame["shop"] = 1  # so that a row with a gap is not empty
    settings = {
        "input": frame,
        "columns": list(frame),
        "output": tmp_path,
        "n_clusters": 2,
        "run_date": "2027-01-05",
    }
    return run_job(settings | more)["segments"][1]["sets_apart"]


@pytest.mark.parametrize(
    ("few", "many", "words"),
    [
        (("spend", [499, 501]), [99, 100], "spend is 5 times the median (500 against 100)"),
        (("spend", [9, 11]), [99, 100], "spend is typically 10 (99 overall)"),
        (("debt", [499, 501]), [0, 0.01], "debt is typically 500 (0.01 overall)"),
        (("profit", [499, 501]), [-9, 10], "profit is typically 500 (10 overall)"),
        (("born", [1999, 2001]), [1969, 1970], "born is typically 2000 (1970 overall)"),
        (("open_rate", [0.8, 0.82]), [0.26, 0.27], "open_rate is typically 81% (27% overall)"),
        (("app", [1, 1]), [0, 0], "app is yes for 100% (25% overall)"),
        (("tier", [None, None]), ["gold"] * 2, "tier is missing for 100% (25% overall)"),
        (("tier", ["none"] * 2), ["gold"] * 2, "100% have no tier (25% overall)"),
        (
            ("last_order", [date(2026, 2, 4), date(2026, 2, 6)]),
            [date(2026, 12, 26), date(2026, 12, 27)],
            "last_order was 11 months ago (overall 10 days ago)",
        ),
    ],
)
def test_words(few, many, words, tmp_path):
    assert said(tmp_path, few, many) == words


@pytest.mark.parametrize(
    ("kind", "few", "many", "words"),
    [
        ("hour", [23, 1], [11, 13], "at is around 00:00"),
        ("month", ["Dec", "Feb"], ["Jun", "Jul"], "at is around January"),
        (
            "days_ago",
            ["2026-02-04", "2026-02-06"],
            ["2026-12-26", "2026-12-27"],
            "at was 11 months ago (overall 10 days ago)",
        ),
    ],
)
def test_times(kind, few, many, words, tmp_path):
    assert said(tmp_path, ("at", few), many, features={"at": {"type": kind}}) == words


def test_no_two_segments_read_the_same():
    def trait(name, *means):
        own = np.array(means, float)
        return Trait(name, "number", own, own, 10, (own - 10) / 10, 10, "amount")

    traits = [trait("spend", 50, 50, 10, 10), trait("age", 11, 9, 10, 10)]
    found = what_sets_apart(traits, 4, date.today())
    assert len(set(found)) == 4
    assert found[1].endswith("; age is typically 9 (10 overall)")


def test_amounts_are_not_taken_for_years_or_rates():
    assert unit_of("yearly_spend", np.array([120.0, 1990, 5400])) == "amount"
    assert unit_of("grams", np.array([0.1, 0.9])) == "amount"
