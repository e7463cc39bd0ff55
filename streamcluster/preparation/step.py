"""One step of a preparation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.engine.memory import Budget
from streamcluster.sources.base import Source
from streamcluster.storage.shapes import Shapes
from streamcluster.table_options import TableOptions


class Request(NamedTuple):
    """What a step may consult."""

    settings: Any  # the estimator's parameters
    options: TableOptions | None  # its table settings, with `missing_values` and `gaps`
    budget: Budget  # for passes
    earlier: Any = None  # the `Features` of the last run on a table like this
    cache: bool = False  # whether rows that fit the budget may be kept for the fit
    feature_weights: Any = None  # of the columns that the first step makes
    weigh: Callable[[Source], Source] | None = None  # gives those rows their weights

    @property
    def skips_zeros(self) -> bool:
        """Whether a row of zeros, which has no direction, is left out where it would be refused."""
        by_angle = vars(self.settings).get("metric") == "cosine"
        return by_angle and self.options is not None and self.options.gaps == "skip"

    @property
    def centers_rows(self) -> bool:
        """Whether rows are moved to their mean, so that the input's zeros get a direction."""
        return self.settings.standardize or vars(self.settings).get("pca") is not None


class Step(ABC):
    """Fitted once, stored in the model, and applied to all later input."""

    @classmethod
    @abstractmethod
    def fit(cls, source: Source, request: Request) -> tuple[Self, Source] | None:
        """The step and the rows that it makes, or None if it is not called for."""

    @abstractmethod
    def apply(self, source: Source, request: Request) -> Source: ...

    @classmethod
    @abstractmethod
    def restore(cls, content: dict[str, Any], settings: Any, shapes: Shapes) -> Self | None:
        """From a model file, checked. `shapes["d"]` is left as the width of the rows it makes."""

    def stored(self) -> dict[str, Any]:
        """Its part of a model file."""
        return {}

    def attributes(self) -> dict[str, Any]:
        """What an estimator shows of it."""
        return self.stored()

    def titles(self) -> list[str] | None:
        """For a step that reads columns: their names for people, if they have any."""
        return None

    def undo(self, rows: np.ndarray, ids: np.ndarray) -> Any:
        """Likewise: rows of its columns, one for each id, in the form that the input had."""
        return rows
