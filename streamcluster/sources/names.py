"""The names of an array's columns, and matching them to a model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk, Given, Source
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import Gaps

MOST_ROW_NAMES = 4096  # rows that are few enough to be the bands of a transposed array


def names_in(coordinate: np.ndarray) -> list[str] | None:
    """Distinct words or numbers. Times are no names: next year's columns follow this year's."""
    if coordinate.ndim != 1 or coordinate.dtype.kind in "mM":
        return None
    given = coordinate.tolist()
    values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in given]
    if not all(isinstance(value, str | int | float | tuple) for value in values):
        return None
    # Seven digits are the same in float32 and float64.
    names = [f"{value:.7g}" if isinstance(value, float) else str(value) for value in values]
    return names if len(set(names)) == len(names) else None


def matched(source: Source, names: Sequence[str] | None) -> Source:
    """The source with its columns in the order of `names`; as it is if either side has none."""
    own = source.column_names
    if names is None or own == list(names):
        return source
    if own is not None and set(own) == set(names):
        return _Reordered(source, own, names)
    rows_named = set(source.row_names or ()) == set(names)
    # Rows are often numbered, and may be so like the columns by chance.
    if rows_named and (source.n_features != len(names) or not all(map(str.isdigit, names))):
        raise InputError(
            f"{source.name} has the model's columns ({_some(names)}) as its rows. Transpose it."
        )
    if own is None:
        return source
    lacking, extra = np.setdiff1d(names, own).tolist(), np.setdiff1d(own, names).tolist()
    raise InputError(
        f"The columns of {source.name} are not those of the fit. Missing: {_some(lacking)}. "
        f"Unknown: {_some(extra)}. Select or rename them, or pass an array without coordinates "
        "to match them by position."
    )


class _Reordered(Derived):
    def __init__(self, parent: Source, own: list[str], names: Sequence[str]) -> None:
        super().__init__(parent)
        places = {name: place for place, name in enumerate(own)}
        self.column_names, self._order = list(names), np.array([places[name] for name in names])

    def set_gaps(self, gaps: Gaps) -> None:
        super().set_gaps(gaps)
        if gaps.fills is not None:  # the parent fills, in its own order
            self.parent.set_gaps(replace(gaps, fills=gaps.fills[self._order.argsort()]))

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        return chunk._replace(X=chunk.X.take(self._order, axis=1))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "") or "none"
