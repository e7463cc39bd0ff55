"""A whole segmentation job on mixed Parquet columns, beside a pandas and scikit-learn script."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import whole_process
from benchmarks.workloads import STORES


def customer_table(n, seed=0):
    """An id, 8 skewed and 6 plain numbers, a date and 4 categories, from six segments."""
    rng, plan = np.random.default_rng(seed), np.random.default_rng(0)
    truth, columns = rng.integers(6, size=n), {"id": rng.permutation(n) + seed * n}
    for i in range(14):
        values = rng.normal(plan.normal(3, 1, 6)[truth], 0.7)
        columns[f"n{i}"] = (
            np.exp(values).round(2) if i < 8 else (values * 10).astype(int) if i < 11 else values
        )
    columns["n0"][rng.random(n) < 0.03] = np.nan
    columns["joined"] = np.datetime64("2020-01-01", "s") + rng.integers(10**8, size=n)
    for i, levels in enumerate((3, 4, 5, 8)):
        codes = np.where(rng.random(n) < 0.5, truth % levels, rng.integers(levels, size=n))
        columns[f"c{i}"] = pd.Categorical.from_codes(
            codes, [f"value {j}" for j in range(levels)]
        ).astype(str)
    return pd.DataFrame(columns)


def with_pandas(source, output):
    from sklearn.cluster import KMeans

    frame = pd.read_parquet(source)
    numeric, texts = [c for c in frame if c[0] == "n"], [c for c in frame if c[0] == "c"]
    numbers = frame[numeric].assign(joined=frame.joined.astype("int64")).astype("f4")
    numbers = numbers.fillna(numbers.median())
    skewed = numbers.columns[numbers.skew() > 1.5]
    numbers[skewed] = np.log1p(numbers[skewed])
    X = np.c_[
        ((numbers - numbers.mean()) / numbers.std()).to_numpy("f4"),
        pd.get_dummies(frame[texts], dtype="f4") * 0.7,
    ]
    model = KMeans(6, random_state=0).fit(X)
    frame["segment"], frame["distance"] = model.labels_, model.transform(X).min(axis=1)
    frame[["id", "segment", "distance"]].to_parquet(f"{output}/assignments.parquet")
    shares = [frame.groupby("segment")[c].value_counts(normalize=True).unstack() for c in texts]
    pd.concat([frame.groupby("segment")[numeric].agg(["mean", "median"]), *shares], axis=1).to_csv(
        f"{output}/profile.csv"
    )
    print(frame.id.duplicated().sum())


if __name__ == "__main__":
    if sys.argv[1:2] == ["pandas"]:
        sys.exit(with_pandas(*sys.argv[2:]))
    folder = STORES / "customers"
    for part in range(10):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / f"{part}.parquet").exists():
            customer_table(1_000_000, part).to_parquet(folder / f"{part}.parquet")
    with tempfile.TemporaryDirectory() as out:
        customer_table(2000).to_csv(small := Path(out, "small.csv"), index=False)
        fit = ["-m", "streamcluster", "fit", "--id", "id", "-k", "6", "--memory-limit", "1GB"]
        for name, arguments in {
            "warm-up": [*fit, small, "-o", f"{out}/0"],
            "2,000 rows of CSV": [*fit, small, "-o", f"{out}/1"],
            "10M rows of Parquet": [*fit, folder, "-o", f"{out}/2"],
            "the next night": [*fit, folder, "-o", f"{out}/2", "--seed", "1"],
            "pandas and scikit-learn": ["-m", "benchmarks.tables", "pandas", folder, out],
        }.items():
            print(
                "{}: {:.1f} s, peak {:.0f} MB".format(name, *whole_process(*arguments)), flush=True
            )
