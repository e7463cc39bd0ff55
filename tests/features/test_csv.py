"""A file as people save it gives the clean file's result, or a message."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import InputError, KMeans
from streamcluster.fitting.opening import open_input
from streamcluster.sources.opening import open_source
from tests.customers import customers

FRAME = customers(300)[0].assign(
    joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) * 7 % 400, "D"),
    channel=lambda frame: frame.channel.replace("shop", "café, terrace"),
    spend=lambda frame: (frame.spend * 10).round(2).mask(frame.index % 40 == 0),
)


def saved(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def features(tmp_path, content, **table):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = open_input(tmp_path / "t.csv", KMeans(table=table)).rows
    return rows.whole().X


def with_spend(spell):
    return FRAME.assign(spend=FRAME.spend.map(spell, na_action="ignore"))


VARIANTS = {
    "totals above a note": saved() + "Total (300),1,2,,,\nSource: our CRM,,,,,\n",
    "statistics": saved() + "Subtotal,1,2,,,\nTotal,1,2,,,\nAverage,1,2,,,\nConfidential,,,,,\n",
    "a total in other words": saved() + "Total (all of them),99999999,99999999,,,\n",
    "an unlabelled sum": saved() + f",,{FRAME.age.sum()},,,\n",
    "statistics around a total": saved() + "Average,1,2,,,\nTotal,1,2,,,\nStd dev,1,2,,,\n",
    "sentences": saved() + "Source:,our CRM,,,,\nFigures are provisional,,,,,\n",
    "a note": saved() + "* rounded,,,,,\n",
    "tabs": saved(sep="\t"),
    "pipes": saved(sep="|"),
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "windows": b"\xef\xbb\xbf" + saved(lineterminator="\r\n").encode(),
    "utf-16": saved(sep="\t").encode("utf-16"),
    "title": "Customers\nExported today, by us\n\n" + saved(),
    "padded title": "Customers,,,,,\n,,,,,\n" + saved(),
    "separator hint": "sep=;\n" + saved(sep=";"),
    "blank lines": saved().replace("\n", "\n\n  \n", 9) + "\n",
    "a gap above the totals": saved() + ",,,,,\nTotal,99999,9999,,,\n" + ",,,,,\n" * 20,
    "units": saved().replace("\n", "\n,EUR,years,,,\n", 1),
    "empty columns": saved().replace("\n", ",,\n"),
    "totals": saved() + "Total,99999,9999,,,\n",
    "spelt gaps": saved(na_rep="N/A"),
    "day first": saved(date_format="%d/%m/%Y"),
    "month first": saved(date_format="%m/%d/%y"),
    "month names": saved(date_format="%d-%b-%Y"),
    "times": saved(date_format="%Y-%m-%dT%H:%M:%SZ"),
    "currency": saved(with_spend("${:,.2f}".format)),
    "european": saved(
        with_spend(lambda v: f"{v:,.2f} €".translate(str.maketrans(",.", ".,"))), sep=";"
    ),
    "letter case": saved().replace("web", "WEB ", 20),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_files_features(tmp_path, name):
    np.testing.assert_array_equal(features(tmp_path, VARIANTS[name]), features(tmp_path, saved()))


EARLY_DAYS = FRAME.assign(joined=FRAME.joined.map(lambda day: day.replace(day=day.day % 12 + 1)))
WHOLE = FRAME.assign(spend=FRAME.spend.abs().round() + 1000, age=FRAME.age.astype(int))


@pytest.mark.parametrize(
    ("frame", "content", "message", "setting"),
    [
        (FRAME, saved().encode("cp1252"), "not valid UTF-8.*encoding", {"encoding": "cp1252"}),
        (
            EARLY_DAYS,
            saved(EARLY_DAYS, date_format="%d/%m/%Y"),
            "two ways.*date_order",
            {"date_order": "dmy"},
        ),
        (WHOLE, saved(WHOLE, float_format="{:,.0f}".format), "two ways.*decimal", {"decimal": "."}),
        (
            FRAME,
            saved(na_rep="unknown"),
            "data row 1: 'unknown' in column 'spend'",
            {"missing_values": ["unknown"]},
        ),
    ],
    ids=["encoding", "dates", "numbers", "gaps"],
)
def test_ambiguity_names_the_setting(tmp_path, frame, content, message, setting):
    with pytest.raises(InputError, match=message):
        features(tmp_path, content)
    np.testing.assert_array_equal(
        features(tmp_path, content, **setting), features(tmp_path, saved(frame))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "is empty"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        (saved() + "1,2\n", "row 302 has 2 cells"),
    ],
    ids=["nothing", "header", "names", "ragged"],
)
def test_broken_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        features(tmp_path, content)


def test_a_late_fraction_and_no_header(tmp_path):
    X = features(
        tmp_path, "".join(f"{i % 977},1\n" for i in range(300_000)) + "1.6,1\n", prepare=False
    )
    assert (len(X), X[-1, 0]) == (300_001, 1.6)


@pytest.mark.parametrize("options", [{}, {"na_rep": "NA"}, {"sep": ";", "decimal": ","}])
def test_long_columns_of_varied_numbers(tmp_path, options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=20_000), "b": rng.integers(10**9, size=20_000)})
    frame.loc[[3, 15_000], "a"] = np.nan
    found = features(tmp_path, saved(frame, **options), prepare=False, features={"a": {"fill": 5}})
    np.testing.assert_array_equal(found, frame.fillna(5))


def test_files_may_differ_in_the_case_of_their_header(tmp_path):
    FRAME.to_csv(tmp_path / "1.csv", index=False)
    FRAME.rename(columns=str.upper).to_csv(tmp_path / "2.csv", index=False)
    first, second = np.split(KMeans(3).fit(tmp_path).labels_.compute(), 2)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "last", ["New Zealand,,", "Total (France),4,3", "Max,4,3", "Mean,4,3", ",4,3"]
)
def test_real_closing_rows_stay(tmp_path, last):
    content = "name,a,b\n" + "".join(f"n{i},{i % 7},{i % 5}\n" for i in range(60)) + last
    (tmp_path / "t.csv").write_text(content)
    assert open_source(tmp_path / "t.csv").n_rows == 61


def test_one_year_makes_no_header(tmp_path):
    content = "".join(f"n{i},{2000 + 111 * i},{'ab'[i % 2]}\n" for i in range(9))
    assert len(features(tmp_path, content, columns=["column 2"])) == 9


def test_serial_numbers_may_have_a_rare_letter(tmp_path):
    invoices = ["A500000", *(str(500_000 + i // 2) for i in range(299))]
    found = features(tmp_path, saved(FRAME.assign(invoice=invoices)))
    assert len(found) == 300


@pytest.mark.parametrize("years", ["2024", "2024,2025", "2020,2000", "1990,2000,2010,2015"])
def test_years_may_name_columns(tmp_path, years):
    width = years.count(",") + 1
    content = f"name,{years}\n" + "".join(f"n{i}" + f",{i % 7}" * width + "\n" for i in range(60))
    assert features(tmp_path, content).shape == (60, width)


def test_years_above_years_are_data(tmp_path):
    content = "".join(f"n{i},{1990 + i % 20},{1993 + i % 25}\n" for i in range(60))
    assert len(features(tmp_path, content)) == 60


def test_a_word_for_most_values_is_not_taken_for_a_category(tmp_path):
    with pytest.raises(InputError, match=r"'unknown' in column 'spend'.*missing_values"):
        features(tmp_path, saved(FRAME.assign(spend=FRAME.spend[:120]), na_rep="unknown"))


def test_a_given_delimiter_and_header_row(tmp_path):
    content = "x:y\n1:2\n3:5\n"
    assert features(
        tmp_path, "a:b\n" + content, delimiter=":", header_row=2, prepare=False
    ).tolist() == [[1, 2], [3, 5]]


def test_given_transforms(tmp_path):
    content = "a,b,c\n" + "".join(f"{10**i},{10**i},{10**i}\n" for i in range(1, 6))
    chosen = {"a": "log", "b": "standardize", "c": "none"}
    logs, scores, raw = features(
        tmp_path, content, features={n: {"transform": t} for n, t in chosen.items()}
    ).T
    np.testing.assert_array_equal(raw, 10.0 ** np.arange(1, 6))
    np.testing.assert_allclose(scores, (raw - raw.mean()) / raw.std())
    assert np.corrcoef(logs, np.log(raw))[0, 1] > 0.97
