"""A version of a Delta Lake table, as `deltalake` finds it in the log."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from streamcluster.errors import InputError, StorageError, redact
from streamcluster.sources.tables.snapshots import DataFile, Snapshot, field_id
from streamcluster.storage.location import Location

# Those of the protocol's reader features that are dealt with here, or change nothing in a file.
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"}
_FEATURES |= {"typeWidening-preview", "vacuumProtocolCheck", "variantType", "variantType-preview"}
_OUTAGE = r"(?i)error sending request|timed out|status code: (40[138]|429|5\d\d)|permission denied"


def delta_snapshot(given: Any, version: str | None) -> Snapshot:
    """Of a `Location`, by default at its latest version, or of a `DeltaTable`, at its own."""
    if version is not None and not version.isdecimal():
        raise InputError(f"table_version of a Delta table is a whole number; got {version!r}.")
    name = str(given) if isinstance(given, Location) else redact(given.table_uri.rstrip("/"))
    with _reading(name, version):
        table, root = _table_and_root(given, None if version is None else int(version))
        if unknown := set(table.protocol().reader_features or ()) - _FEATURES:
            raise InputError(f"{name} uses the Delta feature {min(unknown)}, which cannot be read.")
        metadata, schema = table.metadata(), pa.schema(table.schema().to_arrow())
        added = pa.table(table.get_add_actions())
    paths = [unquote(path) for path in added["path"].to_pylist()]
    # A shallow clone names the files of another table in full.
    places = [Location.of(path) if re.match(r"\w+:/|/", path) else root / path for path in paths]
    partitioned = metadata.partition_columns and paths
    values = added["partition"].to_pylist() if partitioned else [{}] * len(paths)
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    match = partial(_stored_name, mode)
    files = list(map(DataFile, places, values, strict=True))
    uris = [
        path if ":/" in path else unquote(table.table_uri).rstrip("/") + "/" + path
        for path in paths
    ]
    deleted = (
        partial(_deleted, table, name, uris) if "deletion_vector" in added.schema.names else list
    )
    return Snapshot(name, "delta", table.version(), metadata.id, schema, files, match, deleted)


@contextmanager
def _reading(name: str, version: Any) -> Iterator[None]:
    try:
        yield
    except InputError, StorageError, MemoryError:
        raise
    except Exception as error:  # the library has several kinds, and raises plain ones too
        reason = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())
        what = name if version is None else f"version {version} of {name}"
        kind = StorageError if re.search(_OUTAGE, reason) else InputError
        raise kind(redact(f"Cannot read the Delta log of {what}: {reason}")) from None


def _table_and_root(given: Any, version: int | None) -> tuple[DeltaTable, Location]:
    if isinstance(given, Location):
        uri = given.path if given.is_local else given.fs.unstrip_protocol(given.path)
        return DeltaTable(uri, version, storage_options(given)), given
    from deltalake.fs import DeltaStorageHandler
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import PyFileSystem

    uri, options = given.table_uri, getattr(given, "_storage_options", None)
    table = given if version is None else DeltaTable(uri, version, options)
    if uri.startswith("file:"):
        return table, Location.of(unquote(uri))
    # The object's credentials may be the only ones that open its files.
    return table, Location(
        ArrowFSWrapper(PyFileSystem(DeltaStorageHandler(uri, options=options))), ""
    )


def storage_options(where: Location) -> dict[str, str]:
    """The library has its own S3 client, which must reach the server that ours does."""
    if "s3" not in where.fs.protocol:
        return {}
    fs = where.fs
    endpoint = fs.endpoint_url or fs.client_kwargs.get("endpoint_url")
    endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL", "")
    options = {
        "AWS_ACCESS_KEY_ID": fs.key,
        "AWS_SECRET_ACCESS_KEY": fs.secret,
        "AWS_SESSION_TOKEN": fs.token,
        "AWS_REGION": fs.client_kwargs.get("region_name"),
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": endpoint.startswith("http:") and "true",
        "AWS_SKIP_SIGNATURE": fs.anon and "true",
    }
    return {key: value for key, value in options.items() if value}


def _stored_name(mode: str, field: pa.Field, stored: Iterable[pa.Field]) -> str | None:
    mapping = field.metadata or {}
    if mode == "id":
        number = int(mapping[b"delta.columnMapping.id"])
        return next((own.name for own in stored if field_id(own) == number), None)
    name = mapping[b"delta.columnMapping.physicalName"].decode() if mode == "name" else field.name
    return next((own.name for own in stored if own.name.lower() == name.lower()), None)


def _deleted(table: DeltaTable, name: str, uris: list[str]) -> Iterator[tuple[int, np.ndarray]]:
    numbers = {uri: number for number, uri in enumerate(uris)}
    with _reading(name, table.version()):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                yield numbers[unquote(uri.as_py())], np.flatnonzero(~np.asarray(kept.values))
