"""How often `split` is raised on quiet nights, and on nights with a new group.

STREAMCLUSTER_DATA=... python -m benchmarks.splits [NIGHTS]
"""

import logging
import sys
import tempfile
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.rules import tables
from streamcluster import run_job
from streamcluster.errors import HeldBackError
from tests.jobs.test_splits import customers

SHARES = (0.01, 0.05)  # of the table, that a new group has


def generated(rng):
    return customers(rng.integers(1 << 30), int(rng.choice([300, 6000])), drift=rng.normal(0, 0.04))


def resampled(table, rng):
    """Half of its customers, whose amounts drift by a few percent."""
    half = table.sample(frac=0.5, random_state=rng).reset_index(drop=True)
    for name in amounts(table):
        half[name] = half[name] * rng.lognormal(0, 0.03)
    return half


def amounts(table):
    numbers = table.select_dtypes("number")
    # Neither years, nor shares, nor ratings.
    varied = (numbers.nunique() > 20) & (numbers.std() > numbers.mean() / 10) & (numbers.max() > 2)
    return list(numbers.columns[varied])


def with_group(table, share, rng):
    """Alike customers, who in one column are at three times nearly everyone's amount."""
    n = max(20, int(share * len(table)))
    group = table.iloc[[rng.integers(len(table))] * n].copy()
    for name in amounts(table):
        group[name] = group[name] + 0.1 * table[name].std() * rng.random(n)
    name = rng.choice(amounts(table))
    group[name] = 3 * table[name].quantile(0.999) * rng.lognormal(0, 0.1, n)
    return pd.concat([table, group], ignore_index=True)


def is_flagged(job, gates):
    try:
        summary = run_job(job | {"gates": gates})
    except HeldBackError as error:
        summary = error.summary
    return any(item["split"] for item in summary["segments"])


def main(nights=4):
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(0)
    makers = {"generated": generated}
    for name, table in tables():
        makers[name] = partial(resampled, table.filter(regex="^(?!.*ID$)"))
    for name, make in makers.items():
        flags, runs = Counter(), Counter()
        for mode in ("retrain", "score"):
            with tempfile.TemporaryDirectory() as folder:
                job = {"output": folder, "n_clusters": 5}
                run_job(job | {"input": make(rng)})
                for _ in range(nights):
                    for share in (*SHARES, 0):
                        table = with_group(make(rng), share, rng) if share else make(rng)
                        # A group that is missed must not become part of the earlier run.
                        gate = {"min_segment_share": 1} if share else {}
                        flags[share] += is_flagged(job | {"input": table, "mode": mode}, gate)
                        runs[share] += 1
        shown = (f"{share:.0%} new: {flags[share]} of {runs[share]}" for share in (0, *SHARES))
        print(f"{name}: flagged with", ", ".join(shown))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
