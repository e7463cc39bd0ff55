"""A whole segmentation job on mixed columns, beside scripts that do the same."""

import sys
import tempfile

import numpy as np

from benchmarks.measure import whole_process


def customer_table(n, seed=0):
    """An id, 8 skewed and 6 plain numbers, a date and 4 categories, from six segments."""
    import pandas as pd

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
    import pandas as pd
    from sklearn.cluster import KMeans

    if source.endswith(".csv"):
        frame = pd.read_csv(source, parse_dates=["joined"])
    else:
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


def with_polars(source, output):
    """Lazy expressions in float32, and faiss on its usual sample, which is its quickest way."""
    import faiss
    import polars as pl

    if source.endswith(".csv"):
        frame = pl.read_csv(source, try_parse_dates=True)
    else:
        frame = pl.read_parquet(f"{source}/*.parquet")
    numeric, texts = ([c for c in frame.columns if c[0] == letter] for letter in "nc")
    frame = frame.with_columns(pl.col(texts).cast(pl.Categorical))
    numbers = frame.select(pl.col(numeric), pl.col("joined").dt.epoch("s")).cast(pl.Float32)
    numbers = numbers.select(pl.all().fill_null(pl.all().median()))
    skews = numbers.select(pl.all().skew()).row(0, named=True)
    numbers = numbers.with_columns(pl.col(c).log1p() for c, skew in skews.items() if skew > 1.5)
    numbers = numbers.select((pl.all() - pl.all().mean()) / pl.all().std())
    dummies = frame.select(texts).to_dummies().select(pl.all().cast(pl.Float32) * 0.7)
    X = numbers.hstack(dummies).to_numpy(order="c")
    model = faiss.Kmeans(X.shape[1], 6, nredo=5, seed=0)  # one start often merges two segments
    model.train(X)
    squares, labels = model.assign(X)
    frame = frame.with_columns(segment=labels, distance=np.sqrt(squares))
    frame.select("id", "segment", "distance").write_parquet(
        f"{output}/assignments.parquet", compression="uncompressed"
    )
    columns = pl.col(numeric)
    profile = frame.group_by("segment").agg(
        columns.mean().name.suffix(" mean"), columns.median().name.suffix(" median")
    )
    profile.write_csv(f"{output}/profile.csv")
    for name in texts:
        frame.group_by("segment", name).len().write_csv(f"{output}/{name}.csv")
    print(len(frame) - frame["id"].n_unique())


def made(folder, millions):
    """Parquet files of so many million rows, and CSV files of 60% as many, 200,000 and 2,000."""
    import polars as pl

    (parts := folder / "parquet").mkdir(parents=True, exist_ok=True)
    for part in range(millions):
        if not (parts / f"{part}.parquet").exists():
            customer_table(1_000_000, part).to_parquet(parts / f"{part}.parquet")
    tables = {f"{millions}M rows of Parquet": parts}
    for n in (600_000 * millions, 200_000, 2000):  # 6M rows take 1 GB
        if not (file := folder / f"{n}.csv").exists():
            rows = pl.scan_parquet(parts / "*.parquet").head(n)
            rows.sink_csv(file, datetime_format="%Y-%m-%d %H:%M:%S")
        tables[f"{n:,} rows of CSV"] = file
    return tables


def main(millions="10"):
    from benchmarks.workloads import STORES

    fit = ["-m", "streamcluster", "fit", "--id", "id", "-k", "6", "--memory-limit", "1GB"]
    print(f"--help: {whole_process('-m', 'streamcluster', '--help')[0]:.2f} s")
    for title, source in made(STORES / f"customers-{millions}M", int(millions)).items():
        with tempfile.TemporaryDirectory() as out:
            whole_process(*fit, source, "-o", f"{out}/warm-up")
            print(title)
            runs = {}
            for turn in range(3):
                job = [*fit, source, "-o", f"{out}/job{turn}"]
                for name, arguments in {
                    "the first night": job,
                    "the next night": [*job, "--seed", "1"],
                    "Polars and faiss": ["-m", "benchmarks.tables", "polars", source, out],
                    "pandas and scikit-learn": ["-m", "benchmarks.tables", "pandas", source, out],
                }.items():
                    runs.setdefault(name, []).append(whole_process(*arguments))
            first = np.array(runs["the first night"])[:, 0]
            for name, own in runs.items():
                seconds, peaks = np.transpose(own)
                print(
                    f"  {name}: {np.median(seconds):.2f} s, {np.median(seconds / first):.2f} times "
                    f"the first, peak {peaks.max():.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    peers = {"pandas": with_pandas, "polars": with_polars}
    if sys.argv[1:] and sys.argv[1] in peers:
        peers[sys.argv[1]](*sys.argv[2:])
    else:
        main(*sys.argv[1:])
