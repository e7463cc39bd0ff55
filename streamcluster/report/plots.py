"""Matplotlib figures."""

import io
from typing import Any

import numpy as np

from streamcluster.report.figures import cut_height
from streamcluster.storage.location import Location

_PANELS = {
    "cost": "Cost (the knee is ringed)",
    "variance_ratio": "Variance ratio (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "silhouette": "Silhouette (higher is better)",
    "stability": "Stability (higher is better)",
}


def plot_choice(table: Any, best_k: int, verdict: str) -> Any:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(2, 3, figsize=(11, 6), layout="constrained")
    for axes, (name, title) in zip(panels.flat, _PANELS.items(), strict=False):
        axes.plot(table["k"], table[name], ".-")
        axes.axvline(best_k, color="C3", linestyle="--")
        axes.set(title=title, xlabel="k")
        axes.xaxis.get_major_locator().set_params(integer=True)
    knee = table[table["knee"]]
    panels[0, 0].scatter(knee["k"], knee["cost"], s=150, facecolors="none", edgecolors="C1")
    panels[1, 2].axis("off")
    panels[1, 2].text(0.05, 0.5, verdict, wrap=True, va="center")
    return figure


def save_figure(figure: Any, path: str) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.rpartition(".")[2].lower())
    Location.of(path).write(content.getvalue())


def plot_dendrogram(linkage: np.ndarray, k: int, leaves: int, axes: Any) -> Any:
    from matplotlib import pyplot
    from scipy.cluster.hierarchy import dendrogram

    axes = axes or pyplot.subplots(layout="constrained")[1]
    cut = cut_height(linkage, k)
    dendrogram(linkage, leaves, "lastp", color_threshold=cut, ax=axes)
    axes.axhline(cut, color="grey", linestyle="--")
    axes.set(ylabel="height", xlabel="leaf, or (number of leaves)")
    return axes
