"""A large table's survey has drawn rows at random, and for a few centres those are enough."""

from typing import Any

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.fitting.fits import has_size_limits
from streamcluster.parameters import KMeansParameters
from streamcluster.sources.base import Chunk

_ROWS_A_CENTER = 2000  # centres that are fitted to so many cost about 0.05% more than exact ones
_MOST_VALUES = 8_000_000  # of features, which are held for both runs while segments are matched


def drawn_rows(rows: Rows, settings: Any) -> Chunk | None:
    """As features, with their records. None unless a fit to them can stand for one to all rows."""
    table: Any = rows.origin
    # A further step or weights would stand between the table and the rows.
    if table.featured() is not table:
        return None
    records = table.take_drawn()
    if records is None or not _is_plain_kmeans(settings):
        return None
    n = len(records)
    if n < _ROWS_A_CENTER * settings.n_clusters or n * rows.n_features > _MOST_VALUES:
        return None
    try:
        return table.change(Chunk(np.empty((n, 0)), None, 0, records.combine_chunks()), 0, {})
    except InputError:  # a pass meets the same fault, and can say in which row
        return None


def _is_plain_kmeans(settings: Any) -> bool:
    """Whether no setting speaks of what is done with all rows."""
    if type(settings) is not KMeansParameters or has_size_limits(settings):
        return False
    searches = settings.local_search and isinstance(settings.init, str)
    return searches and settings.tol is None and settings.assign == "exact"
