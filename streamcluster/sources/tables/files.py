"""What tables in files share."""

from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.sources.files import InFiles, TableFiles
from streamcluster.sources.listing import without_query
from streamcluster.sources.tables.base import Table
from streamcluster.storage.location import Location


class FileTable(InFiles, Table):
    file_sizes: list[int]

    def locate(self, row: int) -> str:
        starts = np.cumsum([0, *self.file_sizes])
        file = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{self.found.files[file]}, data row {row - starts[file] + 1}"


def partition_values(found: TableFiles, file: Location) -> dict[str, str | None]:
    """From Hive's `name=value` folders below the input, as text, which keeps leading zeros."""
    given = found.root.split("/")
    folders = without_query(file).split("/")[:-1]
    below = [part for i, part in enumerate(folders) if given[i : i + 1] != [part]]
    pairs = (map(unquote, part.split("=", 1)) for part in below if "=" in part)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def with_partitions(records: pa.Table, values: dict[str, str | None]) -> pa.Table:
    count = len(records)
    columns = {name: pa.repeat(pa.scalar(own, pa.string()), count) for name, own in values.items()}
    return pa.table(columns | dict(zip(records.column_names, records.columns, strict=True)))


def check_same_columns(
    names: list[str], file: Location, expected: list[str], first: Location
) -> None:
    if unshared := set(names) ^ set(expected):
        name = min(unshared)
        has, lacks = (file, first) if name in names else (first, file)
        raise InputError(f"{lacks} has no column {name!r}, which {has} has.")
