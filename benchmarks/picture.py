"""Draw `docs/algorithms.png`: `python -m benchmarks.picture`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from streamcluster import HDBSCAN, GaussianMixture, KMeans


def slanted(rng):
    """Two long clusters that cross, and a small round one."""
    first, second = rng.normal(size=(2, 1200, 2)) * [3, 0.35]
    turned = first @ [[0.8, 0.6], [-0.6, 0.8]], second @ [[0.9, -0.4], [0.4, 0.9]] + [1, 1]
    return np.vstack([*turned, rng.normal([1, -3], 0.4, (400, 2))])


def shapes_in_noise(rng):
    moons = make_moons(2400, noise=0.05, random_state=0)[0]
    blob, noise = (
        rng.normal([1.8, 1.2], 0.1, (400, 2)),
        rng.uniform([-1.4, -1], [2.4, 1.7], (300, 2)),
    )
    return np.vstack([moons, blob, noise])


def main():
    rng, figure = np.random.default_rng(0), Figure(figsize=(10, 2.8), layout="constrained")
    first, second = slanted(rng), shapes_in_noise(rng)
    panels = [
        (first, KMeans(3, random_state=0)),
        (first, GaussianMixture(3, random_state=0)),
        (second, KMeans(3, random_state=0)),
        (second, HDBSCAN(100, min_samples=20)),
    ]
    for axes, (X, model) in zip(figure.subplots(1, 4), panels, strict=True):
        colors = [f"C{label}" if label >= 0 else "0.6" for label in model.fit_predict(X)]
        axes.scatter(*X.T, c=colors, s=3, linewidths=0)
        axes.set(xticks=[], yticks=[], title=type(model).__name__)
    figure.savefig(Path(__file__).parents[1] / "docs/algorithms.png", dpi=90)


if __name__ == "__main__":
    main()
