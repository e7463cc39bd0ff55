"""The result of a SQL query as a table. It runs once, in one read-only snapshot."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from streamcluster.errors import InputError, redact
from streamcluster.sources.tables.base import check_names, find_id
from streamcluster.sources.tables.streams import Limit, SpooledTable
from streamcluster.storage.databases import Database, identifier
from streamcluster.table_options import TableOptions

# By PostgreSQL's name for a type. The driver gives money in cents, and char(n) with its padding.
_CASTS = {
    "numeric": "float8",
    "_numeric": "float8[]",
    "money": "numeric::float8",
    "_money": "numeric[]::float8[]",
    "bpchar": "text",
    "uuid": "text",
    "vector": "real[]",
    "halfvec": "real[]",
}
_BIGINT_DIGITS = 18


def query_table(database: Database, options: TableOptions, limit: Limit) -> SpooledTable:
    if not options.query or not options.query.strip():
        raise InputError(
            f'{database} is a database, so it needs a query: --query "SELECT * FROM customers".'
        )
    name = f"The query on {database}"
    query = re.sub(r";(?:[\s;]|--[^\n']*+)*\Z", "", options.query)
    rows = f"(\n{query}\n) AS input"  # which also refuses all but a single query
    read = {"format": database.dialect, "database": database.name}
    read["query"] = redact(" ".join(query.split()))
    with database.connect("query", read_only=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {rows} LIMIT 0")
        schema = cursor.fetch_arrow_table().schema
        if database.dialect == "duckdb":  # whose subqueries rename the second of two columns
            cursor.execute(f"DESCRIBE {query}")
            check_names(cursor.fetch_arrow_table()[0].to_pylist(), name)
        check_names(schema.names, name)
        id_column = find_id(options, schema.names, name)
        columns = (
            f"{_plain(own, own.name == id_column)} AS {identifier(own.name)}" for own in schema
        )
        cursor.execute(f"SELECT {', '.join(columns)} FROM {rows}")
        reader = cursor.fetch_record_batch()
        return SpooledTable(name, read, _in_utc(reader.schema), _batches(database, reader), limit)


def _batches(database: Database, reader: Any) -> Iterator[pa.RecordBatch]:
    with database.errors("query", OSError, pa.ArrowException):
        yield from reader


def _in_utc(schema: pa.Schema) -> pa.Schema:
    """DuckDB labels moments with this machine's time zone."""
    return pa.schema(
        own.with_type(pa.timestamp(own.type.unit, "UTC")) if getattr(own.type, "tz", None) else own
        for own in schema
    )


def _plain(field: pa.Field, is_id: bool) -> str:
    """SQL for a column in a type that reaches Arrow with its meaning."""
    column, kind, notes = identifier(field.name), field.type, field.metadata or {}
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    own = notes.get(b"POSTGRESQL:type", b"").decode()
    if own == "numeric":
        # The modifier of numeric(digits, decimals) packs both, after a header of 4.
        digits, decimals = divmod(int(notes.get(b"POSTGRESQL:typmod", -1)) - 4, 1 << 16)
        if 0 < digits <= _BIGINT_DIGITS and not decimals:
            return f"NULLIF({column}, 'NaN')::bigint"
        if is_id:  # which must keep every digit
            return f"{column}::text"
    if own in _CASTS:
        return f"{column}::{_CASTS[own]}"
    if own and isinstance(kind, pa.BaseExtensionType):  # else it is PostgreSQL's own bytes
        return f"{column}::text"
    if own and pa.types.is_list(kind) and isinstance(kind.value_type, pa.BaseExtensionType):
        return f"{column}::text[]"
    return column
