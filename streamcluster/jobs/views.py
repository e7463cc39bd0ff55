"""What a job keeps of the rows as they were before `standardize` and `pca`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamcluster.preparation.steps import Preparation

# Of very wide rows, a sample holds only so many columns, or it would have too few rows for medians.
_MOST_COLUMNS = 1000


class Columns(NamedTuple):
    """Some columns of the rows, or all."""

    width: int
    positions: np.ndarray | None = None

    @property
    def sampled_width(self) -> int:
        return self.width

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.positions is None else rows.take(self.positions, axis=1)


def profiled(preparation: Preparation) -> Columns | None:
    """Those that profiles may show; None if the rows are clustered as they are.

    Of very many, they are those that vary most along the components.
    """
    if (step := preparation.projection) is None:
        return None
    axes = step.pca_components
    if axes is None or step.n_given <= _MOST_COLUMNS or preparation.features is not None:
        return Columns(step.n_given)
    held = np.einsum("i,ij,ij->j", np.asarray(step.pca_explained_variance), axes, axes)
    return Columns(_MOST_COLUMNS, np.sort(np.argsort(-held, kind="stable")[:_MOST_COLUMNS]))


class EarlierView:
    """Rows as an earlier model's projection makes them, from the columns that it shares with today.

    `shared` are its positions of those. The others are taken to be at their means, or, without a
    projection, are left out.
    """

    def __init__(
        self,
        earlier: Preparation,
        shared: np.ndarray,
        today: np.ndarray | None,
        dtype: Any,
        sparse: bool = False,
    ) -> None:
        """`today` has their positions in the rows to come, unless those hold nothing else."""
        self._step, self._shared, self._dtype = earlier.projection, shared, dtype
        self._today = Columns(len(shared), today)
        self.width = len(shared) if self._step is None else self._step.width
        self._mapping: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.sampled_width, self._sparse = self.width, sparse
        if sparse:
            self.sampled_width = min(self.width, _MOST_COLUMNS)
            if self._step is not None:
                self._mapping = self._step.of_columns(shared).sparse_mapping(dtype, "the input")
        elif self._step is not None:
            self._mapping = self._step.mapping(dtype)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._sparse:
            return self._today(rows) if self._step is None else self._mapping(self._today(rows))
        return self._mapping(self._filled(self._today(rows), self._dtype))

    def _filled(self, rows: np.ndarray, dtype: Any) -> np.ndarray:
        if self._step is None or len(self._shared) == self._step.n_given:
            return np.ascontiguousarray(rows, dtype)
        full = np.tile(self._step.origin.astype(dtype), (len(rows), 1))
        full[:, self._shared] = rows
        return full

    def has_all(self, width: int) -> bool:
        """Whether today has every column of the earlier model, whose centres are this wide."""
        return len(self._shared) == (width if self._step is None else self._step.n_given)

    def with_the_rest(self, X: np.ndarray, width: int) -> np.ndarray:
        """Rows of this view, with NaN in the earlier model's features that today lacks."""
        if not isinstance(X, np.ndarray) or X.shape[1] == width:
            return X
        full = np.full((len(X), width), np.nan, X.dtype)
        full[:, self._shared] = X
        return full

    def without_the_rest(self, means: np.ndarray) -> np.ndarray:
        """The earlier model's own points, had it lacked the columns that today lacks."""
        if self._step is None:
            return means.take(self._shared, axis=1)
        kept = self._step.backward(means).take(self._shared, axis=1)
        return self._step.forward(self._filled(kept, np.float64))
