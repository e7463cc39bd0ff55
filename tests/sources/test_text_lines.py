"""Every line of a text file is a row, or is counted, or the file is refused."""

import gzip
import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamcluster import InputError, KMeans
from streamcluster.sources.opening import open_source

LINES = [f"c{i},{100 + i * 7 % 50}.5,{10 + i % 7}\n" for i in range(60)]
HEADER, BODY = "name,spend,visits\n", "".join(LINES)
SPEND, VISITS = pd.read_csv(io.StringIO(HEADER + BODY))[["spend", "visits"]].sum()


def cells(source):
    parts = [part.records for i in range(source.n_chunks) for part in source.parts(i, {})]
    return pa.concat_tables(parts)


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **table):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_source(tmp_path / name, table=table)

    return read


@pytest.mark.parametrize(
    "strays",
    [{9: '"VIP'}, {9: '"VIP', 30: '"VIP'}, {9: '"VIP', 30: '12"'}],
    ids=["one", "two", "closed by inches"],
)
@pytest.mark.parametrize("row", ["{0},1,{1}\n", "{0},{1},1\n"])
def test_a_stray_quote_is_refused_with_its_line(read, strays, row):
    with pytest.raises(InputError, match="line 11 opens a quote"):
        read("a,b,c\n" + "".join(row.format(i, strays.get(i, "ok")) for i in range(50)))


def test_a_stray_quote_far_from_the_end(read):
    with pytest.raises(InputError, match="line 3 opens a quote"):
        read('a,b\n1,x\n2,"y\n' + f"3,{'z' * 100}\n" * 60_000)


def test_long_cells_and_cells_of_several_lines(read):
    frame = pd.DataFrame({"a": ["1", "2", "3"], "note": ["x" * 200_000, 'one\n"two", 3\n', "z"]})
    assert cells(read(frame.to_csv(index=False))).to_pydict() == frame.to_dict("list")


def test_rows_are_numbered_as_pandas_numbers_them(read, tmp_path):
    source = read(HEADER + ",,\n" + "".join(LINES[:9]) + "\n  \n,\n,,\n" + "".join(LINES[9:]))
    frame = pd.read_csv(tmp_path / "t.csv")
    assert cells(source).to_pandas().name.isna().tolist() == frame.name.isna().tolist()
    labels = np.asarray(KMeans(2).fit(tmp_path / "t.csv").labels_)
    assert np.flatnonzero(labels < 0).tolist() == [0, 10, 11]


@pytest.mark.parametrize(
    ("content", "passed"),
    [
        (HEADER + ",-,-\n" + BODY + ",,\n", {"empty": 2}),
        (HEADER + ",EUR,per year\n" + BODY, {"units": 1}),
        ("Customers\n\n" + HEADER + "[-],[EUR],[1/a]\n" + BODY, {"title": 1, "units": 1}),
        (HEADER + BODY + f"Total,{SPEND},{VISITS}\nSource: us,,\n", {"closing": 2}),
        (HEADER + BODY + f'Total,"${SPEND:,.2f}",12\n', {"closing": 1}),
        (HEADER + BODY + f"All,{SPEND},{VISITS}\n", {"closing": 1}),
        (HEADER + BODY + f",{SPEND},\n", {"closing": 1}),
    ],
)
def test_lines_that_are_no_rows_are_counted(read, content, passed):
    source = read(content, id="name")
    assert cells(source)["name"].to_pylist() == [f"c{i}" for i in range(60)]
    assert source.passed_over() == passed


@pytest.mark.parametrize("first", ["c,unknown,unknown", "c,NA,NA", "NA,,"])
def test_a_real_first_row_is_not_taken_for_units(read, first):
    assert read(f"{HEADER}{first}\n{BODY}", id="name").n_rows == 61


@pytest.mark.parametrize("last", ["Total,120.5,12", "Total,170,18"])
def test_a_customer_named_total_stays(read, last):
    source = read(HEADER + BODY + last, id="name")
    assert (source.n_rows, source.passed_over()) == (61, {})


def test_subtotals_between_the_rows_are_refused(read):
    with pytest.raises(InputError, match="subtotals"):
        read(f"{HEADER}{BODY}Subtotal,{SPEND},\nd,100,10\nTotal,{SPEND + 100},\n")


def test_closing_rows_can_be_kept(read):
    with pytest.raises(InputError, match="closing_rows"):
        read(HEADER + BODY + "Total,900,12")
    for last in ("Total,900,12", f"Total,{SPEND},{VISITS}", "* rounded,,"):
        source = read(HEADER + BODY + last, closing_rows="keep")
        assert (source.n_rows, source.passed_over()) == (61, {})


@pytest.mark.parametrize(("last", "rows"), [(",{},{}", 0), ("7,{},{}", 0), (",99999,99999", 1)])
def test_an_unlabelled_sum_below_a_large_file(read, last, rows):
    content = "id,a,b\n" + "".join(f"{i},{i % 10}.25,{i % 4}\n" for i in range(300_000))
    assert read(content + last.format(4.75 * 300_000, 450_000)).n_rows == 300_000 + rows


@pytest.mark.parametrize("names", [400 + 2.5 * np.arange(8), np.arange(1, 9) ** 2 / 64, [90, 70]])
def test_a_header_of_numbers_is_asked_about(read, names):
    frame = pd.DataFrame(np.random.default_rng(0).random((50, len(names))), columns=names)
    with pytest.raises(InputError, match="header_row"):
        read(frame.to_csv(index=False))
    assert read(frame.to_csv(index=False), header_row=1).n_rows == 50
    assert read(frame.to_csv(index=False, header=False)).n_rows == 50


def test_a_first_row_with_a_gap_is_no_header(read):
    assert (
        read("3,NA,4,5\n" + "".join(f"{i % 7},2,{i % 5},{i % 9}\n" for i in range(30))).n_rows == 31
    )


def test_a_header_row_that_is_not_there(read):
    with pytest.raises(InputError, match="header_row is 99"):
        read(HEADER + BODY, header_row=99)


@pytest.mark.parametrize("line", ["{} 700\n", "{}.0e+00 7.0e+02\n", "{},5 700,5\n"])
@pytest.mark.parametrize("header", ["", "x y\n"])
def test_spaces_between_columns(read, line, header):
    content = header + "".join(map(line.format, range(300, 330)))
    with pytest.raises(InputError, match="delimiter"):
        read(content)
    assert cells(read(content, delimiter=" ")).shape == (30, 2)


def zipped(*names):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, HEADER + BODY)
    return packed.getvalue()


def test_archives(read):
    halves = [(HEADER + "".join(LINES[:9])).encode(), "".join(LINES[9:]).encode()]
    for name, content in {
        "t.csv.zst": b"".join(pa.compress(half, "zstd", asbytes=True) for half in halves),
        "t.csv.gz": b"".join(map(gzip.compress, halves)),
        "t.csv.zip": zipped("__MACOSX/._t.csv", "t.csv"),
    }.items():
        assert read(content, name).n_rows == 60
        with pytest.raises(InputError, match="cannot be read"):
            read(content[:-30], name)
    with pytest.raises(InputError, match="holds 2 files"):
        read(zipped("a.csv", "b.csv"), "t.csv.zip")
    with pytest.raises(InputError, match="cannot be read"):
        read(HEADER + BODY, "t.csv.xz")


def random_table(rng):
    """Text that pandas reads too, and its separator."""
    mark, end, width = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"]), rng.randint(2, 5)
    texts = ["x", "y z", "é", f'"a{mark}b"', '"a\nb"', '"say ""hi"""', ""]
    spell = [lambda: str(rng.randint(-9, 99)), lambda: f"{rng.random():.2f}"]
    columns = [rng.choice(spell), *rng.choices([*spell, lambda: rng.choice(texts)], k=width - 1)]
    lines = [mark.join(f"c{i}" for i in range(width))]
    for _ in range(rng.randint(3, 40)):
        lines.append(mark.join(column() for column in columns))
        if rng.random() < 0.1:
            lines.append(rng.choice(["", "  ", mark, mark * (width - 1)]))
    return end.join(lines) + rng.choice(["", end]), mark


JUNK = [*'",;\t|\n\r \0\ufeff-0é', "Total", "\nTotal,", "1e999", "nan", "\n\n", "(kg)", "2024", "²"]
SETTINGS = [
    *({"header_row": line} for line in (0, 1, 2, 50)),
    *({"delimiter": mark} for mark in ' ,"é\n'),
    *({"encoding": name} for name in ("utf-16", "cp1252", "hex", "none")),
    *[{"id": "c0"}, {}, {}] * 6,
]


def check_random_file(read, seed):
    rng = random.Random(seed)
    text, mark = random_table(rng)
    expected = pd.read_csv(io.StringIO(text), sep=mark, dtype=str)
    expected = expected.loc[: expected.last_valid_index()].fillna("")  # less separators at the end
    assert cells(read(text)).to_pandas().fillna("").to_dict("list") == expected.to_dict("list")
    for _ in range(rng.randint(1, 6)):
        at = rng.choice([0, len(text), *rng.choices(range(len(text) + 1), k=3)])
        text = text[:at] + rng.choice(JUNK) + text[at + rng.choice([0, 0, 1, 9, 999]) :]
    with suppress(InputError):
        source = read(text.encode(rng.choice(["utf-8"] * 5 + ["utf-16"])), **rng.choice(SETTINGS))
        assert len(cells(source)) == source.n_rows


def test_random_files_are_read_as_pandas_reads_them_and_damage_is_refused(read):
    for seed in range(120):
        check_random_file(read, seed)


@pytest.mark.parametrize("closing_rows", ["detect", "keep"])
@pytest.mark.parametrize("count", [3, 200])
def test_separators_at_the_end_are_no_rows(read, monkeypatch, closing_rows, count):
    monkeypatch.setattr("streamcluster.sources.tables.parsing.BLOCK_BYTES", 256)
    source = read(HEADER + 2 * (BODY + ",,\n" * count), closing_rows=closing_rows)
    names = [f"c{i}" for i in range(60)]
    assert cells(source)["name"].to_pylist() == names + [None] * count + names
    assert source.passed_over() == {"empty": count}


def test_separators_between_files_keep_their_row_numbers(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(HEADER + BODY + ",,\n")
    source = open_source(tmp_path)
    assert (source.n_rows, source.passed_over()) == (121, {"empty": 1})


@pytest.mark.parametrize(("stray", "ending"), [("", "\n"), ("", "\r\n"), ('12" pie,1,x\n', "\n")])
def test_blocks_are_never_cut_within_quotes(read, monkeypatch, stray, ending):
    monkeypatch.setattr("streamcluster.sources.tables.parsing.BLOCK_BYTES", 256)
    if not stray:  # then every cut is right, and no single reader is needed
        monkeypatch.delattr("streamcluster.sources.tables.parsing._in_one_go")
    rows = "".join(f'c{i},{i},"one{ending}two,3,""four""{ending}five"{ending}' for i in range(200))
    content = "name,spend,note\n" + stray + rows
    expected = pd.read_csv(io.StringIO(content, newline=""), dtype=str)
    assert cells(read(content)).to_pydict() == expected.to_dict("list")


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-16", "é"), ("cp1252", "é"), ("utf-8", 'é"')], ids=str
)
def test_a_quoted_line_break_survives_the_edge_of_a_block(read, monkeypatch, encoding, name):
    monkeypatch.setattr("streamcluster.sources.tables.parsing.BLOCK_BYTES", 256)
    notes = ["x" * (i % 7) + "\r\n" * 9 + "y" for i in range(200)]
    rows = "".join(f'{name * 9},{i},"{note}"\r\n' for i, note in enumerate(notes))
    table = read(f"name,spend,note\r\n{rows}".encode(encoding), encoding=encoding)
    assert cells(table)["note"].to_pylist() == notes


def test_a_ragged_row_in_a_late_block_is_named(read, monkeypatch):
    monkeypatch.setattr("streamcluster.sources.tables.parsing.BLOCK_BYTES", 256)
    with pytest.raises(InputError, match="row 122 has 4 cells"):
        read(HEADER + 2 * BODY + "a,1,2,3\n" + BODY)
