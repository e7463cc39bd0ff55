from dataclasses import replace

import pytest

from streamcluster.errors import InputError, StorageError
from streamcluster.storage.databases import database_at, identifier
from tests.postgres import free_port


def ask(where, query, read_only=True):
    with (
        database_at(where).connect("query", read_only=read_only) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(query)
        found = cursor.fetch_arrow_table().to_pylist()
        connection.commit()
        return found


def test_each_form_of_address_connects_and_hides_its_password(postgres):
    postgres.execute("CREATE ROLE awkward LOGIN PASSWORD 'p@ss/w:rd#?%'")
    place = f"127.0.0.1:{postgres.port}/{postgres.database}"
    for address in (
        f"postgres://awkward:p@ss/w:rd#?%@{place}",
        f"postgresql+psycopg://awkward:p%40ss%2Fw%3Ard%23%3F%25@{place}",
        f"postgresql://{place}?user=awkward&password=p@ss/w:rd#?%",
        f"host=127.0.0.1 port={postgres.port} dbname={postgres.database} user=awkward "
        "password='p@ss/w:rd#?%'",
    ):
        assert ask(address, "SELECT 1 AS " + identifier('a "b"')) == [{'a "b"': 1}]
        assert repr(database_at(address)) == f"PostgreSQL(name='postgresql://{place}')"


def test_no_part_of_an_odd_password_is_shown():
    assert str(database_at("postgresql://me:pa?ss=word@[::1]:5/db")) == "postgresql://[::1]:5/db"
    for address in ("postgresql:///db?password=one&half", "dbname=db password=one half"):
        with pytest.raises(InputError) as caught:
            database_at(address)
        assert "half" not in str(caught.value)


def test_an_outage_is_told_from_a_mistake(postgres):
    with pytest.raises(StorageError, match=r"Cannot connect to .*refused"):
        ask(replace(postgres, port=free_port()).url, "SELECT 1")
    with pytest.raises(StorageError, match="Cannot query"):
        ask(postgres.url, "SELECT pg_terminate_backend(pg_backend_pid())")
    with pytest.raises(InputError, match="password authentication failed"):
        ask(replace(postgres, password="wrong").url, "SELECT 1")
    with pytest.raises(InputError, match=r'relation "absent" does not exist$'):
        ask(postgres.url, "SELECT * FROM absent")
    with pytest.raises(InputError, match="read-only"):
        ask(postgres.url, "CREATE TABLE t (a int)")


def test_duckdb_is_not_made_or_changed_by_reading(tmp_path):
    path = tmp_path / "shop.duckdb"
    with pytest.raises(InputError, match="no DuckDB database"):
        ask(path, "SELECT 1")
    ask(path, "CREATE TABLE t AS SELECT 1 AS a", read_only=False)
    with pytest.raises(InputError, match="read-only"):
        ask(path, "DELETE FROM t")
    assert ask(f"duckdb://{path}", "FROM t") == [{"a": 1}]
