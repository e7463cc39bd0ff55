import json
import shutil
import struct
import uuid
import zlib
from datetime import date
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import puffin
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType
from pyroaring import BitMap64

from streamcluster import InputError, KMeans, run_job
from streamcluster.sources.opening import open_source
from tests.customers import customers
from tests.warehouses.reading import read, rows_of

TABLE = pa.table(
    {
        "id": pa.array(range(6), pa.int32()),
        "spend": np.arange(6.0),
        "day": [date(2027, 1, 1 + n % 2) for n in range(6)],
        "home": [{"floor": n} for n in range(6)],
    }
)


@pytest.fixture
def create(tmp_path):
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=tmp_path.as_uri())
    catalog.create_namespace("shop")
    yield lambda schema: catalog.create_table("shop.t", schema)
    catalog.close()


def test_evolved_columns_partitions_and_snapshots(create, tmp_path):
    table, folder = create(TABLE.schema), tmp_path / "shop/t"
    table.append(TABLE)
    first, file = table.current_snapshot().snapshot_id, table.metadata_location
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(TABLE)
    table.delete("id = 3")
    with table.update_schema() as schema:
        schema.rename_column("spend", "amount").rename_column("home.floor", "level")
        schema.update_column("id", LongType())
    with table.update_schema() as schema:
        schema.add_column("spend", DoubleType())  # not the column that had this name
    expected = table.scan().to_arrow().to_pylist()
    assert len(expected) == 10
    for given in (table, folder, table.metadata_location):
        assert read(given).to_pylist() == expected
    assert read(folder, table_version=first).to_pylist() == TABLE.to_pylist()
    assert read(file).to_pylist() == TABLE.to_pylist()
    with pytest.raises(InputError, match="no snapshot, tag or branch 7"):
        read(folder, table_version=7)

    moved = shutil.move(folder, tmp_path / "moved")
    assert read(moved).to_pylist() == expected
    latest = max((moved / "metadata").glob("*.json"))
    shutil.copy(latest, latest.with_name(f"{latest.name[:5]}-rival.metadata.json"))
    with pytest.raises(InputError, match="which Iceberg metadata file is current"):
        read(moved)


def test_added_files_and_uuids(create, tmp_path):
    keys = [uuid.UUID(int=n << 8) for n in range(6)]
    rows = TABLE.append_column("key", pa.array([key.bytes for key in keys], pa.uuid()))
    table = create(rows.schema)
    pq.write_table(rows, tmp_path / "plain.parquet")
    table.add_files([str(tmp_path / "plain.parquet")])
    with table.update_schema() as schema:
        schema.rename_column("spend", "amount")
    assert read(table)["amount"] == TABLE["spend"]
    assert read(table)["key"].to_pylist() == list(map(str, keys))


class DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES


def add_deletes(table, file, content="POSITION_DELETES", format="PARQUET"):
    snapshot, io = table.current_snapshot(), table.io
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent[content],
        file_path=str(file),
        file_format=manifest.FileFormat[format],
        partition=Record(),
        record_count=2,
        file_size_in_bytes=file.stat().st_size,
    )
    number, output = snapshot.snapshot_id, io.new_output(f"{file}.avro")
    with DeleteManifest(table.spec(), table.schema(), output, number, "null") as writer:
        writer.add(manifest.ManifestEntry.from_args(status=1, data_file=deletes))
    manifests = [*snapshot.manifests(io), writer.to_manifest_file()]
    io.delete(snapshot.manifest_list)
    output, order = io.new_output(snapshot.manifest_list), snapshot.sequence_number
    with manifest.write_manifest_list(2, output, number, None, order, "null") as listing:
        listing.add_manifests(manifests)


def test_deletion_vectors_are_read_once_for_all_files(create, tmp_path, monkeypatch):
    table, file = create(TABLE.schema), tmp_path / "deletes.puffin"
    for _ in range(3):
        table.append(TABLE)
    content, blobs = b"PFA1", []
    for task, gone in zip(table.scan().plan_files(), ([1, 4], range(6)), strict=False):
        bitmap = b"\xd1\xd3\x39\x64" + BitMap64(gone).serialize()
        blob = struct.pack(f">I{len(bitmap)}sI", len(bitmap), bitmap, zlib.crc32(bitmap))
        place = {"offset": len(content), "length": len(blob)}
        about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1}
        properties = {"referenced-data-file": task.file.file_path}
        blobs.append(place | about | {"sequence-number": -1, "properties": properties})
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    file.write_bytes(content + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    add_deletes(table, file, format="PUFFIN")
    monkeypatch.setattr(puffin, "PuffinFile", parsed := Mock(wraps=puffin.PuffinFile))
    assert read(table)["id"].to_pylist() == [0, 2, 3, 5, *range(6)]
    assert parsed.call_count == 1


@pytest.mark.parametrize("content", ["POSITION_DELETES", "EQUALITY_DELETES"])
def test_delete_files_as_spark_writes_them(create, tmp_path, content):
    table, file = create(TABLE.schema), tmp_path / "deletes.parquet"
    table.append(TABLE)
    (task,) = table.scan().plan_files()
    pq.write_table(pa.table({"file_path": [task.file.file_path] * 2, "pos": [1, 4]}), file)
    add_deletes(table, file, content)
    if content == "POSITION_DELETES":
        assert read(table)["id"].to_pylist() == [0, 2, 3, 5]
    else:
        with pytest.raises(InputError, match="has equality deletes"):
            read(table)


def test_jobs_and_workers(create, tmp_path, on_cluster):
    rows = pa.table(customers(600)[0])
    table, folder = create(rows.schema), tmp_path / "shop/t"
    table.append(rows)
    job = {"input": folder, "output": tmp_path / "out", "n_clusters": 4, "id": "customer_id"}
    assert run_job(job)["read"]["version"] == table.current_snapshot().snapshot_id
    assert run_job(job | {"input": table})["skipped"]
    model = KMeans(4, random_state=0, table={"id": "customer_id"})
    expected = model.fit(rows).labels_
    with on_cluster():
        assert np.array_equal(np.asarray(model.fit(table).labels_), expected)

    source = open_source(folder)
    table.delete("customer_id < 10100")
    assert len(rows_of(source)) == 600
    assert run_job(job)["read"]["rows"] == 500
    source.found.files[0].remove()
    with pytest.raises(InputError, match="no longer has"):
        rows_of(source)
