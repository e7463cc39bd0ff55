"""Fitted features, and their application to a table's chunks."""

import unicodedata
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.values import kind_of, numbers_in, vector_lengths, vectors_in
from streamcluster.kernels.assemble import assemble
from streamcluster.sources.base import LARGEST_VALUE, Chunk, Given, checked_chunk
from streamcluster.sources.derived import Derived
from streamcluster.sources.tables.base import Table

RARE, UNSEEN = -1, -2  # codes of categories that have no feature of their own


@dataclass
class Feature:
    """What is done to one column."""

    name: str
    kind: str  # number, date, category or vector
    note: str = ""  # the same, in words
    weight: float = 1.0
    spelling: str | None = None  # if it was read from text
    knee: float = 0.0  # if above 0, x becomes `tamed(x, knee)`
    fill: Any = None  # for missing values, after taming
    center: float = 0.0
    scale: float = 1.0
    limit: float | None = None
    levels: list[str] = field(default_factory=list)  # by falling frequency
    rare: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return (
            len(self.levels)
            if self.kind == "category"
            else len(self.fill)
            if self.kind == "vector"
            else 1
        )


def tamed(values: np.ndarray, knee: float) -> np.ndarray:
    """A logarithm that passes through 0. Refunds and other negatives are tamed twice."""
    # In float32, whose logarithm is several times faster.
    logs = np.log(np.minimum(np.abs(values) * (1 / knee) + 1, 1e38).astype(np.float32))
    negative = np.flatnonzero(values < 0)
    logs[negative] = -np.log1p(logs[negative])
    return logs


def level_key(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold()


@dataclass
class Features:
    """The columns of a fitted table, in the order in which they become features."""

    columns: list[Feature]
    dropped: dict[str, str]  # with the reason
    given: list[str]  # all that were considered, in the table's order
    id: str | None = None
    missing_values: list[str] = field(default_factory=list)
    dtype: str = "f4"

    def __post_init__(self) -> None:
        order = {"number": 0, "date": 0, "category": 1, "vector": 2}
        self.columns = sorted(self.columns, key=lambda column: order[column.kind])

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Features":
        return cls(
            **{
                **stored,
                "columns": [Feature(**c) for c in stored["columns"]],
                "dropped": dict(stored["dropped"]),
            }
        )

    def stored(self) -> dict[str, Any]:
        return {**asdict(self), "dropped": list(self.dropped.items())}

    def names(self) -> list[str]:
        """Of the features."""
        names = []
        for c in self.columns:
            parts = {
                "category": [f"={level}" for level in c.levels],
                "vector": [f"[{i}]" for i in range(c.width)],
            }
            names += [c.name + part for part in parts.get(c.kind, [""])]
        return names

    def notes(self) -> dict[str, str]:
        return {c.name: c.note for c in self.columns} | {
            n: f"dropped: {why}" for n, why in self.dropped.items()
        }


class Records(NamedTuple):
    """What a chunk of features keeps of its table."""

    raw: pa.Table
    values: list[np.ndarray]  # for each column: numbers in the table's units, codes or vectors


class Featured(Derived):
    """A table as rows of features. `found` has the table's name and spelling of each column."""

    def __init__(
        self, table: Table, features: Features, found: list[tuple[str, str | None]], id: str | None
    ) -> None:
        super().__init__(table)
        self.table, self.features, self.found, self.id_column = table, features, found, id
        self.n_features = sum(c.width for c in features.columns)
        self.dtype = np.dtype(features.dtype)
        self.spills = True

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        columns, raw, start = self.features.columns, chunk.records, chunk.start
        values = [
            self._decode(c, raw[name], spelling, start)
            for c, (name, spelling) in zip(columns, self.found, strict=True)
        ]
        p, q = (
            sum(c.kind in kinds for c in columns) for kinds in (("number", "date"), ("category",))
        )
        numbers = np.empty((p, len(raw)))
        codes = np.array(values[p : p + q], np.int32).reshape(q, len(raw))
        for row, column, own in zip(numbers, columns, values, strict=False):
            row[:] = tamed(own, column.knee) if column.knee else own
        recipes = np.array(
            [
                (c.fill or 0, c.center, 1 / c.scale, c.limit or np.inf, c.weight)
                for c in columns[:p]
            ],
            float,
        ).reshape(p, 5)
        slots = np.cumsum([0, *(c.width for c in columns)])
        heights = np.array([c.weight / c.scale for c in columns])
        X = np.zeros((len(raw), self.n_features), self.dtype)
        assemble(numbers, recipes, codes, slots[p:], heights[p:], X)
        for i in range(p + q, len(columns)):
            X[:, slots[i] : slots[i + 1]] = (
                np.where(np.isnan(values[i]), columns[i].fill, values[i]) * heights[i]
            )
        return checked_chunk(X, self, start)._replace(records=Records(raw, values))

    def _decode(
        self, feature: Feature, column: Any, spelling: str | None, start: int
    ) -> np.ndarray:
        missing = self.features.missing_values
        if feature.kind == "category":
            distinct, places = text.coded(column)
            known = dict.fromkeys(map(level_key, feature.rare), RARE)
            known |= {level_key(level): code for code, level in enumerate(feature.levels)}
            known |= dict.fromkeys(map(level_key, missing), known.get("", UNSEEN))
            return np.array(
                [known.get(level_key(v), UNSEEN) for v in distinct.to_pylist()], np.int32
            )[places]
        if feature.kind == "vector":
            if kind_of(column.type) != "vector":
                raise InputError(f"{self.name}: column {feature.name!r} must hold vectors.")
            lengths = vector_lengths(column)
            for row in np.flatnonzero((lengths >= 0) & (lengths != feature.width))[:1]:
                raise self._refusal(
                    feature, start + row, f"has {lengths[row]} values, not {feature.width}"
                )
            return vectors_in(column, feature.width)
        values = numbers_in(column, spelling, missing)
        bad = (
            ~(np.abs(values) <= LARGEST_VALUE)
            if feature.fill is None
            else np.abs(values) > LARGEST_VALUE
        )
        for row in np.flatnonzero(bad)[:1]:
            what = "NaN (a missing value)" if np.isnan(values[row]) else "infinity or too large"
            raise self._refusal(feature, start + row, f"is {what}")
        return values

    def _refusal(self, feature: Feature, row: int, what: str) -> InputError:
        return InputError(f"{self.table.place(int(row))}: column {feature.name!r} {what}.")
