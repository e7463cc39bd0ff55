"""Fitted features, and their application to a table's chunks."""

import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streamcluster.errors import InputError
from streamcluster.features import angles, text
from streamcluster.features.dates import LAST_YEAR, days_before
from streamcluster.features.values import fits_float32, gaps_in, is_time, numbers_in, vectors_in
from streamcluster.features.vectors import NO_VECTOR, as_lists
from streamcluster.kernels.assemble import assemble
from streamcluster.kernels.rowwise import sum_of_squares
from streamcluster.renaming import Renaming
from streamcluster.sources.base import LARGEST_VALUE, Chunk, Given, checked_chunk, describe_value
from streamcluster.sources.derived import Derived
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import CUT_BYTES, PART_BYTES, Table
from streamcluster.table_options import TableOptions

INFREQUENT, UNSEEN = -1, -2  # codes of categories that have no feature of their own
LINEAR = ("number", "date", "days_ago")  # the kinds that give one feature each
ANGULAR = ("cycle", "latitude", "longitude")
NUMERIC = (*LINEAR, *ANGULAR)  # those that `Records.numbers` holds
HOLDS = {"days_ago": "date", "latitude": "number", "longitude": "number"}
# A place has three coordinates. Its latitude holds the first, and its longitude the others.
_PARTS = {"cycle": (":cos", ":sin"), "latitude": (":z",), "longitude": (":x", ":y")}


@dataclass
class Feature:
    """What is done to one column."""

    name: str
    kind: str  # one of `NUMERIC`, or category or vector
    note: str = ""  # the same, in words
    weight: float = 1.0
    spelling: str | None = None  # if it was read from text
    spelling_open: bool = field(default=False, repr=False)  # the other would have read it alike
    knee: float = 0.0  # if above 0, x becomes `signed_log1p(x, knee)`
    fill: Any = None  # for missing values, after the logarithm
    center: float = 0.0
    scale: float = 1.0
    limit: float | None = None
    levels: list[str] = field(default_factory=list)  # by falling frequency
    rare: list[str] = field(default_factory=list)  # infrequent levels, which share one code
    last_year: int = field(default=LAST_YEAR, repr=False)  # that two digits can stand for
    constant: bool = field(default=False, repr=False)  # it is kept only because it was named
    held_as: str = field(default="", repr=False)  # see `values.held_as`
    unit: str | None = None  # of a cycle: hour, weekday (Monday is 1, if not given) or month
    period: float = 0.0  # of a cycle or a longitude, whose values are shown from `start` on
    start: float = 0.0
    place: str = ""  # what a latitude and its longitude share, as they do `scale` and `middle`
    middle: list[float] = field(default_factory=list, repr=False)  # the mean z, x and y

    @property
    def width(self) -> int:
        if self.kind == "vector":
            return len(self.fill)
        return len(self.levels) if self.kind == "category" else len(_PARTS.get(self.kind, [""]))

    @property
    def holds(self) -> str:
        """What its column must hold."""
        return HOLDS.get(self.kind, self.kind)

    @property
    def usual_spelling(self) -> str | None:
        """What may settle a later table that can be read in two ways."""
        return None if self.spelling_open else self.spelling

    @property
    def recipe(self) -> tuple[float, ...]:
        """For a number or date, as `assemble` takes it. Without a fill, NaN stays."""
        fill = np.nan if self.fill is None else self.fill
        return self.knee, fill, self.center, 1 / self.scale, self.limit or np.inf, self.weight

    def undo(self, features: np.ndarray) -> Any:
        """The values that give these (n, width) features; for a category, the likeliest.

        A latitude or longitude takes all three features of its place.
        """
        scores = features / self.weight
        if self.kind == "category":
            return np.array(self.levels, object)[scores.argmax(axis=1)]
        if self.kind == "vector":
            return list(scores * self.scale)
        if self.kind == "cycle":
            return angles.off_circle(scores, self.start, self.period)
        if self.kind in ANGULAR:
            points = scores * self.scale + self.middle
            if self.kind == "longitude":
                return angles.off_circle(points[:, 1:], self.start, self.period)
            return np.degrees(np.arctan2(points[:, 0], np.hypot(points[:, 1], points[:, 2])))
        scores = scores[:, 0]
        if self.limit:
            beyond = np.maximum(np.abs(scores) - self.limit, 0)
            scores = scores + np.sign(scores) * (np.expm1(beyond) - beyond)
        values = scores * self.scale + self.center
        if self.knee:
            logs = np.where(values < 0, np.expm1(-values), values)
            values = np.sign(values) * self.knee * np.expm1(logs)
        return (values * 86_400).round().astype("datetime64[s]") if self.kind == "date" else values


def level_key(value: str) -> str:
    key = unicodedata.normalize("NFKC", value).casefold()
    # pandas writes a column of whole numbers as floats once it has a gap.
    return key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key


def _meaning(key: str) -> str:
    """What other programs' spellings of a value share: t and true, 02134 and 2134, NA and blank."""
    if key in text.CATEGORY_GAPS:
        return ""
    return str(text.TRUTHS.get(key, key.lstrip("0") or "0" if key.isdecimal() else key))


@dataclass
class Features:
    """The columns of a fitted table, in the order in which they become features."""

    columns: list[Feature]
    dropped: dict[str, str]  # with the reason
    given: list[str]  # the table's columns, in its order
    id: str | None = None
    missing_values: list[str] = field(default_factory=list)
    dtype: str = "f4"
    gaps: Literal["skip", "fill", "error"] | None = None
    excluded: list[str] = field(default_factory=list)
    constants: dict[str, list[str]] = field(default_factory=dict)  # the value of such dropped ones
    considered: list[str] = field(default_factory=list)  # `given`, less the id and what is left out
    run_date: str | None = None  # that days_ago counts back from; set anew for each table

    def __post_init__(self) -> None:
        order = dict.fromkeys(LINEAR, 0) | {"cycle": 1, "latitude": 2, "longitude": 2}
        order |= {"category": 3, "vector": 4}
        # A longitude comes right after its latitude.
        self.columns = sorted(
            self.columns, key=lambda c: (order[c.kind], c.place, c.kind == "longitude")
        )

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Features:
        columns = [Feature(**column) for column in stored["columns"]]
        return cls(**{**stored, "columns": columns, "dropped": dict(stored["dropped"])})

    def following(self, renaming: Renaming, present: Collection[str]) -> Features:
        """Under the names that a table with the `present` columns has for them."""
        if not (moves := renaming.moves(self.given, present)):
            return self

        def new(name: Any) -> Any:
            return moves.get(name, name)

        return replace(
            self,
            columns=[replace(column, name=new(column.name)) for column in self.columns],
            dropped={new(name): why for name, why in self.dropped.items()},
            given=[*map(new, self.given)],
            id=new(self.id),
            constants={new(name): values for name, values in self.constants.items()},
            considered=[*map(new, self.considered)],
        )

    def read_with(self, options: TableOptions) -> Features:
        """With those settings that may differ from table to table."""
        more = sorted(set(options.missing_values).difference(self.missing_values))
        changes: dict[str, Any] = {"missing_values": [*self.missing_values, *more]} if more else {}
        if options.gaps not in (None, self.gaps):
            changes["gaps"] = options.gaps
        if self.of_kind("days_ago"):
            changes["run_date"] = str(options.run_date or date.today())
        return replace(self, **changes) if changes else self

    def numbers_of(self, feature: Feature, column: Any, spelling: str | None) -> np.ndarray:
        """One of the `NUMERIC` kinds in its own units, such as days ago or hours; gaps are NaN."""
        missing, unit = self.missing_values, feature.unit or ""
        if spelling == angles.NAMES:  # a name that is not known becomes infinite, to be refused
            distinct, places = text.coded(column)
            read = np.nan_to_num(angles.read_names(distinct, unit), nan=np.inf)
            values = np.where(text.is_missing(distinct, missing), np.nan, read)[places]
        else:
            values = numbers_in(
                column, spelling, missing, feature.kind == "cycle", feature.last_year
            )
        if feature.kind == "days_ago":
            return days_before(self.run_date, values)
        if feature.kind != "cycle":
            return values
        if is_time(column.type, spelling):
            values = angles.part_of_date(values, unit)
        return angles.wrapped(values, feature.start, feature.period)

    def starts(self) -> np.ndarray:
        """Each column's first feature, and last the number of features."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    def of_kind(self, *kinds: str) -> list[Feature]:
        return [column for column in self.columns if column.kind in kinds]

    @cached_property
    def codes(self) -> dict[str, dict[str, int]]:
        """For each category, by `level_key`."""
        codes = {}
        for column in self.of_kind("category"):
            known = dict.fromkeys(map(level_key, column.rare), INFREQUENT)
            known |= {level_key(level): code for code, level in enumerate(column.levels)}
            known |= dict.fromkeys(map(level_key, self.missing_values), known.get("", UNSEEN))
            codes[column.name] = known
        return codes

    @cached_property
    def synonyms(self) -> dict[str, dict[str, int]]:
        """For each category, by `_meaning`, where only one level has that meaning."""
        synonyms = {}
        for name, known in self.codes.items():
            found: dict[str, int] = {}
            meanings = {key: _meaning(key) for key in known if known[key] != UNSEEN}
            if not set(meanings.values()) <= {"", "0", "1"}:  # F beside M is not false
                meanings = {k: m for k, m in meanings.items() if k.isdecimal() or not m}
            for key, meaning in meanings.items():
                found[meaning] = known[key] if found.get(meaning) in (None, known[key]) else UNSEEN
            synonyms[name] = found
        return synonyms

    def code_of(self, name: str, value: str) -> int:
        key, synonyms = level_key(value), self.synonyms[name]
        if key in self.codes[name]:
            return self.codes[name][key]
        if key.isalpha() and key in text.TRUTHS and synonyms.keys() - {""} != {"0", "1"}:
            return UNSEEN
        return synonyms.get(_meaning(key), UNSEEN)

    def stored(self) -> dict[str, Any]:
        return {**asdict(self), "dropped": list(self.dropped.items())}

    def names(self) -> list[str]:
        """Of the features."""
        names = []
        for c in self.columns:
            parts: dict[str, Any] = {
                "category": [f"={level}" for level in c.levels],
                "vector": [f"[{i}]" for i in range(c.width)],
            }
            names += [c.name + part for part in (_PARTS | parts).get(c.kind, [""])]
        return names

    def inverse_transform(self, X: np.ndarray) -> Any:
        """Rows of features, such as `cluster_centers_`, as a pandas frame in the table's units."""
        import pandas as pd

        return pd.DataFrame(self.undo(X))

    def undo(self, X: np.ndarray) -> dict[str, Any]:
        """The same, by column."""
        X, values, end = np.asarray(X, np.float64), {}, 0
        for column in self.columns:
            start, end = end, end + column.width
            spans = {"latitude": (start, end + 2), "longitude": (start - 1, end)}
            values[column.name] = column.undo(X[:, slice(*spans.get(column.kind, (start, end)))])
        return values

    def notes(self) -> dict[str, str]:
        dropped = {name: f"dropped: {why}" for name, why in self.dropped.items()}
        return {column.name: column.note for column in self.columns} | dropped


class Records(NamedTuple):
    """What a chunk of features keeps of its table."""

    raw: pa.Table
    numbers: np.ndarray  # (`NUMERIC` columns, rows), as `Features.numbers_of` gives them
    codes: np.ndarray  # (categories, rows)

    def take(self, which: np.ndarray) -> Records:
        return Records(self.raw.take(which), self.numbers.take(which, 1), self.codes.take(which, 1))


class Featured(Derived):
    """A table as rows of features. `found` has the table's name and spelling of each column."""

    drawn: pa.Table | None = None  # the survey's random rows, of a large table that keeps all

    def __init__(
        self,
        table: Table,
        features: Features,
        found: list[tuple[str, str | None]],
        id: str | None,
        keeps_all: bool = False,
    ) -> None:
        table.wanted = list(dict.fromkeys([*(name for name, _ in found), *([id] if id else [])]))
        super().__init__(table)
        self._keeps_all = keeps_all
        self.table, self.features, self.id_column = table, features, id
        self._found = dict(zip((column.name for column in features.columns), found, strict=True))
        self._slots = features.starts()
        self._heights = np.array([column.weight / column.scale for column in features.columns])
        self._recipes = np.array([c.recipe for c in features.of_kind(*LINEAR)], float)
        self.n_features = int(self._slots[-1])
        # Values that are used as they are need no more digits than they have.
        narrow = all(fits_float32(table.types[name]) for name, _ in found)
        unscaled = (self._heights == 1).all() and all(c.center == 0 for c in features.columns)
        self.dtype = np.dtype("f4" if narrow and unscaled else features.dtype)
        # Numbers pass through float64, and a category has its codes and places.
        passing = 8 * sum(1 if c.kind == "category" else c.width for c in features.columns)
        row_bytes = max(self.n_features * self.dtype.itemsize, passing)
        self.part_rows = min(table.part_rows, int(np.diff(self.bounds).max()))
        if self.part_rows * row_bytes > PART_BYTES:
            self.part_rows = max(1, CUT_BYTES // row_bytes)
        self.scratch_bytes += passing * self.part_rows

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "drawn": None}

    def take_drawn(self) -> pa.Table | None:
        """They are given once, so that their memory is freed when the caller is done."""
        records, self.drawn = self.drawn, None
        return records

    def parts(self, index: int, given: Given) -> Iterable[Chunk]:
        """Narrow records can make wide rows, so they are cut by their size as features."""
        for chunk in self.table.parts(index, given):
            rows = len(chunk.X)
            step = -(-rows // -(-rows // self.part_rows))  # even parts
            for start in range(0, rows, step):
                records = chunk.records[start : start + step] if step < rows else chunk.records
                part = chunk.part(start, start + step)._replace(records=records)
                yield self.change(part, index, given)

    def type_of(self, feature: Feature) -> pa.DataType:
        """That of its column in this table."""
        return self.table.types[self._found[feature.name][0]]

    def featured(self) -> Featured:
        return self

    def change(self, chunk: Chunk, index: int, given: Given) -> Chunk:
        raw, start, features = chunk.records, chunk.start, self.features
        numeric, categories = features.of_kind(*NUMERIC), features.of_kind("category")
        numbers, missing = np.empty((len(numeric), len(raw))), features.missing_values
        for row, feature in zip(numbers, numeric, strict=True):
            name, spelling = self._found[feature.name]
            row[:] = features.numbers_of(feature, raw[name], spelling)
        codes = np.empty((len(categories), len(raw)), np.int32)
        blanks = []
        for j, feature in enumerate(categories):
            distinct, places = text.coded(raw[self._found[feature.name][0]])
            own = [features.code_of(feature.name, value) for value in distinct.to_pylist()]
            np.array(own, np.int32).take(places, out=codes[j], mode="clip")
            blanks.append((distinct, places))
        vectors = [self._vectors(feature, raw, start) for feature in features.of_kind("vector")]
        gaps = chain(
            (np.isnan(values)[:, None] for values in numbers),
            (gaps_in(values, missing)[places, None] for values, places in blanks),
            map(np.isnan, vectors),
        )
        left_out = None if self._keeps_all else self._left_out(gaps, start)
        usable = numbers if left_out is None else np.where(left_out, 0.0, numbers)

        X, p = np.empty((len(raw), self.n_features), self.dtype), len(numeric)
        recipes, slots, heights = self._recipes.reshape(-1, 6), self._slots[p:], self._heights[p:]
        too_large = assemble(
            usable[: len(recipes)], recipes, codes, slots, heights, LARGEST_VALUE, X
        )
        for i in range(len(recipes), p):
            self._write_angle(i, usable, raw, start, X)
        for i, values in enumerate(vectors, p + len(categories)):
            band, height = X[:, self._slots[i] : self._slots[i + 1]], self._heights[i]
            if height == 1:
                band[:] = values
            else:
                np.multiply(values, height, out=band)
            if (unknown := np.isnan(values)).any():
                np.copyto(band, np.multiply(features.columns[i].fill, height), where=unknown)
        if left_out is not None:
            X[left_out > 0] = 0
        if too_large or not sum_of_squares(X) < LARGEST_VALUE**2:
            for feature, values in zip(features.of_kind(*LINEAR), usable, strict=False):
                self._check_numbers(feature, values, start)
            checked_chunk(X, self, start)  # the fault is in a vector, if anywhere
        return Chunk(X, None, start, Records(raw, numbers, codes), left_out)

    def _write_angle(
        self, i: int, numbers: np.ndarray, raw: pa.Table, start: int, X: np.ndarray
    ) -> None:
        """The features of column `i`. A gap is 0: the circle's centre, or the mean place."""
        feature = self.features.columns[i]
        low, high = angles.RANGES.get(feature.kind, (-np.inf, np.inf))
        if (bad := np.isinf(numbers[i]) | (numbers[i] < low) | (numbers[i] > high)).any():
            value = raw[self._found[feature.name][0]][bad.argmax()].as_py()
            what = f"is {value!r:.80}, which is no {feature.unit or feature.kind}"
            raise self._refusal(feature, start + bad.argmax(), what)
        if feature.kind == "cycle":
            points = angles.on_circle(numbers[i], feature.period)
        elif feature.kind == "longitude":
            points = angles.on_sphere(numbers[i - 1], numbers[i]) - feature.middle
        else:
            return  # its longitude writes the whole place
        end = self._slots[i + 1]
        X[:, end - points.shape[1] : end] = np.nan_to_num(points) * self._heights[i]

    def _left_out(self, gaps: Iterable[np.ndarray], start: int) -> np.ndarray | None:
        """`gaps` marks the missing cells of each column in turn, and is read only as needed."""
        policy = self.features.gaps
        missing: Any = 0
        cells = 0
        for feature, marked in zip(self.features.columns, gaps, strict=True):
            cells += marked.shape[1]
            if marked.any():
                if policy == "error":
                    what = "has a gap, and gaps (--gaps) is 'error'"
                    raise self._refusal(feature, start + marked.any(axis=1).argmax(), what)
                missing = missing + marked.sum(axis=1)
            if policy in (None, "fill") and np.max(missing) < cells:
                return None  # every row has a value already
        return Gaps(policy).left_out(np.atleast_1d(missing), cells)

    def _vectors(self, feature: Feature, raw: pa.Table, start: int) -> np.ndarray:
        missing = self.features.missing_values
        lists, lengths = as_lists(raw[self._found[feature.name][0]], missing)
        if (odd := (lengths != -1) & (lengths != feature.width)).any():
            length = lengths[odd.argmax()]
            what = f"has {length} values, not {feature.width}"
            what = "is not a vector" if length == NO_VECTOR else what
            raise self._refusal(feature, start + odd.argmax(), what)
        return vectors_in(lists, feature.width, missing)

    def _check_numbers(self, feature: Feature, values: np.ndarray, start: int) -> None:
        bad = (np.abs(values) > LARGEST_VALUE) | (np.isnan(values) & (feature.fill is None))
        if bad.any():
            what = f"is {describe_value(values[bad.argmax()])}"
            raise self._refusal(feature, start + bad.argmax(), what)

    def _refusal(self, feature: Feature, row: Any, what: str) -> InputError:
        return InputError(f"{self.table.locate(int(row))}: column {feature.name!r} {what}.")
