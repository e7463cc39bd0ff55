import gc

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from streamcluster import InputError, KMeans, choose_k, run_job
from streamcluster.sources.opening import open_source
from tests.customers import customers
from tests.warehouses.reading import read

ROWS = pa.table(customers(600)[0])
TABLE = {"id": "customer_id"}


class OnlyAStream:
    def __init__(self):
        self.reader = ROWS.to_reader(50)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__()


def test_streams_give_the_tables_result(tmp_path, on_cluster):
    model = KMeans(4, random_state=0, table=TABLE)
    expected = model.fit(ROWS).labels_
    with duckdb.connect() as connection:
        for X in (ROWS.to_reader(7), OnlyAStream(), connection.from_arrow(ROWS), ds.dataset(ROWS)):
            assert np.array_equal(np.asarray(model.fit_predict(X)), expected)
    assert np.array_equal(np.asarray(model.predict(OnlyAStream())), expected)
    assert model.fit_transform(OnlyAStream()).shape == (600, 4)
    with on_cluster():
        assert np.array_equal(np.asarray(model.fit(OnlyAStream()).labels_), expected)
    assert len(choose_k(OnlyAStream(), [2, 3], table=TABLE).table) == 2
    job = {"input": OnlyAStream(), "output": tmp_path, "n_clusters": 4, **TABLE}
    assert run_job(job)["read"] == {"format": "arrow", "rows": 600}


def test_a_dataset_keeps_its_filter_and_partitions(tmp_path):
    hive = {"format": "parquet", "partitioning": ["channel"]}
    ds.write_dataset(ROWS, tmp_path, **hive)
    chosen = ds.dataset(tmp_path, **hive).filter(ds.field("age") > 40)
    assert 0 < chosen.count_rows() < 600
    assert read(chosen).to_pylist() == chosen.to_table().to_pylist()
    assert read(chosen.scanner(columns=["age"])).column_names == ["age"]


def test_a_stream_that_breaks_is_not_taken_for_a_short_one():
    def batches():
        yield from ROWS.to_batches()
        raise RuntimeError("the source broke")

    with pytest.raises(InputError, match="the source broke"):
        read(pa.RecordBatchReader.from_batches(ROWS.schema, batches()))


def test_the_spool_goes_with_its_source():
    source = open_source(OnlyAStream())
    (file,) = source.locations()
    assert file.exists()
    del source
    gc.collect()
    assert not file.exists()
