"""Fit features to a table, or match a table to fitted ones."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamcluster.engine.memory import Budget
from streamcluster.engine.progress import listener
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.columns import Column, as_category, as_number, as_vector
from streamcluster.features.encoding import Feature, Featured, Features
from streamcluster.features.survey import (
    SPELLINGS,
    Survey,
    Tally,
    may_leave_out,
    spelling_of,
    survey,
)
from streamcluster.features.values import fits_float32, is_numeric, kind_of, numbers_in
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import Table, find_id
from streamcluster.sources.tables.frames import MemoryTable
from streamcluster.table_options import ColumnOptions, TableOptions, name_key

log = logging.getLogger(__name__)
_SAMPLE_ROWS = 100_000
_AS_IT_IS = "used as it is"


def fit_features(
    table: Table, options: TableOptions, budget: Budget, earlier: Features | None = None
) -> Featured:
    """One pass. Counts and ranges are exact; medians and scales come from a sample of large tables.

    Borderline choices follow the `earlier` features, so that they do not flip from day to day.
    """
    listener.get().stage("surveying columns")
    id_column = find_id(options, table.types, table.name)
    excluded = {id_column, *map(table.find, options.exclude)}
    considered = dict.fromkeys(map(table.find, options.columns or table.types))
    table.wanted = [name for name in considered if name not in excluded]
    if not table.wanted:
        raise InputError(f"{table.name} has no columns to cluster on.")
    numeric = all(is_numeric(table.types[name]) for name in table.wanted)
    if numeric and not (options.prepare or options.features or options.gaps == "fill"):
        found: dict[str, Feature | str] = {n: Feature(n, "number", _AS_IT_IS) for n in table.wanted}
    else:
        found = _surveyed(table, options, budget, earlier)

    columns = [own for own in found.values() if isinstance(own, Feature)]
    dropped = {name: why for name, why in found.items() if isinstance(why, str)}
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(dropped.items())[:10])
        raise InputError(
            f"{table.name} (n_samples={table.n_rows}) has no column to cluster on. {reasons}."
        )
    exact = not options.prepare or any(own.transform == "none" for own in options.features.values())
    vectors = [table.types[column.name] for column in columns if column.kind == "vector"]
    dtype = "f8" if exact or not all(map(fits_float32, vectors)) else "f4"
    features = Features(
        columns, dropped, list(found), id_column, options.missing_values, dtype, options.gaps
    )
    for name, note in features.notes().items():
        surprising = dropped.get(name, "empty") not in ("empty", "constant")
        log.log(logging.WARNING if surprising else logging.INFO, "  Column %s: %s", name, note)
    return Featured(table, features, [(c.name, c.spelling) for c in features.columns], id_column)


def _surveyed(
    table: Table, options: TableOptions, budget: Budget, earlier: Features | None
) -> dict[str, Feature | str]:
    overrides = {table.find(name): own for name, own in options.features.items()}
    categories = {name for name, own in overrides.items() if own.type == "category"}
    vectors = sum(kind_of(table.types[name]) == "vector" for name in table.wanted)
    size = max(2000, min(_SAMPLE_ROWS, 5_000_000 // (len(table.wanted) + 1000 * vectors)))
    size = size if options.prepare or vectors or overrides or options.gaps == "fill" else 0
    before = {column.name: column for column in earlier.columns} if earlier else {}

    def decided(seen: Survey) -> dict[str, Feature | str]:
        if not seen.n_rows:
            raise InputError(f"{table.name} has no row to cluster: all are left out for gaps.")
        sample, found = pa.concat_tables(seen.samples, promote_options="permissive"), {}
        for name, tally in seen.tallies.items():
            own = overrides.get(name, ColumnOptions())
            chosen = bool(options.columns) or name in overrides
            column = Column(name, tally, sample[name], seen.n_rows, own, chosen, before.get(name))
            found[name] = feature = _decide(column, table, seen.tallies, options)
            if isinstance(feature, Feature) and own.weight != 1:
                feature.weight = own.weight
                feature.note += f", weight {own.weight:g}"
        return found

    seen = survey(table, budget, categories, options.missing_values, Gaps(), size)
    found, gaps = decided(seen), Gaps(options.gaps)
    # Only gaps in the columns that are used leave a row out, and those were not known till now.
    used = [name for name, own in found.items() if isinstance(own, Feature)]
    stricter = options.gaps == "skip" or len(used) < len(found)
    if used and stricter and may_leave_out(gaps, [seen.tallies[n] for n in used], seen.n_rows):
        table.wanted = used
        again = survey(table, budget, categories, options.missing_values, gaps, size)
        if again.n_rows < seen.n_rows:
            found |= decided(again)
    return found


def _stays_category(column: Column) -> bool:
    """Codes that look ever more like numbers stay codes, as long as one of them is no number."""
    tally, earlier = column.tally, column.earlier
    if not earlier or earlier.kind != "category" or column.options.type or tally.levels is None:
        return False
    return bool(tally.padded) or all(map(tally.misfits.get, SPELLINGS))


def _decide(
    column: Column, table: Table, tallies: dict[str, Tally], options: TableOptions
) -> Feature | str:
    name, tally = column.name, column.tally
    kind, spellings = tally.kind, []
    if kind == "text" and _stays_category(column):
        kind = "category"
    elif kind == "text" and tally.present:
        usual = column.earlier.usual_spelling if column.earlier else None
        spellings = spelling_of(name, tallies, table, options, column.options.type, usual)
        numeric = spellings and spellings[0] in text.NUMBER_SPELLINGS
        kind = "number" if numeric else "date" if spellings else "category"
    elif column.options.type == "number" and kind == "category":  # true and false, say
        kind = "number"
    elif column.options.type == "date" and kind != "date" and tally.present:
        raise InputError(
            f"{table.name}: column {name!r} holds {table.types[name]}, which has no one reading as "
            "a date. Convert it, or leave out its type."
        )
    if kind_of(table.types[name]) == "other":
        kind = "other"
    if not tally.present:
        return "empty"
    if not options.prepare and kind not in ("number", "date", "vector"):
        raise InputError(
            f"{table.name}: column {name!r} holds no numbers, and the columns are to be used as "
            f"they are. Exclude it (--exclude)."
        )
    if kind == "other":
        return f"its type, {table.types[name]}, is not supported"
    if kind == "category":
        return as_category(column, options.missing_values, options.gaps != "skip")
    if kind == "vector":
        return as_vector(column, len(tallies) - 1 if options.prepare else 0, options.missing_values)
    spelling = spellings[0] if spellings else None
    feature = Feature(name, kind, _AS_IT_IS, spelling=spelling, spelling_open=len(spellings) > 1)
    if not options.prepare:
        if column.options.fill is None and column.options.transform is None:
            if options.gaps == "fill":
                values = numbers_in(column.sample, spelling, options.missing_values)
                values = values[np.isfinite(values)]
                feature.fill = float(np.median(values)) if len(values) else tally.low
            return feature
        column.options = column.options.model_copy(
            update={"transform": column.options.transform or "none"}
        )
    values = numbers_in(column.sample, spelling, options.missing_values)
    return as_number(column, feature, values[np.isfinite(values)])


def apply_features(
    table: Table, features: Features, options: TableOptions, budget: Budget
) -> Featured:
    """Match columns by name. Numbers and dates that arrive as text cost a pass to check."""
    pairs = [(column, table.find(column.name)) for column in features.columns]
    if more := set(options.missing_values).difference(features.missing_values):
        features = replace(features, missing_values=[*features.missing_values, *sorted(more)])
    if options.gaps not in (None, features.gaps):
        features = replace(features, gaps=options.gaps)
    table.wanted = []
    for column, name in pairs:
        given = table.types[name]
        if column.kind not in ("number", "date") or pa.types.is_null(given):
            continue
        if kind_of(given) == "text":
            table.wanted.append(name)
        elif kind_of(given) not in (column.kind, "category"):
            raise InputError(
                f"{table.name}: column {name!r} holds {given}, but was fitted as a {column.kind}."
            )
    tallies = {}
    if table.wanted:
        tallies = survey(table, budget, set(), features.missing_values, Gaps(), 0).tallies
    spellings = {
        name: spelling_of(name, tallies, table, options, column.kind, column.usual_spelling)[0]
        for column, name in pairs
        if name in tallies
    }
    found = [(name, spellings.get(name)) for _, name in pairs]
    return Featured(table, features, found, find_id(options, table.types, table.name))


def through_earlier(
    earlier: Features, today: Features, records: pa.Table
) -> tuple[Featured, list[int]]:
    """Today's records in the earlier features of the columns that both use, and their positions."""
    present = {(name_key(c.name), c.kind): c for c in today.columns}
    shared, found, start = [], [], 0
    positions: list[int] = []
    for column in earlier.columns:
        if twin := present.get((name_key(column.name), column.kind)):
            shared.append(column)
            found.append((twin.name, twin.spelling))
            positions += range(start, start + column.width)
        start += column.width
    if 2 * len(shared) < len(earlier.columns):
        raise InputError("most columns differ")
    # Where the earlier run allowed no gaps, they count as 0.
    shared = [replace(column, fill=0.0) if column.fill is None else column for column in shared]
    features = replace(earlier, columns=shared, missing_values=today.missing_values)
    return Featured(MemoryTable(records), features, found, None, keeps_all=True), positions
