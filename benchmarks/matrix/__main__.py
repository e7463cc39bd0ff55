"""Times the cells whose names match PATTERN, and ends with the five worst.

python -m benchmarks.matrix [PATTERN] [--groups mixture,density] [--cpu]
"""

import argparse
import logging
import os
import re
import tempfile
import time
import warnings
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from benchmarks.matrix import companions, inputs, kmeans, processes
from benchmarks.matrix.cells import Inputs

GROUPS = {
    "kmeans": kmeans.kmeans_cells,
    "applying": kmeans.applying_cells,
    "nearest": kmeans.nearest_cells,
    "companions": companions.companion_cells,
    "mixture": companions.mixture_cells,
    "density": companions.density_cells,
    "preparing": inputs.preparing_cells,
    "cubes": inputs.cube_cells,
    "sparse": inputs.sparse_cells,
    "warehouses": inputs.warehouse_cells,
    "cluster": processes.cluster_cells,
    "commands": processes.command_cells,
    "jobs": processes.job_cells,
}
_TURN = 0.1  # seconds for which a contestant is repeated
_LONG = 1.0  # seconds, from which one run says enough
_CLOSE = 1.3  # a lead below which both get a second turn
_TRIFLE = 0.003  # seconds by which a cell may lose without counting among the worst


class Timing(NamedTuple):
    name: str
    ours: float
    theirs: float

    def __str__(self):
        times = f"{1000 * self.ours:8.1f} ms{1000 * self.theirs:8.1f} ms"
        return f"{self.name:54}{times}{self.theirs / self.ours:7.2f}x"


def processor_time():
    """With that of the processes that have ended, which a cluster's workers have not."""
    return time.process_time() + os.times().children_user + os.times().children_system


def turn(function, clock):
    """The least time of some runs, and the result."""
    time.sleep(0.1)  # lets the last contestant's BLAS and OpenMP threads stop spinning
    times = []
    while sum(times) < _TURN and len(times) < 20:
        began = clock()
        result = function()
        times.append(clock() - began)
    return min(times), result


def race(cell, clock):
    """The timing and both results. A first run may load or compile code, hence second turns."""
    (ours, own), (theirs, other) = turn(cell.ours, clock), turn(cell.theirs, clock)
    whole_process = cell.name.startswith("command line")
    if not whole_process:
        ours = min(ours, turn(cell.ours, clock)[0])
        if theirs < _TURN:  # on little data, a peer's threads can cost more than they save
            with ThreadpoolController().limit(limits=1):
                theirs = min(theirs, turn(cell.theirs, clock)[0])
        if _TURN <= theirs < _LONG / 2 or theirs < _CLOSE * ours or "fast_hdbscan" in cell.name:
            theirs = min(theirs, turn(cell.theirs, clock)[0])
    elif ours > theirs:
        ours = min(ours, turn(cell.ours, clock)[0])
        theirs = min(theirs, turn(cell.theirs, clock)[0])
    return Timing(cell.name, ours, theirs), (own, other)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--groups", default=",".join(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    args, timings, began = parser.parse_args(), [], time.perf_counter()
    clock = processor_time if args.cpu else time.perf_counter
    print(f"{'(scikit-learn unless named)':54}{'ours':>11}{'peer':>11}{'lead':>8}", end="")
    print(f"{'our cost':>13}{'its cost':>13}")
    with tempfile.TemporaryDirectory() as scratch:
        data = Inputs(scratch)
        for cell in (cell for group in args.groups.split(",") for cell in GROUPS[group](data)):
            if re.search(args.pattern, cell.name):
                timing, results = race(cell, clock)
                costs = [f"{cell.cost(result):13.6g}" for result in results if cell.cost]
                print(timing, *costs, sep="", flush=True)
                timings.append(timing)
    print(f"\n{len(timings)} cells in {time.perf_counter() - began:.0f} s.", end=" ")
    print(f"The five worst, with losses of over {1000 * _TRIFLE:.0f} ms first:")
    timings.sort(key=lambda own: (own.ours - own.theirs <= _TRIFLE, own.theirs / own.ours))
    print(*timings[:5], sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    main()
