"""The query of a model gives what `predict` gives, in real databases."""

import os
import sqlite3
from contextlib import closing
from copy import copy
from dataclasses import replace
from datetime import date
from functools import cache, partial
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot

import streamcluster as sc
from streamcluster import InputError, KMeans, load_model, run_job
from streamcluster.sql import scoring

ID, SPEND, TIER = 'the "id"', "spend'); -- 100% \\", "tier /*\n*/ é"
TIERS = [
    "O'Neil",
    'a "b"',
    "back\\slash\\",
    "two\nlines",
    "-- 5%",
    "Ünï",
    "ΟΔΟΣ",
    "Straße",
    "東京",
    "",
]


@cache
def customers(seed, n=1200):
    """With gaps; any seed but 0 has other spellings, and values that the first lacks."""
    rng = np.random.default_rng(seed)
    tiers = TIERS + (["new", *map(str.upper, TIERS), " üNÏ\t", "NA"] if seed else [])
    frame = pd.DataFrame(
        {
            SPEND: rng.lognormal(3, 1.5, n) * rng.choice([1, -1], n, p=[0.97, 0.03]),
            "v0": rng.standard_t(3, n),
            "visits": rng.choice([*range(9), -999], n),
            TIER: rng.choice(tiers, n),
            "zip": rng.choice(["02134", "10001", "94110"], n),
            "shop": [f"s{own}" for own in rng.geometric(0.06, n)],
            "member": rng.choice(["yes", "no"], n),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, n), "s"),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    frame.iloc[::500] = None
    if seed:
        frame["member"] = frame["member"].map({"yes": True, "no": False}).astype("boolean")
        frame["zip"] = pd.to_numeric(frame["zip"])
    return frame.assign(**{ID: np.arange(n)})


def in_duckdb(query, table):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        connection.register("input", table)
        return pa.table(connection.sql(query))


@pytest.fixture(scope="module")
def postgres(postgres_server):
    """One database serves all these tests, as each replaces its table."""
    postgres_server.execute(
        "CREATE DATABASE scoring",
        "ALTER DATABASE scoring SET timezone = 'Asia/Tokyo'",
        "ALTER DATABASE scoring SET jit = off",  # compiling only takes time
    )
    return replace(postgres_server, database="scoring")


@pytest.fixture
def check(postgres, monkeypatch):
    def check(model, frame, query=None, expected=None, tabled=False):
        expected = np.asarray(model.predict(frame)) if expected is None else expected
        table = pa.table(frame)
        if ID not in table.column_names:  # a database keeps no order of rows
            table = table.append_column(ID, pa.array(range(len(table))))
            model = copy(model).set_params(table={"id": ID})
        queries = [query or model.to_sql()]
        if tabled:  # as a large model's is
            monkeypatch.setattr(scoring, "_MOST_TERMS", 0)
            queries.append(model.to_sql())
            assert "VALUES" in queries[1]
        postgres.load("input", table)
        assert len(set(expected)) > 1
        for own, run in product(queries, (partial(in_duckdb, table=table), postgres.read)):
            found = run(own)
            assert found.column_names == [ID, "segment"]
            segments = found.sort_by(ID)["segment"].to_numpy()
            assert (segments == expected).mean() >= 0.9999

    return check


@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        ("KMeans", {}),
        ("KMeans", {"gaps": "skip"}),
        ("KMeans", {"standardize": True}),
        ("KMeans", {"standardize": True, "pca": 5, "metric": "cosine"}),
        ("KMeans", {"size_max": 205}),
        ("KMeans", {"size_max": 205, "metric": "cosine"}),
        ("KMedians", {}),
        ("KMedians", {"pca": 4}),
        ("KMedoids", {"metric": "cosine"}),
        ("GaussianMixture", {"pca": 6}),
        ("GaussianMixture", {"covariance_type": "diag"}),
        ("GaussianMixture", {"covariance_type": "tied", "pca": 6}),
    ],
    ids=str,
)
def test_it_agrees_on_fresh_rows(check, estimator, parameters):
    table = {"id": ID, "missing_values": ["-999"], "features": {"v0": {"weight": 2}}}
    model = getattr(sc, estimator)(6, random_state=0, table=table, **parameters)
    check(model.fit(customers(0)), customers(1), tabled=True)


def test_ties_fall_the_same_way(check):
    frame = pd.DataFrame(
        np.random.default_rng(0).choice(list("abc"), (900, 5)), columns=list("vwxyz")
    )
    for estimator in (sc.KMedians, sc.KMedoids):
        check(estimator(5, random_state=0).fit(frame), frame.replace("c", "unseen"), tabled=True)


def test_a_hierarchy_gives_the_segment_of_the_nearest_leaf(check):
    model = sc.AgglomerativeClustering(4, table={"id": ID, "columns": [SPEND, "v0"]})
    check(model.fit(customers(0, 100)), customers(1), tabled=True)


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%m-%d-%y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0530",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates_as_text_or_typed(check, form):
    moments = customers(0, 300)["joined"]
    frame = pd.DataFrame({"day": moments.dt.strftime(form).fillna("n/a")})
    model = KMeans(20, random_state=0).fit(frame)
    check(model, frame)
    check(model, pd.DataFrame({"day": moments.dt.tz_localize("America/Panama")}))


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_numbers_as_text_or_typed(check, marks):
    values = np.random.default_rng(0).normal(0, 3000, 600).round(2)
    forms = ["${:,.2f}", "{:,.2f} EUR", " {:.2f}%"], ["({:,.2f})", "{:.2f}-", "\u2212{:,.2f} €"]
    written = [forms[int(x < 0)][i % 3].format(abs(x)) for i, x in enumerate(values)]
    frame = pd.DataFrame(
        {"x": [own.translate(str.maketrans(",.", marks)) for own in written] + ["?"]}
    )
    model = KMeans(20, random_state=0).fit(frame)
    check(model, frame)
    check(model, pd.DataFrame({"x": values}))
    assert in_duckdb(model.to_sql(), pa.table({"x": ["1", "2"]}))["row"].to_pylist() == [0, 1]
    with pytest.raises(duckdb.ConversionException):
        in_duckdb(model.to_sql(), pa.table({"x": ["many"]}))
    for other in ("1,5", "12,50", "0,125", "1234,567", "1.234,56", "1,2345"):
        with pytest.raises(duckdb.ConversionException, match="another decimal mark"):
            in_duckdb(
                model.to_sql(), pa.table({"x": [other.translate(str.maketrans(",.", marks))]})
            )


@pytest.mark.parametrize("written", [str, pd.Timestamp])
def test_an_order_of_day_and_month_is_not_guessed(check, postgres, written):
    frame = pd.DataFrame({"day": [written(f"{year}-03-04") for year in range(1990, 2020)]})
    model = KMeans(3, random_state=0).fit(frame)
    check(model, frame.astype(str))
    postgres.load("input", table := pa.table({"day": ["03/04/2001"]}))
    for run in (partial(in_duckdb, table=table), postgres.read):
        with pytest.raises(Exception, match="day or month first"):
            run(model.to_sql())


def test_days_ago_cycles_and_places(check):
    rng, at = np.random.default_rng(0), customers(0)["joined"]
    columns = {
        "days_ago": [at],
        "hour": [at, at.dt.time, at.dt.strftime("%I:%M %p"), at.dt.hour],
        "weekday": [at.dt.date, at.dt.day_name()],
        "month": [at.dt.strftime("%d.%m.%Y"), at.dt.strftime("%b")],
        "latitude": [pd.Series(rng.uniform(-90, 90, len(at)))],
        "longitude": [pd.Series(rng.uniform(-180, 180, len(at))).mask(at.isna())],
    }
    named = {(f"{kind}{i}", kind): c for kind, own in columns.items() for i, c in enumerate(own)}
    frame = pd.DataFrame({name: column for (name, _), column in named.items()})
    features = {name: {"type": kind} for name, kind in named}
    features["wind"], frame["wind"] = (
        {"type": "cycle", "period": 360},
        rng.uniform(-400, 400, len(at)),
    )
    today = in_duckdb("SELECT CURRENT_DATE AS day", pa.table(frame))["day"][0].as_py()
    model = KMeans(30, random_state=0, table={"features": features, "run_date": date(2023, 4, 1)})
    check(model.fit(frame).set_params(table={"run_date": today}), frame)


def test_vectors_truths_durations_and_numbers_as_they_are(check):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"far": 1e9 + rng.normal(size=500), "flag": rng.random(500) < 0.5})
    check(KMeans(5, random_state=0).fit(frame), frame)
    frame["wait"] = pd.to_timedelta(rng.integers(0, 10**6, 500), "s")
    frame["vector"] = list(rng.normal(size=(500, 3)))
    check(KMeans(5, random_state=0, table={"columns": list(frame)}).fit(frame), frame)


@pytest.mark.parametrize(("k", "d"), [(400, 3), (5, 100)])
def test_hundreds_of_segments_or_columns(check, k, d):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(800, d))).add_prefix("x")
    model = KMeans(k, random_state=0, table={}).fit(frame)
    check(model, frame[:200])
    assert model.to_sql().count(" * ") < 5 * d  # PostgreSQL would compile each


@pytest.mark.parametrize(
    "path",
    sorted(Path(os.environ.get("STREAMCLUSTER_DATA", "none")).glob("tables/*")),
    ids=lambda path: path.name,
)
def test_public_tables_as_duckdb_loads_them(check, path):
    model = KMeans(
        6, random_state=0, table={"date_order": "dmy"} if "Air" in path.name else {}
    ).fit(path)
    with duckdb.connect() as connection:
        loaded = pa.table(connection.sql(f"FROM '{path}' LIMIT 1000"))
    check(model, loaded, expected=np.asarray(model.labels_)[: len(loaded)])


def test_a_job_writes_it_with_lasting_numbers(check, tmp_path):
    job = {"output": tmp_path, "id": ID, "keep_runs": 1}
    first = run_job({**job, "input": customers(0), "n_clusters": 6})
    run = run_job({**job, "input": customers(0), "n_clusters": 3})
    assert run["score_sql"] is True
    assert [own["segment"] for own in run["segments"]] != [0, 1, 2]
    assert not Path(first["path"]).exists()
    query = Path(run["path"], "score.sql").read_text(encoding="utf-8")
    check(load_model(tmp_path), customers(1), query)


def test_a_run_that_lost_its_query_is_done_again(tmp_path):
    customers(0, 300).to_parquet(tmp_path / "in.parquet")
    job = {"input": tmp_path / "in.parquet", "output": tmp_path / "out", "n_clusters": 3}
    Path(run_job(job)["path"], "score.sql").unlink()
    assert Path(run_job(job)["path"], "score.sql").exists()


def test_a_model_without_a_query_says_why(tmp_path):
    job = {"input": customers(0, 300), "output": tmp_path, "n_clusters": 3, "algorithm": "spectral"}
    run = run_job(job)
    assert run["score_sql"] == "SpectralClustering does not label by nearest centres."
    assert not Path(run["path"], "score.sql").exists()
    with pytest.raises(InputError, match="not fitted on a table"):
        KMeans(2).fit(np.eye(3)).to_sql()


def test_other_dialects(cli, tmp_path):
    model = KMeans(5, random_state=0, table={"id": ID}).fit(customers(0))
    for dialect in ("snowflake", "bigquery", "spark", "trino"):
        assert sqlglot.parse_one(model.to_sql(dialect), dialect).named_selects == [ID, "segment"]
    with pytest.raises(InputError, match="Did you mean 'snowflake'"):
        model.to_sql("snowflak")

    frame = customers(0)[[ID, SPEND, "visits", "shop", "member"]]
    model.fit(frame).save(tmp_path / "model.npz")
    query = cli("sql", tmp_path / "model.npz", "--dialect", "sqlite").stdout
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql("input", connection)
        assert [row[1] for row in connection.execute(query)] == model.labels_.tolist()
