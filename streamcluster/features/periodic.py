"""Fit the features of cycles and places, and refuse the columns that cannot be such."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.features import angles, text
from streamcluster.features.columns import Column
from streamcluster.features.encoding import Feature
from streamcluster.features.spellings import spelling_of
from streamcluster.features.tallies import Tally
from streamcluster.features.values import is_numeric, is_time, numbers_in
from streamcluster.sources.tables.base import Table, value_type
from streamcluster.table_options import TableOptions


def can_cycle(given: pa.DataType, unit: str | None) -> bool:
    """Whether a column of this type can hold hours, weekdays, months, or else plain numbers."""
    kind = value_type(given)
    if text.is_text(kind) or is_numeric(kind) or pa.types.is_decimal(kind):
        return True
    whole_days = pa.types.is_date(kind) and unit != "hour"
    clock = pa.types.is_time(kind) and unit == "hour"
    return unit is not None and (pa.types.is_timestamp(kind) or whole_days or clock)


def cycle_spellings(
    name: str,
    unit: str | None,
    tallies: dict[str, Tally],
    table: Table,
    options: TableOptions,
    usual: str | None,
) -> list[str]:
    """As `spelling_of`. Text holds numbers, dates or names, as most of its values do."""
    tally = tallies[name]
    for kind, pair in (("number", text.NUMBER_SPELLINGS), ("date", text.DATE_SPELLINGS)):
        if unit is None or 2 * min(tally.misfits[spelling] for spelling in pair) <= tally.present:
            return spelling_of(name, tallies, table, options, kind, usual)
    return [angles.NAMES]


def as_cycle(
    column: Column, table: Table, tallies: dict[str, Tally], options: TableOptions
) -> Feature | str:
    """A circle of radius 1, so that evenly spread values count as one standardised number."""
    own, given = column.options, table.types[column.name]
    unit = own.type if own.type in angles.PERIODS else None
    if not column.tally.present:
        return "empty"
    if not can_cycle(given, unit):
        return f"it holds {given}, which has no {unit or 'place in a cycle'}"
    feature = Feature(column.name, "cycle", unit=unit)
    feature.period = own.period or angles.PERIODS[str(unit)]
    if text.is_text(given):
        usual = column.earlier.usual_spelling if column.earlier else None
        spellings = cycle_spellings(column.name, unit, tallies, table, options, usual)
        feature.spelling, feature.spelling_open = spellings[0], len(spellings) > 1
    low, high = column.tally.low, column.tally.high
    is_number = not is_time(given, feature.spelling) and feature.spelling != angles.NAMES
    if unit and is_number and np.isfinite(high) and not 0 <= low <= high <= feature.period:
        return (
            f"it runs from {low:g} to {high:g}, but a cycle of {unit}s ends at {feature.period:g}"
        )
    if unit == "hour" and feature.spelling in text.DATE_SPELLINGS:
        days = numbers_in(column.sample, feature.spelling, options.missing_values)
        if not np.nan_to_num(days % 1).any():
            return "its dates have no time of day"
    feature.start = float(unit == "month" or (unit == "weekday" and not (is_number and low < 1)))
    feature.note = f"{unit or 'number'} on a cycle of {feature.period:g}"
    if gaps := column.n_rows - column.tally.present:
        feature.note += f", {gaps:,} missing set equally far from all"
    return feature


def join_places(
    columns: list[Column], found: dict[str, Any], table: Table, options: TableOptions
) -> None:
    """Complete each latitude and longitude, which together count as two standardised numbers."""
    places = defaultdict(list)
    for column in columns:
        if column.options.type in angles.RANGES:
            places[column.options.place].append(column)
    for place, pair in places.items():
        pair.sort(key=lambda column: str(column.options.type))
        features, degrees = [found[column.name] for column in pair], []
        for column, feature in zip(pair, features, strict=True):
            low, high = angles.RANGES[feature.kind]
            for value in (column.tally.low, column.tally.high):
                if np.isfinite(value) and not low <= value <= high:
                    raise InputError(
                        f"{table.name}: column {column.name!r} holds {value:g}, but a "
                        f"{feature.kind} is from {low} to {high} degrees."
                    )
            values = numbers_in(column.sample, feature.spelling, options.missing_values)
            degrees.append(np.where(np.isinf(values), np.nan, values))
        points = angles.on_sphere(*degrees)
        points = points[~np.isnan(points[:, 0])]
        if not len(points):
            names = " and ".join(repr(column.name) for column in pair)
            raise InputError(f"{table.name}: too few rows have both {names}.")
        middle, spread = points.mean(axis=0), float(np.sqrt(points.var(axis=0).sum() / 2))
        weight = next((c.options.weight for c in pair if c.options.weight != 1), 1.0)
        for column, feature, other in zip(pair, features, reversed(pair), strict=True):
            column.options = column.options.model_copy(update={"weight": weight})
            feature.place, feature.middle = place, middle.tolist()
            feature.constant = spread < 1e-12  # rounding alone; a millimetre is 1.6e-10
            feature.scale = 1.0 if feature.constant else spread
            feature.note = f"{feature.kind}, on the sphere with {other.name}"
            if feature.kind == "longitude":
                feature.period, feature.start = 360.0, 0.0 if column.tally.high > 180 else -180.0
            if gaps := column.n_rows - column.tally.present:
                feature.note += f", {gaps:,} missing set to the mean place"
