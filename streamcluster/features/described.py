"""Columns that a job profiles and does not cluster on. No model knows of them."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError
from streamcluster.features import dates, text
from streamcluster.features.encoding import Features, level_key
from streamcluster.features.spellings import spelling_of
from streamcluster.features.survey import survey
from streamcluster.features.tallies import CODE_NAME, MOST_LEVELS, Tally
from streamcluster.features.values import gaps_in, kind_of, numbers_in
from streamcluster.sources.base import LARGEST_VALUE, Chunk, describe_value
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import Table, value_type
from streamcluster.table_options import TableOptions

_MOST_NAMED = 50  # values of a category, each of which is a column of profile.csv
_SAMPLE_ROWS = 2000  # show which century two-digit years lie in


class DescribedColumn(NamedTuple):
    name: str
    kind: str  # number, date or category; yes and no are the numbers 1 and 0
    spelling: str | None = None  # if it is read from text
    last_year: int = dates.LAST_YEAR
    levels: tuple[str, ...] = ()  # by falling frequency. All rarer ones share the next code.


class Described(NamedTuple):
    columns: list[DescribedColumn]
    missing_values: list[str]
    table_name: str

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def values(self, chunk: Chunk) -> np.ndarray:
        """(columns, rows): numbers, days since 1970 or codes of levels. A gap in numbers is NaN."""
        values, missing = np.empty((len(self.columns), len(chunk.X))), self.missing_values
        for row, column in zip(values, self.columns, strict=True):
            given = chunk.records.raw[column.name]
            if column.kind == "category":
                distinct, places = text.coded(given)
                codes = {level_key(level): code for code, level in enumerate(column.levels)}
                own = [codes.get(level_key(v), len(codes)) for v in _blanked(distinct, missing)]
                row[:] = np.array(own)[places]
                continue
            row[:] = numbers_in(given, column.spelling, missing, False, column.last_year)
            if (bad := np.abs(row) > LARGEST_VALUE).any():
                at = int(bad.argmax())
                number = chunk.start + at if chunk.numbers is None else chunk.numbers[at]
                raise InputError(
                    f"{self.table_name}, row {number}: column {column.name!r} is "
                    f"{describe_value(row[at])}, so it has no total to describe."
                )
        return values

    def totals(self, values: np.ndarray, labels: np.ndarray, k: int) -> list[np.ndarray]:
        """For a category, (k, levels + 1) counts.

        Otherwise (k, 3): the sum, the count, and how many values are neither 0 nor 1.
        """
        found, places = [], labels.astype(np.intp)
        for row, column in zip(values, self.columns, strict=True):
            if column.kind == "category":
                width = len(column.levels) + 1
                cells = places * width + row.astype(np.intp)
                found.append(np.bincount(cells, minlength=k * width).reshape(k, width))
            else:
                present = ~np.isnan(row)
                terms = np.where(present, row, 0), present, present & (row != 0) & (row != 1)
                found.append(np.column_stack([np.bincount(places, own, k) for own in terms]))
        return found


def _blanked(values: pa.Array, missing: list[str]) -> list[str]:
    """With every spelling of a gap as the empty text."""
    pairs = zip(values.to_pylist(), gaps_in(values, missing), strict=True)
    return ["" if is_gap else value for value, is_gap in pairs]


def check_describable(table: Table, name: str) -> None:
    if kind_of(value_type(table.types[name])) in ("vector", "other"):
        raise InputError(
            f"{table.name}: column {name!r} holds {table.types[name]}, and describe (--describe) "
            "is for numbers, dates, categories and yes or no."
        )


def find_described(
    table: Table, names: list[str], features: Features, options: TableOptions, budget: Budget
) -> Described:
    """Text and codes cost a pass over those columns, to find how they are spelt."""
    names, missing = list(dict.fromkeys(map(table.find, names))), features.missing_values
    kinds = {name: kind_of(value_type(table.types[name])) for name in names}
    found = {n: DescribedColumn(n, "date" if kinds[n] == "date" else "number") for n in names}
    unclear = [n for n in names if kinds[n] == "text" or _may_be_code(n, table.types[n])]
    if unclear:
        wanted, table.wanted = table.wanted, unclear
        seen = survey(table, budget, set(), missing, Gaps(), _SAMPLE_ROWS)
        table.wanted = wanted
        for name, tally in seen.tallies.items():
            if kinds[name] == "text" and tally.is_truth(missing):
                found[name] = DescribedColumn(name, "number", text.TRUTH)
            elif _holds_codes(name, tally, missing):
                found[name] = _category(name, tally, missing, table)
            elif kinds[name] == "text" and tally.present:
                usual = (column.usual_spelling for column in features.columns)
                fitting = next((s for s in usual if s and not tally.misfits[s]), None)
                spellings = spelling_of(name, seen.tallies, table, options, None, fitting)
                found[name] = (
                    _written(name, spellings[0], seen.sample[name])
                    if spellings
                    else _category(name, tally, missing, table)
                )
    return Described(list(found.values()), missing, table.name)


def _may_be_code(name: str, kind: pa.DataType) -> bool:
    return pa.types.is_integer(value_type(kind)) and bool(CODE_NAME.search(name))


def _holds_codes(name: str, tally: Tally, missing: list[str]) -> bool:
    """Whole numbers under a name such as store_id, whose total would mean nothing."""
    values = tally.values(missing) if CODE_NAME.search(name) else None
    return values is not None and len(values) > 2 and all(map(str.isdecimal, values))


def _written(name: str, spelling: str, sample: Any) -> DescribedColumn:
    if spelling in text.NUMBER_SPELLINGS:
        return DescribedColumn(name, "number", spelling)
    years = dates.short_years(text.coded(sample)[0])
    last_year = dates.last_year_of(name, years) if len(years) else dates.LAST_YEAR
    return DescribedColumn(name, "date", spelling, last_year)


def _category(name: str, tally: Tally, missing: list[str], table: Table) -> DescribedColumn:
    if tally.levels is None:
        raise InputError(
            f"{table.name}: column {name!r} has more than {MOST_LEVELS:,} distinct texts, too many "
            "to describe (--describe). To copy it to the results, use carry (--carry)."
        )
    given = sorted(tally.levels.items(), key=lambda item: (-item[1], item[0]))
    values = _blanked(pa.array([value for value, _ in given], pa.string()), missing)
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}  # the commonest of those that differ only in letter case
    for value, (_, count) in zip(values, given, strict=True):
        counts[spellings.setdefault(level_key(value), value)] += count
    counts[""] += table.n_rows - counts.total()  # the survey leaves out rows of nothing but gaps
    levels = tuple(level for level, _ in (+counts).most_common(_MOST_NAMED))
    return DescribedColumn(name, "category", levels=levels)
