"""Non-convex clusters, with known labels."""

import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons

SHAPE_SETS = [
    *(f"fcps_{name}" for name in ("atom", "chainlink", "lsun", "target", "twodiamonds", "wingnut")),
    *("graves_ring", "graves_zigzag"),
    *(f"wut_{name}" for name in ("circles", "smile", "trapped_lovers", "mk2")),
    *(
        f"sipu_{name}"
        for name in ("spiral", "jain", "flame", "aggregation", "pathbased", "compound")
    ),
]


def awkward_shapes(seed):
    """Sets of uneven density, each also with 2% of scattered outliers, which have label -1."""
    rng = np.random.default_rng(seed)

    def size():
        return int(rng.choice([300, 900, 3000]))

    def arms(n):
        turn, y = rng.uniform(0.5, 3 * np.pi, n), rng.integers(2, size=n)
        X = turn[:, None] * np.c_[np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)]
        return X + rng.normal(0, 0.2, X.shape), y

    def bars(n):
        y = rng.choice(3, n, p=[0.6, 0.25, 0.15])
        return np.c_[rng.uniform(0, 10, n), 1.6 * y + rng.normal(0, 0.15 + 0.05 * y)], y

    def core_and_shell(n):
        y, X = rng.random(n) < 0.6, rng.standard_normal((n, 3))
        X[y] *= rng.normal(6, 0.5, (y.sum(), 1)) / np.linalg.norm(X[y], axis=1, keepdims=True)
        return X, y.astype(int)

    n = size()
    centers = [[0, 0], [6, 0], [0, 12], [14, 10]]
    X, y = make_blobs(size(), centers=5, cluster_std=0.8, random_state=seed)
    sets = {
        "moons": make_moons((n, n // 4), noise=0.07, random_state=seed),
        "noisy moons": make_moons(2 * size(), noise=0.11, random_state=seed),
        "circles": make_circles((n // 2, n), factor=0.45, noise=0.06, random_state=seed),
        "spreads": make_blobs(
            [n, n // 2, n // 8, n // 3],
            centers=centers,
            cluster_std=[0.4, 1.2, 1, 2.2],
            random_state=seed,
        ),
        "sheared": (X @ [[0.6, -0.6], [-0.4, 0.8]], y),
        "arms": arms(2 * size()),
        "bars": bars(size()),
        "shell": core_and_shell(size()),
    }
    return _also_with_outliers(sets, rng)


def hard_shapes(seed):
    """Long, noisy, touching and crossing sets, likewise. No default was chosen on these."""
    rng = np.random.default_rng(seed)

    def drawn(shares):
        """Labels, and places along a curve from 0 to 1."""
        n = int(rng.choice([1500, 4000, 12_000]))
        return rng.choice(len(shares), n, p=shares), rng.random(n)

    def blurred(y, noise, *columns):
        X = np.column_stack(columns)
        return X + rng.standard_normal(X.shape) * np.reshape(noise, (-1, 1)), y

    def waves(y, t):
        return blurred(y, 0.22, 20 * t, np.sin(12 * t) + 1.6 * y)

    def helices(y, t):
        turn = 4 * np.pi * t + np.pi * y
        return blurred(y, 0.27, np.cos(turn), np.sin(turn), 8 * t)

    def crossing(y, t):
        return blurred(y, 0.03, 2 * t - 1, (2 * t - 1) * (y - 0.5))

    def thinning_arcs(y, t):
        turn = 4 * t**2
        return blurred(y, 0.12 + 0.04 * y, (2 + y) * np.cos(turn), (2 + y) * np.sin(turn))

    def links_in_12_columns(y, t):
        across = np.sin(2 * np.pi * t)
        X = np.c_[np.cos(2 * np.pi * t) + 1.3 * y, across * (y % 2), across * (1 - y % 2)]
        return blurred(y, 0.11, X @ np.linalg.qr(rng.standard_normal((12, 3)))[0].T)

    def touching(y, columns):
        corners = np.c_[y % 3, y // 3, np.zeros((len(y), columns - 2))]
        return blurred(y, 0.17 + 0.015 * y, corners)

    sets = {
        "waves": waves(*drawn([0.4, 0.3, 0.3])),
        "helices": helices(*drawn([0.5, 0.5])),
        "crossing": crossing(*drawn([0.5, 0.5])),
        "thinning arcs": thinning_arcs(*drawn([0.6, 0.25, 0.15])),
        "links": links_in_12_columns(*drawn([0.5, 0.3, 0.2])),
        "touching": touching(drawn([0.3, 0.2, 0.2, 0.1, 0.1, 0.1])[0], 2),
        "touching in 6 columns": touching(drawn([0.3, 0.2, 0.2, 0.1, 0.1, 0.1])[0], 6),
    }
    return _also_with_outliers(sets, rng)


def _also_with_outliers(sets, rng):
    for name, (X, y) in list(sets.items()):
        low, high, count = X.min(axis=0), X.max(axis=0), len(X) // 50
        scattered = rng.uniform(1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low, (count, X.shape[1]))
        sets[f"{name} with outliers"] = np.r_[X, scattered], np.r_[y, np.full(count, -1)]
    return sets
