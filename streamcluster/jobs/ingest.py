"""Copy any input into the Zarr layout that is fastest to read."""

import logging
from functools import partial
from typing import Any

from streamcluster.engine.cluster import check_output
from streamcluster.engine.memory import Budget
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.engine.scheduling import current_client
from streamcluster.parameters import Parameters, checked_value
from streamcluster.sources.base import Chunk, rows_within
from streamcluster.sources.opening import open_source
from streamcluster.storage.arrays import ArrayWriter, Fragments
from streamcluster.storage.location import Location, new_folder
from streamcluster.table_options import TableOptions

log = logging.getLogger(__name__)


def ingest(
    X: Any,
    output: Any,
    *,
    memory_limit: Any = None,
    missing_chunks: str = Parameters.missing_chunks,
    table: Any = None,
) -> None:
    """Stream X into a new Zarr store. An existing `output` is never touched.

    Values become float32 where that is exact, else float64. A table's numbers are copied as they
    are, unless its settings (as for `KMeans`) have `prepare` true; the store's attributes name the
    columns.
    """
    budget, where = Budget(memory_limit, current_client()), Location.of(output)
    missing_chunks = checked_value(Parameters, "missing_chunks", missing_chunks)
    options = TableOptions.parse({"prepare": False, **(table or {})}, "table")
    source: Any = open_source(X, missing_chunks, budget.band_bytes, options)
    if source.is_table:
        from streamcluster.features.fitting import fit_features

        source = fit_features(source, options, budget)
    names = source.features and {"columns": source.features.names()}
    shape = (source.n_rows, source.n_features)
    step = min(shape[0], rows_within(2 << 20, shape[1] * source.dtype.itemsize))
    listener.get().stage("ingesting")
    with new_folder(where) as draft:
        rows = Rows(source, budget, cache=False)
        if rows.client is not None:
            check_output(rows.client, draft)
        writer = ArrayWriter(draft, shape, source.dtype, step, compress=False, attributes=names)
        # Without its metadata, a store that a kill leaves in place cannot be opened.
        metadata = draft / "zarr.json"
        content = metadata.read()
        metadata.remove()
        rows.reduce(partial(_write, writer), writer.merge)
        source.verify()
        metadata.write(content, flush=False)
    log.info("Wrote %s x %s %s values to %s", f"{shape[0]:,}", shape[1], source.dtype, where)


def _write(writer: ArrayWriter, chunk: Chunk) -> Fragments:
    return writer.write(chunk.start, chunk.X)
