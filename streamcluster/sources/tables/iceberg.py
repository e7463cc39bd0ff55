"""A snapshot of an Iceberg table, as `pyiceberg` plans its scan."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.arrow import ArrowFSWrapper
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.transforms import IdentityTransform

from streamcluster.errors import InputError, reading, redact
from streamcluster.sources.tables.snapshots import DataFile, Snapshot, field_id
from streamcluster.storage.location import Location

_METADATA = re.compile(r"v?(\d+).*\.metadata\.json(\.gz)?")
Locate = Callable[[str], Location]


def iceberg_snapshot(given: Any, version: str | None) -> Snapshot:
    """Of a `Location`, which is the folder or a metadata file, or of a pyiceberg table."""
    stored = isinstance(given, Location)
    name = str(given) if stored else redact(given.location())
    failures = partial(_reading, name, not given.is_local if stored else name[:5] != "file:")
    with failures():
        table, locate = _table_at(given) if stored else (given, partial(_through, given.io))
        scan = table.scan(snapshot_id=_snapshot_id(table, version, name))
        snapshot, columns, tasks = scan.snapshot(), scan.projection(), list(scan.plan_files())
        if snapshot is None:
            raise InputError(f"{name} is empty: it has no snapshot.")
        for file in (task.file for task in tasks if task.file.file_format != FileFormat.PARQUET):
            raise InputError(f"{name} has {file.file_format.name} files; only Parquet is read.")
        specs = table.specs()
        files = [
            DataFile(locate(task.file.file_path), _implied(task.file, specs, columns))
            for task in tasks
        ]
    match = partial(_stored_name, name, dict(_former_names(table.name_mapping() or ())))
    identity = str(table.metadata.table_uuid), columns.schema_id
    deleted = partial(_deleted, tasks, locate, failures)
    schema = schema_to_pyarrow(columns)
    return Snapshot(name, "iceberg", snapshot.snapshot_id, identity, schema, files, match, deleted)


def _reading(name: str, remote: bool) -> AbstractContextManager[None]:
    def failure(error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return f"{name} no longer has a file of this snapshot, which may have expired: {error}"
        if "equality deletes" in str(error):
            return f"{name} has equality deletes, which pyiceberg cannot apply. Compact the table."
        return f"Cannot read the Iceberg table {name}: {' '.join(str(error).split())[:300]}"

    return reading(name, remote, failure)


class _OurFiles(FileIO):
    """Reads metadata with the credentials, and the errors, of all other input."""

    def __init__(self, locate: Locate) -> None:
        super().__init__()
        self._locate = locate

    def new_input(self, location: str) -> FsspecInputFile:
        where = self._locate(location)
        return FsspecInputFile(where.path, where.fs)

    def new_output(self, location: str) -> Any:
        raise PermissionError("The table is only read.")

    def delete(self, location: Any) -> None:
        raise PermissionError("The table is only read.")


def _table_at(where: Location) -> tuple[StaticTable, Locate]:
    file = where if ".metadata.json" in where.name else _latest(where / "metadata")
    metadata = FromInputFile.table_metadata(FsspecInputFile(file.path, file.fs))
    home, (folder, _, below) = metadata.location.rstrip("/"), file.path.rpartition("/metadata/")
    # Paths are stored in full, so those of a table that was copied or mounted elsewhere are stale.
    lists = [snapshot.manifest_list for snapshot in metadata.snapshots[-1:]]
    here = Location(file.fs, folder)
    whole = below == file.name and all((here / p.removeprefix(f"{home}/")).exists() for p in lists)

    def locate(uri: str) -> Location:
        inside = whole and uri.startswith(f"{home}/")
        return here / uri[len(home) + 1 :] if inside else Location.of(uri)

    catalog = NoopCatalog("none")
    return StaticTable(("table",), metadata, file.path, _OurFiles(locate), catalog), locate


def _latest(folder: Location) -> Location:
    """Only a catalog knows for sure, so any doubt is refused."""
    names, numbered = folder.names(), defaultdict[int, list[str]](list)
    if "version-hint.text" in names:  # a number there may lag, but a name is the pointer itself
        hint = (folder / "version-hint.text").read().decode().strip()
        for name in {hint, f"{hint}.metadata.json"}.intersection(names):
            return folder / name
    for found in filter(None, map(_METADATA.fullmatch, names)):
        numbered[int(found[1])].append(found[0])
    # Two first files are two tables; two last ones are rival commits.
    if not numbered or numbered[max(numbered)][1:] or numbered[min(numbered)][1:]:
        raise InputError(
            f"{folder} does not show which Iceberg metadata file is current. Name the one that "
            "the catalog has, or pass the pyiceberg table."
        )
    return folder / numbered[max(numbered)][0]


def _through(io: FileIO, uri: str) -> Location:
    """A catalog's credentials may be the only ones that open its files."""
    scheme, host, path = PyArrowFileIO.parse_location(uri)
    if scheme != "file" and isinstance(io, PyArrowFileIO):
        return Location(ArrowFSWrapper(io.fs_by_scheme(scheme, host)), path)
    if scheme != "file" and isinstance(io, FsspecFileIO):
        return Location(io.get_fs(scheme), path)
    return Location.of(uri)


def _snapshot_id(table: Any, version: str | None, name: str) -> int | None:
    if version is None:
        return None
    known = {str(snapshot.snapshot_id): snapshot.snapshot_id for snapshot in table.snapshots()}
    known |= {tag: ref.snapshot_id for tag, ref in table.refs().items()}
    if version not in known:
        raise InputError(
            f"{name} has no snapshot, tag or branch {version}. The latest are: "
            f"{', '.join(list(known)[-8:])}."
        )
    return known[version]


def _implied(file: Any, specs: dict[int, Any], columns: Any) -> dict[str, Any]:
    partition = {
        field.source_id: file.partition[position]
        for position, field in enumerate(specs[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
    }
    values = ((own, partition.get(own.field_id, own.initial_default)) for own in columns.fields)
    return {own.name: value for own, value in values if value is not None}


def _former_names(mapping: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    for field in mapping:
        yield field.field_id, field.names
        yield from _former_names(field.fields)


def _stored_name(
    table: str, names: dict[int | None, list[str]], field: pa.Field, stored: Iterable[pa.Field]
) -> str | None:
    """By field id. Files that were added as they were have none, and go by the name mapping."""
    number = field_id(field)
    for own in stored:
        if field_id(own) is None and not names:
            raise InputError(f"{table} has a file without field ids, and no name mapping.")
        if field_id(own) == number or (field_id(own) is None and own.name in names.get(number, ())):
            return own.name
    return None


def _deleted(
    tasks: list[Any], locate: Locate, failures: Callable[[], AbstractContextManager[None]]
) -> Iterator[tuple[int, np.ndarray]]:
    # pyiceberg gives each data file the deletion vectors of its whole partition.
    vectors_in = cache(lambda uri: _vectors(locate(uri)))
    with failures():
        for number, task in enumerate(tasks):
            found, data_file = [], task.file.file_path
            for file in task.delete_files:
                if file.file_format != FileFormat.PUFFIN:
                    found.append(_positions(locate(file.file_path), data_file))
                elif vector := vectors_in(file.file_path).get(data_file):
                    found.append(vector.to_vector().to_numpy())
            if found:
                yield number, np.concatenate(found)


def _vectors(file: Location) -> dict[str, Any]:
    """A Puffin file's deletion vectors, by their data files."""
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    vectors = deletion_vectors_from_puffin_file(PuffinFile(file.read()))
    return {vector.referenced_data_file: vector for vector in vectors}


def _positions(file: Location, data_file: str) -> np.ndarray:
    """The rows of one data file that a delete file names."""
    with file.fs.open(file.path, "rb") as stream:
        found = pq.read_table(stream, columns=["pos"], filters=[("file_path", "=", data_file)])
    return found["pos"].to_numpy()
