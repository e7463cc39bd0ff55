"""A table's column as the weights of its rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.spellings import spelling_of
from streamcluster.features.survey import survey
from streamcluster.features.values import holds_numbers, numbers_in
from streamcluster.sources.base import Chunk, Given, Source, describe_value
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import Table, value_type
from streamcluster.table_options import TableOptions, name_key


def weighing(
    table: Table, weight: str, options: TableOptions, budget: Budget
) -> tuple[TableOptions, Callable[[Source], Source]]:
    """Options that keep the column out of the features, and what gives those their weights.

    Weights that are written as text cost a pass to check.
    """
    name, spelling = table.find(weight), None
    if name_key(name) in map(name_key, [*(options.columns or ()), *options.features]):
        raise InputError(
            f"{table.name}: column {name!r} is the weight, so it cannot be a feature too. Take it "
            "out of the settings columns and features."
        )
    if text.is_text(kind := table.types[name]):
        table.wanted = [name]
        tallies = survey(table, budget, set(), options.missing_values, Gaps(), 0).tallies
        spelling = spelling_of(name, tallies, table, options, "number", None)[0]
    elif not holds_numbers(value_type(kind)):
        raise InputError(f"{table.name}: column {name!r} holds {kind}; weights must be numbers.")
    if name not in options.exclude:
        options = options.model_copy(update={"exclude": [*options.exclude, name]})
    return options, partial(_ColumnWeights, name=name, spelling=spelling)


class _ColumnWeights(Derived):
    """Each weight comes from the very record that its row was made from."""

    def __init__(self, parent: Source, name: str, spelling: str | None) -> None:
        super().__init__(parent)
        self._name, self._spelling = name, spelling
        table = parent.featured().table
        table.wanted = list(dict.fromkeys([*table.wanted, name]))

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        featured, column = self.featured(), chunk.records.raw[self._name]
        weights = numbers_in(column, self._spelling, featured.features.missing_values)
        if chunk.left_out is not None:  # a row without data often has no weight either
            weights = np.where(chunk.left_out, 0.0, weights)
        if (bad := ~((weights >= 0) & (weights < np.inf))).any():
            row = int(bad.argmax())
            raise InputError(
                f"{featured.table.locate(chunk.start + row)}: the weight in column {self._name!r} "
                f"is {describe_value(weights[row])}. Weights must be finite and not negative."
            )
        return chunk._replace(weights=np.ascontiguousarray(weights))

    def stamp(self) -> str | None:
        stamp = super().stamp()
        return stamp and f"{stamp} weighted by {self._name}"
