"""Every file of a table is read, or the input is refused."""

import json
import os
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

from streamcluster import InputError, KMeans, KMedoids, run_job
from streamcluster.sources.files import table_files
from streamcluster.sources.opening import open_source, stamp_of
from streamcluster.sources.tables.parquet import ParquetTable
from streamcluster.storage.location import Location
from tests.sources.test_text_lines import cells

FRAME = pd.DataFrame({"x": np.arange(20) % 2 * 10.0, "y": np.arange(20) % 3 / 4})
PARQUET, CSV = FRAME.to_parquet(), FRAME.to_csv(index=False).encode()


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    yield f"{tmp_path}" if request.param == "local" else f"memory://{tmp_path}"
    fsspec.filesystem("memory").store.clear()


def write(root, files):
    for name, content in files.items():
        with fsspec.open(f"{root}/{name}", "wb") as stream:
            stream.write(content)


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_tables_with_a_log_are_refused(root, log, kind):
    parts = ["t/data/day=1/a.parquet", "t/data/day=1/b.parquet"]
    write(root, {f"t/{log}": b"{}", "other/a.parquet": PARQUET, **dict.fromkeys(parts, PARQUET)})
    for path in ("", "t", "t/data/day=1", "t/**/*.parquet", "t*/data/*"):
        with pytest.raises(InputError, match=kind):
            open_source(f"{root}/{path}")
    with pytest.raises(InputError, match=kind):
        table_files([Location.of(f"{root}/{part}") for part in parts])
    assert open_source(f"{root}/o*/*.parquet").n_rows == 20


@pytest.mark.parametrize(
    "files",
    [
        {"a.parquet": PARQUET, "000000_0": PARQUET, "b.parquet": b"", "d_$folder$": b""},
        {"d=1": b"", "d=2/000000_0": PARQUET, "d=3/000000_0": PARQUET, "README.md": b"#"},
        {"0.csv": b"", "1.csv": CSV, "2.txt": CSV, "3.csv": b"\n", "README.txt": b"About"},
    ],
)
def test_all_parts_are_read(root, files):
    write(root, files)
    source = open_source(root)
    assert cells(source)["x"].cast("f8").to_pylist() == FRAME.x.tolist() * 2
    assert source.provenance()["ignored_files"] == 2


@pytest.mark.parametrize(
    ("table", "other"),
    [("a.csv", "part-0"), ("a.csv", "b.xlsx"), ("a.parquet", "b.txt"), ("a.parquet", "b.json")],
)
def test_other_data_beside_a_table_is_refused(root, table, other):
    write(root, {table: CSV if table == "a.csv" else PARQUET, other: CSV})
    with pytest.raises(InputError, match=rf"{other}.*pattern"):
        open_source(root)
    assert open_source(f"{root}/a.*").n_rows == 20


def test_links_are_followed(tmp_path):
    write(tmp_path, {"lake/day=1/a.csv": CSV, "far/a.csv": CSV, "b.csv": CSV})
    (tmp_path / "lake/day=2").symlink_to("../far")
    (tmp_path / "lake/day=1/b.csv").symlink_to(tmp_path / "b.csv")
    for path in ("lake", "lake/*/*.csv", "lake/**/*.csv", "lake/day=*"):
        days = cells(open_source(tmp_path / path))["day"].to_pylist()
        assert days == ["1"] * 40 + ["2"] * 20
    before = [stamp_of(tmp_path / path) for path in ("lake", "lake/day=1/b.csv")]
    write(tmp_path, {"b.csv": CSV + b"1,2\n"})
    assert not {stamp_of(tmp_path / path) for path in ("lake", "lake/day=1/b.csv")} & {*before}


@pytest.mark.parametrize(
    ("target", "message"), [("gone", "does not exist"), (".", "holds it"), ("day=1", "twice")]
)
def test_bad_links(tmp_path, target, message):
    write(tmp_path, {"day=1/a.csv": CSV})
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)


def test_an_unreadable_folder(tmp_path, monkeypatch):
    write(tmp_path, {"open/a.csv": CSV, "shut/a.csv": CSV})

    def listdir(path, real=os.listdir):  # permissions do not bind root
        if path.endswith("shut"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    with pytest.raises(InputError, match=r"Permission denied.*shut"):
        open_source(tmp_path)
    assert open_source(tmp_path / "o*/*.csv").n_rows == 20


def test_a_job_may_write_below_its_input(tmp_path):
    write(tmp_path, {"a.csv": CSV})
    for n_clusters in (2, 3):
        job = {"input": str(tmp_path), "output": str(tmp_path / "out"), "n_clusters": n_clusters}
        assert run_job(job)["n_rows"] == 20


def test_a_list_keeps_its_order(tmp_path):
    write(tmp_path, {"d=1/a.parquet": PARQUET, "d=2/a.parquet": PARQUET, "b.csv": CSV})
    paths = [Location.of(tmp_path / name) for name in ("d=2/a.parquet", "d=1")]
    source = ParquetTable(table_files(paths))
    assert cells(source)["d"].to_pylist() == ["2"] * 20 + ["1"] * 20
    assert source.provenance() == {"format": "parquet", "files": 2, "version": source.stamp()}
    for name, message in (("b.csv", "only"), ("c.parquet", "does not exist"), ("d=2", "twice")):
        with pytest.raises(InputError, match=message):
            table_files([*paths, Location.of(tmp_path / name)])


def test_a_signed_url(tmp_path, web):
    write(tmp_path, {"a.csv": CSV, "bad.csv": CSV + b"1\n"})
    source = open_source(f"http://{web}/a.csv?key=secret/x&sig=secret")
    assert cells(source).shape == FRAME.shape
    assert source.stamp() == stamp_of(f"http://{web}/a.csv?key=other")
    with pytest.raises(InputError, match="1 cells") as refusal:
        open_source(f"http://{web}/bad.csv?key=secret")
    assert "secret" not in json.dumps([source.name, source.provenance(), str(refusal.value)])


def test_folder_markers_and_logs_on_s3():
    command = [sys.executable, "-m", "tests.faults.s3_server", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
            fs = s3fs.S3FileSystem(
                key="k", secret="s", endpoint_url=endpoint, use_listings_cache=False
            )
            fs.mkdir("lake")
            markers = dict.fromkeys(["t/", "t/d=1/", "t/d=1_$folder$"], b"")
            for key, body in (markers | {"t/d=1/0_0": PARQUET, "t/d=2/0_0": PARQUET}).items():
                fs.call_s3("put_object", Bucket="lake", Key=key, Body=body)
            source = open_source(Location(fs, "lake/t"))
            assert cells(source)["d"].to_pylist() == ["1"] * 20 + ["2"] * 20
            fs.pipe_file("lake/t/_delta_log/0.json", b"{}")
            with pytest.raises(InputError, match="Delta"):
                open_source(Location(fs, "lake/t/d=2"))
        finally:
            server.terminate()


def test_bytes_among_other_objects():
    frame = pd.DataFrame({"mixed": [b"\xff", 1, None, "a"]})
    assert cells(open_source(frame))["mixed"].to_pylist() == [r"b'\xff'", "1", None, "a"]


def test_a_page_that_fails_its_checksum(tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.to_parquet(path, compression=None, use_dictionary=False, write_page_checksum=True)
    ten, nine = np.array([0, 10.0, 0, 10]).tobytes(), np.array([0, 9.0, 0, 10]).tobytes()
    path.write_bytes(path.read_bytes().replace(ten, nine, 1))
    with pytest.raises(InputError, match=r"damaged.*checksum"):
        KMeans(2).fit(path)


def test_parquet_as_other_programs_write_it(tmp_path):
    dates = [datetime(9999, 12, 31), datetime(1500, 1, 1)] * 500
    table = pa.table({"until": dates, "region": ["N"] * 1000})
    pq.write_table(
        table,
        tmp_path / "t.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
        use_dictionary=False,
        column_encoding={"region": "DELTA_BYTE_ARRAY"},
    )
    assert cells(open_source(tmp_path / "t.parquet")).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("digits", [20, 60])
def test_wide_decimals_keep_their_digits(tmp_path, digits):
    ids = [10 ** (digits - 1) + i for i in range(20)]
    table = pa.table(FRAME).append_column(
        "id", [pa.array(map(Decimal, ids), pa.decimal256(digits))]
    )
    table = table.append_column("raw", [[bytes([255, i]) for i in range(20)]])
    pq.write_table(table, tmp_path / "t.parquet")
    job = {"input": str(tmp_path / "t.parquet"), "output": str(tmp_path / "o"), "id": "id"}
    summary = run_job(job | {"n_clusters": 2})
    assert sorted(map(int, pd.read_parquet(summary["path"] + "/assignments").id)) == ids


def test_a_named_range_is_an_id(tmp_path):
    frame = FRAME.set_axis(pd.RangeIndex(100, 140, 2, name="Customer"))
    frame[:8].to_parquet(tmp_path / "1.parquet", row_group_size=3)
    frame[8:].to_parquet(tmp_path / "2.parquet", index=True)
    for source in (
        open_source(frame, table={"id": "customer"}),
        ParquetTable(table_files(Location.of(tmp_path)), "customer"),
    ):
        assert cells(source)["Customer"].to_pylist() == frame.index.tolist()


def merged():
    left = pd.DataFrame({"key": np.arange(2000), "x": np.random.default_rng(0).normal(size=2000)})
    right = pd.DataFrame({"key": np.arange(2000), "y": np.arange(2000) % 2 * 50.0})
    return dd.from_pandas(left, 6).merge(dd.from_pandas(right, 5), on="key", broadcast=False)


def check_one_order(frame):
    model = KMeans(2, memory_limit=1, table={"columns": ["y"]}).fit(frame)
    assert model.cluster_sizes_.tolist() == [1000, 1000]
    first, *later = (np.asarray(model.labels_) for _ in range(3))
    np.testing.assert_array_equal([first, first], later)
    source = open_source(frame[["key"]])
    weights = source.in_order(frame.key * 2 + frame.y)
    if source.reordered:
        given = dict(zip(source._keys, dask.compute(*source._parts), strict=False))
        keys = np.concatenate([source.records(i, given)[0]["key"] for i in range(source.n_chunks)])
        np.testing.assert_array_equal(weights, keys * 2 + keys % 2 * 50)
        with pytest.raises(InputError, match="sample_weight"):
            source.in_order(np.ones(2000))
    return first


def test_a_shuffled_frame_keeps_one_order():
    check_one_order(merged())
    kept = merged().persist()
    assert len(set(zip(check_one_order(kept), kept.y.compute(), strict=True))) == 2


def test_a_shuffled_frame_keeps_one_order_on_a_cluster(on_cluster):
    with on_cluster():
        check_one_order(merged())


def test_a_frame_that_changes_between_passes_is_refused():
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(FRAME, 1).map_partitions(
        lambda part: part.iloc[rng.permutation(len(part))]
    )
    with pytest.raises(InputError, match="another order"):
        KMeans(2).fit(frame)


def test_weights_follow_a_shuffled_frame():
    frame = merged()
    model = KMeans(1).fit(frame[["y"]], sample_weight=frame.y)
    assert model.cluster_centers_.tolist() == [[50]]


def test_a_range_index_is_an_id(tmp_path):
    frame = pd.DataFrame({"x": [0.0, 1, 9, 10]}, pd.RangeIndex(7, 11, name="key"))
    frame.to_parquet(tmp_path / "x.parquet")
    for given in (tmp_path / "x.parquet", frame):
        model = KMedoids(1, table={"id": "key"}).fit(given)
        assert model.medoid_ids_[0] in (8, 9)
    assert model.feature_names_in_.tolist() == ["x"]
