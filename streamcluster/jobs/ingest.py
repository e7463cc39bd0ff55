"""Copy any input into the Zarr layout that is fastest to read."""

import logging
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streamcluster.engine.cluster import check_output
from streamcluster.engine.left_out import by_reason, count_reasons, warn_of
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.fitting.opening import open_input
from streamcluster.fitting.settings import validated
from streamcluster.parameters import Parameters
from streamcluster.sources.base import Chunk, changed, rows_within
from streamcluster.sources.gaps import REASONS
from streamcluster.storage.arrays import ArrayWriter, Fragments
from streamcluster.storage.location import Location, new_folder
from streamcluster.storage.sparse import SparseWriter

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
    applied, but not kept. Sparse rows stay sparse, as the `X` of a store that AnnData reads; that
    takes two passes.
    """
    table = {"prepare": False, **(table or {})}
    missing = {"missing_chunks": missing_chunks, "missing_values": missing_values, "gaps": gaps}
    features = {"feature_dims": feature_dims, "variables": variables, "standardize": standardize}
    settings = Parameters(memory_limit=memory_limit, table=table, pca=pca, **missing, **features)
    where = Location.of(output)
    rows, preparation, _ = open_input(X, validated(Parameters, settings))
    source, titles = rows.origin, preparation.column_titles()
    shape = (source.n_rows, source.n_features)
    listener.get().stage("ingesting")
    with new_folder(where) as draft:
        if rows.client is not None:
            check_output(rows.client, draft)
        copy = _copy_sparse if source.is_sparse else _copy_dense
        counts = copy(rows, draft, titles if pca is None else None)
    log.info("Wrote %s x %s %s values to %s", f"{shape[0]:,}", shape[1], source.dtype, where)
    warn_of(by_reason(counts, source))


def _copy_dense(rows: Rows, draft: Location, titles: list[str] | None) -> np.ndarray:
    """Returns the counts of rows left out."""
    source, names = rows.origin, {"columns": titles} if titles else None
    shape = (source.n_rows, source.n_features)
    step = min(shape[0], rows_within(_STORED_BYTES, source.row_bytes))
    writer = ArrayWriter(draft, shape, source.dtype, step, compress=False, attributes=names)
    # Without its metadata, a store that a kill leaves in place cannot be opened.
    metadata = draft / "zarr.json"
    content = metadata.read()
    metadata.remove()
    counts = rows.reduce_input(partial(_write, writer), partial(_merge, writer))[0]
    source.verify()
    metadata.write(content, flush=False)
    return counts


def _copy_sparse(rows: Rows, draft: Location, titles: list[str] | None) -> np.ndarray:
    """Repeated indices are summed, so only a pass can tell where each chunk's values go."""
    source = rows.origin
    starts, sizes = zip(*rows.collect(_stored_values), strict=True)
    spans = dict(zip(starts, pairwise(accumulate(sizes, initial=0)), strict=True))
    writer = SparseWriter(draft, (source.n_rows, source.n_features), sum(sizes), source.dtype)
    rows.reduce(partial(_write_sparse, writer, spans, source.name), writer.merge)
    source.verify()
    writer.finish(titles)
    return np.zeros(len(REASONS), int)


def _stored_values(chunk: Chunk) -> tuple[int, int]:
    return chunk.start, len(chunk.X.data)


def _write_sparse(
    writer: SparseWriter, spans: dict[int, tuple[int, int]], name: str, chunk: Chunk
) -> list[Fragments]:
    first, last = spans[chunk.start]
    if len(chunk.X.data) != last - first:
        raise changed(name)
    return writer.write(chunk.start, first, chunk.X)


Written = tuple[np.ndarray, Fragments]  # with the counts of rows left out


def _write(writer: ArrayWriter, chunk: Chunk) -> Written:
    return count_reasons(chunk), writer.write(chunk.start, chunk.spread(chunk.kept().X))


def _merge(writer: ArrayWriter, a: Written, b: Written) -> Written:
    return a[0] + b[0], writer.merge(a[1], b[1])
