"""The geometry of the report's pictures, in a box of WIDTH by HEIGHT."""

import colorsys
from typing import Any

import numpy as np

from streamcluster.sources.sparse.rows import SparseRows

WIDTH, HEIGHT, _MARGIN = 640, 400, 16
_POINTS, _MOST_VALUES = 2500, 4_000_000  # on the map; fewer points if rows are very wide
_SPARSE_COLUMNS = 500  # those with the most in them, which stand for all
_LEAST_FALL = 0.001  # of the cost; a curve of less would only magnify rounding
NOISE_COLOR = "#9aa5b1"
_COLORS = (
    "#3b6fb6",
    "#e8853a",
    "#3f9d6b",
    "#d1495b",
    "#8a68b8",
    "#2aa7b8",
    "#c9a227",
    "#d779b0",
    "#7a5c48",
    "#6b7785",
    "#1b2f5e",
    "#8fbf3f",
    "#7d1f3c",
    "#14594a",
    "#7fb2e5",
    "#b5179e",
    "#bfa584",
    "#4b2a7b",
    "#6f7312",
    "#2b2b2b",
)


def color_of(number: int) -> str:
    """By number, so that a segment keeps its colour from run to run."""
    if number < 0:
        return NOISE_COLOR
    if number < len(_COLORS):
        return _COLORS[number]
    # Steps of the golden angle keep hues apart for longest.
    rgb = colorsys.hls_to_rgb(number * 137.508 % 360 / 360, 0.33 + 0.13 * (number % 3), 0.6)
    return "#" + bytes(round(255 * own) for own in rgb).hex()


def colored(segment: dict[str, Any]) -> dict[str, Any]:
    return {**segment, "color": color_of(segment["segment"])}


def heat(lift: float) -> str:
    return f"rgb({'232 133 58' if lift > 0 else '59 111 182'} / {min(abs(lift) / 2, 1) * 0.75:.2f})"


def _fitted(values: np.ndarray, size: int, low: float, high: float) -> np.ndarray:
    share = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    return (_MARGIN + np.clip(share, 0, 1) * (size - 2 * _MARGIN)).round(1)


def scatter(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, segments: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Rows on their two main axes, grouped by segment. Small segments get more than their share."""
    rng = np.random.default_rng(0)
    counts = np.bincount(labels)[labels]
    chosen = np.argsort(rng.exponential(size=len(X)) / np.sqrt(weights / counts))
    width = min(X.shape[1], _SPARSE_COLUMNS) if isinstance(X, SparseRows) else X.shape[1]
    chosen = chosen[: min(_POINTS, _MOST_VALUES // width)]
    points, labels = X[chosen].astype(np.float64), labels[chosen]
    if isinstance(points, SparseRows):
        squares = np.bincount(points.indices, points.data**2, X.shape[1])
        points = points.take(np.sort(np.argsort(-squares, kind="stable")[:width]), axis=1).toarray()
    if not len(points):
        return []
    points -= points.mean(axis=0)
    points /= np.abs(points).max() or 1
    if points.shape[1] > 2:
        axes = rng.standard_normal((points.shape[1], 2))
        for _ in range(20):
            axes = np.linalg.qr(points.T @ (points @ axes))[0]
        points = points @ axes
    elif points.shape[1] == 1:
        points = np.c_[points, rng.random(len(points))]
    x, y = (
        _fitted(v, size, *np.quantile(v, [0.001, 0.999]))
        for v, size in zip((points[:, 0], -points[:, 1]), (WIDTH, HEIGHT), strict=True)
    )
    groups = []
    for label in np.unique(labels):
        own = labels == label
        path = "".join(f"M{a} {b}h0" for a, b in zip(x[own], y[own], strict=True))
        # The number goes on a row, since the middle of a ring is not in it.
        at = np.hypot(x[own] - np.median(x[own]), y[own] - np.median(y[own])).argmin()
        groups.append({**colored(segments[label]), "path": path, "x": x[own][at], "y": y[own][at]})
    return groups


def curve(history: Any) -> dict[str, Any] | None:
    """The cost at each iteration, if it fell."""
    costs = np.asarray(history, float)
    if not len(costs) or costs[0] - costs[-1] <= _LEAST_FALL * abs(costs[0]):
        return None
    x = _fitted(np.arange(len(costs)), WIDTH, 0, len(costs) - 1)
    y = _fitted(-costs, HEIGHT // 3, -costs.max(), -costs.min())
    fall = (costs[0] - costs[-1]) / abs(costs[0]) if costs[0] else 0
    return {
        "points": list(zip(x, y, strict=True)),
        "first": costs[0],
        "last": costs[-1],
        "fall": fall,
    }


def cut_height(linkage: np.ndarray, k: int) -> float:
    """Midway between the last merge that k clusters keep and the first that they undo."""
    return float(np.r_[0, linkage[:, 2], linkage[-1, 2]][len(linkage) - k + 1 :][:2].mean())


def dendrogram(model: dict[str, Any]) -> dict[str, Any] | None:
    """The top of a hierarchy, and the height at which it was cut."""
    linkage = model.get("linkage_matrix_")
    if linkage is None or not len(linkage):
        return None
    from scipy.cluster.hierarchy import dendrogram

    k, heights = len(model["cluster_sizes_"]), linkage[:, 2]
    tree = dendrogram(linkage, min(max(30, 2 * k), 200), "lastp", no_plot=True)
    xs, ys, top = np.array(tree["icoord"]), np.array(tree["dcoord"]), heights.max()
    x = _fitted(xs.ravel(), WIDTH, xs.min(), xs.max())
    y = _fitted(-ys.ravel(), HEIGHT // 2, -top, 0)
    path = "".join(
        f"{'L' if i % 4 else 'M'}{a} {b}" for i, (a, b) in enumerate(zip(x, y, strict=True))
    )
    cut = cut_height(linkage, k)
    return {"path": path, "cut": _fitted(np.array([-cut]), HEIGHT // 2, -top, 0)[0]}
