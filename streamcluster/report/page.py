"""A run's report: one HTML file with no scripts and nothing to fetch."""

import zlib
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from streamcluster.indexes.base import NOISE
from streamcluster.layouts.overviews import Plane
from streamcluster.report import figures
from streamcluster.report.cards import Profiles, card_of, flags_of
from streamcluster.report.history import sizes_over_runs
from streamcluster.report.maps import map_figure
from streamcluster.report.signatures import Averages, signatures
from streamcluster.report.traits import Trait, amount, percent
from streamcluster.report.wording import TELLING

_MOST_SEGMENTS, _MOST_LEVELS = 40, 8  # that are shown in full
_MOST_CELLS, _FEWEST_TRAITS = 300, 12  # of the profiles, which is two printed pages
_MOST_LISTED = 1000  # further segments, with a line each


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Compiling the template takes a tenth of a small job. It is kept as Python keeps modules."""

    def __init__(self) -> None:
        # Jinja notices a change in the template, but not in itself or in the options below.
        version = zlib.crc32(jinja2.__version__.encode() + Path(__file__).read_bytes())
        super().__init__(str(Path(__file__).with_name("__pycache__")), f"%s.{version:x}.jinja")

    def dump_bytecode(self, bucket: Any) -> None:
        with suppress(OSError):  # the package is read-only
            super().dump_bytecode(bucket)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("streamcluster.report", "")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=_Compiled(),
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "rate": percent,
        "amount": amount,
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


def _most_notable(segments: list[dict[str, Any]]) -> list[int]:
    """Places of those that are shown in full: the largest, and before them some with a flag."""
    by_size = np.argsort([-item["size"] for item in segments], kind="stable").tolist()
    flagged = [i for i in by_size if flags_of(segments[i])][: _MOST_SEGMENTS // 4]
    return sorted(list(dict.fromkeys(flagged + by_size))[:_MOST_SEGMENTS])


def _sorted_out(traits: list[Trait], shares: np.ndarray) -> dict[str, Any]:
    """The most telling first, with a category's values together; and those that tell nothing."""
    worth: dict[str, float] = {}
    for trait in traits:
        worth[trait.column] = max(worth.get(trait.column, 0), float(shares @ trait.lifts**2))
    telling: list[Trait] = []
    quiet: list[Trait] = []
    for trait in sorted(traits, key=lambda trait: -worth[trait.column]):
        (telling if np.abs(trait.lifts).max() >= TELLING else quiet).append(trait)
    silent = worth.keys() - {trait.column for trait in telling}
    most = max(_FEWEST_TRAITS, _MOST_CELLS // len(shares))
    return {
        "telling": telling[:most],
        "n_more": len(telling[most:]),
        "quiet": [trait for trait in quiet if trait.column in silent][:most],
        "n_quiet": len(silent),
    }


def _described_lines(traits: list[Trait]) -> list[Trait]:
    """Of a category, only the commonest values."""
    return [t for t in traits if t.kind != "share" or t.level in t.levels[:_MOST_LEVELS]]


def _in_words(day: str) -> str:
    return date.fromisoformat(day).strftime("%d %B %Y").lstrip("0")


def render_report(
    summary: dict[str, Any],
    profiles: Profiles,
    X: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    model: dict[str, Any],
    overview: Plane | None = None,
    averages: Averages | None = None,
) -> str:
    """`X`, `labels` and `weights` are a sample of the rows. `model` has the attributes.

    `overview` and `averages` are a cube's.
    """
    segments = summary["segments"]
    notable = _most_notable(segments)
    shown = [{**figures.colored(segments[i]), "at": i} for i in notable]
    noise = [summary["noise"]] if "noise" in summary else []  # its label follows the segments'
    for item in (item for item in noise if item["size"] or item["earlier_size"]):
        shown.append({**figures.colored(item), "at": len(segments), "name": None})
    others = [item for i, item in enumerate(segments) if i not in notable]
    shares = np.array([item["share"] for item in segments + noise])
    moves = {(move["from"], move["to"]): move["rows"] for move in summary["migration"] or []}
    both = sum(rows for pair, rows in moves.items() if None not in pair)
    return _template().render(
        run=summary,
        day=_in_words(summary["run_date"]),
        segments=shown,
        cards=[card_of(item, profiles) for item in shown if item["size"] or item["segment"] >= 0],
        n_shown=len(notable),
        others=sorted(others, key=lambda item: -item["size"])[:_MOST_LISTED],
        map=overview and map_figure(overview, segments),
        looks=averages and signatures(averages, shown),
        traits=_sorted_out(profiles.traits, shares),
        described=_described_lines(profiles.described),
        examples=profiles.examples,
        spread=others and _spread(np.array([item["size"] for item in segments])),
        history=sizes_over_runs(summary, shown[: len(notable)]),
        points=figures.scatter(X, labels, weights, segments + noise),
        convergence=summary["mode"] != "score" and figures.curve(model.get("cost_history_", [])),
        tree=figures.dendrogram(model),
        moves=moves,
        origins=sorted({a for a, _ in moves if a not in (None, NOISE)})[:_MOST_SEGMENTS]
        + [NOISE] * any(a == NOISE for a, _ in moves),
        stayed=both and sum(rows for (a, b), rows in moves.items() if a == b) / both,
    )
