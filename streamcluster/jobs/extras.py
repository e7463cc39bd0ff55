"""Check what a job is to write beside each row's segment, before any work."""

from typing import Any

from streamcluster.algorithms.model import CenterModel
from streamcluster.errors import InputError
from streamcluster.fitting.fits import model_class
from streamcluster.jobs.config import JobConfig
from streamcluster.parameters import estimator_name
from streamcluster.table_options import name_key

_TOP = ("top_segments", "top_distances")
_OURS = ("segment", "distance", "outlier", "segment_name", "rank")


def check_top(top: int | None, parameters: Any, k: int | None) -> None:
    """`k` is None until it is known."""
    if top and not issubclass(model_class(parameters), CenterModel):
        name = estimator_name(parameters)
        raise InputError(f"top (--top) does not apply: {name} does not label by nearest centres.")
    if top and k and top > k:
        raise InputError(f"top (--top) is {top}, but there are only {k} segments.")


def mark_carried(settings: JobConfig, model_id: str | None, source: Any) -> None:
    """Tell a table which of its columns are carried."""
    id_key = name_key(settings.id or model_id or "")
    if settings.top and id_key in _TOP:
        raise InputError(f"The id column may not be named {id_key!r}: top (--top) uses that.")
    if not settings.carry:
        return
    if not source.is_table:
        raise InputError(f"{source.name} is an array: carry (--carry) is for tables.")
    import pyarrow as pa
    import pyarrow.parquet as pq

    source.carry(settings.carry)
    has_id = id_key in map(name_key, source.types)
    ours = {*_OURS, *(_TOP if settings.top else ()), *(() if has_id else ("row",))} - {id_key}
    for name in source.carried:
        if name_key(name) in ours:
            raise InputError(f"Cannot carry {name!r}: the results have a column of that name.")
        kind = source.types[name]
        try:
            pq.write_table(pa.table({name: pa.nulls(1, kind).take([0])}), pa.MockOutputStream())
        except pa.ArrowNotImplementedError:
            raise InputError(f"Cannot carry {name!r}: Parquet cannot hold {kind}.") from None
