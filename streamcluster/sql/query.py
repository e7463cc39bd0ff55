"""Named expressions, laid out as a chain of SELECTs so that each is computed once."""

import re
from collections.abc import Sequence

from streamcluster.errors import InputError
from streamcluster.storage.databases import identifier

_MOST_COLUMNS = 1600  # of one SELECT; PostgreSQL allows 1,664
_RUN = 16  # terms added in a row; both engines limit the depth of an expression
_REFERENCE = re.compile("\0(\\d+)\0")  # no name or value in a query can hold a NUL


class NoSQLError(InputError):
    """Its text is the reason why a model cannot be written as a query."""


def name(column: str) -> str:
    if not column or "\0" in column:
        raise NoSQLError(f"SQL cannot name the column {column!r}.")
    return identifier(column)


def quoted(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def text(value: str) -> str:
    """A user's text. Backslashes and line ends go by number, as some clients rewrite them."""
    parts = re.split(r"([\\\x01-\x1f])", value)
    pieces = [
        f"CHR({ord(part)})" if i % 2 else quoted(part) for i, part in enumerate(parts) if part
    ]
    return pieces[0] if len(pieces) == 1 else _joined(pieces, "||") if pieces else "''"


def number(value: float) -> str:
    """With an exponent, or DuckDB would read a decimal. PostgreSQL refuses to underflow."""
    written = repr(float(value) if abs(value) > 1e-100 else 0.0)
    return written if "e" in written else f"{written}e0"


def double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def total(terms: Sequence[str]) -> str:
    return _joined(terms or [double("0")], "+")


def _joined(terms: Sequence[str], operator: str) -> str:
    runs = [f"({f' {operator} '.join(terms[i : i + _RUN])})" for i in range(0, len(terms), _RUN)]
    return runs[0] if len(runs) == 1 else _joined(runs, operator)


def _check_width(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise NoSQLError(
            f"The query would need {columns:,} columns at once; the limit is {_MOST_COLUMNS:,}."
        )


class Query:
    """Over the table `input`. A `portable` one is to be transpiled from DuckDB's dialect.

    The other kind runs in DuckDB and PostgreSQL, and uses what only they share.
    """

    def __init__(self, portable: bool, most_terms: float) -> None:
        self.portable = portable
        self.most_terms = most_terms  # of a formula's copies, beyond which a table replaces them
        self._tables: list[str] = []
        self._expressions: list[str] = []
        self._steps: list[int] = []  # in which each is computed
        self._needed: list[int] = []  # the last step that reads it

    def let(self, expression: str) -> str:
        """What stands for it in later ones. It may read `input` or such names, but not both."""
        used = set(map(int, _REFERENCE.findall(expression)))
        step = max((self._steps[i] + 1 for i in used), default=0)
        for i in used:
            self._needed[i] = max(self._needed[i], step)
        self._expressions.append(_REFERENCE.sub(r"v\1", expression))
        self._steps.append(step)
        self._needed.append(step)
        return f"\0{len(self._steps) - 1}\0"

    def table(self, columns: dict[str, list[str]]) -> str:
        """The name of a table of constants."""
        _check_width(len(columns))
        title = f"points{len(self._tables)}"
        rows = ",\n    ".join(f"({', '.join(row)})" for row in zip(*columns.values(), strict=True))
        self._tables.append(
            f"{title} ({', '.join(columns)}) AS MATERIALIZED (\n  VALUES\n    {rows}\n)"
        )
        return title

    def select(self, columns: dict[str, str]) -> str:
        """The whole text, from the name and expression of each column of the result."""
        last, steps, source = max(self._steps) + 1, [*self._tables], "input"
        for i in _REFERENCE.findall("".join(columns.values())):
            self._needed[int(i)] = last
        for step in range(last):
            own = [
                f"{expression} AS v{i}" if self._steps[i] == step else f"v{i}"
                for i, expression in enumerate(self._expressions)
                if self._steps[i] <= step < self._needed[i]
            ]
            _check_width(len(own))
            # Without the offset, PostgreSQL would copy each expression into all that use it.
            fence = "" if self.portable else " OFFSET 0"
            listed = ",\n    ".join(own)
            steps.append(f"step{step} AS (\n  SELECT\n    {listed}\n  FROM {source}{fence}\n)")
            source = f"step{step}"
        result = ",\n  ".join(
            _REFERENCE.sub(r"v\1", expression) + f" AS {name(title)}"
            for title, expression in columns.items()
        )
        return "WITH " + ", ".join(steps) + f"\nSELECT\n  {result}\nFROM {source}\n"
