"""Fit features to a table, or match a table to fitted ones."""

import logging
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamcluster.engine.memory import Budget
from streamcluster.engine.progress import listener
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.columns import Column
from streamcluster.features.deciding import AS_IT_IS, decide
from streamcluster.features.encoding import NUMERIC, Feature, Featured, Features, level_key
from streamcluster.features.periodic import can_cycle, cycle_spellings
from streamcluster.features.scope import check_renamed, check_settings, considered_columns
from streamcluster.features.spellings import spelling_of
from streamcluster.features.survey import Survey, may_leave_out, survey
from streamcluster.features.values import fits_float32, gaps_in, held_as, holds_numbers, kind_of
from streamcluster.sources.base import Place
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import Table, find_id, value_type
from streamcluster.sources.tables.frames import MemoryTable
from streamcluster.table_options import PLACE_TYPES, ColumnOptions, TableOptions, name_key

log = logging.getLogger(__name__)
_SAMPLE_ROWS = 100_000  # puts a median within about 0.2% of the rows from the true one
_FEWEST_ROWS = 2000  # of the sample, however wide the table
_STILL = ("empty", "constant")  # reasons to drop a column that later rows can overturn


def fit_features(
    table: Table,
    options: TableOptions,
    budget: Budget,
    earlier: Features | None = None,
    medians: bool = False,
) -> Featured:
    """One pass, or two if rows are left out for gaps in some of the columns.

    Counts and ranges are exact; medians and scales come from a sample of large tables. Borderline
    choices follow the `earlier` features, so that they do not flip from day to day. With `medians`,
    gaps are filled even where nothing else is prepared.
    """
    listener.get().stage("surveying columns")
    check_settings(table, options)
    check_renamed(table, options, earlier)
    earlier = earlier and earlier.following(options.renaming, table.types)
    _charge(table, budget)
    id_column = find_id(options, table.types, table.name)
    table.wanted = considered_columns(table, options, id_column, earlier)
    table.check_widths()
    fills = medians or options.gaps == "fill"
    constants: dict[str, list[str]] = {}
    drawn = None
    numeric = all(holds_numbers(table.types[name]) for name in table.wanted)
    if numeric and not (options.prepare or options.features or fills):  # nothing to learn
        found: dict[str, Feature | str] = {n: Feature(n, "number", AS_IT_IS) for n in table.wanted}
    else:
        found, constants, drawn = _surveyed(table, options, budget, earlier, fills)

    columns = [own for own in found.values() if isinstance(own, Feature)]
    for column in columns:
        column.held_as = held_as(table.types[column.name])
    dropped = {name: why for name, why in found.items() if isinstance(why, str)}
    if all(column.constant for column in columns):
        whys = [*dropped.items(), *((column.name, "constant") for column in columns)]
        reasons = "; ".join(f"{name!r}: {why}" for name, why in whys[:10])
        if set(table.carried) - set(found):
            reasons += ". A carried column is a feature only if columns names it too"
        raise InputError(
            f"{table.name} (n_samples={table.n_rows}) has no column to cluster on. {reasons}."
        )
    exact = not options.prepare or any(own.transform == "none" for own in options.features.values())
    vectors = [table.types[column.name] for column in columns if column.kind == "vector"]
    features = Features(
        columns,
        dropped,
        [name for name in table.types if name not in table.from_index],
        id_column,
        options.missing_values,
        dtype="f8" if exact or not all(map(fits_float32, vectors)) else "f4",
        gaps=options.gaps,
        excluded=options.exclude,
        constants=constants,
        considered=list(found),
    ).read_with(options)
    for name, note in features.notes().items():
        surprising = dropped.get(name, "empty") not in _STILL
        log.log(logging.WARNING if surprising else logging.INFO, "  Column %s: %s", name, note)
    featured = _as_surveyed(table, features)
    featured.drawn = drawn
    return featured


def _charge(table: Table, budget: Budget) -> None:
    budget.held += table.held_bytes
    if table.n_chunks > 1 or table.place > Place.MEMORY:  # finding the default takes a while
        table.memory_limit = budget.limit


def _as_surveyed(table: Table, features: Features) -> Featured:
    return Featured(table, features, [(c.name, c.spelling) for c in features.columns], features.id)


def _surveyed(
    table: Table, options: TableOptions, budget: Budget, earlier: Features | None, fills: bool
) -> tuple[dict[str, Feature | str], dict[str, list[str]], pa.Table | None]:
    """Each column's feature or the reason to drop it, the values of constant ones, and `drawn`."""
    overrides = {table.find(name): own for name, own in options.features.items()}
    chosen = set(table.wanted if options.columns else overrides)
    categories = {name for name, own in overrides.items() if own.type == "category"}
    categories = {n for n in categories if kind_of(table.types[n]) not in ("vector", "other")}
    categories |= {name for name in chosen if text.is_binary(table.types[name])}
    vectors = sum(kind_of(table.types[name]) == "vector" for name in table.wanted)
    size = max(_FEWEST_ROWS, min(_SAMPLE_ROWS, 5_000_000 // (len(table.wanted) + 1000 * vectors)))
    size = size if options.prepare or vectors or overrides or fills else _FEWEST_ROWS
    before = {column.name: column for column in earlier.columns} if earlier else {}
    missing, constants = options.missing_values, {}

    def decided(seen: Survey) -> dict[str, Feature | str]:
        if not seen.n_rows:
            raise InputError(f"{table.name} has no row to cluster: all are left out for gaps.")
        sample, columns = seen.sample, []
        for name, tally in seen.tallies.items():
            own = overrides.get(name, ColumnOptions())
            named, was = name in chosen, before.get(name)
            columns.append(Column(name, tally, sample[name], seen.n_rows, own, named, was))
        found = decide(columns, table, options, fills)
        for name in (name for name, why in found.items() if why == "constant"):
            values = text.coded(sample[name])[0]
            sampled = values.filter(~gaps_in(values, missing)).to_pylist()
            constants[name] = sorted(seen.tallies[name].values(missing) or sampled)
        return found

    seen = survey(table, budget, categories, missing, Gaps(), size)
    found, gaps = decided(seen), Gaps(options.gaps)
    # Only gaps in the columns that are used leave a row out, and those were not known till now.
    used = [name for name, own in found.items() if isinstance(own, Feature)]
    stricter = options.gaps == "skip" or len(used) < len(found)
    if used and stricter and may_leave_out(gaps, [seen.tallies[n] for n in used], seen.n_rows):
        table.wanted = used
        again = survey(table, budget, categories, missing, gaps, size)
        if again.n_rows < seen.n_rows:
            found |= decided(again)
            return found, constants, None
    drawn = seen.drawn if seen.n_rows == table.n_rows else None
    return found, constants, drawn and drawn.records


def apply_features(
    table: Table, features: Features, options: TableOptions, budget: Budget
) -> Featured:
    """Match columns by name. Numbers and dates that arrive as text cost a pass to check."""
    _charge(table, budget)
    features = features.following(options.renaming, table.types).read_with(options)
    pairs = [(column, table.find(column.name)) for column in features.columns]
    for column, name in pairs:
        cycles = column.kind == "cycle" and can_cycle(table.types[name], column.unit)
        if not (cycles or _can_hold(table.types[name], column.holds)):
            raise InputError(
                f"{table.name}: column {name!r} holds {table.types[name]}, but was fitted as a "
                f"{column.unit or column.holds}."
            )
    written = [
        (column, name)
        for column, name in pairs
        if column.kind in NUMERIC and text.is_text(table.types[name])
    ]
    spellings, missing = {}, features.missing_values
    if written:
        table.wanted = [name for _, name in written]
        tallies = survey(table, budget, set(), missing, Gaps(), 0).tallies
        for column, name in written:
            if column.kind == "number" and tallies[name].is_truth(missing):
                spellings[name] = text.TRUTH
            elif column.kind == "cycle":
                unit, usual = column.unit, column.usual_spelling
                spellings[name] = cycle_spellings(name, unit, tallies, table, options, usual)[0]
            else:
                usual = column.usual_spelling
                spellings[name] = spelling_of(name, tallies, table, options, column.holds, usual)[0]
    found = [(name, spellings.get(name)) for _, name in pairs]
    return Featured(table, features, found, find_id(options, table.types, table.name))


def _can_hold(given: pa.DataType, kind: str) -> bool:
    own = kind_of(value_type(given))
    if own in (kind, "text") or pa.types.is_null(given):
        return True
    if kind == "category":
        return own in ("number", "date") or text.is_binary(given)
    return (kind, own) == ("number", "category")


def _sole_vector(
    table: Table, options: TableOptions, budget: Budget, width: int
) -> Featured | None:
    considered = considered_columns(table, options, find_id(options, table.types, table.name), None)
    vectors = [name for name in considered if kind_of(table.types[name]) == "vector"]
    if options.columns or options.features or len(vectors) != 1 or vectors == considered:
        return None
    found = fit_features(table, options.model_copy(update={"columns": vectors}), budget)
    return found if found.n_features == width else None


def as_array(
    table: Table,
    options: TableOptions,
    budget: Budget,
    width: int,
    names: list[str] | None,
    fills: Any,
) -> Featured:
    """For a model of an array. Gaps take that model's `fills`.

    A sole vector of that model's `width` is taken alone. Other columns match by name if they have
    just that model's `names`, and otherwise by position.
    """
    options = options.model_copy(update={"prepare": False})
    found = _sole_vector(table, options, budget, width) or fit_features(table, options, budget)
    own = {column.name: column for column in found.features.columns}
    if names and list(own) != names and set(own) == set(names):
        found = _as_surveyed(table, replace(found.features, columns=[own[name] for name in names]))
    if options.gaps != "fill" or found.n_features != len(fills):  # the caller refuses another width
        return found
    start = 0
    for column in found.features.columns:
        column.fill = fills[start:][: column.width] if column.kind == "vector" else fills[start]
        start += column.width
    return _as_surveyed(table, found.features)


def check_no_late_columns(
    table: Table, features: Features, options: TableOptions, budget: Budget
) -> None:
    """For learning from more rows: a column that the first rows hid must not be lost unsaid."""
    features = features.following(options.renaming, table.types)
    expected = set(map(name_key, [*features.given, *options.exclude, options.id or ""]))
    for name in () if options.columns else table.types:
        if name_key(name) not in expected:
            raise InputError(
                f"{table.name}: column {name!r} was not in the first rows, so the model has no "
                "feature for it. Start again from rows that have it, or exclude it."
            )
    still = {name_key(name): name for name, why in features.dropped.items() if why in _STILL}
    watched = still.keys() - set(map(name_key, options.exclude))
    names = [name for name in table.types if name_key(name) in watched]
    late = [name for name in names if kind_of(table.types[name]) == "vector"]
    wanted, table.wanted = table.wanted, [n for n in names if _can_hold(table.types[n], "category")]
    if table.wanted:
        missing = features.missing_values
        tallies = survey(table, budget, set(table.wanted), missing, Gaps(), 0).tallies
        for name, tally in tallies.items():
            first, values = still[name_key(name)], tally.values(missing)
            known = set(map(level_key, features.constants.get(first, [])))
            most = max(len(known), features.dropped[first] == "constant")
            if values is None or len(known.union(map(level_key, values))) > most:
                late.append(name)
    table.wanted = wanted
    for name in late:
        raise InputError(
            f"{table.name}: column {name!r} was {features.dropped[still[name_key(name)]]} in the "
            "first rows, so the model has no feature for it, and now it varies. Start again from "
            "rows in which it varies, or exclude it."
        )


def through_earlier(
    earlier: Features, today: Features, records: pa.Table
) -> tuple[Featured, list[int]]:
    """Today's records in the earlier features of the columns that both use, and their positions."""
    present = {(name_key(c.name), c.kind): c for c in today.columns}
    shared, found, start = [], [], 0
    positions: list[int] = []
    halved = {  # places that have lost a column
        column.place
        for column in earlier.of_kind(*PLACE_TYPES)
        if (name_key(column.name), column.kind) not in present
    }
    for column in earlier.columns:
        twin = present.get((name_key(column.name), column.kind))
        is_halved = column.kind in PLACE_TYPES and column.place in halved
        if twin and twin.unit == column.unit and not is_halved:
            shared.append(column)
            found.append((twin.name, twin.spelling))
            positions += range(start, start + column.width)
        start += column.width
    if 2 * len(shared) < len(earlier.columns):
        raise InputError("most columns differ")
    # Where the earlier run allowed no gaps, they count as 0.
    shared = [replace(column, fill=0.0) if column.fill is None else column for column in shared]
    features = replace(earlier, columns=shared, missing_values=today.missing_values)
    features.run_date = today.run_date
    return Featured(MemoryTable(records), features, found, None, keeps_all=True), positions
