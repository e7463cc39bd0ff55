"""Columns that go round: cycles, such as hours, on a circle, and places on a sphere."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.features.dates import MONTHS, read_dates

PERIODS = {"hour": 24.0, "weekday": 7.0, "month": 12.0}
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
NAMES = "names"  # the spelling of days and months as words, and of hours as on a clock
RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}  # degrees
THURSDAY = 4  # 1 January 1970; Monday is 1, as in ISO 8601


def numbers_by_name(unit: str) -> dict[str, int]:
    """The days or months from 1, in lower case, whole or cut to three letters or more."""
    names = WEEKDAYS if unit == "weekday" else MONTHS
    return {name[:n]: i for i, name in enumerate(names, 1) for n in range(3, len(name) + 1)}


def read_names(values: pa.Array, unit: str) -> np.ndarray:
    """NaN where a value is no name of a day or month, or no time of day."""
    if unit == "hour":
        return 24 * read_dates(pc.binary_join_element_wise("1970-01-01", values, " "), "dmy")
    known = numbers_by_name(unit)
    return np.array([known.get(value.lower(), np.nan) for value in values.to_pylist()], float)


def part_of_date(days: np.ndarray, unit: str) -> np.ndarray:
    """The hour, weekday or month of days since 1970, up to whole turns."""
    if unit == "hour":
        return (days % 1 * 86_400).round(3) / 3600  # or 23:00 would be 22.99999999
    if unit == "weekday":
        return np.floor(days) + THURSDAY
    months = np.floor(np.nan_to_num(days)).astype("i8").astype("M8[D]").astype("M8[M]")
    return np.where(np.isnan(days), np.nan, months.astype("i8") + 1)


def wrapped(values: Any, start: float, period: float) -> Any:
    """Within the turn that begins at `start`. Infinities stay, to be refused."""
    finite = np.isfinite(values)
    turned = (np.where(finite, values, 0) - start) % period
    return np.where(finite, start + np.where(turned < period * (1 - 1e-9), turned, 0), values)


def on_circle(values: np.ndarray, period: float) -> np.ndarray:
    """(n, 2) cosines and sines."""
    radians = values * (2 * np.pi / period)
    return np.column_stack([np.cos(radians), np.sin(radians)])


def off_circle(points: np.ndarray, start: float, period: float) -> np.ndarray:
    return wrapped(np.arctan2(points[:, 1], points[:, 0]) * (period / 2 / np.pi), start, period)


def on_sphere(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """(n, 3) z, x and y, from degrees. All are NaN if either angle is."""
    across, z = on_circle(latitudes, 360).T
    z = np.where(np.isnan(longitudes), np.nan, z)
    return np.column_stack([z, across[:, None] * on_circle(longitudes, 360)])


def circular_middles(
    values: np.ndarray, weights: np.ndarray, start: float, period: float
) -> tuple[float, float]:
    """The mean direction, and the median of the values when they are cut opposite to it."""
    known = np.isfinite(values)
    if not known.any():
        return np.nan, np.nan
    values = values[known]
    mean = off_circle(weights[None, known] @ on_circle(values, period), start, period).item()
    median = np.median(wrapped(values, mean - period / 2, period))
    return mean, wrapped(median, start, period).item()
