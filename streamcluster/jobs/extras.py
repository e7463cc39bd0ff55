"""Check what a job is to write beside each row's segment, before any work."""

from typing import Any

from streamcluster.algorithms.model import CenterModel
from streamcluster.errors import InputError
from streamcluster.fitting.fits import model_class
from streamcluster.jobs.config import JobConfig
from streamcluster.layouts.base import Extras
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


def extras_of(settings: JobConfig, parameters: Any) -> Extras:
    """For the model that these parameters give."""
    kind = model_class(parameters)
    if settings.gates.max_noise_share is not None and not kind.has_noise:
        name = estimator_name(parameters)
        raise InputError(f"The gate max_noise_share does not apply: {name} calls no row noise.")
    return Extras(settings.top or 0, settings.exemplars, kind.has_probabilities)


def check_id(name: str | None, extras: Extras) -> None:
    taken = name in ("segment", "distance", "outlier", "segment_name")
    if taken or (extras.probabilities and name_key(name or "") == "probability"):
        raise InputError(f"The id column may not be named {name!r}: the assignments use that.")


def mark_carried(settings: JobConfig, extras: Extras, model_id: str | None, source: Any) -> None:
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
    id_key = name_key(source.renaming.among(id_key, source.types))
    has_id = id_key in map(name_key, source.types)
    ours = {*_OURS, *(_TOP if settings.top else ()), *(() if has_id else ("row",))} - {id_key}
    ours |= {"probability"} if extras.probabilities else set()
    for name in source.carried:
        if name_key(name) in ours:
            raise InputError(f"Cannot carry {name!r}: the results have a column of that name.")
        kind = source.types[name]
        try:
            pq.write_table(pa.table({name: pa.nulls(1, kind).take([0])}), pa.MockOutputStream())
        except pa.ArrowNotImplementedError:
            raise InputError(f"Cannot carry {name!r}: Parquet cannot hold {kind}.") from None
