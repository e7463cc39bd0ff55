"""Timing, costs and memory, measured the same way for everyone."""

import os
import subprocess
import sys
import time

import numpy as np


def timed(function):
    time.sleep(0.15)  # lets the last contestant's BLAS and OpenMP threads stop spinning
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def race(ours, theirs, repeats=3):
    """Alternate two warm functions: median seconds of each, and the median of their ratios."""
    ours()
    times = np.array([[timed(ours)[0], timed(theirs)[0]] for _ in range(repeats)])
    return *np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])


def cost(X, centers):
    """Recomputed in float64, with NumPy alone."""
    centers = np.asarray(centers, np.float64)
    origin, total = np.median(centers, axis=0), 0.0
    centers = centers - origin
    halves = np.square(centers).sum(axis=1) / 2
    step = max(256, 2_000_000 // max(centers.shape))
    for start in range(0, len(X), step):
        rows = X[start : start + step] - origin
        total += np.square(rows - centers[(halves - rows @ centers.T).argmin(axis=1)]).sum()
    return total


def bytes_read():
    """By this process so far (Linux)."""
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


_MEASURE_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def whole_process(*arguments):
    """Seconds and peak resident megabytes of `python ARGUMENTS`.

    Started from a small go-between, because a child's peak counts its parent's size at the fork.
    """
    command = [sys.executable, "-c", _MEASURE_CHILD, sys.executable, *map(os.fspath, arguments)]
    seconds, output = timed(lambda: subprocess.check_output(command))
    return seconds, int(output) * 1024 / 1e6
