import numpy as np
import openpyxl
import pandas as pd
import pytest

from streamcluster import InputError, run_job
from tests.customers import assignments, customers
from tests.warehouses.reading import read

FRAME = customers(300)[0].assign(
    joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) * 7 % 400, "D"),
    member=np.arange(300) % 3 == 0,
)


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_as_people_lay_it_out_gives_the_clean_result(tmp_path):
    rows = [list(row) for row in FRAME.itertuples(index=False)]
    total = ["Total", FRAME.spend.sum()]
    laid_out = [
        [],
        ["Customers,\nas of May"],
        [],
        list(FRAME),
        *rows[:99],
        [],
        *rows[99:],
        [],
        total,
    ]
    notes = [["Notes"], ["From the shop's system"]]
    book = save(tmp_path / "a.xlsx", About=notes, Data=[[None, *row] for row in laid_out])
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    job = {"n_clusters": 4, "id": "customer_id"}
    clean = run_job(job | {"input": tmp_path / "a.csv", "output": tmp_path / "csv"})
    job |= {"input": book, "output": tmp_path / "excel"}
    summary = run_job(job)
    assert summary["read"]["sheet"] == "Data"
    assert summary["inertia"] == pytest.approx(clean["inertia"])
    pd.testing.assert_frame_equal(assignments(tmp_path / "excel"), assignments(tmp_path / "csv"))
    assert run_job(job)["skipped"]
    assert len(read(book, header_row=4, closing_rows="keep")) == 301
    with pytest.raises(InputError, match="delimiter does not apply"):
        run_job(job | {"delimiter": ";"})


def test_several_tables_need_a_choice(tmp_path):
    book = save(tmp_path / "a.xlsx", May=[["x", "y"], [1, 2]], June=[["x", "y"], [3.5, "#N/A"]])
    with pytest.raises(InputError, match="several sheets: 'May', 'June'"):
        read(book)
    assert read(book, sheet="june").to_pylist() == [{"x": "3.5", "y": None}]
    with pytest.raises(InputError, match="Did you mean 'June'"):
        read(book, sheet="Jun")


def test_messages_name_the_workbook(tmp_path):
    book = save(tmp_path / "a.xlsx", May=[["x", "x"], [1, 2]])
    with pytest.raises(InputError, match=r"a\.xlsx, sheet 'May' has 2 columns named 'x'"):
        read(book)
    (export := tmp_path / "export.xls").write_text(FRAME.to_html())
    with pytest.raises(InputError, match="HTML under a workbook's name"):
        read(export)
    book.write_bytes(book.read_bytes()[:500])
    with pytest.raises(InputError, match=r"a\.xlsx cannot be read"):
        read(book)
