"""A run's report: one HTML file with no scripts and nothing to fetch."""

import math
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np

from streamcluster.indexes.base import NOISE
from streamcluster.layouts.overviews import Plane
from streamcluster.report import figures
from streamcluster.report.maps import map_figure
from streamcluster.report.signatures import Averages, signatures

_MOST_SEGMENTS, _MOST_TRAITS = 40, 30
_LAST_DAY = 2_932_896  # 9999-12-31, in days from 1970


class Trait(NamedTuple):
    """One line of the profiles: a numeric column, or one value of a category."""

    name: str
    kind: str  # number, date or share
    means: np.ndarray  # by segment
    medians: np.ndarray | None
    overall: float
    lifts: np.ndarray  # how far each segment is from the whole, in deviations of the whole

    def exactly(self, value: float) -> float | str | None:
        if math.isnan(value):
            return None
        if self.kind == "date":
            # The last microsecond of 9999, a usual "no end", rounds up to the next year in days.
            day = _LAST_DAY if 0 <= value - _LAST_DAY < 1.001 else np.floor(value)
            return str(np.datetime64(int(day), "D"))
        return float(f"{value:.12g}")

    def briefly(self, value: float) -> str:
        if np.isnan(value) or self.kind == "date":
            return str(self.exactly(value) or "")
        if self.kind == "share":
            return f"{value:.0%}"
        return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("streamcluster.report", "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "heat": figures.heat,
    }
    return environment.get_template("report.html")


def _spread(sizes: np.ndarray) -> dict[str, Any]:
    """Quantiles of the segments' sizes, and a curve of them from the largest to the smallest."""
    names = {"Smallest": 0, "5%": 5, "25%": 25, "Median": 50, "75%": 75, "95%": 95, "Largest": 100}
    marks = np.percentile(sizes, list(names.values()), method="inverted_cdf").tolist()
    steps = np.sort(sizes)[::-1][
        np.linspace(0, len(sizes) - 1, min(len(sizes), 320)).round().astype(int)
    ]
    heights = (100 - 96 * steps / max(1, sizes.max())).tolist()
    path = "".join(f"V{y:.1f}h{640 / len(steps):.3f}" for y in heights)
    return {"marks": dict(zip(names, marks, strict=True)), "path": f"M0 100{path}V100Z"}


def render_report(
    summary: dict[str, Any],
    traits: list[Trait],
    X: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    model: dict[str, Any],
    overview: Plane | None = None,
    averages: Averages | None = None,
    examples: Any = None,
) -> str:
    """`X`, `labels` and `weights` are a sample of the rows. `model` has the attributes.

    `overview` and `averages` are a cube's. `examples` has each segment's exemplars in words.
    """
    segments = summary["segments"]
    largest = np.argsort([-item["size"] for item in segments], kind="stable")[:_MOST_SEGMENTS]
    shown = [{**figures.colored(segments[i]), "at": i} for i in largest]
    shown.sort(key=lambda item: item["segment"])
    noise = [summary["noise"]] if "noise" in summary else []  # its label follows the segments'
    shown += [{**figures.colored(item), "at": len(segments), "name": None} for item in noise]
    shares = np.array([item["share"] for item in segments + noise])
    telling = sorted(traits, key=lambda trait: -float(shares @ trait.lifts**2))[:_MOST_TRAITS]
    moves = {(move["from"], move["to"]): move["rows"] for move in summary["migration"] or []}
    both = sum(rows for pair, rows in moves.items() if None not in pair)
    return _template().render(
        run=summary,
        day=datetime.strptime(summary["run"][:13], "%Y%m%dT%H%M")
        .strftime("%d %B %Y, %H:%M UTC")
        .lstrip("0"),
        segments=shown,
        n_shown=len(largest),
        widest=max(item["size"] for item in shown),
        map=overview and map_figure(overview, segments),
        looks=averages and signatures(averages, shown),
        traits=telling,
        examples=examples,
        spread=examples and _spread(np.array([item["size"] for item in segments])),
        points=figures.scatter(X, labels, weights, segments + noise),
        convergence=figures.curve(model.get("cost_history_", [])),
        tree=figures.dendrogram(model),
        moves=moves,
        origins=sorted({a for a, _ in moves if a not in (None, NOISE)})[:_MOST_SEGMENTS]
        + [NOISE] * any(a == NOISE for a, _ in moves),
        stayed=both and sum(rows for (a, b), rows in moves.items() if a == b) / both,
    )
