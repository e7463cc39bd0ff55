"""How often `split` is raised on quiet nights, and on nights with a new group.

STREAMCLUSTER_DATA=... python -m benchmarks.splits [MODELS NIGHTS]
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
from streamcluster.fitting.opening import open_input
from streamcluster.fitting.saving import load_fit
from streamcluster.jobs.splits import arrivals
from streamcluster.sources.base import Chunk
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


def is_flagged(model, table):
    """As a night's job would find, without its fit, profiles and report."""
    X = np.asarray(model.features_of(table))
    draws, labels = np.random.default_rng(0).random(len(X)), model.labels_of(X)
    return bool(arrivals(model.fit, X, labels, draws, np.ones(len(X))))


class Earlier:
    """The model of a night's job."""

    def __init__(self, table):
        with tempfile.TemporaryDirectory() as folder:
            run_job({"input": table, "output": folder, "n_clusters": 5})
            self.fit = load_fit(folder)

    def features_of(self, table):
        with open_input(table, self.fit.settings, self.fit.preparation).rows as rows:
            return rows.whole().X

    def labels_of(self, X):
        return self.fit.model.index(X.dtype).labels(Chunk(X, None, 0))


def main(models=2, nights=8):
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(0)
    makers = {"generated": generated}
    for name, table in tables():
        makers[name] = partial(resampled, table.filter(regex="^(?!.*ID$)"))
    for name, make in makers.items():
        flags = Counter()
        for _ in range(models):
            earlier = Earlier(make(rng))
            for share in (0, *SHARES) * nights:
                table = with_group(make(rng), share, rng) if share else make(rng)
                flags[share] += is_flagged(earlier, table)
        shown = (f"{share:.0%} new: {flags[share]}" for share in (0, *SHARES))
        print(f"{name}: of {models * nights} nights, flagged with", ", ".join(shown), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
