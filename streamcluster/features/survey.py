"""One pass over a table: what each column holds, exactly, and a sample of the rows."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.dates import iso_dates
from streamcluster.features.values import gaps_in, kind_of, numbers_in, without_marks
from streamcluster.features.vectors import written_lists
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import (
    ARRAY_BYTES,
    PART_BYTES,
    Table,
    decoded_bytes,
    value_type,
)
from streamcluster.table_options import TableOptions

MOST_LEVELS = 5000  # distinct values that are counted; with more, the commonest cover few rows
_LONG = 200  # bytes of text, more than any number, date or usual category has
_LONG_ROWS = 5000  # of longer text that are sampled: enough for the mean of written vectors
_LEVELS_BYTES = 8 << 20  # of a column's distinct values; more is free text
_SAMPLE_BYTES = 128 << 20  # holds the usual sample, 5 million cells, even as text of 17 digits
_DRAWN_BYTES = 48 << 20  # of text in the whole rows that are kept, which holds numbers as text
_DRAWN_SHARE = 0.1  # of a table; a sample of more spares too little to be worth keeping whole
_VECTOR_COPIES = 4  # that finding the mean of the sample's vectors makes
_TEXT_COPIES = 6  # that counting a column of text makes
_SLIPS = 0.005  # the share of odd values up to which they are mistakes, and not codes
SPELLINGS = (*text.NUMBER_SPELLINGS, *text.DATE_SPELLINGS)
_SETTINGS = {
    "number": "decimal (--decimal) to '.' or ','",
    "date": "date_order (--date-order) to dmy or mdy",
}
_SHORT_INTEGER = re.compile(r"-?[0-9]{1,5}")
_LETTERED = re.compile(r"[A-Z]{1,2}[-_]?\d{5,}|\d{5,}[A-Z]{1,2}")
# Whole numbers under such a name are labels, whose size means nothing.
CODE_NAME = re.compile(
    r"(^|[\W_])(?i:zip(code)?\d?|postal|post(al)?code|plz|fips|sku|id|(?<!of[\W_])code)$"
    r"|[a-z](ID|Id|Code|Zip)$"
)
_CODE = re.compile(r"[A-Za-z]+[-_]?\d{3,}\w*|\d{3,}[A-Za-z]+")


@dataclass
class Tally:
    """Of one column."""

    kind: str
    present: int = 0  # values that are not missing
    low: float = np.inf
    high: float = -np.inf
    levels: Counter[str] | None = field(default_factory=Counter)  # None if there are too many
    misfits: Counter[str] = field(default_factory=Counter)  # values that a spelling cannot read
    padded: int = 0  # whole numbers with leading zeros
    words: frozenset[int] = frozenset()  # hashes of up to two values that are no numbers
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)  # the first row and value
    lists: int = 0  # texts that are lists of numbers

    def values(self, missing: list[str]) -> set[str] | None:
        """The distinct values that are no gaps; None if there are too many."""
        if self.levels is None:
            return None
        levels = pa.array(list(self.levels), pa.string())
        return set(levels.filter(~gaps_in(levels, missing)).to_pylist())

    def is_truth(self, missing: list[str]) -> bool:
        """Whether it holds only words for true and false."""
        values = self.values(missing) or {""}
        return all(value.lower() in text.TRUTHS for value in values)

    def __add__(self, later: "Tally") -> "Tally":
        levels = None if self.levels is None or later.levels is None else self.levels + later.levels
        return Tally(
            self.kind if self.present else later.kind,
            self.present + later.present,
            min(self.low, later.low),
            max(self.high, later.high),
            _if_few(levels),
            self.misfits + later.misfits,
            self.padded + later.padded,
            frozenset(sorted(self.words | later.words)[:2]),
            later.examples | self.examples,
            self.lists + later.lists,
        )


def _if_few(levels: Counter[str] | None) -> Counter[str] | None:
    if levels is None or len(levels) > MOST_LEVELS or sum(map(len, levels)) > _LEVELS_BYTES:
        return None
    return levels


def _tally_numbers(kind: str, numbers: np.ndarray) -> Tally:
    present = len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
    if not present:
        return Tally(kind, levels=None)
    low, high = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
    return Tally(kind, present, low, high, None)


@lru_cache(256)
def _possible_spellings(some: frozenset[str]) -> set[str]:
    """Cached, since a category shows the same few values in every chunk."""
    if all(map(_SHORT_INTEGER.fullmatch, some)):  # which differ in every chunk, and are no dates
        return set(text.NUMBER_SPELLINGS)
    values = pa.array(sorted(some))
    return {s for s in SPELLINGS if not np.isnan(text.read_as(values, s)).all()}


def _first(column: Any, pattern: str) -> int:
    """The position of the first value that matches, or -1."""
    return pc.index(pc.match_substring_regex(column, pattern), True).as_py()


def _are_plain_integers(column: Any) -> bool:
    """Whether no value has a point or a leading zero."""
    # Nearly all are digits alone, which is found much sooner than a pattern.
    plain = pc.and_not(pc.ascii_is_decimal(column), pc.starts_with(column, "0"))
    return _first(column.filter(pc.invert(plain)), r"\.|^0\d") < 0


def _tally_dates(column: Any) -> Tally | None:
    """For ISO dates that are too varied to be a category, which need no counting."""
    days = iso_dates(column)
    if days is None or _few_values(column):
        return None
    tally, row = _tally_numbers("text", days), int(np.isnan(days).argmin())
    tally.misfits.update(dict.fromkeys(text.NUMBER_SPELLINGS, tally.present))
    tally.examples = dict.fromkeys((*text.NUMBER_SPELLINGS, "number"), (row, column[row].as_py()))
    tally.words = _hashes(column[:1000].drop_null().unique()[:2])
    return tally


def _hashes(words: pa.Array) -> frozenset[int]:
    return frozenset(xxhash.xxh3_64_intdigest(word.encode()) for word in words.to_pylist())


def _tally_varied(column: Any, missing: list[str]) -> Tally | None:
    """For bare numbers that are too varied to be a category, which need no counting."""
    head = column[:1000]
    if pa.types.is_dictionary(column.type) or len(head.unique()) <= 200:
        return None
    head = head.cast(pa.string())
    if not missing and (dates := _tally_dates(column)):
        return dates
    # A mark that cannot be between thousands settles the spelling.
    telling = _first(head, r"[.,](\d{1,2}|\d{4,})$|^-?0[.,]")
    if telling >= 0:
        fitting = ["," if "," in head[telling].as_py() else "."]
    elif not _few_values(column):
        fitting = list(text.NUMBER_SPELLINGS)
    else:
        return None
    if _first(head, r"^0\d+$") >= 0 or (telling < 0 and not _are_plain_integers(column)):
        return None
    numbers = text.plain_numbers(column, fitting[0], missing)
    numbers = None if numbers is None else without_marks(numbers, missing, fitting[0])
    if numbers is None or np.isnan(numbers[:1000]).all():
        return None
    tally, row = _tally_numbers("text", numbers), max(telling, int(np.isnan(numbers).argmin()))
    for spelling in set(SPELLINGS).difference(fitting):
        tally.misfits[spelling] = tally.present
        tally.examples[spelling] = row, head[row].as_py()
    return tally


def _tally_lists(column: Any) -> Tally | None:
    """For long vectors that are written as text, which need no counting."""
    found = written_lists(column)
    if not 0 < (count := int(found.sum())) == len(column) - column.null_count:
        return None
    example = int(found.argmax()), column[found.argmax()].as_py()[:_LONG]
    misfits, examples = Counter(dict.fromkeys(SPELLINGS, count)), dict.fromkeys(SPELLINGS, example)
    return Tally("text", count, levels=None, misfits=misfits, examples=examples, lists=count)


def _tally_text(column: Any, missing: list[str], as_category: bool) -> Tally:
    if not as_category and len(column) > 1000 and (quick := _tally_varied(column, missing)):
        return quick
    if not as_category and column.nbytes > _LONG * len(column) and (lists := _tally_lists(column)):
        return lists
    values, places = text.coded(column)
    counts = np.bincount(places, minlength=len(values))
    used = np.flatnonzero(counts)
    levels: Counter[str] | None = None
    if len(used) <= MOST_LEVELS:
        levels = Counter()
        for value, count in zip(values.take(used).to_pylist(), counts[used].tolist(), strict=True):
            levels[value] += count
    found = values.take(used)
    gaps = text.is_missing(found, missing, as_category)
    present = used[~(gaps | gaps_in(found, missing) if missing else gaps)]
    del found
    tally = Tally("text", int(counts[present].sum()), levels=_if_few(levels))
    if as_category or not len(present):
        return tally
    values = values.take(present)
    tally.lists = int(counts[present] @ written_lists(values))

    @cache
    def example(value: int) -> tuple[int, str]:
        return int((places == present[value]).argmax()), values[value].as_py()[:_LONG]

    def note(topic: str, which: np.ndarray) -> None:
        if which.any():
            tally.examples[topic] = example(int(which.argmax()))

    readings = {}
    some = values  # a few suffice to rule a spelling out
    if len(values) > 50:
        some = values.take((uniform(0, 0, 50) * len(values)).astype(int))
    possible = _possible_spellings(frozenset(value[:_LONG] for value in some.to_pylist()))
    for spelling in SPELLINGS:
        unread = np.full(len(values), np.nan)
        readings[spelling] = text.read_as(values, spelling) if spelling in possible else unread
        tally.misfits[spelling] = int(counts[present] @ np.isnan(readings[spelling]))
        note(spelling, np.isnan(readings[spelling]))
    no_number = np.flatnonzero(np.isnan(readings["."]) & np.isnan(readings[","]))
    tally.words = _hashes(values.take(no_number[:2]))
    note("number", readings["."] != readings[","])
    note("date", readings["dmy"] != readings["mdy"])
    tally.padded = int(counts[present] @ text.to_numpy(pc.match_substring_regex(values, r"^0\d+$")))
    # The range only has to tell a constant column from a varying one.
    numbers = np.where(np.isnan(readings["."]), readings[","], readings["."])
    known = np.fmax(numbers, readings["dmy"])
    tally.low = np.fmin.reduce(known, initial=np.inf)
    tally.high = np.fmax.reduce(known, initial=-np.inf)
    return tally


class Drawn(NamedTuple):
    """Whole rows at random, which are the same for any chunking. A job may be fitted to them."""

    records: pa.Table
    text_bytes: int

    @staticmethod
    def of(records: pa.Table) -> "Drawn":
        texts = (c for c in records.columns if text.is_text(c.type) or text.is_binary(c.type))
        return Drawn(records, sum(pc.sum(pc.binary_length(c)).as_py() or 0 for c in texts))

    def merged(self, later: "Drawn") -> "Drawn | None":
        nbytes = self.text_bytes + later.text_bytes
        if nbytes > _DRAWN_BYTES:
            return None
        return Drawn(_joined(self.records, later.records), nbytes)


def _joined(first: pa.Table, later: pa.Table) -> pa.Table:
    both = pa.concat_tables([first, later], promote_options="permissive")
    pieces = sum(column.num_chunks for column in both.columns)
    if pieces > 4 * both.num_columns and 8 * ARRAY_BYTES * pieces > both.get_total_buffer_size():
        return both.combine_chunks()  # pieces so short cost more than their values
    return both


class Survey(NamedTuple):
    """Of the rows that are not left out."""

    n_rows: int
    tallies: dict[str, Tally]
    sample: pa.Table
    drawn: Drawn | None = None

    def merged(self, later: "Survey") -> "Survey":
        tallies = {name: tally + later.tallies[name] for name, tally in self.tallies.items()}
        sample = _joined(self.sample, later.sample)
        drawn = self.drawn and later.drawn and self.drawn.merged(later.drawn)
        return Survey(self.n_rows + later.n_rows, tallies, sample, drawn)


def _few_values(column: Any) -> bool:
    """False if the first rows alone have too many for a category."""
    return len(column[: 3 * MOST_LEVELS].unique()) <= MOST_LEVELS


def _tallies(records: pa.Table, categories: set[str], missing: list[str]) -> dict[str, Tally]:
    tallies = {}
    for name, column in zip(records.column_names, records.columns, strict=True):
        kind = kind_of(column.type)
        if kind == "vector" or (kind == "other" and name not in categories):
            tallies[name] = Tally(kind, len(column) - column.null_count)
        elif kind in ("text", "category") or name in categories:
            tallies[name] = _tally_text(column, missing, kind != "text" or name in categories)
            tallies[name].kind = "text" if kind == "text" and name not in categories else "category"
        else:
            tallies[name] = _tally_numbers(kind, numbers_in(column, None, missing, widen=False))
        uncounted = tallies[name].levels is None and kind in ("number", "text")
        if uncounted and CODE_NAME.search(name) and _few_values(column):
            tallies[name].levels = _tally_text(column, missing, True).levels
    return tallies


def may_leave_out(gaps: Gaps, tallies: list[Tally], n_rows: int) -> bool:
    """False if the counts alone show that every row stays."""
    with_gaps = sum(tally.present < n_rows for tally in tallies)
    return gaps.left_out(np.array([with_gaps]), len(tallies)) is not None


class _Rates(NamedTuple):
    """What the sample takes, for each row of the table."""

    rows: float
    long_rows: float
    nbytes: float


def _survey_chunk(
    categories: set[str], missing: list[str], gaps: Gaps, rates: _Rates, limit: int, chunk: Chunk
) -> Survey:
    records, kept = chunk.records, np.arange(len(chunk.X))
    nbytes = decoded_bytes(records) if len(kept) == 1 else 0  # a large row is a part by itself
    if _TEXT_COPIES * (nbytes - PART_BYTES) > limit:
        raise InputError(
            f"Row {chunk.start} of the table holds {nbytes >> 20} MiB and takes "
            f"{_TEXT_COPIES * nbytes >> 20} MiB to examine, but memory_limit is {limit >> 20} MiB. "
            "Raise it, or exclude the column with the large cell (--exclude)."
        )
    for i, column in enumerate(records.schema):
        if pa.types.is_binary_view(column.type):
            records = records.set_column(i, column.name, records[i].cast(pa.large_binary()))
        # Arrow cannot take rows of every type.
        if kind_of(column.type) == "other" and column.name not in categories:
            blank = pa.array(np.ones(len(kept), bool), mask=gaps_in(records[i], []))
            records = records.set_column(i, column.name, blank)
    tallies = _tallies(records, categories, missing)
    draws = uniform(0, chunk.start, len(kept))
    if may_leave_out(gaps, list(tallies.values()), len(kept)):
        counts = np.sum([gaps_in(column, missing) for column in records.columns], axis=0)
        if (left_out := gaps.left_out(counts, len(tallies))) is not None:
            kept = np.flatnonzero(left_out == 0)
            records, draws = records.take(kept), draws[kept]
            tallies = _tallies(records, categories, missing)
    for tally in tallies.values():
        tally.examples = {
            topic: (chunk.start + int(kept[row]), value)
            for topic, (row, value) in tally.examples.items()
        }
    picked = np.flatnonzero(draws < rates.rows)
    records, drawn = records.take(picked), None
    if 0 < rates.rows <= _DRAWN_SHARE and all(t.kind != "vector" for t in tallies.values()):
        drawn = Drawn.of(records := plain(records))
    sample = _sampled(records, tallies, draws[picked], rates, missing)
    return Survey(len(kept), tallies, sample, drawn)


def _only_counted(tally: Tally, missing: list[str]) -> bool:
    """Whether text can only become a category, or be dropped, so that it needs no sample."""
    words = all(map(tally.misfits.get, SPELLINGS)) and not tally.lists
    return tally.kind == "category" or (words and not tally.is_truth(missing))


def _sampled(
    records: pa.Table,
    tallies: dict[str, Tally],
    draws: np.ndarray,
    rates: _Rates,
    missing: list[str],
) -> pa.Table:
    """What deciding needs of some `plain` rows; those with the lowest draws if they are large."""
    columns, nbytes = {}, 0
    for (name, tally), whole in zip(tallies.items(), records.columns, strict=True):
        kind = value_type(whole.type)
        if text.is_text(kind) and _only_counted(tally, missing):
            columns[name] = pa.nulls(len(draws), kind)
            continue
        column = whole.cast(kind)
        if text.is_text(kind):
            spared = pc.and_(pc.greater(pc.binary_length(column), _LONG), draws >= rates.long_rows)
            column = pc.if_else(spared, None, column) if pc.any(spared).as_py() else column
        columns[name] = column
        nbytes += column.nbytes * (_VECTOR_COPIES if tally.kind == "vector" or tally.lists else 1)
    sample = pa.table(columns)
    rate = rates.nbytes * len(draws) / (nbytes or 1)
    return sample.filter(draws < rate) if nbytes and rate < min(1, rates.rows) else sample


def plain(records: pa.Table) -> pa.Table:
    """Without dictionaries, which differ from chunk to chunk."""
    return records.cast(pa.schema([(f.name, value_type(f.type)) for f in records.schema]))


def survey(
    table: Table,
    budget: Budget,
    categories: set[str],
    missing: list[str],
    gaps: Gaps,
    sample_rows: int,
) -> Survey:
    rates = _Rates(*(size / table.n_rows for size in (sample_rows, _LONG_ROWS, _SAMPLE_BYTES)))
    function = partial(_survey_chunk, categories, missing, gaps, rates, budget.limit)
    return Rows(table, budget, cache=False).reduce(function, Survey.merged)


def spelling_of(
    name: str,
    tallies: dict[str, Tally],
    table: Table,
    options: TableOptions,
    kind: str | None,
    usual: str | None,
) -> list[str]:
    """The spellings that read a text column alike; none if it holds neither numbers nor dates.

    `kind` is what it must hold, if that is known, and `usual` how it was spelt before.
    """
    tally = tallies[name]
    numbers = [options.decimal] if options.decimal else text.NUMBER_SPELLINGS
    dates = [options.date_order] if options.date_order else text.DATE_SPELLINGS
    allowed = {"number": numbers, "date": dates, None: (*numbers, *dates)}[kind]
    best = min(allowed, key=tally.misfits.__getitem__)
    topic, pair = ("number", numbers) if best in numbers else ("date", dates)
    if kind is None and topic == "number" and tally.padded > _SLIPS * tally.present:
        return []  # postcodes and the like
    if tally.misfits[best]:
        _refuse_contradicted(name, tally, table, options)
        if kind is None and _holds_labels(tally, best):
            return []
        row, value = tally.examples[best]
        raise InputError(
            f"{table.locate(row)}: {value!r} in column {name!r} is not a {topic} like the others. "
            "Mend it, add it to missing_values (--missing-values), or exclude the column "
            "(--exclude)."
        )
    fitting = [spelling for spelling in pair if not tally.misfits[spelling]]
    if len(fitting) == 1:
        return fitting
    if topic not in tally.examples:  # both fit, and agree
        return [usual] if usual in fitting else fitting
    # They disagree. Another column may settle it.
    of_others = [[s for s in pair if not other.misfits[s]] for other in tallies.values()]
    settled = {found[0] for found in of_others if len(found) == 1}
    if len(settled) == 1:
        return list(settled)
    if usual in fitting:
        return [usual]
    row, value = tally.examples[topic]
    if topic == "number" and "," not in value and (not table.semicolons or "e" in value.lower()):
        return ["."]
    raise InputError(
        f"{table.locate(row)}: {value!r} in column {name!r} can be read in two ways. "
        f"Set {_SETTINGS[topic]}."
    )


def _holds_labels(tally: Tally, spelling: str) -> bool:
    """Whether the values that do not fit are words, grades or codes rather than mistakes."""
    share, example = tally.misfits[spelling] / tally.present, tally.examples[spelling][1]
    distinct = MOST_LEVELS if tally.levels is None else len(tally.levels)
    if distinct <= min(20, tally.present / 5) and share > 0.02:
        return True
    if share > 0.5:
        return not (len(tally.words) == 1 and distinct > 100)  # one word among numbers marks gaps
    if _CODE.fullmatch(example) and tally.misfits[spelling] > 1 and share > _SLIPS:
        return True
    # Serial numbers have one length, and now and then a letter.
    low, high = tally.low, tally.high
    serial = 1e4 <= low <= high < 1e30 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return serial and bool(_LETTERED.fullmatch(example))


def _refuse_contradicted(name: str, tally: Tally, table: Table, options: TableOptions) -> None:
    for topic, chosen, pair in (
        ("number", options.decimal, text.NUMBER_SPELLINGS),
        ("date", options.date_order, text.DATE_SPELLINGS),
    ):
        if chosen and tally.misfits[chosen] and not all(map(tally.misfits.get, pair)):
            row, value = tally.examples[chosen]
            raise InputError(
                f"{table.locate(row)}: {value!r} in column {name!r} is not a {topic} spelt with "
                f"{chosen!r}. Set {_SETTINGS[topic]}, or exclude the column (--exclude)."
            )
