"""Without its extra, a job says what it could not do and what to install."""

import sys

import pytest

from streamcluster import InputError, run_job


@pytest.mark.parametrize(
    ("module", "settings", "message"),
    [
        (
            "adbc_driver_manager",
            {"input": "shop.duckdb", "query": "FROM t"},
            "Reading .*shop.duckdb needs the sql extra",
        ),
        (
            "adbc_driver_manager",
            {"write_to": "shop.duckdb", "write_table": "segments"},
            "Writing to .*shop.duckdb needs the sql extra",
        ),
        ("deltalake", {"write_to": "lake"}, "Writing .*lake needs the delta extra"),
    ],
)
def test_the_extra_is_named(tmp_path, monkeypatch, module, settings, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n8,9\n")
    with pytest.raises(InputError, match=message):
        run_job({"input": "t.csv", "output": "out", "n_clusters": 2} | settings)
