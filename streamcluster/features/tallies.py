"""What a column holds, counted exactly. The tallies of chunks add up."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamcluster.features import text
from streamcluster.features.dates import iso_dates
from streamcluster.features.values import gaps_in, kind_of, numbers_in, without_marks
from streamcluster.features.vectors import written_lists
from streamcluster.kernels.rowwise import uniform

MOST_LEVELS = 5000  # distinct values that are counted; with more, the commonest cover few rows
LONG_TEXT = 200  # bytes of text, more than any number, date or usual category has
_LEVELS_BYTES = 8 << 20  # of a column's distinct values; more is free text
SPELLINGS = (*text.NUMBER_SPELLINGS, *text.DATE_SPELLINGS)
_SHORT_INTEGER = re.compile(r"-?[0-9]{1,5}")
# Whole numbers under such a name are labels, whose size means nothing.
CODE_NAME = re.compile(
    r"(^|[\W_])(?i:zip(code)?\d?|postal|post(al)?code|plz|fips|sku|id|(?<!of[\W_])code)$"
    r"|[a-z](ID|Id|Code|Zip)$"
)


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

    def __add__(self, later: Tally) -> Tally:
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
    example = int(found.argmax()), column[found.argmax()].as_py()[:LONG_TEXT]
    misfits, examples = Counter(dict.fromkeys(SPELLINGS, count)), dict.fromkeys(SPELLINGS, example)
    return Tally("text", count, levels=None, misfits=misfits, examples=examples, lists=count)


def _tally_text(column: Any, missing: list[str], as_category: bool) -> Tally:
    if not as_category and len(column) > 1000 and (quick := _tally_varied(column, missing)):
        return quick
    if (
        not as_category
        and column.nbytes > LONG_TEXT * len(column)
        and (lists := _tally_lists(column))
    ):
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
        return int((places == present[value]).argmax()), values[value].as_py()[:LONG_TEXT]

    def note(topic: str, which: np.ndarray) -> None:
        if which.any():
            tally.examples[topic] = example(int(which.argmax()))

    readings = {}
    some = values  # a few suffice to rule a spelling out
    if len(values) > 50:
        some = values.take((uniform(0, 0, 50) * len(values)).astype(int))
    possible = _possible_spellings(frozenset(value[:LONG_TEXT] for value in some.to_pylist()))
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


def _few_values(column: Any) -> bool:
    """False if the first rows alone have too many for a category."""
    return len(column[: 3 * MOST_LEVELS].unique()) <= MOST_LEVELS


def tallies_of(records: pa.Table, categories: set[str], missing: list[str]) -> dict[str, Tally]:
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
