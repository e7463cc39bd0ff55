"""Written numbers and dates: right when well formed, and never wrong or a crash when mangled."""

import contextlib
import random
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from streamcluster import InputError
from streamcluster.features import dates, text
from streamcluster.features.values import numbers_in
from tests.features.test_gaps import featured, only_chunk

NOISE = [*"0123456789.,-+()%$€eE '/:TZ_x\u00a0\u2212\u0663\0\n", "inf", "nan", "USD", "999", "PM"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def mangled(rng, value):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(value))
        value = value[:at] + rng.choice(["", *NOISE]) + value[at + rng.randint(0, 2) :]
    return value.strip()


def written_number(rng, mark):
    size = round(10 ** rng.uniform(-2, 9), rng.randint(0, 4))
    digits = rng.choice([f"{size:,.4f}", f"{size:.4f}", f"{size:.16e}", repr(size)])
    group = rng.choice(["," if mark == "." else ".", " ", "'", "\u202f"])
    digits = digits.translate(str.maketrans({",": group, ".": mark}))
    plus = ["{}", "+{}", "${}", "{} €", "{}%", "USD {}", "{}\u00a0CHF", "£ {}"]
    minus = ["-{}", "({})", "{}-", "\u2212{}", "-${}", "$-{}", "(${})", "$({})", "-{} €", "({}%)"]
    form = rng.choice(plus + minus)
    return form.format(digits), -size if form in minus else size


def number_meant(value, mark):
    """The only number that a text can stand for, by a far laxer reading."""
    value = value.replace("\u2212", "-")
    found = re.fullmatch(
        r"([^0-9]*?)([.,]?[0-9][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?|(?i:inf))([^0-9]*)", value
    )
    signs = re.findall("[-+(]", found[1] + found[3])
    assert len(signs) < 2, value
    size = float(re.sub(f"[^0-9a-zA-Z{mark}+-]", "", found[2]).replace(mark, "."))
    return -size if signs and signs != ["+"] else size


def fuzz_numbers(rng):
    mark = rng.choice(".,")
    values, meant = zip(*(written_number(rng, mark) for _ in range(200)), strict=True)
    assert numbers_in(pa.array(values), mark, []).tolist() == list(meant)
    odd = [mangled(rng, rng.choice([value, value[:3]])) for value in values]
    for value, found in zip(odd, text.read_as(pa.array(odd), mark), strict=True):
        assert np.isnan(found) or found == number_meant(value, mark), value
        quick = text.plain_numbers(pa.array([value]), mark, [])
        assert quick is None or np.array_equal(quick, [found], equal_nan=True), value
    fit_or_refuse([*values[: rng.choice([0, 3, 200])], *odd[: rng.choice([1, 3, 200])]])


def written_date(rng, order):
    day = "%d{0}%m{0}%Y" if order == "dmy" else "%m{0}%d{0}%Y"
    days = [*map(day.format, "/-."), "%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d%b%Y", "%A, %B %d, %Y"]
    clocks = ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", " %H:%M:%S.%f", "T%H:%M:%S%z"]
    form = rng.choice(days) + rng.choice(clocks)
    zone = timezone(timedelta(minutes=rng.randrange(-720, 720, 15)))
    moment = datetime(1000, 1, 2, tzinfo=zone) + timedelta(rng.uniform(0, 3_287_000))
    value = moment.strftime(form)
    meant = datetime.strptime(value, form)
    return value, (meant.replace(tzinfo=meant.tzinfo or UTC) - EPOCH) / timedelta(1)


def fuzz_dates(rng):
    order = rng.choice(text.DATE_SPELLINGS)
    values, meant = zip(*(written_date(rng, order) for _ in range(200)), strict=True)
    np.testing.assert_allclose(text.read_as(pa.array(values), order), meant, 0, 1e-8)
    odd = [mangled(rng, value) for value in values]
    found = text.read_as(pa.array(odd), order)
    for value, days in zip(odd[:20], found, strict=False):  # neighbours change nothing
        np.testing.assert_allclose(
            text.read_as(pa.array([value]), order), days, 0, 1e-8, True, value
        )
    for value, days in zip(odd, found, strict=True):
        if -719_000 < days < 2_932_000 and not re.search(
            r":\d*[.\d]*[ APM]*[-+]|:60|[T ]\d+ ?[-+]", value
        ):
            moment = EPOCH + timedelta(days, milliseconds=0.1)
            numbers = [int(digits) for digits in re.findall(r"\d+", value)]
            assert moment.day in numbers, value
            assert {moment.year, moment.year % 100} & set(numbers), value
            assert moment.month in numbers or f"{moment:%b}".lower() in value.lower(), value
    fit_or_refuse([*values[: rng.choice([0, 3, 200])], *odd[: rng.choice([1, 3, 200])]])


def fit_or_refuse(values):
    with contextlib.suppress(InputError):
        assert np.isfinite(only_chunk(featured(pa.table({"x": values}))).X).all()


@pytest.mark.parametrize("fuzz", [fuzz_numbers, fuzz_dates])
def test_mangled_values(fuzz):
    for seed in range(15):
        fuzz(random.Random(seed))


@pytest.mark.parametrize("value", ["1$2", "5%5", "+-5", "1 USD 2", "(5", "1,23"])
def test_what_is_no_number(value):
    assert np.isnan(text.read_as(pa.array([value]), "."))


@pytest.mark.parametrize("value", ["30/02/2020", "1/13/2020", "1/1/2020 13:00 PM", "1 Foo 2020"])
def test_what_is_no_date(value):
    assert np.isnan(text.read_as(pa.array([value]), "dmy"))


def years_read(name, values):
    source = featured(pa.table({name: values}), date_order="dmy")
    days = only_chunk(source).records.numbers[0]
    return (days.astype("M8[D]").astype("M8[Y]").astype(int) + 1970).tolist()


def test_the_ends_of_time():
    values = ["0001-01-01", "9999-12-31 23:59:59.000000001", "31/12/9999", "1500-06-01T00:00:00Z"]
    assert years_read("until", values) == [1, 9999, 9999, 1500]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("date_of_birth", range(1945, 1961)),
        ("DOB", [1959, 2005, 1985]),
        ("day", range(1950, 2008)),
        ("day", range(1959, 1966)),
        ("expires", range(2024, 2041)),
    ],
)
def test_two_digit_years(name, years):
    assert years_read(name, [f"03/04/{year % 100:02}" for year in years]) == list(years)


def test_whole_years_settle_the_century_of_later_tables():
    source = featured(pa.table({"day": ["1931-01-01", "1990-01-01"]}))
    last_year = source.features.columns[0].last_year
    assert dates.read_dates(pa.array(["01/01/35"]), "dmy", last_year) == -12_784
