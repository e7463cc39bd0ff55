"""Tables that tests share."""

import json

import numpy as np
import pandas as pd

from tests.helpers import CORNERS


def customers(n=3000, seed=0):
    """Four planted segments, in `truth`, among awkward columns."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=n)
    spend = rng.lognormal(np.array([3, 3, 6.5, 6.5])[truth], 0.45).round(2)
    spend *= rng.choice([1, 0, -1], n, p=[0.99, 0.007, 0.003]) ** np.where(truth < 2, 1, 0)
    frame = pd.DataFrame(
        {
            "customer_id": np.arange(n) + 10_000,
            "spend": spend,
            "age": rng.normal(np.array([28, 60, 28, 60])[truth], 4).round(),
            "country": "NL",
            "channel": rng.choice(["web", "shop", "app"], n),
        }
    )
    return frame, truth


def groups(places=CORNERS, each=500, seed=0):
    """A unit Gaussian at each place; group g has the ids from g * 10,000 on."""
    rng = np.random.default_rng(seed)
    places = places if isinstance(places, dict) else dict(enumerate(places))
    parts = [
        pd.DataFrame(rng.normal(at, 1, (each, 2)), columns=["x", "y"]).assign(
            id=np.arange(each) + g * 10_000
        )
        for g, at in places.items()
    ]
    return pd.concat(parts, ignore_index=True)


def assignments(out):
    return pd.read_parquet(out / "latest/assignments")


def summary_of(out):
    return json.loads((out / "latest/summary.json").read_text())
