"""Dates as days since 1970, from text or from Arrow's types."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LAST_YEAR = 2068  # that two digits stand for, by POSIX
_AHEAD = 15  # years: expiry dates centre no further in the future, nor births a century less this
_BIRTH = re.compile(r"birth|born|(^|[\W_])dob($|[\W_])", re.IGNORECASE)
MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september"]
MONTHS += ["october", "november", "december"]
_YEAR, _WEEKDAY = r"(?P<year>\d{4}|\d\d)", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*, +)?"
DAYS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    *(rf"(?P<first>\d\d?){mark}(?P<second>\d\d?){mark}{_YEAR}" for mark in ("/", "-", r"\.")),
    rf"{_WEEKDAY}(?P<day>\d\d?)(?: +|[-/])?(?P<name>[a-z]{{3,9}})(?: +|[-/])?{_YEAR}",
    rf"{_WEEKDAY}(?P<name>[a-z]{{3,9}}) +(?P<day>\d\d?),? +{_YEAR}",
)
CLOCK = (
    r"(?:(?:t| +)(?P<hours>\d\d?)(?::(?P<minutes>\d\d?)(?::(?P<seconds>\d\d?(?:\.\d+)?))?)?"
    r" *(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<sign>[-+])(?P<east>\d\d):?(?P<more>[0-5]\d)?)?)?"
)
_FIELDS = ("year", "month", "day", "hours", "minutes", "seconds", "east", "more")


def days_of(column: Any) -> np.ndarray:
    """Dates, times and durations in days."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    a_day = 86_400 * {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
    whole = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return whole.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / a_day


def days_before(run_date: str | None, days: Any) -> Any:
    """Whole days from each date to the run date, which by default is today."""
    return np.datetime64(run_date or date.today(), "D").astype(float) - np.floor(days)


def iso_dates(values: Any) -> np.ndarray | None:
    """The quick way, if every value is null or a date as ISO 8601 writes it."""
    for zone in (None, "UTC"):  # Arrow is ten times as fast, but reads all values or none
        with suppress(pa.ArrowInvalid):
            values[:20].cast(pa.timestamp("us", zone))  # a cast that fails for many is slow
            return days_of(values.cast(pa.timestamp("us", zone)))
    return None


def read_dates(values: pa.Array, order: str, last_year: int = LAST_YEAR) -> np.ndarray:
    """NaN where a value is no date. Two digits stand for a year no later than `last_year`."""
    if (found := iso_dates(pc.if_else(pc.equal(values, ""), None, values))) is not None:
        return found
    f = _fields(values, order)
    year = np.where(f["short"] > 0, last_year - (last_year - f["year"]) % 100, f["year"])
    months = np.nan_to_num((year - 1970) * 12 + f["month"] - 1).astype("i8")
    first, following = np.array([months, months + 1], "M8[M]").astype("M8[D]").astype("i8")
    days = first + f["day"] - 1
    real = (f["month"] >= 1) & (f["month"] <= 12) & (days >= first) & (days < following)
    real &= (f["hours"] < 24) & (f["minutes"] < 60) & (f["seconds"] < 61) & (abs(f["east"]) < 24)
    minutes = (f["hours"] - f["east"]) * 60 + f["minutes"] - f["more"]
    return np.where(real, (days * 86_400 + minutes * 60 + f["seconds"]) / 86_400, np.nan)


def _fields(values: pa.Array, order: str) -> dict[str, np.ndarray]:
    """The numbers in each date, not yet checked. All are 0 where a value has no date's form."""
    fields = {name: np.zeros(len(values)) for name in (*_FIELDS, "short")}
    roles = ("day", "month") if order == "dmy" else ("month", "day")
    renamed = dict(zip(("first", "second"), roles, strict=True))
    values = pc.ascii_lower(values)
    for day in DAYS:
        pattern = f"^{day}{CLOCK}$"
        rows = np.flatnonzero(pc.match_substring_regex(values, pattern).fill_null(False))
        if not len(rows):
            continue
        found = pc.extract_regex(values.take(rows), pattern)
        parts = {renamed.get(f.name, f.name): found.field(f.name) for f in found.type}
        for name in parts.keys() & fields.keys():
            fields[name][rows] = pc.ascii_lpad(parts[name], 1, "0").cast(pa.float64())
        if "name" in parts:
            names = pa.array([*MONTHS, *(month[:3] for month in MONTHS)])
            places = pc.index_in(parts["name"], names).to_numpy(zero_copy_only=False)
            fields["month"][rows] = places % 12 + 1
        am, pm, west = (
            pc.equal(parts[name], value).to_numpy(zero_copy_only=False)
            for name, value in (("half", "am"), ("half", "pm"), ("sign", "-"))
        )
        hours = fields["hours"][rows]
        of_twelve = np.where((hours >= 1) & (hours <= 12), hours % 12 + 12 * pm, np.nan)
        fields["hours"][rows] = np.where(am | pm, of_twelve, hours)
        fields["short"][rows] = pc.binary_length(parts["year"]).to_numpy() == 2
        for name in ("east", "more"):
            fields[name][rows[west]] *= -1
    return fields


def short_years(values: pa.Array) -> np.ndarray:
    """The distinct years that are written with two digits."""
    fields = _fields(values.filter(pc.invert(pc.match_substring_regex(values, r"^\d{4}"))), "dmy")
    return np.unique(fields["year"][fields["short"] > 0])


def last_year_of(name: str, years: np.ndarray) -> int:
    """The end of the century that a column's sorted two-digit `years` lie in.

    Nobody is born in the future. Other years lie as close together as they can, near the present.
    """
    today = datetime.now(UTC).year
    if _BIRTH.search(name):
        return today
    steps = np.diff(years, append=years[0] + 100)
    if steps.max() == 1:
        return today
    middle = int(years[steps.argmax()] + steps.max() // 2 + 50)
    return today + _AHEAD - (today + _AHEAD - middle) % 100 + 50


def last_year_around(days: np.ndarray) -> int:
    """The same for dates with whole years, in case that a later table has two digits."""
    low, high = 1970 + np.quantile(days, [0.01, 0.99]) / 365.2425
    return int((low + high) / 2) + 50 if high - low < 100 else LAST_YEAR
