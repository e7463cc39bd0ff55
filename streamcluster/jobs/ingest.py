"""Copy any input into the Zarr layout that is fastest to read."""

import logging
from functools import partial
from typing import Any

import numpy as np

from streamcluster.engine.cluster import check_output
from streamcluster.engine.left_out import by_reason, count_reasons, warn_of
from streamcluster.engine.progress import listener
from streamcluster.fitting.opening import open_input
from streamcluster.fitting.settings import validated
from streamcluster.parameters import Parameters
from streamcluster.sources.base import Chunk, rows_within
from streamcluster.storage.arrays import ArrayWriter, Fragments
from streamcluster.storage.location import Location, new_folder

log = logging.getLogger(__name__)
_STORED_BYTES = 2 << 20  # of a chunk: several make one task, and a small memory limit holds one


def ingest(
    X: Any,
    output: Any,
    *,
    memory_limit: Any = None,
    missing_chunks: Any = Parameters.missing_chunks,
    table: Any = None,
    missing_values: Any = None,
    gaps: Any = None,
    feature_dims: Any = None,
    variables: Any = None,
    standardize: bool = False,
    pca: Any = None,
) -> None:
    """Stream X into a new Zarr store. An existing `output` is never touched.

    Values become float32 where that is exact, else float64. A table's numbers are copied as they
    are, unless its settings (as for `KMeans`) have `prepare` true; the store's attributes name the
    columns. A row that would be left out keeps its place, as a row of NaN. A cube becomes
    rows in C order, without the features that it never has. `standardize` and `pca` are fitted and
    applied, but not kept.
    """
    table = {"prepare": False, **(table or {})}
    missing = {"missing_chunks": missing_chunks, "missing_values": missing_values, "gaps": gaps}
    features = {"feature_dims": feature_dims, "variables": variables, "standardize": standardize}
    settings = Parameters(memory_limit=memory_limit, table=table, pca=pca, **missing, **features)
    where = Location.of(output)
    rows, preparation, _ = open_input(X, validated(Parameters, settings))
    source, titles = rows.origin, preparation.column_titles()
    names = {"columns": titles} if titles and pca is None else None
    shape = (source.n_rows, source.n_features)
    step = min(shape[0], rows_within(_STORED_BYTES, shape[1] * source.dtype.itemsize))
    listener.get().stage("ingesting")
    with new_folder(where) as draft:
        if rows.client is not None:
            check_output(rows.client, draft)
        writer = ArrayWriter(draft, shape, source.dtype, step, compress=False, attributes=names)
        # Without its metadata, a store that a kill leaves in place cannot be opened.
        metadata = draft / "zarr.json"
        content = metadata.read()
        metadata.remove()
        counts = rows.reduce_input(partial(_write, writer), partial(_merge, writer))[0]
        source.verify()
        metadata.write(content, flush=False)
    log.info("Wrote %s x %s %s values to %s", f"{shape[0]:,}", shape[1], source.dtype, where)
    warn_of(by_reason(counts, source))


Written = tuple[np.ndarray, Fragments]  # with the counts of rows left out


def _write(writer: ArrayWriter, chunk: Chunk) -> Written:
    return count_reasons(chunk), writer.write(chunk.start, chunk.spread(chunk.kept().X))


def _merge(writer: ArrayWriter, a: Written, b: Written) -> Written:
    return a[0] + b[0], writer.merge(a[1], b[1])
