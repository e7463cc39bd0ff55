"""The default job, a Zarr path to centres and labels in a warm process, beside the peers.

python -m benchmarks.default_fit [--workloads A,B] [--tools A,B] [--repeats N]
"""

import argparse
import threading
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import sklearn.cluster
import zarr

import streamcluster
from benchmarks.measure import bytes_read, cost, timed
from benchmarks.workloads import KMEANS, store


def load(path):
    """With the fastest reader, so that no peer loses time to reading."""
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        return zarr.open_array(path, mode="r")[:]


def ours(name, share=None):
    def fit(path, k, seed):
        limit = share and int(zarr.open_array(path, mode="r").nbytes * share)
        model = getattr(streamcluster, name)(k, random_state=seed, memory_limit=limit).fit(path)
        return model.cluster_centers_, np.asarray(model.labels_)

    return fit


def scikit_learn(name):
    def fit(path, k, seed):
        model = getattr(sklearn.cluster, name)(k, random_state=seed).fit(load(path))
        return model.cluster_centers_, model.labels_

    return fit


def dask_ml(path, k, seed):
    from dask_ml.cluster import KMeans

    model = KMeans(k, random_state=seed).fit(da.from_zarr(path))
    return model.cluster_centers_, model.labels_.compute()


def faiss_kmeans(path, k, seed):
    import faiss

    X = load(path)
    model = faiss.Kmeans(X.shape[1], k, seed=seed)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def e_means(path, k, seed):
    """With the labels of its last epoch, which are free but not all the nearest centre."""
    from faiss.contrib.e_means import NumpyEmeans

    X = load(path)
    return NumpyEmeans(X.shape[1], k, seed=seed).train(X)


TOOLS = {
    "streamcluster": ours("KMeans"),
    "streamcluster-streamed": ours("KMeans", share=1 / 8),
    "streamcluster-minibatch": ours("MiniBatchKMeans"),
    "sklearn": scikit_learn("KMeans"),
    "sklearn-minibatch": scikit_learn("MiniBatchKMeans"),
    "faiss": faiss_kmeans,
    "e-means": e_means,
    "dask-ml": dask_ml,
}


def measure(tool, path, k, seed):
    """Seconds, centres, bytes read, and how far resident memory rose."""
    process, stop = psutil.Process(), threading.Event()
    sizes, reads = [process.memory_info().rss], []

    def watch():
        while not stop.wait(0.02):
            sizes.append(process.memory_info().rss)

    def run():
        before = bytes_read()
        centers = tool(path, k, seed)[0]
        reads.append(bytes_read() - before)
        return centers

    threading.Thread(target=watch).start()
    try:
        seconds, centers = timed(run)
    finally:
        stop.set()
    return seconds, centers, reads[0], max(sizes) - sizes[0]


def compare(name, tools, repeats):
    make, k = KMEANS[name]
    path = store(name, make)
    X = load(path)
    stored = sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
    plain = np.median(
        [timed(lambda: zarr.open_array(path, mode="r")[:].shape)[0] for _ in range(3)]
    )
    print(f"\n{name}: {len(X):,} x {X.shape[1]}, k={k}; one plain read takes {plain:.2f} s")
    print(
        f"{'':24}{'seconds':>9}{'x first':>9}{'cost':>13}{'/ first':>9}{'passes':>8}{'peak MB':>9}"
    )
    results = {}
    for tool in tools:
        runs = [measure(TOOLS[tool], path, k, 0)]
        while len(runs) < repeats and sum(run[0] for run in runs) < 5:
            runs.append(measure(TOOLS[tool], path, k, len(runs)))
        seconds, passes, peak = np.median([(r[0], r[2] / stored, r[3] / 1e6) for r in runs], axis=0)
        results[tool] = seconds, np.mean([cost(X, run[1]) for run in runs])
        (slower, worse), found = np.divide(results[tool], results[tools[0]]), results[tool][1]
        print(
            f"{tool:24}{seconds:9.2f}{slower:9.1f}{found:13.6g}{worse:9.4f}{passes:8.1f}{peak:9.0f}",
            flush=True,
        )
    return results


def plot(results, path):
    from matplotlib.figure import Figure

    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(4 * columns, 3 * rows + 0.6), layout="constrained")
    marks = {}
    for number, (name, tools) in enumerate(results.items(), 1):
        axes, best = figure.add_subplot(rows, columns, number), min(c for _, c in tools.values())
        for tool, (seconds, found) in tools.items():
            style = {
                "color": f"C{list(TOOLS).index(tool)}",
                "marker": "o" if "stream" in tool else "x",
            }
            marks[tool] = axes.scatter(seconds, 100 * (found / best - 1), **style)
        axes.set(title=name, xscale="log", xlabel="seconds", ylabel="% above the lowest cost")
        axes.set_yscale("symlog", linthresh=0.5)
        axes.set_ylim(-0.1, 200 * (max(c for _, c in tools.values()) / best - 1) + 0.1)
        axes.tick_params(which="minor", labelbottom=False)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=4)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=80)
    print(f"\nThe plot is in {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", default=",".join(KMEANS))
    parser.add_argument("--tools", default=",".join(TOOLS))
    parser.add_argument("--repeats", type=int, default=3, help="at most; slow tools run once")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tools, results = options.tools.split(","), {}
    for tool in tools:  # imports and compilation
        TOOLS[tool](
            store("warm-up", lambda: np.random.default_rng(0).random((100_000, 16), "f4")), 4, 0
        )
    for name in options.workloads.split(","):
        # dask-ml takes minutes even at small k.
        chosen = [tool for tool in tools if tool != "dask-ml" or KMEANS[name][1] <= 64]
        try:
            results[name] = compare(name, chosen, options.repeats)
        except (OSError, ImportError) as error:
            print(f"\n{name}: skipped ({error})")
    plot(results, Path(__file__).parent / "results/default_fit.png")
