"""From a survey of a table to each column's feature, or the reason to drop it."""

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.features import dates, text
from streamcluster.features.columns import (
    Column,
    as_category,
    as_number,
    as_vector,
    holds_vectors,
    is_code,
    weigh_vectors,
)
from streamcluster.features.encoding import HOLDS, Feature
from streamcluster.features.periodic import as_cycle, join_places
from streamcluster.features.spellings import spelling_of
from streamcluster.features.tallies import SPELLINGS, Tally
from streamcluster.features.values import kind_of, numbers_in
from streamcluster.sources.tables.base import Table, on_all_cores
from streamcluster.table_options import CYCLE_TYPES, PLACE_TYPES, TableOptions

AS_IT_IS = "used as it is"
BESIDE_VECTORS = "vectors are clustered alone, unless other columns are named in columns"


def decide(
    columns: list[Column], table: Table, options: TableOptions, fills: bool
) -> dict[str, Feature | str]:
    """`fills` gives a median to numbers that are otherwise used as they are."""
    tallies = {column.name: column.tally for column in columns}
    vectors = {c.name: as_vector(c, options.missing_values) for c in columns if holds_vectors(c)}
    alone = options.prepare and any(isinstance(own, Feature) for own in vectors.values())

    def decided(column: Column) -> Feature | str:
        own = vectors.get(column.name)
        if column.tally.kind == "text" and (isinstance(own, str) or column.options.type):
            own = None  # text like any other
        if own is None and alone and not column.chosen:
            own = BESIDE_VECTORS
        own = own or _feature(column, table, tallies, options, fills)
        _check_applied(column, own, table)
        return own

    found = dict(zip(tallies, on_all_cores(decided, columns), strict=True))
    used = [own for own in found.values() if isinstance(own, Feature)]
    weigh_vectors(used, options.prepare)
    join_places(columns, found, table, options)
    weights = {column.name: column.options.weight for column in columns}
    for feature in used:
        if (weight := weights[feature.name]) != 1:
            feature.weight = weight
            feature.note += f", weight {weight:g}"
    return found


def _check_applied(column: Column, found: Feature | str, table: Table) -> None:
    """A column that was named is used, and as it was asked to be."""
    where, own = f"{table.name}: column {column.name!r}", column.options
    if isinstance(found, str):
        if column.chosen:
            raise InputError(
                f"{where} cannot be used ({found}). Mend it, or take it out of the settings "
                "columns and features."
            )
        return
    if own.type not in (None, found.kind, found.unit):
        raise InputError(
            f"{where} holds {table.types[column.name]}, which has no one reading as a "
            f"{HOLDS.get(own.type or '', own.type)}. Convert it, or leave out its type."
        )
    if found.kind in ("category", "vector") and (own.transform or own.fill is not None):
        setting = "transform" if own.transform else "fill"
        raise InputError(f"{where} is a {found.kind}, and {setting} is for numbers and dates.")


def _stays_category(column: Column) -> bool:
    """Codes that look ever more like numbers stay codes, as long as one of them is no number."""
    tally, earlier = column.tally, column.earlier
    if not earlier or earlier.kind != "category" or column.options.type or tally.levels is None:
        return False
    return bool(tally.padded) or all(map(tally.misfits.get, SPELLINGS))


def _kind(
    column: Column, table: Table, tallies: dict[str, Tally], options: TableOptions
) -> tuple[str, list[str]]:
    """And for text, the spellings that read it alike."""
    kind, given = column.tally.kind, table.types[column.name]
    wanted: str | None = column.options.type
    wanted = wanted and HOLDS.get(wanted, wanted)
    if kind_of(given) == "other":
        return "category" if text.is_binary(given) and column.chosen else "other", []
    if kind == "text" and _stays_category(column):
        return "category", []
    if kind == "text" and column.tally.present:
        usual = column.earlier.usual_spelling if column.earlier else None
        if wanted == "number" and column.tally.is_truth(options.missing_values):
            return "number", [text.TRUTH]
        spellings = spelling_of(column.name, tallies, table, options, wanted, usual)
        numeric = spellings and spellings[0] in text.NUMBER_SPELLINGS
        return "number" if numeric else "date" if spellings else "category", spellings
    counted = wanted == "number" or (not options.prepare and pa.types.is_boolean(given))
    if kind == "category" and counted and not text.is_binary(given):  # true and false, say
        return "number", []
    return kind, []


def _feature(
    column: Column, table: Table, tallies: dict[str, Tally], options: TableOptions, fills: bool
) -> Feature | str:
    name, own, missing = column.name, column.options, options.missing_values
    if own.type in CYCLE_TYPES:
        return as_cycle(column, table, tallies, options)
    kind, spellings = _kind(column, table, tallies, options)
    if not column.tally.present:
        keeps = fills and not options.prepare and kind == "number"  # as an array would
        keeps &= own.type not in HOLDS
        return Feature(name, kind, "empty, so 0", fill=own.fill or 0.0) if keeps else "empty"
    if not options.prepare and kind not in ("number", "date"):
        raise InputError(
            f"{table.name}: column {name!r} holds no numbers, and the columns are to be used as "
            f"they are. Exclude it (--exclude)."
        )
    if kind == "other":
        return f"its type, {table.types[name]}, is not supported"
    if kind == "category":
        return as_category(column, missing, options.gaps != "skip")
    return _number_or_date(column, kind, spellings, options, fills)


def _number_or_date(
    column: Column, kind: str, spellings: list[str], options: TableOptions, fills: bool
) -> Feature | str:
    name, own, missing = column.name, column.options, options.missing_values
    spelling = spellings[0] if spellings else None
    feature = Feature(name, kind, AS_IT_IS, spelling=spelling, spelling_open=len(spellings) > 1)
    is_written = spelling in text.DATE_SPELLINGS
    years = dates.short_years(text.coded(column.sample)[0]) if is_written else np.empty(0)
    if len(years):
        feature.last_year = dates.last_year_of(name, years)
    values = numbers_in(column.sample, spelling, missing, last_year=feature.last_year)
    values = values[np.isfinite(values)]
    if kind == "date" and len(values) and not len(years):
        feature.last_year = dates.last_year_around(values)

    run_date = str(options.run_date) if options.run_date else None
    if HOLDS.get(own.type or "") == kind:
        feature.kind = str(own.type)
        if own.type in PLACE_TYPES:
            return feature  # `join_places` does the rest
        feature.note, values = "days before the run date", dates.days_before(run_date, values)
    if options.prepare and kind == "number" and is_code(column, values):
        return as_category(column, missing, options.gaps != "skip")
    if not options.prepare and own.fill is None and own.transform is None:
        if fills:
            feature.fill = float(np.median(values)) if len(values) else column.tally.low
            if gaps := column.n_rows - column.tally.present:
                feature.note += f", {gaps:,} missing set to the median"
        return feature
    if not options.prepare:
        column.options = own.model_copy(update={"transform": own.transform or "none"})
    found = as_number(column, feature, values, run_date)
    if len(years):
        feature.note += f", years from {feature.last_year - 99} to {feature.last_year}"
    return found
