import json
import struct
import warnings
import zlib
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from streamcluster import InputError, KMeans, run_job
from streamcluster.sources.opening import open_source
from tests.customers import assignments, customers
from tests.warehouses.reading import read, rows_of

TABLE = pa.table(
    {
        "id": [1, 2, 3, 4],
        "a b": [1.0, 2, 3, 4],
        "shop": ["x/y %", None, "007", "007"],
        "day": [date(2027, 1, 1)] * 4,
        "home": [{"floor": n} for n in range(4)],
    }
)


def commit(path, *actions):
    """What Spark writes, and deltalake cannot."""
    file = path / f"_delta_log/{DeltaTable(path).version() + 1:020}.json"
    file.write_text("\n".join(map(json.dumps, actions)))


def in_log_order(path):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return DeltaTable(path).to_pyarrow_table()


def first_actions(path, kind):
    lines = (path / f"_delta_log/{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def test_live_rows_partitions_and_added_columns(tmp_path):
    path = tmp_path / "my table"
    write_deltalake(path, TABLE, partition_by=["shop", "day"])
    old = DeltaTable(path)
    DeltaTable(path).delete("id = 4")
    later = TABLE[:1].set_column(0, "id", [[5]]).append_column("tier", [["gold"]])
    write_deltalake(path, later, mode="append", schema_mode="merge")
    found = read(path)
    assert found.to_pylist() == in_log_order(path).to_pylist()
    assert found.sort_by("id")["tier"].to_pylist() == [None, None, None, "gold"]
    for earlier in (
        read(old),
        read(path, table_version=0),
        read(DeltaTable(path), table_version=0),
    ):
        assert earlier.sort_by("id").to_pylist() == TABLE.to_pylist()
    with pytest.raises(InputError, match="version 9"):
        read(path, table_version=9)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_that_swap_names(tmp_path, mode):
    mapped = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path, TABLE, partition_by=["shop"], configuration=mapped)
    (metadata,) = first_actions(tmp_path, "metaData")
    schema = metadata["schemaString"].replace('"name":"id"', '"name":"was"')
    schema = schema.replace('"a b"', '"id"').replace('"floor"', '"level"')
    commit(tmp_path, {"metaData": metadata | {"schemaString": schema}})
    found = read(tmp_path).sort_by("was")
    assert found["id"] == TABLE["a b"]
    assert found["shop"] == TABLE["shop"]
    assert found["home"].to_pylist() == [{"level": n} for n in range(4)]


def test_deletion_vectors(tmp_path):
    table = pa.table({"id": np.arange(100), "shop": ["a %"] * 100})
    vectors = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, table, partition_by=["shop"], configuration=vectors)
    (add,) = first_actions(tmp_path, "add")
    (file,) = tmp_path.glob("shop*/*.parquet")
    pq.write_table(table.select(["id"]), file, row_group_size=10)
    gone = [0, *range(20, 30), 47]  # with a whole row group
    bitmap = struct.pack("<I", 1681511377) + BitMap64(gone).serialize()
    stored = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    (tmp_path / "vector.bin").write_bytes(stored)
    vector = {"storageType": "p", "pathOrInlineDv": (tmp_path / "vector.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(gone)}
    removal = {"path": add["path"], "dataChange": True}
    commit(tmp_path, {"remove": removal}, {"add": add | {"deletionVector": vector}})
    source = open_source(tmp_path)
    assert rows_of(source)["id"].to_pylist() == sorted(set(range(100)) - set(gone))
    source.wanted = ["shop"]
    assert rows_of(source)["shop"].to_pylist() == ["a %"] * 88


def test_a_commit_does_not_disturb_a_reader_and_a_vacuum_is_named(tmp_path):
    write_deltalake(tmp_path, TABLE)
    source = open_source(tmp_path)
    write_deltalake(tmp_path, TABLE[:1], mode="overwrite")
    source.verify()
    assert len(rows_of(source)) == 4
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    for again in (lambda: rows_of(source), lambda: read(tmp_path, table_version=0)):
        with pytest.raises(InputError, match=r"version 0\. It may have been vacuumed"):
            again()


def test_a_job_names_its_version_and_skips_until_the_next(tmp_path, cli, on_cluster):
    frame, path, out = customers(600)[0], tmp_path / "t", tmp_path / "out"
    write_deltalake(path, frame, partition_by=["channel"])
    job = {"input": str(path), "output": out, "n_clusters": 4, "id": "customer_id"}
    assert run_job(job)["read"] == {"format": "delta", "files": 3, "version": 0, "rows": 600}
    assert run_job(job)["skipped"]
    DeltaTable(path).delete("customer_id < 10100")
    assert run_job(job)["read"]["rows"] == 500
    assert run_job(job | {"table_version": 0})["read"]["rows"] == 600
    cli("predict", out, path, "-o", tmp_path / "scored")  # the model does not pin the version
    assert len(assignments(tmp_path / "scored")) == 500

    model = KMeans(4, random_state=0, table={"id": "customer_id"})
    expected = model.fit(in_log_order(path)).labels_
    with on_cluster():
        assert np.array_equal(np.asarray(model.fit(path).labels_), expected)
    with pytest.raises(InputError, match="table_version does not apply"):
        run_job(job | {"input": frame, "table_version": 0})
