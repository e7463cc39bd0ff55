"""Each segment's size over the runs that led to this one."""

from datetime import date
from typing import Any

_DAYS = 6  # that get a column of figures; the line shows them all
_WIDTH, _HEIGHT, _MARGIN = 120, 28, 2


def _line(sizes: list[int | None]) -> str:
    """From zero, so that a steady segment looks steady. It starts where the segment did."""
    top, step = max(size or 1 for size in sizes), (_WIDTH - 2 * _MARGIN) / (len(sizes) - 1)
    tall = _HEIGHT - 2 * _MARGIN
    points = [
        f"{_MARGIN + i * step:.1f} {_MARGIN + tall * (1 - size / top):.1f}"
        for i, size in enumerate(sizes)
        if size is not None
    ]
    return f"M{'L'.join(points)}h0"


def sizes_over_runs(
    summary: dict[str, Any], segments: list[dict[str, Any]]
) -> dict[str, Any] | None:
    if not (earlier := summary.get("history")):
        return None
    days = [date.fromisoformat(run["run_date"]) for run in (*earlier, summary)]
    rows = []
    for item in segments:
        sizes = [*(run["sizes"].get(str(item["segment"])) for run in earlier), item["size"]]
        rows.append(item | {"sizes": sizes[-_DAYS:], "path": _line(sizes)})
    return {
        "days": [f"{day.day} {day:%b}" for day in days[-_DAYS:]],
        "first": days[0],
        "n_runs": len(days),
        "segments": rows,
    }
