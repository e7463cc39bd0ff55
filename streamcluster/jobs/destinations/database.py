"""A table in PostgreSQL or DuckDB. Only its rows are replaced, so views and grants survive."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamcluster.errors import InputError, StorageError
from streamcluster.jobs.destinations.base import DESCRIPTION, MARK, Destination
from streamcluster.storage.databases import Database, database_at, identifier

_LONGEST_NAME = 63  # bytes; PostgreSQL cuts a longer one short without a word
# DuckDB spills to disk only at its limit, by default most of the machine. It needs room for a
# group of wide rows, and keeps a few bytes for each row that a transaction deletes.
_DUCKDB_BYTES, _DUCKDB_ROW_BYTES = 1 << 30, 16
_NEW_ROWS = "streamcluster_new_rows"  # a temporary table
_COMMENT = {
    "postgresql": "SELECT obj_description(oid, 'pg_class') FROM pg_class "
    "WHERE oid = to_regclass($1)",
    "duckdb": "SELECT table_comment FROM information_schema.tables "
    "WHERE table_catalog = current_database() AND lower($1) = lower("
    """'"' || replace(table_schema, '"', '""') || '"."' || """
    """replace(table_name, '"', '""') || '"')""",
}
_COLUMNS = {
    "postgresql": "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
    "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
    "duckdb": "SELECT name, type FROM pragma_table_info($1)",
}


@dataclass(frozen=True)
class DatabaseTable(Destination):
    database: Database
    table: str  # NAME or SCHEMA.NAME

    def __post_init__(self) -> None:
        parts = self.table.split(".")
        if len(parts) > 2 or not all(0 < len(part.encode()) <= _LONGEST_NAME for part in parts):
            raise InputError(
                f"write_table must be NAME or SCHEMA.NAME, each of 1 to {_LONGEST_NAME} bytes; "
                f"got {self.table!r}."
            )

    def __str__(self) -> str:
        return f"{self.table} in {self.database}"

    def settings(self) -> dict[str, str]:
        return {"write_to": self.database.without_password(), "write_table": self.table}

    def is_read_by(self, source: Any, query: str | None) -> bool:
        name = re.escape(self.table.split(".")[-1])
        reads = rf'\b(from|join|table)\s+("?\w+"?\.)*"?{name}"?(?![\w.])'
        other = database_at(source)
        same = other is not None and other.name == self.database.name
        return same and re.search(reads, query or "", re.I) is not None

    def check(self) -> None:
        with self._session() as session:  # a trial of our rights, which is rolled back
            if session.is_ours():
                session.run(f"DELETE FROM {session.table} WHERE false")
            else:
                session.run(f"CREATE TABLE {session.table} (segment integer)")

    def run(self) -> str | None:
        with self._session() as session:
            found = session.is_ours() and session.ask(f"SELECT run FROM {session.table} LIMIT 1")
            return found[0][0] if found else None

    def holds(self, run: str, n_rows: int) -> bool:
        with self._session() as session:
            counts = f"SELECT run, count(*) FROM {session.table} GROUP BY run"
            return session.is_ours() and session.ask(counts) == [(run, n_rows)]

    def replace(self, run: str, rows: pa.RecordBatchReader, n_rows: int) -> None:
        with self._session() as session:
            if self.database.dialect == "duckdb":
                session.run(f"SET memory_limit = '{_DUCKDB_BYTES + _DUCKDB_ROW_BYTES * n_rows}B'")
            with session.connection.cursor() as cursor:
                cursor.adbc_ingest(_NEW_ROWS, rows, temporary=True)
            # DuckDB takes a stream that fails for one that has ended.
            if session.ask(f"SELECT count(*) FROM {_NEW_ROWS}") != [(n_rows,)]:
                raise StorageError(f"Cannot write {self}: some rows did not arrive.")
            table = session.table
            if self.database.dialect == "postgresql":
                # Or of two writers the second would miss, and so keep, the rows of the first.
                session.ask("SELECT pg_advisory_xact_lock(hashtext($1))::text", table)
            if session.is_ours():
                session.make_room()
                # TRUNCATE would show an empty table to a reader whose snapshot is older.
                session.run(f"DELETE FROM {table}")
                columns = ", ".join(map(identifier, rows.schema.names))
                session.run(f"INSERT INTO {table} ({columns}) SELECT * FROM {_NEW_ROWS}")
            else:
                session.run(f"CREATE TABLE {table} AS SELECT * FROM {_NEW_ROWS}")
                session.run(f"COMMENT ON TABLE {table} IS '{DESCRIPTION}'")
            session.connection.commit()

    @contextmanager
    def _session(self) -> Iterator[_Session]:
        with self.database.connect(f"write {self.table} in") as connection:
            yield _Session(self, connection)


class _Session:
    """One transaction about one table."""

    def __init__(self, destination: DatabaseTable, connection: Any) -> None:
        self.connection, self._destination = connection, destination
        self._dialect, parts = destination.database.dialect, destination.table.split(".")
        if len(parts) == 1:
            parts.insert(0, self.ask("SELECT current_schema()::text")[0][0] or "public")
        self.table = identifier(*parts)

    def ask(self, query: str, *values: str) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(query, values or None)
            columns = cursor.fetch_arrow_table().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def run(self, statement: str) -> None:
        with self.connection.cursor() as own:
            own.adbc_statement.set_sql_query(statement)
            own.adbc_statement.execute_update()

    def is_ours(self) -> bool:
        """False if there is no such table. Somebody else's is refused."""
        found = self.ask(_COMMENT[self._dialect], self.table)
        if found and not (found[0][0] or "").startswith(MARK):
            raise self._destination.not_ours()
        return bool(found)

    def make_room(self) -> None:
        """For the new rows' columns. One that they lack stays, as a view may name it."""
        present = dict(self.ask(_COLUMNS[self._dialect], self.table))
        for name, kind in self.ask(_COLUMNS[self._dialect], _NEW_ROWS):
            if name not in present:
                self.run(f"ALTER TABLE {self.table} ADD COLUMN {identifier(name)} {kind}")
            elif present[name] != kind:
                self.run(
                    f"ALTER TABLE {self.table} ALTER {identifier(name)} TYPE {kind} USING NULL"
                )
