"""What is held of a table is bounded in bytes, once decoded and once encoded."""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError
from streamcluster.features import survey
from streamcluster.features.fitting import fit_features
from streamcluster.sources.files import table_files
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.opening import open_source
from streamcluster.sources.tables import parquet
from streamcluster.sources.tables.base import PART_BYTES
from streamcluster.sources.tables.csv import CsvTable
from streamcluster.storage import scratch
from streamcluster.storage.location import Location
from streamcluster.table_options import TableOptions


def parts(source):
    return (part for index in range(source.n_chunks) for part in source.parts(index, {}))


@pytest.mark.parametrize(
    "writing",
    [
        {},
        {"store_schema": False},
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "store_schema": False},
    ],
)
def test_text_that_is_small_in_the_file_comes_in_small_parts(tmp_path, writing):
    codes = np.arange(8000, dtype="i4") // 1000
    text = pa.DictionaryArray.from_arrays(codes, [letter * 10_000 for letter in "abcdefgh"])
    pq.write_table(pa.table({"text": text}), tmp_path / "t.parquet", **writing)
    sizes = [survey.plain(p.records).nbytes for p in parts(open_source(tmp_path / "t.parquet"))]
    assert sum(sizes) > 80_000_000
    assert max(sizes) <= PART_BYTES


@pytest.mark.parametrize("form", ["frame", "dask", "csv", "parquet"])
def test_narrow_records_are_cut_by_their_width_as_features(tmp_path, form):
    codes = np.random.default_rng(0).integers(50, size=(20_000, 10))
    frame = pd.DataFrame(np.array([f"v{i}" for i in range(50)])[codes]).add_prefix("c")
    given = dd.from_pandas(frame, npartitions=1) if form == "dask" else frame
    if form in ("csv", "parquet"):
        getattr(frame, f"to_{form}")(given := tmp_path / f"t.{form}", index=False)
    source = fit_features(open_source(given), TableOptions(), Budget(None))
    frame = given.compute() if form == "dask" else frame  # Dask may change the type of text
    found = list(source.parts(0, dict.fromkeys(source.needs(0), frame)))
    assert [part.start for part in found] == [0, 5000, 10_000, 15_000]
    assert all(part.X.nbytes <= PART_BYTES and len(part.X) <= source.part_rows for part in found)
    values = source.features.inverse_transform(found[2].X[:50])
    assert values.to_numpy().tolist() == frame[10_000:10_050].to_numpy().tolist()


def test_columns_that_take_turns_give_the_same_rows(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).normal(size=(6, 3000))
    table = pa.table({f"x{i}": values for i, values in enumerate(numbers)})
    table = table.append_column("text", pa.array([f"t{i}" * (i % 9) for i in range(3000)]))
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1100)
    monkeypatch.setattr(parquet, "_PAGES_BYTES", 100_000)
    monkeypatch.setattr(parquet, "TABLE_BYTES", 30_000)
    source = open_source(tmp_path / "t.parquet")
    assert source.scratch_bytes < 150_000
    assert pa.concat_tables(part.records for part in parts(source)).equals(table)


def test_a_huge_page_counts_only_if_its_column_is_read(tmp_path):
    table = pa.table({"a": [1.0, 2.0], "text": ["x", "y" * (40 << 20)]})
    options = {"use_dictionary": False, "data_page_size": 1, "write_batch_size": 1}
    pq.write_table(table, tmp_path / "t.parquet", **options)
    source = open_source(tmp_path / "t.parquet")
    with_text, source.wanted = source.scratch_bytes, ["a"]
    assert 40 << 20 < with_text - source.scratch_bytes < 44 << 20


def test_a_huge_cell_is_refused_with_both_sizes():
    table = pa.table({"a": [1.0, 2.0, 4.0], "text": ["x", "y" * (30 << 20), "z"]})
    with pytest.raises(InputError, match=r"Row 1 .* 180 MiB .* memory_limit is 10 MiB"):
        fit_features(open_source(table), TableOptions(), Budget("10MiB"))


def test_the_sample_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_BYTES", 400_000)
    vectors = pa.FixedSizeListArray.from_arrays(np.ones(2000 * 100), 100)
    table = open_source(pa.table({"v": vectors, "text": [f"word {i}" for i in range(2000)]}))
    sample = survey.survey(table, Budget(None), set(), [], Gaps(), 2000).sample
    assert 50_000 < sample["v"].nbytes < 150_000
    assert sample["text"].null_count == len(sample)


def test_a_temporary_folder_in_memory_is_avoided_or_counted(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 1000)
    found = table_files(Location.of(tmp_path / "t.csv"))
    monkeypatch.setattr(scratch, "_LARGE_FILES", str(tmp_path))
    monkeypatch.setattr(scratch, "_is_memory", lambda folder: folder == tempfile.gettempdir())
    assert scratch.scratch_can_hold(1)
    assert CsvTable(found, TableOptions(), lambda: 100).held_bytes == 0

    monkeypatch.setattr(scratch, "_is_memory", lambda _: True)
    assert not scratch.scratch_can_hold(1)
    assert CsvTable(found, TableOptions(), lambda: 1 << 20).held_bytes > 1000
    with pytest.raises(InputError, match=r"at least 1 MiB, but .* is memory, and memory_limit is"):
        CsvTable(found, TableOptions(), lambda: 100)
