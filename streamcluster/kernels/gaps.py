"""Find the NaN in a chunk."""

import numpy as np

from streamcluster.kernels.jit import kernel


@kernel("counts")
def count_gaps(X: np.ndarray, limit: float, counts: np.ndarray) -> int:
    """Overwrite `counts` with each row's NaN. Returns how many values are beyond the limit."""
    beyond = 0
    for i in range(len(X)):
        row, count = X[i], 0
        for f in range(len(row)):
            count += row[f] != row[f]
            beyond += abs(row[f]) > limit
        counts[i] = count
    return beyond


@kernel("out")
def zero_rows(X: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with X, but for zeros in the rows that have a code."""
    for i in range(len(X)):
        row, target, kept = X[i], out[i], codes[i] == 0
        for f in range(len(row)):
            target[f] = row[f] if kept else 0


@kernel("seen")
def mark_seen(X: np.ndarray, seen: np.ndarray) -> None:
    """Set `seen` for each column that has a value. It stops at the first row without a gap."""
    for i in range(len(X)):
        row, count = X[i], 0
        for f in range(len(row)):
            seen[f] |= row[f] == row[f]
            count += seen[f]
        if count == len(row):
            return
