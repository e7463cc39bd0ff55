"""A job on a wide sparse store: `python -m benchmarks.sparse_store [ROWS] [CLUSTERS] [LIMIT_MB]`.

Rows have about 20 of 200,000 words: half of them common ones, and half from one of 50 topics.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import whole_process
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.location import Location
from streamcluster.storage.sparse import SparseWriter

WIDTH, EACH, TOPICS = 200_000, 20, 50


def rows(start, stop):
    """One word from each twentieth of the columns, so that they are sorted and distinct."""
    rng, n, band = np.random.default_rng(start), stop - start, WIDTH // EACH
    ranks = (band ** rng.random((n, EACH), np.float32)).astype(np.int32)  # by Zipf's law
    ranks[:, ::2] += rng.integers(TOPICS, size=(n, 1), dtype=np.int32) * (band // TOPICS)
    indices = (ranks % band + band * np.arange(EACH, dtype=np.int32)).ravel()
    return SparseRows(EACH * np.arange(n + 1), indices, 1 + rng.random(n * EACH, np.float32), WIDTH)


def generate(path, n):
    writer, ends = SparseWriter(Location.of(path), (n, WIDTH), n * EACH, np.float32), [[], [], []]
    for start in range(0, n, 100_000):
        X = rows(start, min(n, start + 100_000))
        ends = writer.merge(ends, writer.write(start, start * EACH, X))
    writer.finish([f"word{i}" for i in range(WIDTH)])


def main(n=10_000_000, k=20, limit=200):
    with tempfile.TemporaryDirectory() as scratch:
        data, output = Path(scratch, "data.zarr"), Path(scratch, "out")
        generate(data, n)
        job = {"input": str(data), "output": str(output), "n_clusters": k}
        job |= {"parameters": {"metric": "cosine"}, "memory_limit": f"{limit}MB"}
        seconds, peak = whole_process("-c", f"import streamcluster; streamcluster.run_job({job})")
        passes = json.loads(next(output.rglob("summary.json")).read_text())["n_passes"]
    centers = 8 * k * WIDTH / 1e6
    print(
        f"{n:,} x {WIDTH:,} into {k} clusters: {seconds:.1f} s, {passes} passes, {peak:.0f} MB "
        f"({peak - limit - centers:+.0f} beyond a limit of {limit} and centres of {centers:.0f})"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
