"""A formula's coefficients for many points: written into a copy of it for each, or as a table.

Copies are the fastest to run, and need least of a database. But PostgreSQL compiles every
expression of a costly query, which for thousands of terms takes minutes and cannot be cancelled.
"""

import numpy as np

from streamcluster.sql.query import Query, double, number


def _array(values: np.ndarray) -> str:
    return f"CAST(ARRAY[{', '.join(map(number, values))}] AS DOUBLE PRECISION[])"


class Written:
    """Those of one point."""

    def __init__(self, query: Query, point: int) -> None:
        self._portable, self.points = query.portable, slice(point, point + 1)

    def number(self, values: np.ndarray) -> str:
        """`values` has one for each of `points`."""
        return number(values[0])

    def looked_up(self, code: str, values: np.ndarray) -> str:
        """`values` has a row for each of `points`, and a column for each code from 1."""
        if self._portable:  # not every database has arrays
            cases = " ".join(f"WHEN {i} THEN {number(own)}" for i, own in enumerate(values[0], 1))
            return f"CASE {code} {cases} END"
        return f"({_array(values[0])})[{code}]"


class Tabled:
    """Those of all points, as a table with a row for each. The formula goes in a subquery."""

    points = slice(None)

    def __init__(self, query: Query) -> None:
        self._query, self._columns = query, list[list[str]]()

    def number(self, values: np.ndarray) -> str:
        # The first row's type is the column's.
        return self._column([double(number(values[0])), *map(number, values[1:])])

    def looked_up(self, code: str, values: np.ndarray) -> str:
        return f"{self._column(list(map(_array, values)))}[{code}]"

    def whole(self, values: np.ndarray) -> str:
        return self._column(list(map(str, values)))

    def _column(self, cells: list[str]) -> str:
        self._columns.append(cells)
        return f"c{len(self._columns) - 1}"

    def table(self) -> str:
        """Its name, once the formula is complete."""
        return self._query.table({f"c{j}": cells for j, cells in enumerate(self._columns)})


Coefficients = Written | Tabled
