"""Tell databases, versioned tables, Arrow streams and workbooks from other input, and open them.

Nothing heavy is imported until one is found.
"""

from collections.abc import Callable
from typing import Any

from fsspec.core import has_magic

from streamcluster.errors import require
from streamcluster.sources.base import Source, is_instance
from streamcluster.sources.files import one_file
from streamcluster.sources.listing import ending_of, is_web, table_format, without_query
from streamcluster.storage.databases import database_at
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions

_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_ARRAYS_AND_FILES = ("zarr", "npy", "npz", "nc", "h5", "tif", "tiff", "csv", "gz")


def open_warehouse(X: Any, table: Any, limit: Callable[[], int] | None) -> Source | None:
    """X is a `Location` if it is a path of files. None for all other input."""
    if database := database_at(X):
        from streamcluster.sources.tables.queries import query_table

        return query_table(database, TableOptions.parse(table, "table"), limit)
    if snapshot := _snapshot(X, table):
        from streamcluster.sources.tables.snapshots import SnapshotTable

        return SnapshotTable(snapshot)
    if _is_workbook(X):
        require("excel", X, "python_calamine")
        from streamcluster.sources.tables.workbooks import SheetTable

        return SheetTable(X, TableOptions.parse(table, "table"), limit)
    if _is_stream(X):
        from streamcluster.sources.tables.streams import stream_table

        return stream_table(X, limit)
    return None


def repeatable(X: Any, table: Any, limit: Callable[[], int] | None) -> Any:
    """X, or its rows if a second reading would find none or run a query again."""
    return open_warehouse(X, table, limit) if _is_stream(X) or database_at(X) else X


def warehouse_stamp(X: Any, table: Any) -> str | None:
    """Of a versioned table or a workbook, without reading its rows."""
    if snapshot := _snapshot(X, table):
        return snapshot.stamp()
    return one_file(X, "excel").stamp if _is_workbook(X) else None


def _is_workbook(X: Any) -> bool:
    return isinstance(X, Location) and ending_of(X) in _WORKBOOKS


def _is_stream(X: Any) -> bool:
    """Frames and series offer a stream too, but have a length, as they are in memory."""
    lazy = [("pyarrow.dataset", "Dataset"), ("pyarrow.dataset", "Scanner")]
    if any(is_instance(X, *kind) for kind in [*lazy, ("duckdb", "DuckDBPyRelation")]):
        return True
    return not hasattr(type(X), "__len__") and hasattr(X, "__arrow_c_stream__")


def _snapshot(X: Any, table: Any) -> Any:
    kind = _format_of(X)
    if kind not in ("Delta Lake", "Iceberg"):
        return None
    version = TableOptions.parse(table, "table").table_version
    if kind == "Iceberg":
        require("iceberg", X if isinstance(X, Location) else "an Iceberg table", "pyiceberg")
        from streamcluster.sources.tables.iceberg import iceberg_snapshot

        return iceberg_snapshot(X, version)
    require("delta", X if isinstance(X, Location) else "a Delta table", "deltalake")
    from streamcluster.sources.tables.delta import delta_snapshot

    return delta_snapshot(X, version)


def _format_of(X: Any) -> str | None:
    if is_instance(X, "deltalake", "DeltaTable"):
        return "Delta Lake"
    if is_instance(X, "pyiceberg.table", "Table"):
        return "Iceberg"
    if not isinstance(X, Location):
        return None
    if X.name.endswith((".metadata.json", ".metadata.json.gz")):
        return "Iceberg"
    # On a server each question is a request, and the name often answers it.
    unlikely = is_web(X) or has_magic(without_query(X)) or ending_of(X) in _ARRAYS_AND_FILES
    return None if unlikely and not X.is_local else table_format(X)
