import subprocess
import sys

import fsspec
import pyarrow as pa
import pytest
import s3fs
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from streamcluster import InputError
from streamcluster.sources.opening import open_source
from tests.warehouses.reading import read, rows_of

TABLE = pa.table({"id": [1, 2, 3], "shop": ["a b", "a b", "c"]})


@pytest.fixture(scope="module")
def endpoint():
    command = [sys.executable, "-m", "tests.faults.s3_server", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.terminate()


@pytest.fixture
def lake(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setitem(
        fsspec.config.conf, "s3", {"key": "k", "secret": "s", "endpoint_url": endpoint}
    )
    fs = s3fs.S3FileSystem(use_listings_cache=False)
    fs.call_s3("create_bucket", Bucket="lake")
    return fs


def test_delta_by_url_and_with_its_own_credentials(lake, endpoint, tmp_path):
    write_deltalake(tmp_path, TABLE, partition_by=["shop"])
    lake.put(str(tmp_path), "lake/delta", recursive=True)
    options = {"access_key_id": "k", "secret_access_key": "s", "allow_http": "true"}
    table = DeltaTable("s3://lake/delta", storage_options=options | {"endpoint_url": endpoint})
    sources = [open_source("s3://lake/delta"), open_source(table)]
    for source in sources:
        assert rows_of(source).sort_by("id").to_pylist() == TABLE.to_pylist()
    lake.rm("lake/delta/shop=c", recursive=True)
    for source in sources:
        with pytest.raises(InputError, match="vacuumed"):
            rows_of(source)


def test_iceberg_by_url_and_with_its_catalogs_credentials(lake, endpoint):
    s3 = {"endpoint": endpoint, "access-key-id": "k", "secret-access-key": "s"}
    s3 |= {"region": "us-east-1"}
    properties = {f"s3.{key}": value for key, value in s3.items()}
    properties["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
    with SqlCatalog("test", uri="sqlite://", warehouse="s3://lake", **properties) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.t", TABLE.schema)
        table.append(TABLE)
    for given in (table, "s3://lake/shop/t"):
        assert read(given).to_pylist() == TABLE.to_pylist()
