"""What each segment of a cube looks like: a spectrum, a time series or a field."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamcluster.layouts.georeferencing import horizontal
from streamcluster.layouts.overviews import Axis, plane_of
from streamcluster.preparation.cubes import CubeColumns
from streamcluster.report.images import ramp, shaded
from streamcluster.report.maps import aspect, slice_of, ticks
from streamcluster.sources.cubes.cube import Variable

WIDTH, HEIGHT = 880, 300  # of a chart, inside its axes
_MOST_CHARTS, _MOST_FIELDS = 8, 3
_FIELD_PIXELS = 160  # along a side, as shown
_LEAST_SIDE = 8  # of a field whose dimensions are not known to be places
_MOST_NAMED = 24  # features that fit side by side, each with its name
_FLAT = 0.05  # of a chart's height: lines that are mostly closer than this cannot be told apart
_LEVELS = ("#fbf6d9", "#8fcfae", "#2f8fb5", "#1f2a6b")
_DEPARTURES = ("#1b3a6b", "#5b94d1", "#f7f7f7", "#ee9552", "#8c2d12")

_Series = tuple[str, np.ndarray, Axis]  # a chart's title, its columns, and what they lie along


class Averages(NamedTuple):
    cube: CubeColumns
    sums: np.ndarray  # by segment
    sizes: np.ndarray
    restore: Callable[[np.ndarray], np.ndarray]  # from means of `sums` to the cube's columns
    units: str
    variables: Mapping[str, Variable]  # as they were read, if from a cube


def signatures(averages: Averages, segments: list[dict[str, Any]]) -> dict[str, Any]:
    """Of some segments, each of which says where it is `at` among the averages."""
    cube, sums, sizes, restore, units, variables = averages
    shown = [item["at"] for item in segments]
    means = restore(sums[shown] / np.where(sizes[shown] > 0, sizes[shown], np.nan)[:, None])
    overall = restore(sums.sum(axis=0, keepdims=True) / sizes.sum())[0]
    grid, charts, fields, single = cube.grid, list[_Series](), [], {}
    for name, span in grid.spans():
        # Which of the columns each feature is. Those that were dropped get the last, a NaN.
        places = np.full(span.stop - span.start, -1)
        own = np.flatnonzero((cube.columns >= span.start) & (cube.columns < span.stop))
        places[cube.columns[own] - span.start] = own
        axes = {
            dim: Axis(dim, *grid.coords.get(dim, (np.arange(grid.sizes[dim]), {})))
            for dim in grid.variables[name]
            if grid.sizes[dim] > 1
        }
        places = places.reshape([grid.sizes[dim] for dim in axes])
        unit = variables[name].attrs.get("units") if name in variables else None
        title = f"{name} ({unit})" if unit else name * (len(grid.variables) > 1)
        if not axes:
            single[name] = int(places)
        elif _is_field(axes):
            fields.append((title, places, axes))
        else:
            charts += islice(_series(title, places, axes), _MOST_CHARTS + 1)
    if len(single) > 1:
        charts.insert(0, ("", np.array([*single.values()]), Axis("", np.array([*single]))))
    return {
        "charts": [
            _chart(*own, means, segments) for own in charts[:_MOST_CHARTS] if own[1].max() >= 0
        ],
        "fields": [
            _fields(*own, means, overall) for own in fields[:_MOST_FIELDS] if own[1].max() >= 0
        ],
        "units": units,
        "width": WIDTH,
        "height": HEIGHT,
        "has_more": len(charts) > _MOST_CHARTS or len(fields) > _MOST_FIELDS,
    }


def _at(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.where(places < 0, np.nan, rows[..., places])


def _is_field(axes: dict[str, Axis]) -> bool:
    if len(horizontal(tuple(axes), {dim: axis.attrs for dim, axis in axes.items()})) == 2:
        return True
    last = [*axes.values()][-2:]
    return len(last) == 2 and all(
        axis.is_number and not axis.is_time and len(axis.values) >= _LEAST_SIDE for axis in last
    )


def _series(title: str, places: np.ndarray, axes: dict[str, Axis]) -> Iterator[_Series]:
    """Along time, or else the longest dimension; one for each place along the others."""
    along = max(axes.values(), key=lambda axis: (axis.is_time, len(axis.values)))
    others = [axis for axis in axes.values() if axis is not along]
    places = np.moveaxis(places, [*axes].index(along.name), -1)
    for index in np.ndindex(places.shape[:-1]):
        words = (f"{axis.name} {axis.word(at)}" for axis, at in zip(others, index, strict=True))
        yield ", ".join(filter(None, [title, *words])), places[index], along


def _brief(value: float, spread: float) -> str:
    """With enough digits to tell values apart that differ by `spread`."""
    digits = 2 + max(1, math.ceil(math.log10(abs(value) / spread))) if value and spread else 4
    return f"{float(f'{value:.{min(digits, 12)}g}'):,.12g}" if math.isfinite(value) else ""


def _round_values(low: float, high: float) -> np.ndarray:
    """Some five steps of 1, 2 or 5 times a power of ten, which cover the range."""
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 10, high + (abs(low) or 1) / 10
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n * 6.001 >= high - low)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)


def _chart(
    title: str, places: np.ndarray, axis: Axis, means: np.ndarray, segments: list[dict[str, Any]]
) -> dict[str, Any]:
    step = -(-len(places) // WIDTH)
    axis, values = axis.every(step), _at(means, places[::step])
    n, lows, highs = len(axis.values), np.fmin.reduce(values), np.fmax.reduce(values)
    is_few, x = n <= _MOST_NAMED and not axis.is_time, (np.arange(n) + 0.5) / n
    marks = ticks(axis, n if is_few else 6)
    low, high = np.nan_to_num([np.fmin.reduce(lows), np.fmax.reduce(highs)])
    levels, ends = _round_values(low, high), []
    if is_few and np.nanmedian(highs - lows) < _FLAT * (high - low):  # in unlike units
        spreads = highs - lows
        y = (values - lows) / np.where(spreads > 0, spreads, np.inf) + 0.5 * (spreads == 0)
        ends = [
            (at, _brief(a, b - a), _brief(b, b - a))
            for at, a, b in zip(x, lows, highs, strict=True)
        ]
        y, levels = 0.07 + 0.86 * y, levels[:0]
    else:
        y = (values - levels[0]) / np.ptp(levels)
        if axis.is_number and np.ptp(coordinate := axis.values.astype(float)):
            x = (0.5 + (n - 1) * (coordinate - coordinate.min()) / np.ptp(coordinate)) / n
            nearest = (np.abs(x - share).argmin() for share, _ in marks)
            marks = [(x[at], axis.word(at)) for at in dict.fromkeys(nearest)]
    order = np.argsort(x, kind="stable")
    return {
        "title": title,
        "lines": [
            {**item, "path": _path(x[order], own[order])}
            for item, own in zip(segments, y, strict=True)
        ],
        "across": {"title": axis.title, "ticks": marks},
        "slanted": sum(len(word) + 2 for _, word in marks) > WIDTH / 8,  # a letter's width
        "levels": [
            (1 - at / (len(levels) - 1), _brief(value, np.ptp(levels)))
            for at, value in enumerate(levels)
        ],
        "ends": ends,
    }


def _path(x: np.ndarray, y: np.ndarray) -> str:
    """Broken where a value is missing. A value between two gaps is a dot."""
    points = zip(
        (WIDTH * x).tolist(), (HEIGHT * (1 - y)).tolist(), np.isnan(np.r_[np.nan, y]), strict=False
    )
    return "".join(
        f"M{a:.1f} {b:.1f}h0" if starts else f"L{a:.1f} {b:.1f}"
        for a, b, starts in points
        if not math.isnan(b)
    )


def _fields(
    title: str, places: np.ndarray, axes: dict[str, Axis], means: np.ndarray, overall: np.ndarray
) -> dict[str, Any]:
    """The mean field, and each segment's departure from it: the fields themselves look alike."""
    plane = plane_of(places, axes, _FIELD_PIXELS)
    whole = _at(overall, plane.values)
    departures = _at(means, plane.values) - whole
    low, high = np.nan_to_num([np.fmin.reduce(whole, None), np.fmax.reduce(whole, None)])
    reach = float(np.nan_to_num(np.fmax.reduce(np.abs(departures), None)))
    colors = ramp(_DEPARTURES)
    return {
        "title": ", ".join(filter(None, [title, slice_of(plane)])),
        "aspect": round(1 / aspect(plane), 3),
        "whole": shaded(whole, low, high, ramp(_LEVELS)),
        "images": [shaded(own, -reach, reach, colors) for own in departures],
        "levels": (_brief(low, high - low), ", ".join(_LEVELS), _brief(high, high - low)),
        "departures": (_brief(-reach, reach), ", ".join(_DEPARTURES), "+" + _brief(reach, reach)),
    }
