"""Apply `missing_values` and `gaps` to an array."""

from functools import partial
from typing import Any

import numpy as np

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.kernels.rowwise import uniform
from streamcluster.parameters import Parameters, checked_value
from streamcluster.sources.base import Chunk, Source
from streamcluster.sources.gaps import Gaps
from streamcluster.table_options import TableOptions

_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 5_000_000  # as for the medians of a table


def listed_marks(given: Any) -> list[Any]:
    """`missing_values` as plain numbers and text. One value may stand alone."""
    marks = [] if given is None else np.array(given, object).ravel().tolist()
    marks = [mark.item() if isinstance(mark, np.generic) else mark for mark in marks]
    if not all(isinstance(mark, int | float | str) for mark in marks):
        raise InputError(f"missing_values must be a list of numbers or text; got {given!r:.80}.")
    return marks


def with_gaps(options: TableOptions | None, missing_values: Any, gaps: Any) -> TableOptions | None:
    """`missing_values` and `gaps` may be given as parameters or as table settings."""
    if missing_values is None and gaps is None:
        return options
    options, gaps = options or TableOptions(), checked_value(Parameters, "gaps", gaps)
    if gaps and options.gaps and gaps != options.gaps:
        raise InputError(f"gaps is {gaps!r}, but {options.gaps!r} in the table settings.")
    marks = [*options.missing_values, *map(str, listed_marks(missing_values))]
    return options.model_copy(update={"missing_values": marks, "gaps": gaps or options.gaps})


def apply_gaps(
    array: Source, options: TableOptions, budget: Budget, fills: np.ndarray | None = None
) -> None:
    """Filling gaps without given `fills` takes a pass to find them."""
    try:
        marks = tuple(map(float, options.missing_values))
    except ValueError:
        raise InputError(
            f"{array.name} is an array, so missing_values must be numbers; got "
            f"{options.missing_values}."
        ) from None
    array.set_gaps(Gaps(options.gaps, marks))
    if options.gaps == "fill":
        array.set_gaps(Gaps("fill", marks, _medians(array, budget) if fills is None else fills))


def _sample(rate: float, chunk: Chunk) -> tuple[list[np.ndarray], np.ndarray]:
    picked = uniform(0, chunk.start, len(chunk.X)) < rate
    if chunk.left_out is not None:
        picked &= chunk.left_out == 0
    return [chunk.X[picked]], np.fmin.reduce(chunk.kept().X, axis=0, initial=np.inf)


def _merge(a: Any, b: Any) -> tuple[list[np.ndarray], np.ndarray]:
    return a[0] + b[0], np.fmin(a[1], b[1])


def _medians(source: Source, budget: Budget) -> np.ndarray:
    """One pass: each column's median in a sample."""
    rate = min(_SAMPLE_ROWS, _SAMPLE_VALUES / source.n_features) / source.n_rows
    parts, least = Rows(source, budget, cache=False).reduce_input(partial(_sample, rate), _merge)
    source.surveys += 1
    sample = np.concatenate(parts).astype(np.float64)
    seen = ~np.isnan(sample).all(axis=0)
    fills = np.where(np.isfinite(least), least, 0.0).astype(np.float64)  # if the sample has none
    fills[seen] = np.nanmedian(sample[:, seen], axis=0) if seen.any() else 0
    return fills
