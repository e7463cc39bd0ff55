"""How a table is read and how its columns become features."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from streamcluster.errors import InputError, reason_of, suggestion
from streamcluster.renaming import Renaming
from streamcluster.renaming import name_key as name_key

# What a setting is for, and the formats that heed it.
_FORMATS = {
    **dict.fromkeys(("delimiter", "encoding"), ("a CSV file", "csv")),
    **dict.fromkeys(("header_row", "closing_rows"), ("a CSV file or a workbook", "csv", "excel")),
    "sheet": ("a workbook", "excel"),
    "query": ("a database", "postgresql", "duckdb"),
    "table_version": ("a Delta or Iceberg table", "delta", "iceberg"),
}
TEXT_SETTINGS = ("decimal", "date_order")


CycleType = Literal["hour", "weekday", "month", "cycle"]
PlaceType = Literal["latitude", "longitude"]
CYCLE_TYPES, PLACE_TYPES = get_args(CycleType), get_args(PlaceType)


class Settings(BaseModel):
    """A block of settings in which an unknown key is an error that suggests the right one."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown key {key!r}.{cls._advice(key)}")
        return given

    @classmethod
    def _advice(cls, key: str) -> str:
        return suggestion(key, cls.model_fields)

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        try:
            return cls.model_validate({} if given is None else given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            if first["type"] in ("value_error", "missing"):
                reason = first["msg"].removeprefix("Value error, ")
            elif first["type"] == "model_type":
                reason = f"Must hold keys and values; got {first['input']!r}."
            else:
                reason = f"Must be {reason_of(first)}; got {first['input']!r}."
            raise InputError(f"{where}{', at ' + place if place else ''}: {reason}") from None


class ColumnOptions(Settings):
    type: Literal["number", "date", "category", "days_ago", CycleType, PlaceType] | None = Field(
        default=None, description="What the column holds. By default its values and name decide."
    )
    transform: Literal["log", "standardize", "none"] | None = Field(
        default=None, description="How a number or date is scaled. By default its spread decides."
    )
    fill: float | None = Field(
        default=None, description="What a missing number becomes, in place of the median."
    )
    weight: Annotated[float, Field(gt=0)] = Field(
        default=1.0, description="How much the column counts beside the others."
    )
    period: Annotated[float, Field(ge=1e-30, le=1e30)] | None = Field(
        default=None, description="The length of one turn, for type: cycle."
    )
    place: str = Field(
        default="",
        description="A name for a pair of latitude and longitude, if there are several pairs.",
    )

    @model_validator(mode="after")
    def _applies(self) -> Self:
        if (self.type == "cycle") != (self.period is not None):
            raise ValueError("type: cycle needs a period, and no other type takes one.")
        if self.place and self.type not in PLACE_TYPES:
            raise ValueError("place is for the types latitude and longitude.")
        if self.type in (*CYCLE_TYPES, *PLACE_TYPES) and (self.transform or self.fill is not None):
            setting = "transform" if self.transform else "fill"
            raise ValueError(f"{setting} is for numbers and dates, not for type: {self.type}.")
        return self


class TableOptions(Settings):
    """`cli.help.TABLE_HELP` says what each means."""

    id_needed: ClassVar[bool] = True

    id: str | None = None
    columns: list[str] | None = None
    exclude: list[str] = []
    rename: dict[str, str] = Field(
        default={},
        description="Columns that have another name than in the last run, as in {old: new}.",
    )
    prepare: bool = True
    missing_values: list[str] = []
    gaps: Literal["skip", "fill", "error"] | None = None
    closing_rows: Literal["detect", "keep"] = "detect"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None
    sheet: str | None = None
    query: str | None = None
    table_version: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    features: dict[str, ColumnOptions] = Field(
        default={}, description="Settings for single columns, as in {spend: {weight: 2}}."
    )
    run_date: date | None = None  # that days_ago counts back from; by default today

    @field_validator("features")
    @classmethod
    def _places_are_pairs(cls, features: dict[str, ColumnOptions]) -> dict[str, ColumnOptions]:
        angles = {name: own for name, own in features.items() if own.type in PLACE_TYPES}
        for name, own in angles.items():
            pair = [other for other in angles.values() if other.place == own.place]
            if sorted(str(other.type) for other in pair) != list(PLACE_TYPES):
                raise ValueError(
                    f"{name!r} must be one of a pair, a latitude and a longitude. If there are "
                    "several pairs, give each a name under place."
                )
            if len({other.weight for other in pair} - {1}) > 1:
                raise ValueError(f"{name!r} and its pair have one weight; give it once.")
        return features

    @field_validator("rename")
    @classmethod
    def _can_be_followed(cls, rename: dict[str, str]) -> dict[str, str]:
        Renaming(rename)
        return rename

    @property
    def renaming(self) -> Renaming:
        return Renaming(self.rename)

    def as_given(self) -> dict[str, Any]:
        """Without defaults, but for a `prepare` that was asked for: an array must refuse that."""
        given = self.model_dump(
            mode="json", include=set(TableOptions.model_fields), exclude_defaults=True
        )
        return given | self.model_dump(include={"prepare"} & self.model_fields_set)

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of the settings that differ from their defaults."""
        return [n for n in names if getattr(self, n) != TableOptions.model_fields[n].default]

    def check_for_format(self, name: str, format: str | None) -> None:
        for setting in self.changed(_FORMATS):
            kind, *formats = _FORMATS[setting]
            if format not in formats:
                raise InputError(f"{name} is not {kind}, so {setting} does not apply.")

    def check_for_array(self, name: str) -> None:
        """Refuse what only a table has a use for. An array meets `prepare: false` as it is."""
        given = self.changed(
            ("id", "columns", "exclude", "rename", "features", *_FORMATS, *TEXT_SETTINGS)
        )
        if self.prepare and "prepare" in self.model_fields_set:
            given.append("prepare")
        if given:
            verb = "is" if len(given) == 1 else "are"
            raise InputError(f"{name} is an array: {', '.join(given)} {verb} for tables.")


class ScoringOptions(TableOptions):
    id_needed: ClassVar[bool] = False
