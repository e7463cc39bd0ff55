"""Writing the assignments to PostgreSQL, DuckDB and Delta."""

import logging
from dataclasses import replace
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamcluster import HeldBackError, InputError, list_runs, promote, run_job
from streamcluster.errors import StorageError
from streamcluster.jobs.destinations import delivery
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from tests.customers import assignments, groups, summary_of
from tests.destinations import InDelta, InDuckDB, InPostgres
from tests.postgres import PASSWORD, free_port

everywhere = pytest.mark.parametrize("warehouse", ["postgres", "duckdb", "delta"], indirect=True)
in_databases = pytest.mark.parametrize("warehouse", ["postgres", "duckdb"], indirect=True)


@pytest.fixture
def warehouse(request, tmp_path):
    if request.param == "postgres":
        return InPostgres(request.getfixturevalue("postgres"))
    return {"duckdb": InDuckDB, "delta": InDelta}[request.param](tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(tmp_path, out):
    def run(day, frame=None, **settings):
        if not (file := tmp_path / f"{day}.parquet").exists():
            (groups(each=50, seed=day) if frame is None else frame).to_parquet(file)
        own = {"input": file, "output": out, "id": "id", "n_clusters": 4}
        return run_job(own | settings, run_date=date(2020, 3, day))

    return run


def check_in_line(warehouse, out):
    written, wanted = warehouse.read().to_pandas(), assignments(out)
    summary, id_column = summary_of(out), wanted.columns[0]
    assert set(written["run"]) == {summary["run"]}
    assert set(written["run_date"]) == {date.fromisoformat(summary["run_date"])}
    pairs = [sorted(zip(t[id_column], t["segment"], strict=True)) for t in (written, wanted)]
    assert pairs[0] == pairs[1]


@everywhere
def test_the_table_follows_the_current_run(warehouse, job, out, caplog):
    caplog.set_level(logging.INFO, "streamcluster")
    job(2)
    assert job(2, **warehouse.settings)["skipped"]
    check_in_line(warehouse, out)
    job(3, **warehouse.settings)
    job(3, **warehouse.settings)
    job(1, **warehouse.settings)
    with pytest.raises(HeldBackError):
        job(4, groups(each=20), gates={"max_row_drop": 0.1}, **warehouse.settings)
    check_in_line(warehouse, out)
    assert caplog.text.count("Wrote 200 rows") == 2
    promote(out, "2020-03-04", **warehouse.settings)
    check_in_line(warehouse, out)
    assert len(warehouse.read()) == 80
    stored = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in content for content in [*stored, caplog.text.encode()])


@everywhere
def test_columns_may_come_go_and_change(warehouse, job, out):
    job(1, **warehouse.settings)
    frame = groups(each=50).astype({"id": str})
    frame.loc[0, ["x", "y"]] = np.nan
    odd = {
        'a "b"; --': pd.Categorical(["it's"] * 200),
        "large": np.full(200, 2**64 - 1, np.uint64),
        "seen": pd.Timestamp("2020-01-01 10:00"),
    }
    extras = {"carry": list(odd), "top": 2, "partition": True, "names": {0: "O'Neil"}}
    job(2, frame.assign(**odd), **extras, **warehouse.settings)
    written = {row["id"]: row for row in warehouse.read().to_pylist()}
    assert (len(written), written["0"]["segment"], written["0"]["distance"]) == (200, -1, None)
    assert (written["1"]['a "b"; --'], int(written["1"]["large"])) == ("it's", 2**64 - 1)
    assert written["1"]["seen"] == odd["seen"]
    assert written["1"]["top_segments"][0] == written["1"]["segment"]
    assert "O'Neil" in {row["segment_name"] for row in written.values()}
    job(3, **warehouse.settings)
    check_in_line(warehouse, out)


@everywhere
def test_a_failed_write_changes_nothing_and_the_rerun_finishes_it(warehouse, job, out, monkeypatch):
    first, rows_of = job(1, **warehouse.settings), delivery.rows_of

    def cut_short(*arguments):
        def batches():
            yield rows.read_next_batch().slice(0, 10)
            raise StorageError("The disk is gone.")

        rows = rows_of(*arguments)
        return pa.RecordBatchReader.from_batches(rows.schema, batches())

    monkeypatch.setattr(delivery, "rows_of", cut_short)
    with pytest.raises(StorageError, match=r"^The disk is gone. Run .* finishes writing it"):
        job(2, **warehouse.settings)
    monkeypatch.undo()
    assert warehouse.read()["run"].to_pylist() == [first["run"]] * 200
    assert job(2, **warehouse.settings)["skipped"]
    check_in_line(warehouse, out)


@everywhere
def test_somebody_elses_table_is_refused(warehouse, job, out):
    warehouse.occupy()
    with pytest.raises(InputError, match="not a table that streamcluster made"):
        job(1, **warehouse.settings)
    assert warehouse.read().to_pylist() == [{"run": 1}]
    assert not (out / "runs").exists()


@everywhere
def test_a_table_follows_one_output_folder(warehouse, job, out, tmp_path):
    other, moved = tmp_path / "other", tmp_path / "moved"
    job(1, **warehouse.settings)
    job(2, keep_runs=1)  # which deletes the run that the table holds
    job(3, output=out.rename(moved), **warehouse.settings)
    job(1, output=other)
    with pytest.raises(InputError, match="segments of another job"):
        job(2, output=other, **warehouse.settings)
    with pytest.raises(InputError, match="segments of another job"):
        promote(other, "2020-03-01", **warehouse.settings)
    assert len(list_runs(other)) == 1
    check_in_line(warehouse, moved)
    warehouse.empty()
    job(2, output=other, **warehouse.settings)
    with pytest.raises(InputError, match="segments of another job"):
        job(4, output=moved, **warehouse.settings)
    check_in_line(warehouse, other)


@in_databases
def test_views_survive_and_names_stay_text(warehouse, job):
    warehouse.execute('CREATE SCHEMA "My ""own"""')
    settings = warehouse.settings | {"write_table": 'My "own".x\'; DROP TABLE y'}
    job(1, names={0: "First"}, **settings)
    warehouse.execute('CREATE VIEW seen AS SELECT * FROM "My ""own"""."x\'; DROP TABLE y"')
    second = job(2, **settings)
    assert warehouse.ask("SELECT DISTINCT run FROM seen")[0].to_pylist() == [second["run"]]
    with pytest.raises(InputError, match="not a table that streamcluster made"):
        job(3, **settings | {"write_table": "seen"})
    with pytest.raises(InputError, match="absent"):
        job(3, **settings | {"write_table": "absent.segments"})


def test_grants_and_older_snapshots_survive(postgres, job):
    warehouse = InPostgres(postgres)
    first = job(1, **warehouse.settings)
    postgres.execute("GRANT SELECT ON segments TO pg_monitor")
    with postgres.connect() as reader, reader.cursor() as cursor:
        for statement in ("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1"):
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()
        job(2, **warehouse.settings)
        cursor.execute("SELECT DISTINCT run FROM segments")
        assert cursor.fetchall() == [(first["run"],)]
    granted = postgres.read("SELECT has_table_privilege('pg_monitor', 'segments', 'SELECT')")
    assert granted[0].to_pylist() == [True]


@pytest.mark.parametrize(
    "address", ["{0.url}", "host=127.0.0.1 port={0.port} password={0.password} user={0.user}"]
)
def test_promotion_remembers_all_but_the_password(postgres, job, out, cli, monkeypatch, address):
    monkeypatch.setenv("PGDATABASE", postgres.database)
    warehouse = InPostgres(postgres)
    warehouse.settings["write_to"] = address.format(postgres)
    job(1, **warehouse.settings), job(2, **warehouse.settings)
    monkeypatch.setenv("PGPASSWORD", "wrong")
    assert "password" in cli("promote", out, "2020-03-01", code=2).output
    assert list_runs(out)[1]["state"] == "current"
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    cli("promote", out, "2020-03-01")
    check_in_line(warehouse, out)
    assert list_runs(out)[0]["state"] == "current"


@pytest.mark.parametrize(("fault", "code"), [("port", 1), ("password", 2), ("database", 2)])
def test_a_refused_connection_is_found_before_any_work(postgres, cli, out, fault, code):
    wrong = {"port": free_port(), "password": f"{PASSWORD}x", "database": "absent"}
    url = replace(postgres, **{fault: wrong[fault]}).url
    options = ["--write-to", url, "--write-table", "segments"]
    said = cli("fit", "never-opened.csv", "-k", 2, "-o", out, *options, code=code).output
    assert said.startswith("Error: Cannot connect to postgresql://127.0.0.1")
    assert (said.count("\n"), PASSWORD in said) == (1, False)


@in_databases
def test_a_query_may_read_the_same_database_but_not_the_table(warehouse, job, out):
    warehouse.execute(
        "CREATE TABLE people AS SELECT id, id % 7 AS x, id % 11 AS y "
        "FROM generate_series(1, 99) AS numbers(id)"
    )
    settings = warehouse.settings | {"input": warehouse.settings["write_to"]}
    job(1, query="SELECT id, x, y AS segments FROM people", **settings)
    with pytest.raises(InputError, match="The input includes segments"):
        job(2, query='SELECT id, distance FROM "segments"', **settings)
    check_in_line(warehouse, out)


def test_a_duckdb_file_that_this_process_has_open_is_refused(job, tmp_path):
    warehouse = InDuckDB(tmp_path)
    with duckdb.connect(warehouse.file), pytest.raises(InputError, match="Close that connection"):
        job(1, **warehouse.settings)


def test_settings_that_are_refused(job, out, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    np.save(tmp_path / "rows.npy", np.eye(9))
    free = tmp_path / "table"
    for settings, message in [
        ({"write_table": "a"}, "write_to must name"),
        ({"write_to": free, "write_table": "a"}, "write_table is for a database"),
        ({"write_to": tmp_path / "a.duckdb"}, "needs write_table"),
        ({"write_to": tmp_path / "a.duckdb", "write_table": "a" * 64}, "63 bytes"),
        ({"write_to": tmp_path / "segments.csv"}, "names a file"),
        ({"write_to": free, "input": free}, "The input includes"),
        ({"write_to": out / "runs"}, "apart from the output"),
        ({"write_to": tmp_path / "mine"}, "not a table that streamcluster made"),
        ({"write_to": free, "input": tmp_path / "rows.npy", "id": None}, "is for tables"),
        ({"write_to": free, "input": groups().assign(run=1), "carry": ["run"]}, "adds a column"),
        ({"write_to": free, "input": groups().assign(Segment=1), "id": "Segment"}, "adds a column"),
    ]:
        with pytest.raises(InputError, match=message):
            job(1, **settings)
    assert not free.exists()
    assert not (out / "runs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "run"}, "adds a column 'run'"),
        ({"carry": ["run"]}, "adds a column 'run'"),
        ({"input": "rows.npy", "id": None}, "no table of assignments"),
    ],
)
def test_a_run_made_without_a_destination_is_checked_for_one(
    job, out, tmp_path, monkeypatch, settings, message
):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.eye(9))
    made = job(1, groups(each=50).assign(run=lambda frame: frame["id"]), **settings)
    with pytest.raises(InputError, match=message):
        job(1, **settings, write_to="table")  # which has nothing else to do
    with pytest.raises(InputError, match=message):
        promote(out, made["run"], write_to="table")
    assert not (tmp_path / "table").exists()
    assert delivery.remembered(RunFolder(Location.of(out))) is None
