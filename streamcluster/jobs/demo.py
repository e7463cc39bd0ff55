"""A store to try things on."""

from typing import Any

import numpy as np

from streamcluster.storage.arrays import ArrayWriter
from streamcluster.storage.location import Location, new_folder

N_CLUSTERS, _COLUMNS, _CHUNK_ROWS = 12, 16, 65_536


def demo_job(output: str, n_rows: int) -> dict[str, Any]:
    store = Location.of(output) / f"blobs-{n_rows}.zarr"
    if not store.exists():
        _write_store(store, n_rows)
    return {"input": store, "output": output, "n_clusters": N_CLUSTERS}


def _write_store(where: Location, n_rows: int) -> None:
    """Gaussian clusters of unequal size. The store appears whole or not at all."""
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 2, (N_CLUSTERS, _COLUMNS))
    shares = rng.dirichlet(np.full(N_CLUSTERS, 4))
    with new_folder(where) as draft:
        writer = ArrayWriter(draft, (n_rows, _COLUMNS), np.float32, _CHUNK_ROWS)
        for start in range(0, n_rows, _CHUNK_ROWS):
            picks = rng.choice(N_CLUSTERS, min(_CHUNK_ROWS, n_rows - start), p=shares)
            writer.write(start, rng.normal(centers[picks]))
