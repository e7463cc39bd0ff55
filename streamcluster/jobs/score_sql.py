"""A run's `score.sql`."""

from dataclasses import replace
from typing import Any

from streamcluster.fitting.fits import Fit
from streamcluster.layouts.base import Layout
from streamcluster.storage.location import Location


def write_score_sql(fit: Fit, layout: Layout, where: Location) -> dict[str, Any]:
    """Returns what the summary says of it."""
    if (features := layout.features) is None:
        return {}
    from streamcluster.sql.query import NoSQLError
    from streamcluster.sql.scoring import score_query

    try:
        where.write(score_query(fit, replace(features, id=layout.id_column)).encode())
    except NoSQLError as reason:
        return {"score_sql": str(reason)}
    return {"score_sql": True}
