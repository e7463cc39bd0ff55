"""The report's picture of a cube's segments, where they are."""

from typing import Any

import numpy as np

from streamcluster.layouts.overviews import SHOWN_NOISE, Axis, Plane
from streamcluster.report.figures import NOISE_COLOR, color_of
from streamcluster.report.images import MOST_COLORS, png

_WIDTH, _TALLEST, _STRIP = 880, 680, 70
_REST = "#c5cbd3"  # segments too small to have one of the colours
_MOST_STRETCH = 8  # one side over the other, beyond which a picture would be a line


def ticks(axis: Axis, most: int) -> list[tuple[float, str]]:
    """Shares of a picture's side, and what the coordinate is there."""
    n = len(axis.values)
    places = np.unique(np.linspace(0, n - 1, max(2, most)).round().astype(int))
    return [((at + 0.5) / n, axis.word(at)) for at in places.tolist()]


def _marked(axis: Axis, most: int) -> dict[str, Any]:
    return {"name": axis.name, "title": axis.title, "ticks": ticks(axis, most)}


def aspect(plane: Plane) -> float:
    """Height over width: true to the coordinates, if they are places."""
    height, width = plane.values.shape
    ratio = height / width
    if plane.is_ground and plane.down is not None and min(height, width) > 1:
        tall, wide = (
            np.median(np.abs(np.diff(axis.values.astype(float))))
            for axis in (plane.down, plane.across)
        )
        ratio *= tall / wide if tall and wide else 1
    return float(np.clip(ratio, 1 / _MOST_STRETCH, _MOST_STRETCH))


def slice_of(plane: Plane) -> str:
    return ", ".join(f"{axis.name} {axis.word(0)}" for axis in plane.fixed)


def map_figure(plane: Plane, segments: list[dict[str, Any]]) -> dict[str, Any]:
    largest = sorted(segments, key=lambda item: -item["size"])[: MOST_COLORS - 2]
    numbers = [item["segment"] for item in largest]
    codes = np.full(max(item["segment"] for item in segments) + 3, len(numbers), np.int16)
    codes[numbers], codes[-1] = range(len(numbers)), -1
    codes[SHOWN_NOISE] = len(numbers) + 1
    width, height = _WIDTH, _STRIP
    if plane.down is not None:
        width = round(min(_WIDTH, _TALLEST / aspect(plane)))
        height = round(width * aspect(plane))
    return {
        "image": png(codes[plane.values], [*map(color_of, numbers), _REST, NOISE_COLOR]),
        "width": width,
        "height": height,
        "across": _marked(plane.across, width // 160),
        "down": plane.down and _marked(plane.down, height // 120),
        "slice": slice_of(plane),
        "step": plane.step,
        "has_rest": len(segments) > len(numbers),
    }
