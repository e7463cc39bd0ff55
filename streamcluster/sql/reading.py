"""A column's values in SQL, as `features.values` reads them. A gap is NULL.

A database may type a column that a file held as text, or the reverse, so the query asks for the
type. Text that cannot be read fails the query, as it is refused by `predict`.
"""

import re

import numpy as np
import pyarrow as pa

from streamcluster.features import angles, dates
from streamcluster.features.encoding import Feature
from streamcluster.features.text import DATE_SPELLINGS, TRUTH, TRUTHS, read_as
from streamcluster.sources.tables.base import GAP_MARKS
from streamcluster.sql.query import Query, double, name, number, quoted, text

EPOCH = "DATE '1970-01-01'"
_SPACES = " \t\n\r\xa0"
_AROUND_DIGITS = "$€£¥₹₩₽₺₪₫₴₦₱฿¢%()'\u2019 \xa0\u202f" + "usdgbpchf"  # USD, GBP and CHF too
_ZONED = "('timestamp with time zone', 'timestamptz_ns')"
# A comma that is not between thousands, or the hundreds of lakhs and crores.
_MISPLACED_MARK = r"\..*,|^[-+]?0?,|\d{4},|,\d?(\D|$)|,\d\d([^\d,]|$)|,\d{4}"
_GROUP = re.compile(r"\?P<(\w+)>")


def trimmed(column: str) -> str:
    return f"TRIM(CAST({column} AS VARCHAR), {text(_SPACES)})"


def listed(values: list[str]) -> str:
    return "(" + ", ".join(text(own) for own in dict.fromkeys(values) if "\0" not in own) + ")"


def _is_text(column: str) -> str:
    others = ", ".join(f"pg_typeof(CAST(NULL AS {kind}))" for kind in ("TEXT", "VARCHAR"))
    return f"pg_typeof({column}) IN ({others})"


class Reader:
    def __init__(self, query: Query, missing: list[str]) -> None:
        self._query, self._missing = query, [mark.strip() for mark in missing]
        self._gaps = listed([*GAP_MARKS, *map(str.lower, self._missing)])

    def values(self, feature: Feature) -> str:
        """As `Features.numbers_of`, but that a cycle may be whole turns away."""
        let, column = self._query.let, name(feature.name)
        is_date = feature.spelling in DATE_SPELLINGS or feature.held_as == "date"
        if feature.unit == "hour" and (
            feature.spelling == angles.NAMES or feature.held_as == "time"
        ):
            return let(f"24 * {self._clock(let(_clock_parts(self._words(column, '; '))), 2)}")
        if feature.spelling == angles.NAMES:
            return self._named(column, angles.numbers_by_name(str(feature.unit)))
        if feature.spelling == TRUTH or feature.held_as == "truth":
            return self._named(column, TRUTHS)
        if feature.held_as == "time":
            return let(f"{self._epoch(column)} / 86400")
        if not is_date:
            return self.number(column, feature.spelling, feature.spelling_open)
        days = self._days(column, feature)
        if feature.kind == "days_ago":
            return let(f"{self._days_of('CURRENT_DATE')} - FLOOR({days})")
        day = f"{EPOCH} + CAST(FLOOR({days}) AS INTEGER)"
        parts = {
            "hour": f"24 * ({days} - FLOOR({days}))",
            "weekday": f"FLOOR({days}) + {angles.THURSDAY}",
            "month": double(f"EXTRACT(MONTH FROM {day})"),
        }
        return let(parts[feature.unit]) if feature.unit else days

    def number(self, column: str, spelling: str | None, is_open: bool = False) -> str:
        words = self._words(column)
        if spelling is None:
            read = double(words)
        else:
            own, theirs = ("\u2212,.", "-.,") if spelling == "," else ("\u2212", "-")
            removed = text(own + _AROUND_DIGITS)
            bare = f"TRANSLATE(REPLACE({words}, 'eur', ''), {removed}, '{theirs}')"
            if not is_open:  # where the fit saw no mark between thousands, none is guessed at
                misplaced = f"REGEXP_REPLACE({bare}, '{_MISPLACED_MARK}', 'another decimal mark')"
                bare = f"REPLACE({misplaced}, ',', '')"
            negative = f"RIGHT({trimmed(column)}, 1) IN ('-', ')')"
            read = double(f"RTRIM({bare}, '-')") + f" * CASE WHEN {negative} THEN -1 ELSE 1 END"
        if not self._query.portable:
            is_text = _is_text(column)
            typed = f"NULLIF({double(column)}, {double(quoted('NaN'))})"
            read = f"CASE WHEN {is_text} THEN {read} ELSE {typed} END"
        elif spelling is None:
            read = f"CASE WHEN {words} IS NOT NULL THEN {double(column)} END"
        marks_read = np.concatenate([self._marks("."), self._marks(spelling or ".")])
        narrow = marks_read[np.abs(marks_read) < 3e38].astype(np.float32)  # as a REAL holds them
        return self._without(self._query.let(read), np.concatenate([marks_read, narrow]))

    def _words(self, column: str, before: str = "") -> str:
        """In lower case."""
        words = f"LOWER({trimmed(column)})"
        start = f"{quoted(before)} || " if before else ""
        return f"CASE WHEN {words} NOT IN {self._gaps} THEN {start}{words} END"

    def _marks(self, spelling: str) -> np.ndarray:
        if not self._missing:
            return np.empty(0)
        marks = read_as(pa.array(self._missing), spelling)
        return marks[np.isfinite(marks)]

    def _without(self, value: str, marks: np.ndarray) -> str:
        if not len(marks):
            return value
        among = ", ".join(map(number, np.unique(marks)))
        return self._query.let(f"CASE WHEN {value} NOT IN ({among}) THEN {value} END")

    def _named(self, column: str, known: dict[str, int]) -> str:
        words = self._query.let(self._words(column))
        cases = " ".join(f"WHEN '{word}' THEN {value}" for word, value in known.items())
        return self._query.let(f"CASE {words} {cases} ELSE {double(words)} END")

    def _epoch(self, moment: str) -> str:
        return double(
            f"EPOCH({moment})" if self._query.portable else f"EXTRACT(EPOCH FROM {moment})"
        )

    def _days_of(self, moment: str, kind: str = "TIMESTAMP") -> str:
        return self._epoch(f"CAST({moment} AS {kind})") + " / 86400"

    def _days(self, column: str, feature: Feature) -> str:
        """Since 1970, in UTC whatever the session's time zone."""
        let, order, typed = self._query.let, feature.spelling or "dmy", self._days_of(column)
        words = self._words(column)
        if feature.spelling is None or feature.spelling_open:
            words = _in_no_doubt(words)
        if self._query.portable:
            days = (
                self._written(words, order, feature.last_year) if feature.spelling else let(typed)
            )
            return self._without(days, self._marks(order))
        is_text, zoned = _is_text(column), self._days_of(column, "TIMESTAMPTZ")
        is_zoned = f"CAST(pg_typeof({column}) AS VARCHAR) IN {_ZONED}"
        typed = f"CASE WHEN {is_zoned} THEN {zoned} ELSE {typed} END"
        if feature.spelling is None:  # as text, it can only have been written by a program
            days = let(f"CASE WHEN {is_text} THEN {self._days_of(words)} ELSE {typed} END")
        else:
            written = self._written(
                f"CASE WHEN {is_text} THEN {words} END", order, feature.last_year
            )
            days = let(f"COALESCE({let(f'CASE WHEN NOT {is_text} THEN {typed} END')}, {written})")
        return self._without(days, self._marks(order))

    def _written(self, words: str, order: str, last_year: int) -> str:
        """Each form of `dates.DAYS` is rewritten as year;month;day, and then the time follows."""
        let = self._query.let
        roles = (
            {"first": "day", "second": "month"}
            if order == "dmy"
            else {"first": "month", "second": "day"}
        )
        for pattern in dates.DAYS:
            groups = [(roles | {"name": "month"}).get(own, own) for own in _GROUP.findall(pattern)]
            fields = "".join(rf"\{groups.index(own) + 1};" for own in ("year", "month", "day"))
            words = (
                rf"REGEXP_REPLACE({words}, '^{_GROUP.sub('', pattern)}([t ].*)?$', '{fields}\4')"
            )
        parts = let(_clock_parts(words))
        year, month, day = (f"SPLIT_PART({parts}, ';', {i})" for i in (1, 2, 3))
        whole = f"CAST({year} AS INTEGER)"
        century = f"{last_year} - MOD({last_year} - {whole}, 100)"
        year = f"CASE WHEN LENGTH({year}) = 2 THEN {century} ELSE {whole} END"
        names = " ".join(f"WHEN '{own[:3]}' THEN {i}" for i, own in enumerate(dates.MONTHS, 1))
        month = f"CASE LEFT({month}, 3) {names} ELSE CAST({month} AS INTEGER) END"
        midnight = self._days_of(f"MAKE_DATE({year}, {month}, CAST({day} AS INTEGER))")
        return let(f"{midnight} + {self._clock(parts, 4)}")

    def _clock(self, parts: str, first: int) -> str:
        """In days, from `_clock_parts` whose hours are part number `first`."""
        names = enumerate(_GROUP.findall(dates.CLOCK), first)
        f = {own: f"SPLIT_PART({parts}, ';', {i})" for i, own in names}
        n = {own: double(f"'0' || {part}") for own, part in f.items()}
        noon = f"CASE WHEN {n['hours']} = 12 THEN 12 ELSE 0 END"
        half = f"CASE {f['half']} WHEN 'am' THEN 0 - {noon} WHEN 'pm' THEN 12 - {noon} ELSE 0 END"
        east = f"CASE {f['sign']} WHEN '-' THEN -1 ELSE 1 END * ({n['east']} * 60 + {n['more']})"
        minutes = f"({n['hours']} + {half}) * 60 + {n['minutes']} - {east}"
        return f"(({minutes}) * 60 + {n['seconds']}) / 86400"


def _in_no_doubt(words: str) -> str:
    """Where the fit saw no order of day and month, a date that needs one becomes unreadable."""
    first, second = (
        rf"REGEXP_REPLACE({words}, '^0?(\d\d?)[-/.]0?(\d\d?)[-/.].*$', '\{i}')" for i in (1, 2)
    )
    return f"CASE WHEN {first} <> {second} THEN 'day or month first? ' ELSE '' END || {words}"


def _clock_parts(words: str) -> str:
    """The time after the last semicolon, with one between each two of its fields."""
    fields = "".join(rf";\{i + 1}" for i in range(len(_GROUP.findall(dates.CLOCK))))
    return f"REGEXP_REPLACE({words}, ';{_GROUP.sub('', dates.CLOCK)}$', '{fields}')"
