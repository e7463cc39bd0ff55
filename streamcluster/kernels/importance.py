"""The chance of each row to be drawn into an importance sample."""

import numpy as np

from streamcluster.kernels.jit import inline, kernel

_BY_DISTANCE = 0.5  # the share of the draws, as in a lightweight coreset


@inline
def _certain_from(scores: np.ndarray, wanted: float) -> tuple[float, float]:
    """The score at which a row is certain to be drawn, and what the chances then add up to.

    Chances follow the scores, and what the certain rows leave over goes to the others.
    """
    bar, n_certain = np.inf, -1
    while True:
        rest, certain, top = 0.0, 0, 0.0
        for i in range(len(scores)):
            below = scores[i] if scores[i] < bar else 0.0
            rest += below
            certain += scores[i] >= bar
            top = below if below > top else top
        if not (n_certain < certain < wanted and rest > 0):
            return bar, certain + rest / bar
        bar, n_certain = rest / (wanted - certain), certain
        if top <= bar:
            return bar, wanted


@kernel("squares", "draws", "drawn")
def draw_important(
    weights: np.ndarray,
    squares: np.ndarray,
    labels: np.ndarray,
    gaps: np.ndarray,
    wanted: float,
    draws: np.ndarray,
    drawn: np.ndarray,
) -> int:
    """Draw about `wanted` rows, some by weight times squared distance, the rest by weight alone.

    The two shares are capped apart, so that one huge outlier cannot hide those that are merely
    large. A small cluster that has a rough centre is at no distance from that, so it is charged its
    `gaps` to the next. No `weights` are equal weights.

    Returns how many are `drawn`. Their new weights replace the first of the uniform `draws`.
    """
    n, masses, weighted = len(squares), np.zeros(len(gaps)), len(weights) > 0
    for i in range(n):
        masses[np.uintp(labels[i])] += weights[i] if weighted else 1.0
    mass = 0.0
    for own in masses:
        mass += own
    for j in range(len(gaps)):
        masses[j] = gaps[j] * (mass / n / masses[j]) if masses[j] > 0 else 0.0
    for i in range(n):
        squares[i] = (squares[i] + masses[np.uintp(labels[i])]) * (weights[i] if weighted else 1.0)
    far_bar, taken = _certain_from(squares, wanted * _BY_DISTANCE)
    left = max(wanted - taken, wanted / 4)
    even_bar = _certain_from(weights, left)[0] if weighted else n / left
    count = 0
    for i in range(n):
        weight = weights[i] if weighted else 1.0
        chance = squares[i] / far_bar + weight / even_bar
        if draws[i] < chance:
            drawn[count], draws[count] = i, weight / min(chance, 1.0)
            count += 1
    return count
