import json
import logging
import tempfile
import traceback
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from streamcluster import InputError, KMeans, run_job
from tests.customers import assignments, customers, summary_of
from tests.postgres import PASSWORD, free_port
from tests.warehouses.reading import read

KEY = "f98251a4-4cb2-4b25-980d-cbf57606d400"
COMMON = {
    f"'{KEY}'::uuid": KEY,
    "'glad'::mood": "glad",
    "ARRAY[1, NULL]": [1, None],
    "'2027-01-01 01:00:00+01'::timestamptz": datetime(2027, 1, 1, tzinfo=UTC),
    "'infinity'::timestamp": None,
    "'-infinity'::date": None,
    "'1 month 2 days 3 hours'::interval": timedelta(32, hours=3),
    "'{}'::json": "{}",
    "1.5::numeric(9, 2)": 1.5,
    "123456789012345678::numeric(18)": 123456789012345678,
}
POSTGRESQL = {
    "3.5::money": 3.5,
    "-1e-3::numeric": -0.001,
    "ARRAY[1.5]": [1.5],
    f"ARRAY['{KEY}'::uuid]": [KEY],
    "'x'::char(4)": "x",
    "'10.0.0.0/8'::cidr": "10.0.0.0/8",
    "'[1,3)'::int4range": "[1,3)",
    "NULL::numeric": None,
}


def check_types(database, expected):
    columns = ", ".join(f'{sql} AS "c ""{i}"' for i, sql in enumerate(expected))
    (row,) = read(database, query=f"SELECT {columns}; -- all kinds").to_pylist()
    assert dict(zip(expected, row.values(), strict=True)) == expected
    with pytest.raises(InputError, match="2 columns named 'a'"):
        read(database, query="SELECT 1 AS a, 2 AS a")
    with pytest.raises(InputError, match="has no rows"):
        read(database, query="SELECT 1 AS a WHERE false")


def test_types_of_postgresql(postgres):
    postgres.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    check_types(postgres.url, COMMON | POSTGRESQL)
    long = read(postgres.url, query=f"SELECT {10**25 + 1} AS id", id="id")
    assert long["id"].to_pylist() == [str(10**25 + 1)]


def test_types_of_duckdb(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    check_types(tmp_path / "shop.duckdb", COMMON)


def test_every_command_takes_a_query_and_shows_no_password(
    postgres, tmp_path, cli, caplog, on_cluster, monkeypatch
):
    caplog.set_level(logging.DEBUG, "streamcluster")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    rows, out = pa.table(customers(600)[0]), tmp_path / "out"
    postgres.load("customers", rows)
    query = "SELECT * FROM customers ORDER BY customer_id"
    place = f"127.0.0.1:{postgres.port}/{postgres.database}"
    in_query = f"postgresql://{place}?user=analyst&password={PASSWORD}"
    pairs = f"host=127.0.0.1 port={postgres.port} dbname={postgres.database} user=analyst"
    pairs += f" password={PASSWORD}"
    config = {"input": pairs, "query": query, "output": str(out), "n_clusters": 4}
    (tmp_path / "job.yaml").write_text(json.dumps(config | {"id": "customer_id"}))
    shown = [
        cli("run", tmp_path / "job.yaml", "--json"),
        cli("fit", postgres.url, "--query", query, "-k", 4, "--id", "customer_id", "-o", out),
        cli("predict", out, in_query, "--query", f"{query} LIMIT 9", "-o", tmp_path / "scored"),
        cli("predict", out, in_query, "-o", tmp_path / "scored", code=2),
        cli("choose-k", pairs, "--query", query, "--max-k", 3, "--id", "customer_id"),
        cli("ingest", in_query, tmp_path / "x.zarr", "--query", "SELECT age FROM customers"),
        cli("fit", pairs, pairs, "-k", 4, "-o", out, code=2),
    ]
    (tmp_path / "job.yaml").unlink()
    assert "needs a query" in shown[3].output
    assert len(assignments(tmp_path / "scored")) == 9
    assert summary_of(out)["read"]["database"] == f"postgresql://{place}"

    expected = KMeans(4, random_state=0, table={"id": "customer_id"}).fit(rows).labels_
    table = {"id": "customer_id", "query": query}
    with on_cluster():
        model = KMeans(4, random_state=0, table=table, checkpoint=tmp_path / "checkpoint")
        assert np.array_equal(np.asarray(model.fit(postgres.url).labels_), expected)
    assert np.array_equal(np.asarray(model.predict(rows)), expected)
    del model

    assert PASSWORD not in caplog.text + "".join(result.output for result in shown)
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        contents = [file.read_bytes()]
        if file.suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                contents += map(archive.read, archive.namelist())
        assert PASSWORD.encode() not in b"".join(contents).replace(b"\0", b""), file


def test_failures_give_one_message_and_keep_the_last_run(postgres, tmp_path, cli):
    postgres.load("customers", pa.table(customers(200)[0]))
    job = {"output": tmp_path, "n_clusters": 2}
    run_job(job | {"input": postgres.url, "query": "TABLE customers"})
    before = summary_of(tmp_path)
    late = "SELECT n, {} AS x FROM generate_series(1, 900000) AS n"
    ended = "CASE WHEN n = 850000 THEN pg_terminate_backend(pg_backend_pid()) END"
    deleting = "WITH gone AS (DELETE FROM customers RETURNING *) TABLE gone"
    for server, query, code, words in [
        (replace(postgres, port=free_port()), "TABLE customers", 1, "refused"),
        (replace(postgres, password=PASSWORD + "x"), "TABLE customers", 2, "authentication"),
        (postgres, "SELECT absent FROM customers", 2, '"absent" does not exist'),
        (postgres, late.format("1 / (n - 850000)"), 2, "division by zero"),
        (postgres, late.format(ended), 1, "Cannot query"),
        (postgres, deleting, 2, "Cannot query"),
    ]:
        said = cli("fit", server.url, "--query", query, "-k", 2, "-o", tmp_path, code=code).output
        assert words in said
        assert len(said.splitlines()) == 1
        with pytest.raises((InputError, OSError)) as caught:
            run_job(job | {"input": server.url, "query": query})
        assert PASSWORD not in said + "".join(traceback.format_exception(caught.value))
    assert summary_of(tmp_path) == before
    assert len(postgres.read("TABLE customers")) == 200
